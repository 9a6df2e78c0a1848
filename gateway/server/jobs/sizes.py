"""Bounds the memory that the records of unfinished jobs take, for each identity and for the site."""

from collections import Counter

from gateway.model.encoding import encode
from gateway.server.jobs.job import Job
from gateway.settings.gateway import LimitSettings
from jobmanagers.faults import Cause, JobError

_BYTES_PER_STRING = 80  # that Python adds, with its share of the lists
_FIELDS = 130  # about so many strings in a record are only the names of its fields


class JobSizes:
    """The store tells it of each record that it reads or writes. A task counts as part of its array."""

    def __init__(self) -> None:
        self._by_job: dict[str, int] = {}
        self._by_owner: Counter[str] = Counter()
        self.total = 0

    def note(self, job: Job, record: bytes) -> None:
        self.forget(job)
        if job.is_live:
            size = self._by_job[job.id] = _size(record)
            self._by_owner[job.owner] += size
            self.total += size

    def forget(self, job: Job) -> None:
        if size := self._by_job.pop(job.id, 0):
            self.total -= size
            self._by_owner[job.owner] -= size
            if not self._by_owner[job.owner]:
                del self._by_owner[job.owner]

    def check_room(self, job: Job, limits: LimitSettings) -> None:
        """Raise `JobError` if one more job would pass a limit."""
        size = _size(encode(job))
        owned, site = self._by_owner[job.owner] + size, limits.description_mib << 20
        # The last quarter is kept for those who have little, so that a few identities cannot shut out all others.
        if owned > site // 100:
            site -= site // 4
        for name, used, limit in (
            ("description_mib_per_identity", owned, limits.description_mib_per_identity << 20),
            ("description_mib", self.total + size, site),
        ):
            if used > limit:
                setting = f"the site's limits.{name} of {getattr(limits, name)} MiB"
                if size > limit:
                    raise JobError(Cause.LIMIT, f"the job's description is too large for {setting}")
                raise JobError(Cause.UNAVAILABLE, f"the descriptions of unfinished jobs fill {setting}; try later")


def _size(record: bytes) -> int:
    """Estimate a decoded record's memory. Many short arguments take ten times as much as their text."""
    return len(record) + _BYTES_PER_STRING * max(record.count(b'"') // 2 - _FIELDS, 0)
