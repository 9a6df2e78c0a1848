"""Reading executables' headers."""

import platform
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infoprovider.model.platforms import Platform, normal_arch
from jobmanagers.binaries import Binary, identify, read_binary

MAC_INTEL, MAC_ARM = 0x01000007, 0x0100000C


def elf(machine, order="<"):
    return (b"\x7fELF\x02" + (b"\x01" if order == "<" else b"\x02")).ljust(18, b"\0") + struct.pack(
        f"{order}H", machine
    )


def mach_o(cpu):
    return struct.pack("<II", 0xFEEDFACF, cpu)


def fat(*cpus, magic=0xCAFEBABE, entry=20):
    return struct.pack(">II", magic, len(cpus)) + b"".join(struct.pack(">I", cpu).ljust(entry, b"\0") for cpu in cpus)


def pe(machine, start=b"MZ"):
    return (start.ljust(0x3C, b"\0") + struct.pack("<I", 0x80)).ljust(0x80, b"\0") + struct.pack("<4sH", b"PE", machine)


PLATFORMS = "linux-x86_64 linux-i386 linux-arm64 linux-ppc64le macos-x86_64 macos-arm64 windows-i386 windows-x86_64"
BINARIES = [
    (elf(62), "linux on x86_64", "linux-x86_64"),
    (elf(3), "linux on i386", "linux-x86_64 linux-i386"),
    (elf(40), "linux on arm", "linux-arm64"),
    (elf(21), "linux on ppc64le", "linux-ppc64le"),
    (elf(21, ">"), "linux on ppc64", ""),
    (elf(9999), "linux", "linux-x86_64 linux-i386 linux-arm64 linux-ppc64le"),
    (mach_o(MAC_INTEL), "macos on x86_64", "macos-x86_64 macos-arm64"),
    (mach_o(MAC_ARM), "macos on arm64", "macos-arm64"),
    (fat(MAC_ARM, MAC_INTEL), "macos on arm64 and x86_64", "macos-x86_64 macos-arm64"),
    (fat(MAC_ARM, MAC_ARM, magic=0xCAFEBABF, entry=32), "macos on arm64", "macos-arm64"),
    (pe(0x14C), "windows on i386", "windows-i386 windows-x86_64"),
    (pe(0x8664), "windows on x86_64", "windows-x86_64"),
]


def runs_on(binary, name):
    family, _, arch = name.partition("-")
    return binary.may_run_on(Platform(family, "", arch))


@pytest.mark.parametrize(("header", "built_for", "platforms"), BINARIES, ids=[each[1] for each in BINARIES])
def test_a_header_says_what_it_was_built_for_and_where_it_may_run(header, built_for, platforms):
    binary = identify(header)
    assert str(binary) == built_for
    assert [name for name in PLATFORMS.split() if runs_on(binary, name)] == platforms.split()


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"#!/bin/sh\n",
        b"@echo off\r\n",
        b"MZ=1; echo $MZ".ljust(99),
        b"\xca\xfe\xba\xbe\0\0\0\x3d".ljust(2000),
        pe(0x8664, b"MZqFpD='"),
    ],
    ids=["empty", "script", "batch file", "script that starts with MZ", "Java class", "portable"],
)
def test_what_is_not_surely_a_binary_is_not_judged(header):
    assert identify(header) is None


def test_an_unknown_machine_is_not_ruled_out():
    assert runs_on(identify(elf(62)), "freebsd-x86_64")
    assert runs_on(identify(elf(62)), "linux-unknown")


def test_a_real_program_is_built_for_this_machine(tmp_path):
    assert read_binary(sys.executable) == Binary("linux", (normal_arch(platform.machine()),))
    assert read_binary(str(tmp_path / "missing")) is None


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.sampled_from([each[0] for each in BINARIES]), st.integers(0, 140), st.binary(max_size=8))
def test_a_broken_header_is_never_taken_for_another_systems(header, cut, rubbish):
    binary = identify(header[: max(cut, 4)] + rubbish)
    assert binary is None or binary.os_family == identify(header).os_family
