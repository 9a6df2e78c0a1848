"""The interface of a job manager. One runs in each account's agent, as that account."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from signal import Signals
from typing import Annotated

import msgspec

from infoprovider.settings import Score
from infoprovider.support.services import ServiceTree
from jobmanagers.backend import Backend
from jobmanagers.description import JobDescription, Resources
from jobmanagers.faults import Cause, Fault
from jobmanagers.listing import Rows
from jobmanagers.states import State


class Action(StrEnum):
    HOLD = auto()
    RELEASE = auto()
    SUSPEND = auto()
    RESUME = auto()
    BLOCK_STARTS = auto()  # for a ban: the copies that run may finish, but no copy starts, or starts again


class Holder(StrEnum):
    """Who has put a job on hold in the batch system."""

    OWNER = auto()
    ADMIN = auto()
    SYSTEM = auto()  # the batch system itself, for an error or by a policy


@dataclass(frozen=True)
class Outcome:
    """How a job ended: with an exit code, or with a fault."""

    exit_code: int | None = None
    signal: int | None = None
    fault: Fault | None = None
    wall_time: float | None = None  # seconds
    cpu_time: float | None = None  # seconds
    memory: int | None = None  # MiB at the peak
    cores: int | None = None  # of all its copies, if the job manager counts them
    core_time: float | None = None  # seconds for which each of those cores was held, added up


_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class Machine(msgspec.Struct, frozen=True, array_like=True):
    """A machine that ran a job, as it described itself at that time."""

    host: str
    address: str = ""
    platform: str = ""  # its published name
    benchmarks: tuple[tuple[str, Score], ...] = ()  # of one core, by APEL's names
    scaling: Score | None = None  # its speed as a multiple of the site's average


class Execution(msgspec.Struct, frozen=True, array_like=True):
    """A time that a job spent on one machine. Copies that overlap there make one execution."""

    machine: Machine
    started_at: _Seconds
    ended_at: _Seconds | None = None
    core_time: _Seconds = 0  # this and the CPU time are known once it has ended
    cpu_time: _Seconds = 0


@dataclass(frozen=True)
class Status:
    """What a job manager knows of a job. With an outcome, the state is FINISHING."""

    state: State
    reason: str = ""
    batch_id: str = ""
    requirements: str = ""
    host: str = ""
    outcome: Outcome | None = None
    held_by: Holder | None = None
    executions: tuple[Execution, ...] = ()  # without them, the job is taken to have run only on `host`


PORTABLE_SIGNALS = frozenset({1, 2, 3, 4, 5, 6, 8, 9, 11, 13, 14, 15, 24, 25})  # the same on Linux, macOS and BSD

Reporter = Callable[[str, Status], None]  # takes a job's id and its new status


def failed(fault: Fault) -> Status:
    return Status(State.FINISHING, outcome=Outcome(fault=fault))


def killed_by(signal: int, *, on_head_node: bool = True) -> Fault:
    """Return the fault of a job that died of a signal.

    Another machine may run another system, so its signal is named only if every Unix gives it that number.
    """
    has_name = signal in (set(Signals) if on_head_node else PORTABLE_SIGNALS)
    name = f" ({Signals(signal).name})" if has_name else ""
    return Fault(Cause.SIGNAL, f"the job was killed by signal {signal}{name}")


def exceeded(limit: str, resources: Resources) -> Fault:
    """Return the fault of a job that passed a limit. `limit` is the name of the RSL attribute."""
    amounts = {
        "max_wall_time": f"{resources.wall_time} s of wall time",
        "max_cpu_time": f"{resources.cpu_time} s of CPU time",
        "max_memory": f"{resources.max_memory} MiB of memory",
    }
    return Fault(Cause.LIMIT, f"the job was ended for using more than its {amounts[limit]}", limit)


CANCELLED = Fault(Cause.CANCELLED, "the job was cancelled")


class JobManager(ServiceTree, ABC):
    """Runs one account's jobs, and reports every change in them until they end.

    All that it knows of a job is on the disk, so after a crash the same calls can be made to a new one.
    """

    @abstractmethod
    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        """Raise `JobError` if the job cannot run. Its files are checked only if `files_ready`."""

    @abstractmethod
    def was_given(self, job_id: str) -> bool:
        """Tell whether an earlier `submit` may have started the job."""

    @abstractmethod
    def submit(self, job_id: str, job: JobDescription) -> None:
        """Start the job, unless an earlier call did."""

    @abstractmethod
    def follow(self, job_id: str, job: JobDescription) -> None:
        """Resume following a job that is known to have been started. If it has left no trace, report it as lost."""

    @abstractmethod
    def cancel(self, job_id: str, job: JobDescription) -> None:
        """End the job if it was ever started. Report its end in any case."""

    @abstractmethod
    async def control(self, job_id: str, action: Action) -> None:
        """Hold, release, suspend, resume or drain the job. Raises `JobError` if its state does not allow that."""

    def withdraw(self, job_id: str) -> bool:
        """Drop a job that the scheduler certainly never got, so that another may have it. Return whether it did."""
        return False

    def reconfigure(self, backend: Backend, software: dict[str, str]) -> None:
        """Use the site's changed settings. Those in `Backend.fixed_settings` are the same as before."""

    @property
    @abstractmethod
    def is_idle(self) -> bool:
        """Whether it has nothing to do until the server's `QueueLister` finds news of one of its jobs."""

    def note_listed(self, jobs: Mapping[str, Rows]) -> None:
        """Look at these jobs, of which the server's `QueueLister` has found these rows."""

    async def explain(self, job_id: str, job: JobDescription) -> str:
        """Say in a sentence why the job waits, or return "" if it is only being started."""
        return ""

    @abstractmethod
    def forget(self, job_id: str) -> None:
        """Delete the records of a job whose end the server has saved."""
