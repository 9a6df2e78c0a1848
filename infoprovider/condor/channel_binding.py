"""Let current bindings authenticate to the daemons of an older HTCondor. Importing this loads the bindings.

The bindings demand channel binding of FS authentication, which older daemons do not offer. FS works only on one host,
so this host's own release decides. With an older one, the gateway authenticates as that release's own tools do.
"""

import re
from contextlib import suppress
from pathlib import Path

import htcondor2

SETTING = "SEC_FS_ENFORCE_CHANNEL_BINDING"
# The first release of each series that has it. Every release after the last of these has it too.
_FIRST_RELEASES = ((24, 0, 22), (24, 12, 22), (25, 0, 12), (25, 11, 1))
_ADDRESS_FILES = ("SCHEDD_ADDRESS_FILE", "COLLECTOR_ADDRESS_FILE")
_SET_BY_GRIDGATE = "GRIDGATE_SETS_CHANNEL_BINDING"  # marks the setting as made here, and not by the site


def match_local_daemons() -> None:
    """Require channel binding only if this host's daemons support it. If the site has set it, change nothing."""
    config = htcondor2.param
    if SETTING in config and _SET_BY_GRIDGATE not in config:
        return
    for name in _ADDRESS_FILES:
        with suppress(OSError, KeyError):
            config[SETTING] = str(has_channel_binding(Path(config[name]).read_text()))
            config[_SET_BY_GRIDGATE] = "true"
            return


def has_channel_binding(address_file: str) -> bool:
    """Return whether a daemon supports channel binding, from the version in the text of its address file."""
    found = re.search(r"\$CondorVersion: (\d+)\.(\d+)\.(\d+)", address_file)
    if not found:
        return True
    version = tuple(map(int, found.groups()))
    if version >= _FIRST_RELEASES[-1]:
        return True
    return any(version[:2] == first[:2] and version >= first for first in _FIRST_RELEASES)
