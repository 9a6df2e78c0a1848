"""The socket through which `gridgate admin` talks to the server."""

import os
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

import msgspec
from twisted.internet.defer import maybeDeferred

from gateway.config import Config
from gateway.model.encoding import encode
from gateway.net.stream import Stream, stream_factory
from gateway.server import admin_messages
from gateway.server.admin_messages import AdminReply
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from jobmanagers.faults import Cause, Fault, JobError

_TIMEOUT_SECONDS = 120
_BY_ADMIN = Fault(Cause.REMOVED, "the site's admin cancelled the job")


class AdminSocket(AsyncService):
    """Listens on the admin socket, and runs one command for each connection."""

    def __init__(
        self,
        reactor: Reactor,
        config: Config,
        database: Database,
        store: JobStore,
        lifecycle: Lifecycle,
        intake: Intake,
        job_control: JobControl,
    ) -> None:
        self._reactor = reactor
        self._config = config
        self._database = database
        self._store = store
        self._lifecycle = lifecycle
        self._intake = intake
        self._job_control = job_control

    async def start(self) -> None:
        self._cleanup = ExitStack()
        address = self._cleanup.enter_context(admin_messages.socket_address(self._config))
        with suppress(FileNotFoundError):
            os.unlink(address)
        self._port = self._reactor.listenUNIX(address, stream_factory(self._serve, _TIMEOUT_SECONDS), mode=0o600)

    async def stop(self) -> None:
        with self._cleanup:
            await maybeDeferred(self._port.stopListening)

    async def _serve(self, stream: Stream) -> None:
        try:
            line = await stream.read_through(b"\n", 1 << 16)
            reply = AdminReply(await self._run(msgspec.json.decode(line, type=admin_messages.AnyAdminCommand)))
        except (JobError, OSError, ValueError) as error:
            reply = AdminReply(error=str(error))
        stream.write(encode(reply) + b"\n")

    async def _run(self, command: admin_messages.AnyAdminCommand) -> list[dict[str, Any]]:
        """Carry out a command, and return the rows of its reply."""
        match command:
            case admin_messages.ListJobs(identity, unfinished, limit):
                return [_outline(job) for job in await self._store.latest(limit, identity, unfinished=unfinished)]
            case admin_messages.ShowJob(job_id):
                job = await self._find(job_id)
                return [_outline(job) | {"why": await self._job_control.why(job)} | _details(job)]
            case admin_messages.CancelJob(job_id, force):
                job = await self._job_control.cancel(await self._find(job_id), _BY_ADMIN, wait=not force)
                if force:
                    job = self._lifecycle.abandon(job, _BY_ADMIN)
                await self._database.saved()
                return [_outline(job)]
            case admin_messages.Drain(draining):
                self._intake.drain(draining)
                return [{"draining": draining, "unfinished": len(self._store.live)}]
            case admin_messages.ShowUsage(since):
                return [asdict(usage) for usage in await self._store.usage(since)]

    async def _find(self, job_id: str) -> Job:
        if job := await self._store.get(job_id):
            return job
        raise JobError(Cause.UNKNOWN_JOB, f"there is no job {job_id}")


def _outline(job: Job) -> dict[str, Any]:
    """Return the fields that a list of jobs shows."""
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
    """Return the further fields that `gridgate admin show` prints."""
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
