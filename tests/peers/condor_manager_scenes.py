"""What test_condor_manager.py has a condor job manager go through. Each scene prints what it saw, as JSON."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from twisted.internet.task import deferLater, react

from infoprovider.support.worker import Worker, WorkerError
from jobmanagers.backend import ManagerContext
from jobmanagers.condor.backend import CondorBackend
from jobmanagers.condor.schedd.requests import Submit
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription, Placement, Resources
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
        await self.submit_together(dict.fromkeys(job_ids, JOB))

    async def submit_together(self, jobs):
        for job_id, job in jobs.items():
            self.manager.submit(job_id, job)
        for job_id in jobs:
            status = await self.status(job_id)
            assert not status.outcome, status

    async def status(self, job_id):
        while job_id not in self.statuses:
            await deferLater(self.reactor, 0.05)
        return self.statuses[job_id]


async def answer_is_lost(stage):
    """The schedd really takes the job. Only its first answer is dropped, as the deadline would drop it."""
    call = Worker.call

    async def call_and_time_out(worker, addressed):
        reply = await call(worker, addressed)
        if isinstance(addressed.request, Submit) and not stage.troubles:
            raise WorkerError("no answer within 60 s")
        return reply

    Worker.call = call_and_time_out
    await stage.submit("once0", "once1", "once2")
    return {"troubles": stage.troubles, "batch_ids": {id: status.batch_id for id, status in stage.statuses.items()}}


TEXTS = [
    "a",
    "two words",
    "$(Cluster) $ENV(HOME) $$(Arch) $(item0)",
    "# ) , ; '",
    '"quoted" \\',
    "é\u2028\x1f\n",
    "from",
]


def varied_job(number, transfer):
    """Return a job that differs from its neighbours in all that the jobs of a cluster may differ in."""
    text = TEXTS[number % len(TEXTS)]
    folder = Path.cwd() / f"{transfer}{number}"
    folder.mkdir()
    (folder / "program").write_text("#!/bin/sh\n" + "#" * 5000 * (number % 5 == 4))
    (folder / "program").chmod(0o755)
    (folder / f"input{number}").write_text("x" * 700_000 * (number % 3))
    (folder / "proxy").write_text("damaged" if number % 6 == 3 else json.loads(os.environ["PROXIES"])[number])
    pairs = [
        ("should_transfer_files", transfer),
        ("+Task", f'"{number}"' if number % 7 else '"$(item0) $(Cluster)"'),
        ("priority", f"{number}"),
    ]
    return JobDescription(
        str(folder / "program"),
        str(folder),
        str(folder),
        arguments=(text, str(number)),
        environment=((f"ONLY_IN_{number}", text),),
        stdin=str(folder / f"input{number}"),
        stdout=str(folder / f"out{number}"),
        inputs=(str(folder / f"input{number}"),),
        proxy=str(folder / "proxy") if number % 4 else None,
        resources=Resources(min_memory=100 + number, wall_time=60 + number, cpu_time=600 + number),
        placement=Placement(condor_submit=tuple(pairs)),
        run_id=f"run{number}",
    )


async def alone_and_together(stage):
    """Each job is submitted twice: by itself, and with all the others."""
    jobs = {f"{transfer}{n}": varied_job(n, transfer) for transfer in ("NO", "IF_NEEDED", "YES") for n in range(14)}
    for name, job in jobs.items():
        await stage.submit_together({f"alone_{name}": job})
    # While the first is in flight, the others are rendered.
    await stage.submit_together({"first": JOB} | {f"together_{name}": job for name, job in jobs.items()})
    return {name: [stage.statuses[f"{way}_{name}"].requirements for way in ("alone", "together")] for name in jobs}


async def neighbours(stage):
    """The first job of a cluster has its attributes in the cluster's own ad, so most is done to that one."""
    job_ids = [f"neighbour{number}" for number in range(5)]
    await stage.submit(*job_ids)
    await stage.manager.control("neighbour0", Action.HOLD)
    await stage.manager.control("neighbour0", Action.BLOCK_STARTS)
    for job_id in ("neighbour0", "neighbour2", "unknown"):
        stage.manager.cancel(job_id, JOB)
    stage.manager.cancel("neighbour3", JOB)
    await stage.manager.control("neighbour4", Action.HOLD)
    for job_id in ("neighbour0", "neighbour2", "neighbour3", "unknown"):
        while not (await stage.status(job_id)).outcome:
            await deferLater(stage.reactor, 0.05)
    return {job_id: stage.statuses[job_id].batch_id for job_id in job_ids}


async def limits(stage):
    """Twelve jobs, of which the schedd refuses one and has room for nine."""
    jobs = {f"{number}": replace(JOB, arguments=("bad" if number == 5 else f"{number}",)) for number in range(12)}
    for job_id, job in jobs.items():
        stage.manager.submit(job_id, job)
    while "MAX_JOBS_PER_OWNER" not in await stage.manager.explain("11", JOB):
        await deferLater(stage.reactor, 0.05)
    await stage.status("9")
    taken = sorted(int(job_id) for job_id, status in stage.statuses.items() if status.state is State.QUEUED)
    for job_id in ("0", "1"):
        stage.manager.cancel(job_id, JOB)
    await stage.status("11")
    return {"taken": taken, "refusal": stage.statuses["5"].outcome.fault.message}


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
