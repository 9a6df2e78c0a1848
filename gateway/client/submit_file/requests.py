"""Requests from an HTCondor submit file."""

import logging
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from gateway.client.input_files import PathName
from gateway.client.request import Request
from gateway.client.submit_file.job import Job, Origin
from gateway.client.submit_file.placeholders import NotAnArray, as_array, names_machine
from gateway.client.submit_file.statements import Jobs, queued_jobs
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError

CLUSTERS = 10**9
MAX_JOBS = 10_000
"""How many requests a file may make. An array is one."""

_MAX_WARNINGS = 50
_FEW_JOBS = 1000  # `submit_all` may still make one array of so many jobs, though they are of several statements

log = logging.getLogger("gateway.client")


def from_submit_file(
    text: str,
    folder: PathName = ".",
    cluster: int | None = None,
    *,
    as_arrays: bool = False,
    name: str = "",
    warn: Callable[[str], None] = log.warning,
) -> list[Request]:
    """Return a request for each job that an HTCondor submit file queues.

    Like condor_submit, this reads the files and runs the commands that the text names. So the text must be trusted.

    Args:
        text: The content of the submit file.
        folder: Where relative paths start.
        cluster: The value of $(Cluster), and the seed for random values. By default, each call has another.
        as_arrays: Return one request for all the jobs of a `queue` statement, if they can be the tasks of an array.
            This is much quicker. It is always done for a file with `max_materialize`.
        name: The value of $(SUBMIT_FILE).
        warn: Called with a message about a line that is unused or left out, and about what `getenv` sends.

    Raises:
        JobError: The file is malformed, it uses something that is not supported, or an input cannot be read.
    """
    # HTCondor has not numbered the jobs yet, so the clock stands in for $(Cluster).
    cluster = time.time_ns() // 10**6 % CLUSTERS if cluster is None else cluster

    @cache
    def warn_once(message: str) -> None:
        if warn_once.cache_info().currsize < _MAX_WARNINGS:
            warn(printable(message))

    origin = Origin(Path(folder), warn_once)
    statements = queued_jobs(text, origin.folder, cluster, name, warn_once)
    if len(statements) > 1 and statements[-1].numbers.stop <= _FEW_JOBS:
        as_arrays = False
    requests: list[Request] = []
    for jobs in statements:
        requests += _requests(jobs, origin, MAX_JOBS - len(requests), as_arrays=as_arrays)
    return requests


def _requests(jobs: Jobs, origin: Origin, room: int, *, as_arrays: bool) -> list[Request]:
    """Return the requests for one `queue` statement, of which there may be `room`."""
    count, throttle = len(jobs.numbers), jobs.commands.get("max_materialize")
    why_separate = "as_arrays is not set"
    if count > 1 and (as_arrays or throttle) and room:
        try:
            return [_array(jobs, origin)]
        except NotAnArray as reason:
            why_separate = f"they cannot be one array ({reason})"
    if count > room:
        raise jobs.queue.error(f"the file queues more than {MAX_JOBS} jobs, and {why_separate}", Cause.LIMIT)
    if throttle and count > 1 and not (throttle.value.isdecimal() and float(throttle.value) >= count):
        raise throttle.error(f"only an array's tasks can be limited, and {why_separate}; use max_idle, or no limit")
    if not names_machine(jobs.commands):
        return [Job(commands, origin).request(process) for process, commands in jobs.each()]
    try:
        return [_array(Jobs(jobs.queue, range(job, job + 1), commands, ()), origin) for job, commands in jobs.each()]
    except NotAnArray as reason:
        raise JobError(Cause.UNSUPPORTED, f"$$(OpSys) and $$(Arch) cannot be used here: {reason}") from None


def _array(jobs: Jobs, origin: Origin) -> Request:
    if "machine_count" in jobs.commands:
        raise NotAnArray("they are parallel jobs")
    commands, array = as_array(jobs)
    return Job(commands, origin, array).request(jobs.numbers[0])
