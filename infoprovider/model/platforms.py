"""Platforms: one name for each system and architecture, however a machine spells it."""

import math
import os
import platform as host
import re
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from infoprovider.support.quoting import classad_string

UNKNOWN = "unknown"

# `==` ignores case in ClassAds, so one spelling of each word is enough.
_OPSYS_SPELLINGS = {
    "linux": ("LINUX",),
    "macos": ("macOS", "OSX"),
    "windows": ("WINDOWS", "WINNT40", "WINNT50", "WINNT51", "WINNT52", "WINNT60", "WINNT61"),
}
_ARCH_SPELLINGS = {
    "x86_64": ("X86_64", "amd64"),
    "i386": ("INTEL", "i386", "i686", "x86"),
    "arm64": ("aarch64", "arm64"),
}
OS_FAMILIES = frozenset(_OPSYS_SPELLINGS)
ARCHITECTURES = frozenset(_ARCH_SPELLINGS)
_FAMILIES = {spelling.lower(): family for family, spellings in _OPSYS_SPELLINGS.items() for spelling in spellings}
_ARCHES = {spelling.lower(): arch for arch, spellings in _ARCH_SPELLINGS.items() for spelling in spellings}

# By OpSysMajorVer, which is the NT kernel's major version x 100 + its minor version.
_WINDOWS_VERSIONS = {
    400: "nt4",
    500: "2000",
    501: "xp",
    502: "2003",
    600: "vista",
    601: "7",
    602: "8",
    603: "8.1",
    1000: "10",
}
_TITLES = {
    title.lower(): title
    for title in ("AlmaLinux", "AmazonLinux", "CentOS", "macOS", "openSUSE", "RedHat", "SL", "SUSE", "XP", "NT4")
}


@dataclass(frozen=True, order=True)
class Platform:
    """An operating system's release on an architecture. Every field is lower case and safe in any format."""

    os_family: str
    release: str
    """For example `debian12`, `macos10.15` or `windowsxp`. Empty if the machine does not report it."""
    arch: str

    @property
    def name(self) -> str:
        """The name that a user gives in `(platform=NAME)`. It is never just a family, which means every release."""
        system = self.release or f"{self.os_family}-unversioned"
        return f"{system}-{self.arch}"

    @property
    def os_name(self) -> str:
        """The distribution on Linux, the family elsewhere."""
        if self.os_family == "linux":
            return self.release.rstrip("0123456789.") or self.os_family
        return self.os_family

    @property
    def os_version(self) -> str:
        return self.release.removeprefix(self.os_name).lstrip("-")

    @property
    def title(self) -> str:
        """The system as people write it: `Debian 12`, `Windows XP`."""
        return " ".join(_TITLES.get(word, word.capitalize()) for word in (self.os_name, self.os_version) if word)


@dataclass(frozen=True)
class HeadNode:
    """The machine where fork jobs run. `opsys`, `arch` and `filesystem_domain` are spelled as HTCondor does."""

    hostname: str
    opsys: str
    arch: str
    filesystem_domain: str
    platform: Platform
    cores: int
    memory_mib: int


def normal_os_family(opsys: str) -> str:
    """Return `linux`, `macos` or `windows` for any spelling of them. Other systems are returned in lower case."""
    word = _word(opsys)
    return "windows" if word.startswith("winnt") else _FAMILIES.get(word, word or UNKNOWN)


def normal_arch(arch: str) -> str:
    """Return `x86_64`, `i386` or `arm64` for any spelling of them. Other architectures are returned in lower case."""
    word = _word(arch)
    return _ARCHES.get(word, word or UNKNOWN)


def os_family_clause(os_family: str) -> str:
    """Return a ClassAd clause that matches every machine of the family, however its HTCondor spells it."""
    return any_of("OpSys", opsys_spellings(os_family))


def arch_clause(arch: str) -> str:
    """Return a ClassAd clause that matches every machine with this normalised architecture."""
    return any_of("Arch", arch_spellings(arch))


def opsys_spellings(os_family: str) -> tuple[str, ...]:
    """Return the values of OpSys that HTCondor uses for a family."""
    return _OPSYS_SPELLINGS.get(os_family, (os_family,))


def arch_spellings(arch: str) -> tuple[str, ...]:
    """Return the values of Arch that HTCondor uses for a normalised architecture."""
    return _ARCH_SPELLINGS.get(arch, (arch,))


def synonyms(values: Iterable[str]) -> list[str]:
    """Return these values of OpSys or Arch, together with their other spellings.

    The values for Windows are not synonyms of each other, because they name different releases.
    """
    groups = (_OPSYS_SPELLINGS["macos"], *_ARCH_SPELLINGS.values())
    same = {spelling.lower(): group for group in groups for spelling in group}
    return list(dict.fromkeys(spelling for value in values for spelling in same.get(value.lower(), (value,))))


def release_clause(release: str) -> str | None:
    """Return a ClassAd clause for a release such as `debian12`, or None if the name is not that of a release."""
    windows = {f"windows{name}": number for number, name in _WINDOWS_VERSIONS.items()}
    if number := windows.get(release):
        old_name = f"WINNT{number // 100}{number % 100}"
        return f'(OpSys == "{old_name}" || OpSys == "WINDOWS" && OpSysMajorVer == {number})'
    if macos := re.fullmatch(r"macos10\.([1-9][0-9]?)", release):
        return f'(OpSys == "OSX" && OpSysMajorVer == {macos[1]} || OpSys == "macOS" && OpSysVer == 10{macos[1]:0>2})'
    if macos := re.fullmatch(r"macos([1-9][0-9])", release):
        major = int(macos[1])
        return f'(OpSys == "macOS" && OpSysMajorVer == {major} || OpSys == "OSX" && OpSysMajorVer == {major + 5})'
    is_linux = re.fullmatch(r"(?!windows|macos)[a-z]+[0-9]+", release)
    return f'OpSys == "LINUX" && OpSysAndVer == "{release}"' if is_linux else None


def any_of(attribute: str, values: Iterable[str]) -> str:
    """Return a clause that is true if the attribute has one of the values. It is safe to join with `&&`."""
    return either([f"{attribute} == {classad_string(value)}" for value in values])


def either(clauses: list[str]) -> str:
    """Join clauses with `||`, in brackets if there are several."""
    return clauses[0] if len(clauses) == 1 else f"({' || '.join(clauses)})"


def identify(ad: Mapping[str, object]) -> tuple[Platform, str]:
    """Return the platform of a machine's ad, and a ClassAd clause that only machines of that platform satisfy."""
    evidence = _Evidence(ad)
    opsys = evidence.text("OpSys")
    family = normal_os_family(opsys)
    if family == "linux":
        release = _linux_release(evidence)
    elif family == "macos":
        release = _macos_release(opsys, evidence)
    elif family == "windows":
        release = _windows_release(opsys, evidence)
    else:
        major = evidence.number("OpSysMajorVer")
        release = f"{family}-{major}" if major else ""
    arch = normal_arch(evidence.text("Arch"))
    return Platform(family, release, arch), " && ".join(evidence.clauses)


def local_head_node() -> HeadNode:
    """Describe this machine as HTCondor would, without using HTCondor."""
    hostname = socket.gethostname()
    opsys, version = _local_system()
    arch = {"x86_64": "X86_64", "i386": "INTEL"}.get(normal_arch(host.machine()), host.machine())
    platform, _ = identify({"OpSys": opsys, "Arch": arch, **version})
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return HeadNode(hostname, opsys, arch, hostname, platform, os.cpu_count() or 1, memory // 2**20)


class _Evidence:
    """Reads an ad, and records each value that was read as a clause.

    Any ad that satisfies all the clauses is therefore identified as the same platform.
    """

    def __init__(self, ad: Mapping[str, object]) -> None:
        self._ad = ad
        self.clauses: list[str] = []

    def text(self, attribute: str) -> str:
        value = self._ad.get(attribute)
        if isinstance(value, str):
            self.clauses.append(any_of(attribute, [value]))
            return value
        self.clauses.append(f"!isString({attribute})")
        return ""

    def number(self, attribute: str) -> int:
        value = self._ad.get(attribute)
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            self.clauses.append(f"{attribute} == {value}")
            return max(int(value), 0)
        self.clauses.append(f"!isInteger({attribute}) && !isReal({attribute})")
        return 0


def _linux_release(evidence: _Evidence) -> str:
    release = _word(evidence.text("OpSysAndVer"))
    if not release:
        release = _word(evidence.text("OpSysName"))
        if release:
            release += str(evidence.number("OpSysMajorVer") or "")
    if release.startswith(("macos", "windows")):
        # A site can override any attribute, but two platforms must never get the same name.
        return f"linux.{release}"
    # LINUX0 is what HTCondor calls a distribution that it does not know.
    return "" if release in ("linux", "linux0") else release


def _macos_release(opsys: str, evidence: _Evidence) -> str:
    major = evidence.number("OpSysMajorVer")
    if not major:
        return ""
    if _word(opsys) == "osx":
        # Until HTCondor 9.3 the "major" version was the x of 10.x, and it kept counting after 10.15 (16 is macOS 11).
        return f"macos10.{major}" if major <= 15 else f"macos{major - 5}"
    if major == 10:
        return f"macos10.{evidence.number('OpSysVer') % 100}"
    return f"macos{major}"


def _windows_release(opsys: str, evidence: _Evidence) -> str:
    if kernel := re.fullmatch(r"winnt(\d+)(\d)", _word(opsys)):
        version = int(kernel[1]) * 100 + int(kernel[2])
    else:
        version = evidence.number("OpSysMajorVer")
    return f"windows{_WINDOWS_VERSIONS.get(version, version)}" if version else ""


def _local_system() -> tuple[str, dict[str, object]]:
    """Return this machine's OpSys, and the ad attributes that give its version."""
    if host.system() == "Darwin":
        major, minor, *_ = map(int, f"{host.mac_ver()[0]}.0".split("."))
        return "macOS", {"OpSysMajorVer": major, "OpSysVer": major * 100 + minor}
    try:
        release = host.freedesktop_os_release()
    except OSError:
        return host.system().upper(), {}
    name = {"rhel": "RedHat", "amzn": "AmazonLinux", "opensuse-leap": "openSUSE"}.get(release["ID"], release["ID"])
    return host.system().upper(), {"OpSysAndVer": name + release.get("VERSION_ID", "").partition(".")[0]}


def _word(text: str) -> str:
    """Return the text in lower case, shortened, with only the characters that are safe in any format."""
    return re.sub(r"[^a-z0-9_.]", "", text.lower())[:40]
