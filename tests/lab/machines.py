"""The machines of the mixed pool.

Each is a startd on this Linux host that advertises another platform. Matchmaking and file transfer are real; the
operating system is not, so send them shell scripts.
"""

import shutil
from dataclasses import dataclass, field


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


@dataclass(frozen=True)
class Machine:
    name: str
    system: System
    arch: str
    cores: int
    memory_mib: int
    domain: str
    mips: int
    partitionable: bool = False
    gpus: int = 0
    java: bool = False
    # Otherwise its starter believes itself in the head node's domain, whatever the startd advertises.
    starter_knows_domain: bool = False
    software: dict[str, str] = field(default_factory=dict)

    @property
    def hostname(self):
        """The Machine attribute of its slots."""
        return f"{self.name}.example"

    def configuration(self):
        """The lines of a condor_config that make the master run this machine's startd."""
        daemon = self.name.replace("-", "_").upper()
        lines = [
            f"{daemon} = $(STARTD)",
            f"{daemon}_ARGS = -f -local-name {daemon}",
            f"DAEMON_LIST = $(DAEMON_LIST) {daemon}",
            *(f"{daemon}.{key} = {value}" for key, value in self._startd_settings().items()),
        ]
        environment = " ".join(f"_CONDOR_{key}={value}" for key, value in self._environment_settings().items())
        return [*lines, f'{daemon}_ENVIRONMENT = "{environment}"']

    def _environment_settings(self):
        """Settings that a local name does not reach: the starter reads JAVA, and resources are found by bare prefix."""
        settings = {"FILESYSTEM_DOMAIN": self.domain} if self.starter_knows_domain else {}
        if self.java and (java := shutil.which("java")):
            settings["JAVA"] = java
        if self.gpus:
            settings["MACHINE_RESOURCE_GPUs"] = ",".join(f"GPU-{number}" for number in range(self.gpus))
        return settings

    def _startd_settings(self):
        attributes = {"Machine": f'"{self.hostname}"', "Mips": self.mips, "KFlops": self.mips * 100}
        attributes |= {name: f'"{version}"' for name, version in self.software.items()}
        settings = {
            **attributes,
            "STARTD_ATTRS": " ".join([*attributes, "DedicatedScheduler"]),
            "STARTD_NAME": f"{self.name}@{self.hostname}",
            "STARTD_LOG": f"$(LOG)/StartLog.{self.name}",
            "STARTD_ADDRESS_FILE": f"$(LOG)/.startd_address.{self.name}",
            "STARTD_CLAIM_ID_FILE": f"$(LOG)/.startd_claim_id.{self.name}",
            "EXECUTE": f"$(LOCAL_DIR)/execute/{self.name}",
            "ARCH": self.arch,
            "NUM_CPUS": self.cores,
            "MEMORY": self.memory_mib,
            "FILESYSTEM_DOMAIN": self.domain,
            "OPSYS": self.system.opsys,
            "OPSYSNAME": self.system.name,
            "OPSYSSHORTNAME": self.system.name,
            "OPSYSLONGNAME": f"{self.system.name} {self.system.major_version}",
            "OPSYSLEGACY": self.system.legacy,
            "OPSYSMAJORVER": self.system.major_version,
            "OPSYSVER": self.system.version,
            "OPSYSANDVER": self.system.and_version,
        }
        return settings | ({"NUM_SLOTS_TYPE_1": 1} if self.partitionable else {"NUM_SLOTS_TYPE_2": self.cores})


SITE = "site.example"

# fmt: off
MACHINES = {machine.name: machine for machine in [
    Machine("linux-a",   DEBIAN,     "X86_64",  8, 16384, SITE,            25000, partitionable=True,
            java=True, software={"MATLAB_VERSION": "9.14"}),
    # 2% faster than linux-a, as happens by chance between equal machines.
    Machine("linux-big", ALMA,       "X86_64",  4, 65536, SITE,            25500, partitionable=True, gpus=1),
    Machine("linux-far", DEBIAN,     "X86_64",  2,  4096, "far.example",   24800),
    Machine("linux-arm", UBUNTU,     "aarch64", 2,  4096, SITE,            18000),
    Machine("mac",       MACOS,      "arm64",   4,  8192, "mac.example",   30000, partitionable=True,
            starter_knows_domain=True, software={"MATLAB_VERSION": "9.9"}),
    Machine("winxp",     WINDOWS_XP, "INTEL",   1,  1024, "winxp.example",  3000),
    Machine("win10",     WINDOWS_10, "X86_64",  2,  8192, "win10.example", 22000, starter_knows_domain=True),
]}
# fmt: on
