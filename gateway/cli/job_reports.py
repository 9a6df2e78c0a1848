"""Reporting jobs to the user: in a table, in full, or by an exit code."""

import shlex
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import islice

from gateway.cli.failures import NO_EXIT_CODE
from gateway.cli.hints import about
from gateway.cli.task_reports import counts, explain_tasks, short_id
from gateway.cli.terminal import clock, note, print_fields, print_table
from gateway.client import Client, JobRecord, State, TaskState, windows
from gateway.client.request import SEARCH_PROGRAM
from gateway.client.tasks import count

_LONGEST_COMMAND = 60


def print_jobs(jobs: Sequence[JobRecord]) -> None:
    """Print a table with a row for each job. If there is an array among them, a last column counts its tasks."""
    titles = ["Job", "State", "Exit", "Submitted", "Ran for", "Name or command"]
    if any(job.tasks for job in jobs):
        titles.append("Tasks")

    def row(job: JobRecord) -> Sequence[object]:
        what = job.name or _command_line(job)[:_LONGEST_COMMAND]
        cells = [short_id(job.id), job.state, job.exit_code, clock(job.submitted_at), _time_run(job), what, counts(job)]
        return cells[: len(titles)]

    print_table(titles, map(row, jobs))


def print_job(client: Client, job: JobRecord) -> None:
    """Print all the details of one job."""
    details = {
        "Job": job.id,
        "Name": job.name,
        "Command": _command_line(job),
        "State": job.state,
        "Tasks": job.tasks and f"{count(job)}: {counts(job)}",
        "Why": about(client, job, job.why),
        "Exit code": job.exit_code,
        "Signal": job.signal,
        "Queue": job.queue,
        "Host": job.host,
        "Platform": job.platform,
        "Reruns": job.restarts or None,
        "Submitted": clock(job.submitted_at),
        "Started": clock(job.started_at),
        "Ended": clock(job.ended_at),
        "Files expire": "they have expired" if job.has_expired else clock(job.expires_at),
        "CPU time": None if job.cpu_seconds is None else f"{job.cpu_seconds:.1f} s",
        "Memory": None if job.memory_mib is None else f"{job.memory_mib} MiB",
        "Batch id": job.batch_id,
        "Schedd": job.schedd,
        "Requirements": job.requirements,
    }
    print_fields(details)


def exit_code(jobs: Iterable[tuple[Client, JobRecord]]) -> int:
    """Say why each job failed, and return the exit code of the first that did, as a shell would give it."""
    codes = [_report_job(client, job) if job.tasks is None else _report_array(client, job) for client, job in jobs]
    return next(filter(None, codes), 0)


def _report_job(client: Client, job: JobRecord) -> int:
    if job.failure:
        note(f"job {job.id} {job.state}: {about(client, job, job.failure.message)}")
    return _code(job)


def _report_array(client: Client, array: JobRecord) -> int:
    """Count the tasks, and name those that failed. The first of them decides the exit code."""
    if array.state is State.DONE:
        if count(array) > 1:
            note(f"job {array.id}: {counts(array)}")
        return 0
    tasks = client.tasks(array.id)
    summary = counts(array)
    if array.failure and not count(array, TaskState.FAILED):
        summary = about(client, array, array.failure.message)
    note("\n  ".join([f"job {array.id} {array.state}: {summary}", *explain_tasks(client, tasks)]))
    first = next(client.task_records(array.id, islice(tasks.numbers(TaskState.FAILED), 1)), array)
    return _code(first) or NO_EXIT_CODE


def _code(job: JobRecord) -> int:
    if job.exit_code:
        return job.exit_code % 256 or 255  # Windows has exit codes above 255.
    if job.state is State.DONE:
        return 0
    return 128 + job.signal % 128 if job.signal else NO_EXIT_CODE


def _command_line(job: JobRecord) -> str:
    """Return the command as the user typed it, without the program that the client may have put before it."""
    if job.arguments and job.executable.endswith(windows.SCRIPT):
        return shlex.join(map(windows.decode, job.arguments))
    if job.arguments and job.executable == SEARCH_PROGRAM:
        return shlex.join(job.arguments)
    return shlex.join((job.executable, *job.arguments))


def _time_run(job: JobRecord) -> timedelta | None:
    if job.started_at is None:
        return None
    return timedelta(seconds=max(0, round((job.ended_at or time.time()) - job.started_at)))
