"""What is to run. Every door translates its own language into this; every file in it is on the head node."""

import os
from dataclasses import dataclass
from enum import StrEnum, auto

Pairs = tuple[tuple[str, str], ...]


class JobType(StrEnum):
    MULTIPLE = auto()  # `count` independent copies
    SINGLE = auto()  # one copy
    MPI = auto()  # copies that start together
    CONDOR = auto()  # copies that save checkpoints and resume from them


@dataclass(frozen=True)
class Resources:
    """What each copy needs, and may use."""

    cores: int = 1
    gpus: int = 0
    whole_machine: bool = False
    min_memory: int | None = None  # MiB
    max_memory: int | None = None  # MiB
    wall_time: int | None = None  # seconds
    cpu_time: int | None = None  # seconds
    default_memory_limit: int | None = None  # the most MiB to set aside if the request names no memory

    @property
    def memory(self) -> int:
        """The MiB to set aside; 0 if the request does not say."""
        return max(self.min_memory or 0, self.max_memory or 0)


@dataclass(frozen=True)
class Software:
    name: str
    versions: Pairs = ()  # comparisons that must all hold, such as (">=", "9.1")


@dataclass(frozen=True)
class Placement:
    """Where in the pool a job may run. Empty, it leaves that to the site."""

    platforms: tuple[str, ...] = ()
    software: tuple[Software, ...] = ()
    opsys: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    condor_submit: Pairs = ()
    default_platforms: tuple[str, ...] = ()  # its queue's, for when the request names no system


@dataclass(frozen=True)
class JobDescription:
    executable: str  # as typed: a path that only the execute machine has need not look like one here
    directory: str
    spool: str  # a folder for this job alone, which machines that share files with the head node can reach
    arguments: tuple[str, ...] = ()
    environment: Pairs = ()
    head_node_environment: Pairs = ()  # means something only where the head node's file systems are
    stdin: str = os.devnull
    stdout: str = os.devnull
    stderr: str = os.devnull
    inputs: tuple[str, ...] = ()  # staged for the job, so to be carried to wherever it runs
    outputs: tuple[str, ...] = ()  # to be staged out, so to be carried back
    proxy: str | None = None
    job_type: JobType = JobType.MULTIPLE
    count: int = 1
    resources: Resources = Resources()
    placement: Placement = Placement()
    machine_has_executable: bool = False  # so it is not a file of the head node's, and is not sent
    run_id: str = ""  # new for each run, unlike the job's id, which a restart or a reused key repeats

    @property
    def executable_path(self) -> str:
        return os.path.join(self.directory, self.executable)
