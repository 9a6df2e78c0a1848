"""HTCondor's file transfer plugins, as the head node's HTCondor configures them.

As a program, this module copies one file with a multi-file plugin, which takes and gives ClassAds in files.
Its arguments are the plugin, the URL, the local file, and -upload for an upload.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import classad2
import htcondor2

from jobmanagers.transfer_tool import TransferTool

_QUERY_SECONDS = 20


def plugin_tools() -> list[TransferTool]:
    """Ask each plugin which schemes it serves. Like HTCondor, skip a plugin that gives no proper answer."""
    htcondor2.reload_config()  # An agent that has had no condor job has read none yet.
    if not htcondor2.param["ENABLE_URL_TRANSFERS"]:
        return []
    tools = []
    for plugin in htcondor2.param.get("FILETRANSFER_PLUGINS", "").replace(",", " ").split():
        try:
            tools.append(_query(plugin))
        except (OSError, ValueError, KeyError, subprocess.SubprocessError, classad2.ClassAdException):
            continue
    return tools


def _query(plugin: str) -> TransferTool:
    answer = subprocess.run(
        [plugin, "-classad"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_QUERY_SECONDS
    )
    ad = classad2.parseOne(answer.stdout)
    schemes = tuple(str(ad["SupportedMethods"]).lower().replace(",", " ").split())
    if not ad.get("MultipleFileSupport"):
        return TransferTool(schemes, download=(plugin, "{url}", "{file}"), upload=(plugin, "{file}", "{url}"))
    command = (sys.executable, "-P", "-m", __name__, plugin, "{url}", "{file}")
    return TransferTool(schemes, download=command, upload=(*command, "-upload"))


def _transfer(plugin: str, url: str, file: str, *options: str) -> str | None:
    """Run a multi-file plugin on one file. Return the reason if it fails."""
    with tempfile.NamedTemporaryFile("w", dir=".") as request, tempfile.NamedTemporaryFile(dir=".") as results:
        print(repr(classad2.ClassAd({"Url": url, "LocalFileName": file})), file=request, flush=True)
        command = [plugin, "-infile", request.name, "-outfile", results.name, *options]
        code = subprocess.run(command).returncode
        ads = list(classad2.parseAds(Path(results.name).read_text(errors="replace")))
    if code == 0 and any(ad.get("TransferSuccess") is True for ad in ads):
        return None
    errors = [str(ad["TransferError"]) for ad in ads if "TransferError" in ad]
    return f"{Path(plugin).name}: {'; '.join(errors) or f'it exited with {code}, and reported no success'}"


if __name__ == "__main__":
    sys.exit(_transfer(*sys.argv[1:]))
