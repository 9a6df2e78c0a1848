"""`gridgate run`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

import click

from gateway.cli.failures import NO_EXIT_CODE, WaitingCommand
from gateway.cli.following import READER_THREAD, Followed, Run
from gateway.cli.job_options import JOB_CONTEXT, JobOptions, job_options
from gateway.cli.job_reports import exit_code
from gateway.cli.terminal import note
from gateway.client import JobError
from gateway.client.connection import short_retries

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    """A signal has asked the command to stop."""

    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


class _RunCommand(WaitingCommand):
    """A command that exits safely while threads are still reading a job's output."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SystemExit as ending:
            # A thread that is still reading would crash in OpenSSL, which frees its memory at a normal exit.
            if any(thread.name == READER_THREAD for thread in threading.enumerate()):
                for stream in (sys.stderr, sys.stdout):
                    with suppress(OSError):
                        stream.flush()
                os._exit(int(ending.code or 0))
            raise


@click.command(cls=_RunCommand, context_settings=JOB_CONTEXT)
@job_options
def command(**given: Any) -> None:
    """Run a job, show its output, fetch its files and exit with its code. Ctrl-C cancels it, and keeps its files.

    \b
    gridgate run --ce https://ce.example.org:8443 -- hostname
    gridgate run --platform macos --cores 4 --time 2h -i data -o result.txt -- ./analyse data
    gridgate run --collector grid.example.org --platform windows -- ./hello.bat
    gridgate run --file hello.sub

    A program such as ./analyse is sent with the job. Any other is the machine's own.
    """
    options = JobOptions(**given)
    requests = options.requests()
    for number in _INTERRUPTIONS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, _interrupt)
    run = Run([])
    try:
        placed = options.submit(requests)
        run = Run([Followed(client, job, request) for (client, job), request in zip(placed, requests, strict=True)])
        run.follow()
        run.remove_fetched()
    except Interrupted as interruption:
        _cancel_and_save(run)
        sys.exit(interruption.exit_code)
    except BrokenPipeError:
        _cancel_and_save(run)
        sys.exit(128 + signal.SIGPIPE)
    except (JobError, OSError):
        with short_retries():
            run.remove_fetched()
        raise
    finally:
        run.report_jobs_left()
    code = exit_code(job.record for job in run.jobs)
    sys.exit(NO_EXIT_CODE if run.has_failed and not code else code)


def _interrupt(number: int, _frame: object) -> None:
    # A closing terminal sends SIGHUP more than once. Only the user should be able to stop the saving of results.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise Interrupted(number)


def _cancel_and_save(run: Run) -> None:
    if run.jobs and sys.stderr.isatty():
        note("cancelling, and fetching what has been written; press Ctrl-C to leave that at the gateway")
    with short_retries():
        try:
            run.cancel()
        except JobError as error:
            note(str(error))
        run.remove_fetched()
