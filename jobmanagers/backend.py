"""The interface of a back end: one way to run jobs, with the site's settings for it.

The server, the launcher and the agents know a back end only through this interface. `jobmanagers.backends` lists them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec

from infoprovider.model.site import Site
from infoprovider.model.source import DEFAULT_SCHEDD, SlotSource
from infoprovider.settings import InfoSettings
from jobmanagers.description import JobDescription
from jobmanagers.findings import Finding
from jobmanagers.listing import QueueLister
from jobmanagers.pool_view import PoolView
from jobmanagers.transfer_tool import TransferTool

if TYPE_CHECKING:  # Commands that only read the settings start faster without Twisted.
    from infoprovider.support.reactor import Reactor
    from jobmanagers.manager import JobManager, Reporter


async def _at_once(_job: JobDescription) -> None:
    pass


@dataclass(frozen=True)
class ManagerContext:
    """What an agent gives each of its job managers."""

    reactor: Reactor
    account: str
    records: Path  # a folder on the head node's disk, for what the manager must remember of its jobs
    software: dict[str, str]  # the setting info.software
    pool: Callable[[], PoolView]  # returns the latest view
    report: Reporter
    report_outage: Callable[[str], None]  # takes the reason why the scheduler cannot be asked, or "" once it can
    wait_for_home: Callable[[JobDescription], Awaitable[None]] = _at_once  # returns once its files can be reached


@dataclass(frozen=True)
class JobOwner:
    """Who submits a job."""

    account: str
    groups: Collection[str]  # their VO and their account's Unix groups
    is_listed: Callable[[Collection[str]], bool]  # tells whether a list of accounts and identities names them


@dataclass(frozen=True)
class Probe:
    """One step of `gridgate check`. It runs in a process of its own, so it may block."""

    subject: str  # what the report calls it. A step is skipped if an earlier one on this subject found a problem
    name: str
    as_job_account: bool  # otherwise it runs as the server's account
    seconds: int = 20


@dataclass(frozen=True)
class ProbeContext:
    """What a probe knows of the site."""

    site: Site
    info: InfoSettings
    account: str
    folder: Path  # where that account's jobs keep their files
    maps_voms: bool  # whether the site maps VOMS attributes to accounts


class Backend(msgspec.Struct, frozen=True, tag=True):
    """One way to run jobs, with its settings.

    A subclass has the field `settings`, for its table in gridgate.toml. It is sent to the agents as it is.
    Only `create_manager`, `transfer_tools` and `run_probe` may block or import a scheduler's own library.
    """

    runs_on_head_node: ClassVar[bool] = False
    max_count: ClassVar[int] = 10_000
    """The most copies in one job, unless its queue says otherwise."""
    relay_seconds: ClassVar[float] = 2
    """How often a running job's output is sent to a terminal that waits for it."""
    agent_modules: ClassVar[tuple[str, ...]] = ()
    """What `create_manager` imports. It is loaded once, before any agent starts."""
    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """The keys of its table that a reload cannot change."""

    def resolve(self) -> Self:
        """Return the back end with its settings completed. Raises ValueError, naming the key, for a wrong one."""
        return self

    @property
    def is_enabled(self) -> bool:
        raise NotImplementedError

    @property
    def held_seconds(self) -> float | None:
        """How long a job may stay on a hold that the scheduler itself put on it."""
        return None

    @property
    def away_seconds(self) -> float:
        """How long a machine that has left the pool is still expected back."""
        return 0

    def instances(self) -> dict[str, Self]:
        """Return the back end as it is for each of its schedds, by their names. Each has its own job managers."""
        return {DEFAULT_SCHEDD: self}

    def open_instances(self, named: Collection[str], job: JobDescription | None = None) -> list[str]:
        """Return the instances that take a queue's new jobs, or this one. `named` is the queue's `schedds`."""
        return [DEFAULT_SCHEDD]

    def user_lists(self) -> dict[str, tuple[str, ...]]:
        """Return each list of accounts and identities in the settings, by its key."""
        return {}

    def environment(self) -> dict[str, str]:
        """Return the variables that a process needs in order to reach the scheduler."""
        return {}

    def slot_source(self) -> SlotSource | None:
        """Return where the pool's summary comes from, if this back end has a pool."""
        return None

    def software(self) -> Collection[str]:
        """Name the runtime environments that, by its settings, some of its machines have."""
        return ()

    def absorb(self, job: JobDescription) -> JobDescription:
        """Move native options, such as a memory request, into the job's ordinary fields, so that queue limits apply.

        Raises `JobError` for anything that this back end cannot honour.
        """
        return job

    def as_head_node_job(self, job: JobDescription) -> JobDescription | None:
        """If the job's native options ask for the head node, return the job without those options."""
        return None

    def takes_whole_array(self, job: JobDescription) -> bool:
        """Tell whether the job manager can take this array as one job, and give each task copies of its inputs.

        Otherwise it gets each task as a job of its own. So it does with the remaining tasks, if it reports that the
        array has ended with the cause UNSUPPORTED.
        """
        return False

    def is_reserved_attribute(self, name: str) -> bool:
        """Tell whether a site's policy may not set this attribute of a job."""
        return False

    def authorise(self, job: JobDescription, owner: JobOwner) -> None:
        """Raise `JobError` if the job's native options ask for something that its owner may not have."""

    def create_manager(self, context: ManagerContext) -> JobManager:
        raise NotImplementedError

    def create_lister(self, reactor: Reactor) -> QueueLister:
        """Return what lists the scheduler's jobs in the server. A back end that runs on the head node needs none."""
        raise NotImplementedError

    def transfer_tools(self) -> list[TransferTool]:
        """Return the scheduler's own programs that copy URLs on the head node. An agent calls this in a thread.

        If two serve the same scheme, the later one is used.
        """
        return []

    def probes(self) -> tuple[Probe, ...]:
        return ()

    def run_probe(self, name: str, context: ProbeContext) -> Iterable[Finding]:
        return ()
