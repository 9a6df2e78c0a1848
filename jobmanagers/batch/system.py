"""The interface of a batch system. `BatchManager` makes a job manager from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from infoprovider.support.services import ServiceTree
from jobmanagers.arrays import task_id
from jobmanagers.backend import Backend
from jobmanagers.batch.progress import Progress, QueueEntry
from jobmanagers.description import JobDescription
from jobmanagers.listing import Rows
from jobmanagers.manager import Action, Outcome


class SchedulerUnreachable(Exception):
    """The scheduler did not answer, so nobody knows how much of the call it carried out."""


class SchedulerNotFound(SchedulerUnreachable):
    """The scheduler is not running, so it is certain that the call did nothing."""


class SchedulerBusy(Exception):
    """The scheduler has no room for the job just now. The message is shown to the job's owner."""


@dataclass(frozen=True)
class BatchJob:
    id: str
    description: JobDescription
    record: Path  # a file that exists if the scheduler may have been given the job

    def record_of_task(self, number: int | str) -> Path:
        """Return the record of one of this array's tasks."""
        return self.record.with_stem(task_id(self.id, number))


@dataclass(frozen=True, eq=False)
class Rendered:
    """A job, and the text that `BatchSystem.render` returned for it."""

    job: BatchJob
    text: str


@dataclass(frozen=True)
class Submitted:
    """The scheduler has the job, or every job of a group."""

    requirements: str = ""  # in the scheduler's own language, for the job's owner to see
    batch_id: str = ""  # needed only for an array


class BatchSystem(ServiceTree, ABC):
    """One account's calls to a scheduler.

    Each coroutine except `render` makes one attempt, and raises `SchedulerUnreachable` if it gets no answer.

    A job is identified by its id together with `description.run_id`. Never rely on the scheduler's own number alone:
    a scheduler that loses its queue gives the numbers out again.
    """

    title: str  # the scheduler's name, for messages
    has_faster_source = False  # whether `track` and `watch` tell of a job without a query
    has_alternatives = False  # whether another scheduler could take its jobs while it is down

    @abstractmethod
    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        """Raise `JobError` if the job could never run."""

    @abstractmethod
    async def submit(self, job: BatchJob, text: str) -> Submitted:
        """Submit the job. Raises `SchedulerBusy` to have it wait, and `JobError` if it is refused permanently."""

    @abstractmethod
    async def find(self, job: BatchJob) -> Submitted | None:
        """Look for an earlier attempt to submit the job, even one that has already ended."""

    @abstractmethod
    async def list_queue(self, jobs: Mapping[str, BatchJob]) -> dict[str, list[QueueEntry]]:
        """Return the entries of these jobs that are in the queue, by the job's id. Use one query for all of them."""

    @abstractmethod
    async def read_history(self, jobs: Mapping[str, BatchJob]) -> dict[str, list[QueueEntry]]:
        """Return the entries of these jobs, which have left the queue, unless the scheduler has forgotten them."""

    @abstractmethod
    async def remove(self, job: BatchJob, reason: str) -> bool:
        """Remove the job from the queue. Return whether there was anything to remove."""

    @abstractmethod
    async def act(self, job: BatchJob, action: Action) -> bool:
        """Hold, release, suspend or resume the job, or block its starts. Return whether that changed anything."""

    @abstractmethod
    async def explain(self, job: BatchJob) -> str:
        """Say in a sentence why the job waits in the queue."""

    @property
    def is_idle(self) -> bool:
        """Whether it has no work of its own under way."""
        return True

    def reconfigure(self, backend: Backend, software: dict[str, str]) -> None:
        """Use the site's changed settings, as in `JobManager.reconfigure`."""

    async def render(self, job: BatchJob) -> str:
        """Return the text for `submit`, if there is any. Raises `JobError` if the job can no longer run."""
        return ""

    async def was_forgotten(self, job: BatchJob) -> bool:
        """Tell whether a job that has left no trace was lost before it started. If so, it is submitted again."""
        return False

    def kind(self, rendered: Rendered) -> Hashable:
        """Return a value that is equal for jobs that `submit_group` can take together. By default each goes alone."""
        return rendered

    async def submit_group(self, group: Sequence[Rendered]) -> Submitted:
        """Submit all these jobs of one kind, or none. Raises as `submit` does, if any of them is not taken."""
        (rendered,) = group
        return await self.submit(rendered.job, rendered.text)

    async def remove_group(self, jobs: Sequence[BatchJob], reason: str) -> bool:
        """Remove these jobs from the queue. Return True only if each of them had something to remove."""
        removed = [await self.remove(job, reason) for job in jobs]
        return all(removed)

    async def list_arrays(self, jobs: Sequence[BatchJob]) -> dict[str, bool]:
        """For each of these arrays that the scheduler has, tell whether it is idle: not held, but with no task queued.

        Only a back end whose `takes_whole_array` can be true needs this. Its scheduler must create a task's record
        when the task enters the queue, and `watch` must tell of that.
        """
        raise NotImplementedError

    async def bar_tasks(self, array: BatchJob, numbers: Collection[int]) -> None:
        """Keep these tasks of a whole array from ever starting, even while the gateway is down."""
        raise NotImplementedError

    def note_rows(self, jobs: Mapping[str, Rows]) -> None:
        """Take what the server's listing has just found of these jobs. `list_queue` is called next."""

    def note_ended(self, job: BatchJob) -> None:
        """Learn that a job has ended, before its owner does."""

    def track(self, job: BatchJob) -> Progress:
        """Return what keeps the job's progress. Override this and `watch` to use a faster source than the queue."""
        return Progress(job.description, job.description.count)

    def watch(self, changed: Callable[[str], None]) -> None:
        """Arrange for `changed` to be called with the id of each job of which the faster source has something new."""

    def collect_results(self, job: JobDescription, outcome: Outcome) -> Outcome:
        """Put an ended job's files in their places, and return its outcome after that. This runs in a thread."""
        return outcome
