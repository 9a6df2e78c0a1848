"""The description of a job. Every language is read into this, and every file that it names is on the head node."""

import os
from dataclasses import dataclass
from enum import StrEnum, auto

from jobmanagers.arrays import Array

Pairs = tuple[tuple[str, str], ...]
AttributeValue = str | bool | int | float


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
    disk: int | None = None  # MiB
    wall_time: int | None = None  # seconds
    cpu_time: int | None = None  # seconds
    default_memory_limit: int | None = None  # the most MiB to set aside if the request names no memory

    @property
    def memory(self) -> int:
        """The MiB to set aside; 0 if the request does not say."""
        return max(self.min_memory or 0, self.max_memory or 0)


@dataclass(frozen=True)
class Software:
    """A runtime environment that a request asks for."""

    name: str
    versions: Pairs = ()  # comparisons that must all hold, such as (">=", "9.1")
    options: tuple[str, ...] = ()  # for its script
    optional: bool = False  # the job also runs without it


@dataclass(frozen=True)
class Script:
    """A shell script of the site's, which runs on the job's machine before the job."""

    runtime: str  # the name of the runtime environment that it belongs to
    path: str  # on the head node
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    """Where in the pool a job may run. If it is empty, the site decides."""

    platforms: tuple[str, ...] = ()
    software: tuple[Software, ...] = ()
    opsys: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    condor_submit: Pairs = ()
    default_platforms: tuple[str, ...] = ()  # its queue's, for when the request names no system


@dataclass(frozen=True)
class Submitter:
    """Who submitted a job, as the gateway has verified it, and to which queue."""

    identity: str
    queue: str
    vo: str | None = None
    fqans: tuple[str, ...] = ()  # the primary one first
    token: Pairs = ()  # its Issuer, Subject, Groups, Scopes and Id


@dataclass(frozen=True)
class Task:
    """What makes a job one task of an array."""

    array_spool: str
    array_directory: str | None  # where its inputs come from, if it has a directory of its own
    came_with_array: bool  # the batch system got it with the whole array, and not by itself
    is_throttled: bool  # by the batch system


@dataclass(frozen=True)
class JobDescription:
    executable: str  # as typed, because it may be a path on another system, such as Windows
    directory: str
    spool: str  # a folder for this job alone, which machines that share files with the head node can reach
    arguments: tuple[str, ...] = ()
    environment: Pairs = ()
    head_node_environment: Pairs = ()  # only for a job that can see the head node's files
    stdin: str = os.devnull
    stdout: str = os.devnull
    stderr: str = os.devnull
    inputs: tuple[str, ...] = ()  # files that were staged in, and must go to the machine that runs the job
    outputs: tuple[str, ...] = ()  # files that will be staged out, and must come back from that machine
    proxy: str | None = None
    token: str | None = None  # the file with the bearer token that its owner delegated
    job_type: JobType = JobType.MULTIPLE
    count: int = 1
    ranks: int | None = None  # the processes of an MPI job whose `count` is a number of machines
    resources: Resources = Resources()
    placement: Placement = Placement()
    runtimes: tuple[str, ...] = ()  # the runtime environments that it gets, by the site's names for them
    scripts: tuple[Script, ...] = ()
    wrappers: tuple[str, ...] = ()  # the site's shell scripts that start the job, the outermost first
    accounting_group: str | None = None
    project: str | None = None  # the account that the request names
    partition: str | None = None  # these three are the site's, for Slurm
    account: str | None = None
    qos: str | None = None
    start_time: int | None = None  # seconds since the epoch, before which it must not start
    starts_held: bool = False
    attributes: tuple[tuple[str, AttributeValue], ...] = ()  # the site's, for the job's record in the batch system
    submitter: Submitter | None = None
    shell: str = "/bin/sh"  # runs the executable if that is a script with no #! line
    priority: int | None = None  # among the jobs of its account; 0 is normal, and higher starts first
    machine_has_executable: bool = False  # so it is not a file of the head node's, and is not sent
    run_id: str = ""  # new for each run, unlike the job's id, which a restart or a reused key repeats
    array: Array | None = None  # if so, this describes all the tasks, with placeholders
    task: Task | None = None
    manager_copies_inputs: bool = False  # a task's inputs are in its array's directory, and it must get copies

    @property
    def came_with_array(self) -> bool:
        return bool(self.task and self.task.came_with_array)

    @property
    def writes_beside_spool(self) -> bool:
        """Whether it is a task whose directory is made, or made anew, only as it starts or ends."""
        return bool(self.task and (self.task.came_with_array or self.manager_copies_inputs))

    @property
    def executable_path(self) -> str:
        return os.path.join(self.directory, self.executable)
