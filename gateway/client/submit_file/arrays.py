"""Choosing which jobs of a submit file go together as an array, and making their requests."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from gateway.client.request import Request
from gateway.client.submit_file.job import Job, Origin
from gateway.client.submit_file.placeholders import NotAnArray, alike_jobs, as_array, names_machine
from gateway.client.submit_file.statements import MAX_REQUESTS, Jobs
from jobmanagers.faults import Cause, JobError

_FEW_JOBS = 1000  # So many may have a request each. `submit_all` then joins those that are alike.


def make_requests(statements: Sequence[Jobs], origin: Origin, *, as_arrays: bool) -> list[Request]:
    """Return the requests for the jobs of all the `queue` statements. Raises `JobError`."""
    are_few = sum(len(jobs.numbers) for jobs in statements) <= _FEW_JOBS
    requests: list[Request] = []
    for jobs in statements:
        throttle = jobs.commands.get("max_materialize")
        why_separate = "as_arrays is not set"
        if len(jobs.numbers) > 1 and (throttle or (as_arrays and (len(statements) == 1 or not are_few))):
            try:
                requests.append(_array(jobs, origin))
                continue
            except NotAnArray as reason:
                why_separate = f"they cannot be one array ({reason})"
            if throttle and not (throttle.value.isdecimal() and float(throttle.value) >= len(jobs.numbers)):
                raise throttle.error(f"only an array's tasks can be limited, and {why_separate}; use max_idle")
        for group in alike_jobs(jobs) if as_arrays and not are_few else [jobs]:
            if as_arrays and not are_few and len(group.numbers) > 1 and len(requests) < MAX_REQUESTS:
                with suppress(NotAnArray):
                    requests.append(_array(group, origin))
                    continue
            if len(requests) + len(group.numbers) > MAX_REQUESTS:
                message = f"the file queues more than {MAX_REQUESTS} jobs, and {why_separate}"
                raise jobs.queue.error(message, Cause.LIMIT)
            requests += _separate(group, origin)
    return requests


def _array(jobs: Jobs, origin: Origin) -> Request:
    if "universe" in jobs.commands and jobs.commands["universe"].value.lower() == "parallel":
        raise NotAnArray("they are parallel jobs")
    commands, array = as_array(jobs)
    return Job(commands, origin, array).request(jobs.numbers[0])


def _separate(jobs: Jobs, origin: Origin) -> Iterator[Request]:
    """Yield a request for each job. With $$(OpSys) or $$(Arch), it is an array of one task."""
    needs_array = names_machine(jobs.commands)
    for process, commands in jobs.each():
        if not needs_array:
            yield Job(commands, origin).request(process)
            continue
        try:
            yield _array(Jobs(jobs.queue, [process], commands, ()), origin)
        except NotAnArray as reason:
            raise JobError(Cause.UNSUPPORTED, f"$$(OpSys) and $$(Arch) cannot be used here: {reason}") from None
