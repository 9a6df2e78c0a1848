"""How a run ends: with its jobs' exit code, or by a signal, which may cancel them."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click

from gateway.cli.failures import NO_EXIT_CODE, WaitingCommand
from gateway.cli.following.job import READER_THREAD
from gateway.cli.following.run import Run
from gateway.cli.job_names import Placed
from gateway.cli.job_reports import exit_code
from gateway.cli.terminal import note
from gateway.client import JobError
from gateway.client.connection import short_retries

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Interrupted(KeyboardInterrupt):
    """A signal has asked the command to stop."""

    def __init__(self, number: int) -> None:
        self.number = number


class FollowingCommand(WaitingCommand):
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


def follow_to_the_end(start: Callable[[], Sequence[Placed]], *, may_cancel: bool) -> NoReturn:
    """Follow the jobs that `start` returns, and exit with their code.

    If it `may_cancel`, a closed pipe or a signal other than SIGQUIT cancels them. Otherwise they are left to run.
    """
    for number in _INTERRUPTIONS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, _interrupt)
    run = Run([])
    try:
        run = Run(start())
        run.follow()
        code = exit_code((job.client, job.record) for job in run.jobs)
        run.remove_fetched()
    except (Interrupted, BrokenPipeError) as interruption:
        cause = interruption.number if isinstance(interruption, Interrupted) else signal.SIGPIPE
        if may_cancel and cause != signal.SIGQUIT:
            _cancel_and_save(run)
        sys.exit(128 + cause)
    except (JobError, OSError):
        with short_retries():
            run.remove_fetched()
        raise
    finally:
        run.report_jobs_left()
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
