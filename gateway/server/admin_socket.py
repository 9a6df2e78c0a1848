"""Carries out the admin's orders."""

import os
from contextlib import suppress
from dataclasses import asdict
from typing import Any, assert_never

import msgspec

from gateway.model.encoding import encode
from gateway.net.stream import Stream, conversations
from gateway.server import admin_messages
from gateway.server.jobs.job import Job
from gateway.server.services import Core
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, Fault, JobError

_SECONDS = 120
_BY_ADMIN = Fault(Cause.REMOVED, "the site's admin cancelled the job")


def open_admin_socket(reactor: Reactor, core: Core) -> None:
    async def converse(stream: Stream) -> None:
        try:
            order = msgspec.json.decode(await stream.read_through(b"\n", 1 << 16), type=admin_messages.AnyAdminCommand)
            answer = admin_messages.AdminReply(await _carry_out(order, core))
        except (JobError, OSError, ValueError) as error:
            answer = admin_messages.AdminReply(error=str(error))
        stream.write(encode(answer) + b"\n")

    address = admin_messages.socket_address(core.config)
    with suppress(FileNotFoundError):
        os.unlink(address)
    reactor.listenUNIX(address, conversations(converse, _SECONDS), mode=0o600)


async def _carry_out(order: admin_messages.AnyAdminCommand, core: Core) -> list[dict[str, Any]]:
    match order:
        case admin_messages.ListJobs(identity, unfinished, most):
            return [_outline(job) for job in await core.store.latest(most, identity, unfinished=unfinished)]
        case admin_messages.ShowJob(job_id):
            job = await _find(job_id, core)
            return [_outline(job) | {"why": await core.job_control.why(job)} | _details(job)]
        case admin_messages.CancelJob(job_id, force):
            job = await core.job_control.cancel(await _find(job_id, core), _BY_ADMIN, wait=not force)
            job = core.lifecycle.abandon(job, _BY_ADMIN) if force else job
            await core.database.saved()
            return [_outline(job)]
        case admin_messages.Drain(draining):
            core.intake.drain(draining)
            return [{"draining": draining, "unfinished": len(core.store.live)}]
        case admin_messages.ShowUsage(since):
            return [asdict(usage) for usage in await core.store.usage(since)]
        case _:
            assert_never(order)


async def _find(job_id: str, core: Core) -> Job:
    if job := await core.store.get(job_id):
        return job
    raise JobError(Cause.UNKNOWN_JOB, f"there is no job {job_id}")


def _outline(job: Job) -> dict[str, Any]:
    return {
        "id": job.id,
        "identity": job.owner,
        "account": job.account,
        "queue": job.queue,
        "state": job.state,
        "submitted_at": job.submitted_at,
        "exit_code": job.outcome.exit_code,
    }


def _details(job: Job) -> dict[str, Any]:
    return {
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "host": job.status.host,
        "batch_id": job.status.batch_id,
        "requirements": job.status.requirements,
        "wall_time_limit_seconds": job.request.description.resources.wall_time,
        "files": None if job.released else job.request.description.spool,
        "request": job.source[0],
    }
