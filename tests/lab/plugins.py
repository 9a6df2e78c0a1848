"""A file transfer plugin for a site's HTCondor."""

# The real curl_plugin, under a scheme that the gateway does not serve itself.
PLUGIN = """#!/bin/sh
[ "$1" = -classad ] && exec printf 'MultipleFileSupport = true\\nSupportedMethods = "osdf, stash, file"\\n'
sed -i 's|osdf://|http://|' "$2"
exec {release}/usr/libexec/condor/curl_plugin "$@"
"""


def plugin_config(folder, pool):
    """Write the pool's configuration with a plugin for osdf://, and some that are broken. Return its path."""
    plugin, config = folder / "osdf_plugin", folder / "condor_config"
    plugin.write_text(PLUGIN.format(release=pool.release))
    plugin.chmod(0o755)
    plugins = f"$(FILETRANSFER_PLUGINS), {folder}/absent, /bin/false, /bin/echo, {plugin}"
    config.write_text(f"include : {pool.config}\nFILETRANSFER_PLUGINS = {plugins}\n")
    return config
