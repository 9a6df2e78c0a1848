"""Reads from an executable's header what it was built for, and says which machines certainly cannot run it."""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass

from infoprovider.model.platforms import OS_FAMILIES, Platform

HEADER_BYTES = 4096

_ELF_MACHINES = {3: "i386", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "arm64", 243: "riscv64"}
_MACH_O_CPUS = {7: "i386", 18: "ppc", 0x0100_0007: "x86_64", 0x0100_000C: "arm64"}
_PE_MACHINES = {0x014C: "i386", 0x8664: "x86_64", 0xAA64: "arm64"}
_MACH_O_ORDERS = {
    b"\xfe\xed\xfa\xce": ">",
    b"\xfe\xed\xfa\xcf": ">",
    b"\xce\xfa\xed\xfe": "<",
    b"\xcf\xfa\xed\xfe": "<",
}
_FAT_ENTRY_BYTES = {b"\xca\xfe\xba\xbe": 20, b"\xca\xfe\xba\xbf": 32}
# A Java class starts as a fat binary does, with its version, which is at least this, in place of the count.
_FIRST_JAVA_VERSION = 45
# An "actually portable executable" looks like a Windows program, but runs anywhere.
_PORTABLE = b"MZqFpD"

_ARCHITECTURES = {*_ELF_MACHINES.values(), "ppc64le"}
_ALSO_RUNS = {
    ("linux", "x86_64"): {"i386"},
    ("linux", "arm64"): {"arm"},
    ("macos", "i386"): {"ppc"},
    ("macos", "x86_64"): {"i386", "ppc"},
    ("macos", "arm64"): {"x86_64"},
    ("windows", "x86_64"): {"i386"},
    ("windows", "arm64"): {"i386", "x86_64"},
}


@dataclass(frozen=True)
class Binary:
    """The operating system and the processors that an executable was built for."""

    os_family: str
    arches: tuple[str, ...]  # several in a fat binary; none if they are not known

    def __str__(self) -> str:
        return f"{self.os_family} on {' and '.join(self.arches)}" if self.arches else self.os_family

    def may_run_on(self, platform: Platform) -> bool:
        """Return False only if the platform certainly cannot run this. An unknown system or processor gives True."""
        if platform.os_family != self.os_family:
            return platform.os_family not in OS_FAMILIES
        if not self.arches or platform.arch not in _ARCHITECTURES:
            return True
        runnable = {platform.arch, *_ALSO_RUNS.get((platform.os_family, platform.arch), ())}
        return any(arch in runnable for arch in self.arches)

    def unable_families(self) -> list[str]:
        """Return the known operating system families that cannot run this."""
        return sorted(OS_FAMILIES - {self.os_family})

    def arches_that(self, *, can_run_it: bool) -> list[str]:
        """Return the known architectures that can, or that cannot, run this under its own operating system."""
        platforms = [Platform(self.os_family, "", arch) for arch in _ARCHITECTURES]
        return sorted(platform.arch for platform in platforms if self.may_run_on(platform) is can_run_it)


def read_header(path: str) -> bytes:
    """Return the first bytes of a file, or b"" if it cannot be read. A file may be executable but not readable."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(HEADER_BYTES)
    return b""


def read_binary(path: str) -> Binary | None:
    """Return what a file was built for, or None for a script or anything else that is not certainly a binary."""
    return identify(read_header(path))


def is_crlf_script(path: str) -> bool:
    """Return whether the file's first line is text with a Windows line ending."""
    return re.match(rb"[^\x00-\x08\r\n]*\r\n", read_header(path)) is not None


def is_bare_script(path: str) -> bool:
    """Tell whether the file is text with no #! line, which the system cannot start by itself."""
    first_line = read_header(path).partition(b"\n")[0]
    return not first_line.startswith(b"#!") and b"\0" not in first_line and os.access(path, os.R_OK)


def identify(header: bytes) -> Binary | None:
    """Return what an ELF, Mach-O or PE header says, or None if it is none of those."""
    with suppress(struct.error):
        return _elf(header) or _mach_o(header) or _fat(header) or _pe(header)
    return None


def _elf(header: bytes) -> Binary | None:
    if not header.startswith(b"\x7fELF"):
        return None
    little_endian = header[5:6] == b"\x01"
    (machine,) = struct.unpack_from("<H" if little_endian else ">H", header, 18)
    arch = _ELF_MACHINES.get(machine)
    return _built_for("linux", ["ppc64le" if arch == "ppc64" and little_endian else arch])


def _mach_o(header: bytes) -> Binary | None:
    if (order := _MACH_O_ORDERS.get(header[:4])) is None:
        return None
    (cpu,) = struct.unpack_from(f"{order}I", header, 4)
    return _built_for("macos", [_MACH_O_CPUS.get(cpu)])


def _fat(header: bytes) -> Binary | None:
    if (size := _FAT_ENTRY_BYTES.get(header[:4])) is None:
        return None
    (count,) = struct.unpack_from(">I", header, 4)
    if not 0 < count < _FIRST_JAVA_VERSION:
        return None
    cpus = (struct.unpack_from(">I", header, 8 + number * size)[0] for number in range(count))
    return _built_for("macos", [_MACH_O_CPUS.get(cpu) for cpu in cpus])


def _pe(header: bytes) -> Binary | None:
    if not header.startswith(b"MZ") or header.startswith(_PORTABLE):
        return None
    (offset,) = struct.unpack_from("<I", header, 0x3C)
    signature, machine = struct.unpack_from("<4sH", header, offset)
    return _built_for("windows", [_PE_MACHINES.get(machine)]) if signature == b"PE\0\0" else None


def _built_for(os_family: str, arches: list[str | None]) -> Binary:
    """Make a `Binary`. If one architecture is unknown, none is listed, because no machine can be ruled out."""
    return Binary(os_family, () if None in arches else tuple(dict.fromkeys(filter(None, arches))))
