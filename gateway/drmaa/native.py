"""A template's `nativeSpecification`: RSL, HTCondor's submit commands, or other batch systems' common options."""

import math
import re
import shlex
from dataclasses import dataclass, field

from gateway.client.user_rsl import UserRsl
from gateway.drmaa import errors
from gateway.drmaa.template import read_seconds
from gateway.drmaa.text import warn
from jobmanagers.faults import JobError

_HELP = "nativeSpecification takes RSL, such as (cores=4)(platform=macos), or the options that docs/drmaa.md lists"
_MIB = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
# These make no difference here. They choose a shell, reserve slots, forbid a rerun or name a project.
_IGNORED_FLAGS = ("-cwd", "-notify", "--no-requeue")
_IGNORED_OPTIONS = ("-b", "-shell", "-S", "-R", "-r", "-w", "-A", "-P", "--account")


@dataclass
class Native:
    """What a `nativeSpecification` asks for."""

    rsl: UserRsl = field(default_factory=UserRsl)
    condor_submit: dict[str, str] = field(default_factory=dict)
    name: str = ""
    queue: str = ""
    cores: int | None = None
    gpus: int | None = None
    seconds: int = 0
    total_mib: int = 0
    mib_per_core: int = 0

    @property
    def memory_mib(self) -> int | None:
        return max(self.total_mib, self.mib_per_core * (self.cores or 1)) or None


def read_native(text: str) -> Native:
    """Read a `nativeSpecification`. Raises `InvalidAttributeFormatException`."""
    native = Native()
    try:
        if text.lstrip().startswith("-"):
            words = shlex.split(text)
            while words:
                _take_option(words, native)
        elif text.lstrip().startswith(("(", "&")):
            native.rsl = UserRsl.parse(text, comes_last=True)
        else:
            native.condor_submit = dict(_submit_command(line) for line in text.splitlines() if line.strip())
    except (JobError, ValueError) as error:
        raise errors.InvalidAttributeFormatException(f"{error}; {_HELP}") from None
    return native


def _submit_command(line: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"\s*(\+?[\w.]+)\s*=\s*(.*?)\s*", line)):
        raise ValueError(f"{line!r} is not understood")
    return found[1], found[2]


def _take_option(words: list[str], native: Native) -> None:
    """Remove one option of Grid Engine, Slurm or PBS from the words, and apply it."""
    option, equals, joined = words.pop(0).partition("=")
    if equals:
        words.insert(0, joined)

    def value() -> str:
        if not words:
            raise ValueError(f"{option} needs a value")
        return words.pop(0)

    match option:
        case "-N" | "--nodes" | "-n" | "--ntasks" if words[:1] == ["1"]:
            value()
        case "-N" | "-J" | "--job-name" if not (words and words[0].isdecimal()):
            native.name = value()
        case "-p" if words and words[0].lstrip("-").isdecimal():
            value()  # Grid Engine's priority
        case "-q" | "-p" | "--partition":
            native.queue = value()
        case "-pe":
            value()
            native.cores = _count(value().partition("-")[0])
        case "-c" | "--cpus-per-task" | "--mincpus":
            native.cores = _count(value())
        case "--gpus" | "--gres":
            native.gpus = _count(value().removeprefix("gpu:"))
        case "--mem":
            native.total_mib = _mebibytes(value(), default_unit="m")
        case "--mem-per-cpu":
            native.mib_per_core = _mebibytes(value(), default_unit="m")
        case "-t" | "--time":
            native.seconds = _slurm_seconds(value())
        case "-l":
            for resource in re.split(r",|:(?=[a-z])", value()):
                _apply_resource(resource, native)
        case "-V":
            warn("-V in nativeSpecification is ignored: a job gets only the variables in jobEnvironment")
        case _ if option in _IGNORED_OPTIONS:
            value()
        case _ if option not in _IGNORED_FLAGS:
            raise ValueError(f"the option {option} is not supported")


def _apply_resource(resource: str, native: Native) -> None:
    match resource.split("="):
        case ["h_vmem" | "mem_free" | "virtual_free" | "m_mem_free" | "pmem", size]:
            native.mib_per_core = max(native.mib_per_core, _mebibytes(size))
        case ["mem" | "vmem", size]:
            native.total_mib = _mebibytes(size)
        case ["h_rt" | "walltime", duration]:
            native.seconds = read_seconds(duration)
        case ["ppn" | "ncpus", count]:
            native.cores = _count(count)
        case ["gpu" | "gpus" | "ngpus", count]:
            native.gpus = _count(count)
        case ["nodes" | "select", "1"]:
            pass
        case _:
            raise ValueError(f"the resource {resource} is not supported")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"expected a number, not {text!r}")
    return int(text)


def _mebibytes(text: str, default_unit: str = "") -> int:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([kmgt]?)b?", text.lower())
    if not found or not (unit := found[2] or default_unit):
        raise ValueError(f"expected a size such as 500M or 4G, not {text!r}")
    return math.ceil(float(found[1]) * _MIB[unit])


def _slurm_seconds(text: str) -> int:
    """Read minutes, or [DAYS-]HOURS[:MINUTES[:SECONDS]]. Slurm's DRMAA library takes two parts as hours and minutes."""
    if text.isdecimal():
        return int(text) * 60
    days, _, clock = text.rpartition("-")
    return _count(days or "0") * 86400 + read_seconds(clock + ":0" * (2 - clock.count(":")))
