"""Keeps a job waiting for its files for as long as its owner is still sending."""

from collections import defaultdict

from gateway.server.jobs.job import Job

UPLOAD_SECONDS = 3600  # how long a job waits after the last sign of progress
_RETURN_SECONDS = 300  # for clients to come back after a restart, which forgets their progress
_SWEEP_SECONDS = 600  # jobs that are submitted this close together may be waiting for one client's uploads


class UploadActivity:
    """Tracks when each owner last sent a piece of a file.

    A client may submit a whole sweep and then send the files job by job, so progress on one job counts for the others.
    It does not count for a job that was submitted long before, so a busy factory's abandoned jobs still time out.
    """

    def __init__(self, now: float) -> None:
        self._grace_ends = now + _RETURN_SECONDS
        # For each owner: when a piece last arrived, by the time at which its job was submitted.
        self._latest: defaultdict[str, dict[int, float]] = defaultdict(dict)

    def note(self, job: Job, now: float) -> None:
        latest, period = self._latest[job.owner], _period(job)
        if period not in latest:
            for stale in [old for old, when in latest.items() if when < now - UPLOAD_SECONDS]:
                del latest[stale]
        latest[period] = now

    def deadline(self, job: Job) -> float:
        """Return when the job has waited long enough, or a time in the past if nothing has arrived."""
        times = [when for period, when in self._latest.get(job.owner, {}).items() if period <= _period(job) + 1]
        return max(max(times, default=0) + UPLOAD_SECONDS, self._grace_ends)


def _period(job: Job) -> int:
    return int(job.submitted_at // _SWEEP_SECONDS)
