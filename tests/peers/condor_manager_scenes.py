"""What test_condor_manager.py has a condor job manager go through. Each scene prints what it saw, as JSON."""

import json
import os
import sys
from pathlib import Path

from twisted.internet.task import deferLater, react

from infoprovider.support.worker import Worker, WorkerError
from jobmanagers.backend import ManagerContext
from jobmanagers.condor.backend import CondorBackend
from jobmanagers.condor.schedd.requests import Submit
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError
from jobmanagers.manager import Action
from jobmanagers.pool_view import PoolView
from jobmanagers.states import State

JOB = JobDescription("/bin/true", os.getcwd(), os.getcwd())


class Stage:
    def __init__(self, reactor):
        self.reactor, self.statuses, self.troubles = reactor, {}, []
        backend = CondorBackend(CondorSettings(reconcile_seconds=3600, scarce_wait_seconds=3600))
        logs, pool = Path.cwd() / "logs", PoolView()
        logs.mkdir()
        context = ManagerContext(reactor, "", logs, {}, lambda: pool, self.statuses.__setitem__, self.troubles.append)
        self.manager = backend.create_manager(context)

    async def submit(self, *job_ids):
        for job_id in job_ids:
            self.manager.submit(job_id, JOB)
        for job_id in job_ids:
            await self.status(job_id)

    async def status(self, job_id):
        while job_id not in self.statuses:
            await deferLater(self.reactor, 0.05)
        return self.statuses[job_id]


async def answer_is_lost(stage):
    """The schedd really takes the job. Only its first answer is dropped, as the deadline would drop it."""
    call = Worker.call

    async def call_and_time_out(worker, request):
        reply = await call(worker, request)
        if isinstance(request, Submit) and not stage.troubles:
            raise WorkerError("no answer within 60 s")
        return reply

    Worker.call = call_and_time_out
    await stage.submit("once")
    return {"troubles": stage.troubles, "batch_id": stage.statuses["once"].batch_id}


async def actions(stage):
    """The state after each action, or the cause of its refusal."""
    manager, seen = stage.manager, []
    await stage.submit("job")
    for action in (Action.HOLD, Action.RELEASE):
        del stage.statuses["job"]
        await manager.control("job", action)
        seen.append((await stage.status("job")).state)
    try:
        await manager.control("job", Action.RESUME)
    except JobError as error:
        seen.append(error.fault.cause)
    return seen


async def long_queue(stage):
    schedd_log = Path(sys.argv[2])

    async def queries_in_a_cycle():
        before = schedd_log.stat().st_size
        await stage.manager.reconcile()
        lines = schedd_log.read_bytes()[before:].splitlines()
        return sum(b"Calling HandleReq" in line and (b"QUERY" in line or b"QMGMT" in line) for line in lines)

    await stage.submit("0")
    with_one = await queries_in_a_cycle()
    await stage.submit(*map(str, range(1, 2000)))
    with_all = await queries_in_a_cycle()
    queued = sum(status.state is State.QUEUED for status in stage.statuses.values())
    return {"queued": queued, "queries_with_one": with_one, "queries_with_all": with_all}


async def main(reactor):
    stage = Stage(reactor)
    await stage.manager.startService()
    print(json.dumps(await globals()[sys.argv[1]](stage)))


if __name__ == "__main__":
    react(main)
