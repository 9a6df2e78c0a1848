"""Runs one job through each queue of the running gateway, for `gridgate check --run-jobs`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import msgspec

from gateway.checks.accounts import mapped_accounts
from gateway.config import Config
from gateway.server.admin_messages import AdminReply, RunTrialJob, connect
from jobmanagers.findings import Finding, ok, problem, warning
from jobmanagers.states import State

_WAIT_SECONDS = 150  # a stock negotiator may take a minute
_PROGRAM = "#!/bin/sh\nexit 0\n"  # Windows fails on the first line, and goes on.


def through_each_queue(config: Config) -> Iterator[Finding]:
    """Run the jobs at the same time, as the first mapped account."""
    account = next(iter(mapped_accounts(config)), None)
    if account is None:
        yield problem("there is no account to run a job as", "map someone to an account")
        return
    with tempfile.TemporaryDirectory(prefix="gridgate-check-", dir="/tmp") as folder:
        program = Path(folder, "program")
        program.write_text(_PROGRAM)
        for path in (program.parent, program):
            path.chmod(0o755)
        trials = [RunTrialJob(queue, account.name, program.as_uri(), _WAIT_SECONDS) for queue in config.queues]
        try:
            yield from _run_all(trials, config)
        except (OSError, msgspec.DecodeError):
            yield problem("no gateway answers, so no job can run", "start it, and run this as root or as its account")


def _run_all(trials: list[RunTrialJob], config: Config) -> Iterator[Finding]:
    with ExitStack() as cleanup:
        connections = {trial: cleanup.enter_context(connect(config)) for trial in trials}
        for trial, connection in connections.items():
            connection.sendall(msgspec.json.encode(trial) + b"\n")
        for trial, connection in connections.items():
            yield _finding(trial, msgspec.json.decode(connection.makefile("rb").readline(), type=AdminReply))


def _finding(trial: RunTrialJob, reply: AdminReply) -> Finding:
    job = f"queue {trial.queue}: a job of {trial.account}"
    if reply.error:
        return problem(f"{job} was refused: {reply.error}", "correct that; after a change of settings, reload")
    (row,) = reply.rows
    if row["state"] == State.DONE and row["exit_code"] == 0:
        return ok(f"{job} ran on {row['host']}, and took {row['seconds']:.1f} s in all")
    if row["has_ended"]:
        return problem(f"{job} failed: {row['why']}", "see the queue's settings, and its wrapper and runtimes if any")
    return warning(f"{job} did not end within {trial.seconds:g} s: {row['why']}", "check again when there is room")
