"""A temporary HTCondor pool. Its machines are daemons on this computer that advertise different platforms."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from gateway.cli.demo.servers import running

_PLATFORM_SETTINGS = ("OPSYS", "ARCH", "OPSYSNAME", "OPSYSMAJORVER", "FILESYSTEM_DOMAIN")
MACHINES = {
    "linux": ("LINUX", "X86_64", "Debian", "12", "demo.example"),
    "arm": ("LINUX", "aarch64", "Ubuntu", "24", "demo.example"),
    "mac": ("macOS", "arm64", "macOS", "14", "mac.example"),
    "windows": ("WINDOWS", "X86_64", "Windows10", "1000", "windows.example"),
    "xp": ("WINNT51", "INTEL", "WindowsXP", "501", "xp.example"),
}
_SLOTS_EACH = 2


@contextmanager
def mixed_pool(release: Path, folder: Path, port: int) -> Iterator[Path]:
    """Run the pool, and give its configuration file. `release` has HTCondor's bin, sbin and libexec."""
    config = folder / "condor_config"
    (folder / "spool").mkdir(parents=True)
    lines = [
        files(__package__).joinpath("condor_config").read_text(),
        f"RELEASE_DIR = {release}",
        f"LOCAL_DIR = {folder}",
        f"COLLECTOR_HOST = 127.0.0.1:{port}",
    ]
    for name in MACHINES:
        (folder / name).mkdir()
        lines += _machine(name)
    config.write_text("\n".join(lines) + "\n")

    def is_ready() -> bool:
        status = [f"{release}/bin/condor_status", "-any", "-af", "MyType"]
        environment = os.environ | {"CONDOR_CONFIG": str(config)}
        kinds = subprocess.run(status, env=environment, capture_output=True, text=True).stdout.split()
        return "Scheduler" in kinds and kinds.count("Machine") == _SLOTS_EACH * len(MACHINES)

    master = ["env", f"CONDOR_CONFIG={config}", f"{release}/sbin/condor_master", "-f"]
    with running("HTCondor", master, folder / "output", is_ready, signal.SIGQUIT):  # its fast shutdown
        yield config


def _machine(name: str) -> list[str]:
    settings = dict(zip(_PLATFORM_SETTINGS, MACHINES[name], strict=True))
    settings |= {
        **dict.fromkeys(["OPSYSSHORTNAME", "OPSYSLONGNAME"], settings["OPSYSNAME"]),
        "OPSYSANDVER": settings["OPSYSNAME"] + settings["OPSYSMAJORVER"],
        "OPSYSVER": settings["OPSYSMAJORVER"],
        "STARTD_NAME": f"{name}@{name}.example",
        "Machine": f'"{name}.example"',
        "STARTD_ATTRS": "Machine",
        "STARTD_CLAIM_ID_FILE": f"$(LOG)/claim.{name}",
        "EXECUTE": f"$(LOCAL_DIR)/{name}",
    }
    daemon = f"STARTD_{name.upper()}"
    return [
        f"{daemon} = $(STARTD)",
        f"{daemon}_ARGS = -f -local-name {daemon}",
        f"DAEMON_LIST = $(DAEMON_LIST) {daemon}",
        *(f"{daemon}.{key} = {value}" for key, value in settings.items()),
    ]
