"""Reporting jobs to the user: in a table, in full, or by an exit code."""

import shlex
import time
from collections.abc import Iterable
from datetime import timedelta

from gateway.cli.failures import NO_EXIT_CODE
from gateway.cli.terminal import clock, note, print_fields, print_table
from gateway.client import JobRecord, State, windows
from gateway.client.request import SEARCH_PROGRAM
from gateway.client.results import SHORT_ID_LENGTH
from infoprovider.support.quoting import printable

_LONGEST_COMMAND = 60


def print_jobs(jobs: Iterable[JobRecord]) -> None:
    """Print a table with a row for each job."""

    def row(job: JobRecord) -> list[object]:
        what = job.name or _command_line(job)[:_LONGEST_COMMAND]
        return [job.id[:SHORT_ID_LENGTH], job.state, job.exit_code, clock(job.submitted_at), _time_run(job), what]

    print_table(("Job", "State", "Exit", "Submitted", "Ran for", "Name or command"), map(row, jobs))


def print_job(job: JobRecord) -> None:
    """Print all the details of one job."""
    details = {
        "Job": job.id,
        "Name": job.name,
        "Command": _command_line(job),
        "State": job.state,
        "Why": job.why,
        "Exit code": job.exit_code,
        "Signal": job.signal,
        "Queue": job.queue,
        "Host": job.host,
        "Submitted": clock(job.submitted_at),
        "Started": clock(job.started_at),
        "Ended": clock(job.ended_at),
        "CPU time": None if job.cpu_seconds is None else f"{job.cpu_seconds:.1f} s",
        "Memory": None if job.memory_mib is None else f"{job.memory_mib} MiB",
        "HTCondor id": job.batch_id,
        "Requirements": job.requirements,
    }
    print_fields(details)


def exit_code(jobs: Iterable[JobRecord]) -> int:
    """Say why each job failed, and return the exit code of the first that did, as a shell would give it."""
    codes = []
    for job in jobs:
        if job.failure:
            note(f"job {job.id} {job.state}: {printable(job.failure.message)}")
        if job.exit_code:
            codes.append(job.exit_code % 256 or 255)  # Windows has exit codes above 255.
        elif job.state is not State.DONE:
            codes.append(128 + job.signal % 128 if job.signal else NO_EXIT_CODE)
    return codes[0] if codes else 0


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
