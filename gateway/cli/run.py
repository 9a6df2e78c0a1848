"""`gridgate run`."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, Queue
from typing import Any

import click

from gateway.cli.failures import WaitingCommand
from gateway.cli.job_names import by_gateway, full_name
from gateway.cli.job_options import JOB_CONTEXT, JobOptions, job_options
from gateway.cli.job_reports import exit_code
from gateway.cli.terminal import Screen, note
from gateway.client import Client, JobError, JobRecord, Order, Request, State, collect
from gateway.client.client import Stream
from gateway.client.user_log import append_events
from infoprovider.quoting import printable

_QUIET_SECONDS = 5  # without output, after which the gateway is asked why

_FOLLOWER = "follower"  # the name of each thread that reads a stream
_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


class _RunCommand(WaitingCommand):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SystemExit as ending:
            # A follower that is still reading would crash in OpenSSL, which frees its memory at an orderly exit.
            if any(thread.name == _FOLLOWER for thread in threading.enumerate()):
                for stream in (sys.stderr, sys.stdout):
                    with suppress(OSError):
                        stream.flush()
                os._exit(int(ending.code or 0))
            raise


@click.command(cls=_RunCommand, context_settings=JOB_CONTEXT)
@job_options
def command(**given: Any) -> None:
    """Run a job, show its output, fetch its files and exit with its code. Ctrl-C cancels it.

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
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(number, _interrupt)
    sent: dict[Client, list[str]] = {}
    try:
        placed = options.submit(requests)
        sent = by_gateway((client, job.id) for client, job in placed)
        ended = [_see_through(*placed[process], request, process) for process, request in enumerate(requests)]
    except (Interrupted, BrokenPipeError) as reason:
        _tell_where({client: ids for client, ids in sent.items() if not client.withdraw(ids)})
        sys.exit(reason.exit_code if isinstance(reason, Interrupted) else 128 + signal.SIGPIPE)
    except (JobError, OSError):
        _tell_where(sent)
        raise
    code = exit_code(ended)
    for client, ids in sent.items():
        try:
            client.control(Order.CLEAN, *ids)
        except JobError as error:
            note(f"the results are all here, but the gateway still has a copy: {error}")
    sys.exit(code)


def _interrupt(number: int, _frame: object) -> None:
    for each in _INTERRUPTIONS:
        signal.signal(each, signal.SIG_DFL)  # A second one need not wait for the gateway.
    raise Interrupted(number)


def _tell_where(left: dict[Client, list[str]]) -> None:
    for name in (full_name(client, job_id) for client, ids in left.items() for job_id in ids):
        note(f"job {name} is left at the gateway, for `gridgate get` or `gridgate cancel`")


def _see_through(client: Client, job: JobRecord, request: Request, process: int) -> JobRecord:
    screens: dict[Stream, Screen] = {"stdout": Screen(sys.stdout), "stderr": Screen(sys.stderr)}
    # A stream that the request sends to a file here is not shown as well.
    shown = [stream for stream in screens if getattr(job, stream) not in (None, *request.results)]
    for piece in _pieces(client, job.id, shown):
        if piece:
            screens[piece[0]].write(piece[1])
        else:
            job = _look_in(client, job, request)
    job = client.wait(job.id)
    if (files := collect(client, job.id, request)).others:
        note(f"the other files that the job made are in {files.others_folder}")
    if request.log:
        append_events(request.log, job, process)
    return job


def _look_in(client: Client, before: JobRecord, request: Request) -> JobRecord:
    """Tells a person why nothing is happening, and gives up a job that HTCondor has found it cannot run."""
    job = client.status(before.id)
    is_stuck = job.state is State.HELD and not job.on_hold and "periodic_release" not in request.rsl.lower()
    is_waiting = job.state in (State.READY, State.QUEUED, State.HELD, State.SUSPENDED)
    if is_stuck or (is_waiting and job.why != before.why and sys.stderr.isatty()):
        note(printable(f"job {job.id} is {job.state}: {job.why}"))
    if is_stuck:
        client.control(Order.CANCEL, job.id)
    return job


def _pieces(client: Client, job_id: str, shown: Sequence[Stream]) -> Iterator[tuple[Stream, bytes] | None]:
    """The streams' output as it comes, until the job's end, and None after each quiet spell."""
    arrivals: Queue[tuple[Stream, bytes] | Exception | None] = Queue(maxsize=4)

    def follow(stream: Stream) -> None:
        try:
            for piece in client.output(job_id, stream, follow=True) if stream in shown else ():
                arrivals.put((stream, piece))
            if not shown:
                client.wait(job_id)
        except Exception as error:
            arrivals.put(error)
        arrivals.put(None)

    followers = [threading.Thread(None, follow, _FOLLOWER, [each], daemon=True) for each in shown or ["stdout"]]
    for each in followers:
        each.start()
    while followers:
        try:
            arrival = arrivals.get(timeout=_QUIET_SECONDS)
        except Empty:
            yield None
            continue
        if isinstance(arrival, Exception):
            raise arrival
        if arrival:
            yield arrival
        else:
            followers.pop()
