"""The machines of the mixed pool.

Each is a startd on this Linux host that advertises another platform. Matchmaking and file transfer are real; the
operating system is not, so send them shell scripts, or start the pool with `emulate`.
"""

import shutil
from dataclasses import dataclass, field
from enum import IntEnum

from tests.lab.needs import IS_ROOT

SITE = "site.example"
"""The head node's UID_DOMAIN and FILESYSTEM_DOMAIN."""


@dataclass(frozen=True)
class System:
    """An operating system, in the terms of HTCondor's OpSys attributes."""

    opsys: str
    name: str
    major_version: int
    version: int
    and_version: str
    legacy: str


def _linux(name, release):
    return System("LINUX", name, release, release * 100, f"{name}{release}", "LINUX")


DEBIAN = _linux("Debian", 12)
ALMA = _linux("AlmaLinux", 9)
UBUNTU = _linux("Ubuntu", 24)
MACOS = System("macOS", "macOS", 14, 1400, "macOS14", "OSX")
WINDOWS_XP = System("WINNT51", "WindowsXP", 501, 501, "WINNT51", "WINNT51")
WINDOWS_10 = System("WINDOWS", "Windows10", 1000, 1000, "WINDOWS1000", "WINNT100")


class Card(IntEnum):
    """A GPU, by its number among those that condor_gpu_discovery can simulate."""

    GTX_480 = 1  # 1.5 GB, capability 2.0
    A100 = 4  # over 40 GB, capability 8.0


@dataclass(frozen=True)
class Machine:
    """One startd. Vary one of `MACHINES` with `dataclasses.replace`.

    A machine whose file system `domain` is not the head node's cannot see /home or the schedd's spool. Nor can one with
    `hides_homes`. Hiding takes root. With another `uid_domain`, jobs run as nobody.
    """

    name: str
    system: System
    arch: str
    cores: int
    memory_mib: int
    domain: str
    mips: int
    partitionable: bool = False
    gpus: int = 0
    card: Card = Card.A100
    java: bool = False
    uid_domain: str = SITE
    hides_homes: bool = False
    software: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)  # further lines of its own configuration

    @property
    def hostname(self):
        """The Machine attribute of its slots."""
        return f"{self.name}.example"

    def master_settings(self, config):
        """What makes the master run this machine's startd, which reads the file `config`, as its starters do."""
        daemon = self.name.replace("-", "_").upper()
        environment = f"CONDOR_CONFIG={config} LAB_STARTD=$(STARTD)"
        if IS_ROOT and (self.hides_homes or self.domain != SITE):
            environment += " LAB_HIDDEN='/home $(SPOOL)'"
        return {
            daemon: "$(LOCAL_DIR)/run-startd",
            f"{daemon}_ARGS": f"-f -local-name {daemon}",
            f"{daemon}_ENVIRONMENT": f'"{environment}"',
            "DAEMON_LIST": f"$(DAEMON_LIST) {daemon}",
            "DC_DAEMON_LIST": f"$(DC_DAEMON_LIST) {daemon}",
        }

    def startd_settings(self):
        """Where this machine's configuration differs from the head node's."""
        attributes = {"Machine": f'"{self.hostname}"', "Mips": self.mips, "KFlops": self.mips * 100}
        attributes |= {name: f'"{version}"' for name, version in self.software.items()}
        settings = {
            **attributes,
            "STARTD_ATTRS": " ".join([*attributes, "DedicatedScheduler"]),
            "STARTD_NAME": f"{self.name}@{self.hostname}",
            "STARTD_CLAIM_ID_FILE": f"$(LOG)/.startd_claim_id.{self.name}",
            "STARTER_LOG": f"$(LOG)/StarterLog.{self.name}",
            "EXECUTE": f"$(LOCAL_DIR)/execute/{self.name}",
            "ARCH": self.arch,
            "NUM_CPUS": self.cores,
            "MEMORY": self.memory_mib,
            "FILESYSTEM_DOMAIN": self.domain,
            "UID_DOMAIN": self.uid_domain,
            "OPSYS": self.system.opsys,
            "OPSYSNAME": self.system.name,
            "OPSYSSHORTNAME": self.system.name,
            "OPSYSLONGNAME": f"{self.system.name} {self.system.major_version}",
            "OPSYSLEGACY": self.system.legacy,
            "OPSYSMAJORVER": self.system.major_version,
            "OPSYSVER": self.system.version,
            "OPSYSANDVER": self.system.and_version,
        }
        if self.partitionable:
            settings["NUM_SLOTS_TYPE_1"] = 1
        else:
            settings["NUM_SLOTS_TYPE_2"] = self.cores
        if self.java and (java := shutil.which("java")):
            settings["JAVA"] = java
        if self.gpus:
            settings["STARTD_DETECT_GPUS"] = f"-properties -extra -simulate:{self.card.value},{self.gpus}"
        return settings | self.settings


# fmt: off
MACHINES = {machine.name: machine for machine in [
    Machine("linux-a",   DEBIAN,     "X86_64",  8, 16384, SITE,            25000, partitionable=True,
            java=True, software={"MATLAB_VERSION": "9.14"}),
    # 2% faster than linux-a, as happens by chance between equal machines.
    Machine("linux-big", ALMA,       "X86_64",  4, 65536, SITE,            25500, partitionable=True, gpus=1),
    Machine("linux-far", DEBIAN,     "X86_64",  2,  4096, "far.example",   24800),
    Machine("linux-arm", UBUNTU,     "aarch64", 2,  4096, SITE,            18000),
    Machine("mac",       MACOS,      "arm64",   4,  8192, "mac.example",   30000, partitionable=True,
            software={"MATLAB_VERSION": "9.9"}),
    Machine("winxp",     WINDOWS_XP, "INTEL",   1,  1024, "winxp.example",  3000),
    Machine("win10",     WINDOWS_10, "X86_64",  2,  8192, "win10.example", 22000),
]}
# fmt: on
