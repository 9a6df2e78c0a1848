"""The socket through which `gridgate admin` talks to the server."""

import os
import sqlite3
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from twisted.internet.defer import maybeDeferred
from twisted.internet.task import deferLater

from gateway.config import Config
from gateway.model.encoding import encode
from gateway.net.stream import Stream, stream_factory
from gateway.server import admin_messages
from gateway.server.access_admin import AccessAdmin
from gateway.server.accounting.apel import ApelPublisher
from gateway.server.accounting.events import find_events
from gateway.server.accounting.reports import usage_report
from gateway.server.accounting.search import find_traces
from gateway.server.admin_messages import AdminReply, Extent, JobFilter
from gateway.server.health import Health, Problem
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database, Reader
from gateway.server.jobs.intake import Intake
from gateway.server.jobs.job import Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from gateway.server.jobs.traces import Trace, trace_of
from gateway.server.jobs.trials import run_trial_job
from gateway.server.jobs.usage import last_usage_id
from gateway.server.reload import Reloader
from infoprovider.model.source import DEFAULT_SCHEDD
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from jobmanagers.faults import Cause, Fault, JobError

_TIMEOUT_SECONDS = 120
_WORK_SECONDS = 24 * 3600  # once the command has arrived; a first run of `apel` may have millions of records
_MATCHES = 1000  # a cluster's id stands for all its jobs
_CANCELS_AT_ONCE = 100
_CANCEL_WAIT_SECONDS = 10
_BY_ADMIN = Fault(Cause.REMOVED, "the site's admin cancelled the job")


@dataclass(eq=False)
class AdminSocket(AsyncService):
    """Listens on the admin socket, and runs one command for each connection."""

    reactor: Reactor
    config: Config
    database: Database
    reader: Reader
    store: JobStore
    lifecycle: Lifecycle
    intake: Intake
    job_control: JobControl
    apel: ApelPublisher
    access_admin: AccessAdmin
    reloader: Reloader
    health: Health

    async def start(self) -> None:
        self._cleanup = ExitStack()
        address = self._cleanup.enter_context(admin_messages.socket_address(self.config))
        with suppress(FileNotFoundError):
            os.unlink(address)
        self._port = self.reactor.listenUNIX(address, stream_factory(self._serve, _TIMEOUT_SECONDS), mode=0o600)

    async def stop(self) -> None:
        with self._cleanup:
            await maybeDeferred(self._port.stopListening)

    async def _serve(self, stream: Stream) -> None:
        try:
            line = await stream.read_through(b"\n", 1 << 16)
            stream.set_timeout(_WORK_SECONDS)
            reply = AdminReply(await self._run(msgspec.json.decode(line, type=admin_messages.AnyAdminCommand)))
        except (JobError, OSError, ValueError, sqlite3.Error) as error:
            reply = AdminReply(error=str(error))
        stream.write(encode(reply) + b"\n")

    async def _run(self, command: admin_messages.AnyAdminCommand) -> list[dict[str, Any]]:
        """Carry out a command, and return the rows of its reply."""
        match command:
            case admin_messages.FindJobs(wanted, extent, limit):
                traces = await self._search(wanted, extent, limit)
                return await self.reader.run(lambda _: list(map(msgspec.to_builtins, traces)))
            case admin_messages.ListEvents():
                await self.database.try_saving()
                return await self.reader.run(lambda store: find_events(store, command))
            case admin_messages.ShowJob(job_id):
                job = await self._find(job_id)
                why = await self.job_control.explainer.why(job)
                return [msgspec.to_builtins(trace_of(job)) | {"why": why} | _details(job)]
            case admin_messages.CancelJob(job_id, force):
                return await self._cancel([(await self._find(job_id)).id], force)
            case admin_messages.CancelJobs(wanted, force):
                traces = await self._search(wanted, Extent.UNFINISHED, sys.maxsize)
                return await self._cancel([trace.id for trace in traces], force)
            case admin_messages.RunTrialJob():
                parts = self.intake, self.job_control, self.lifecycle
                return [await run_trial_job(self.reactor, command, self.config, *parts)]
            case admin_messages.Drain(draining):
                self.intake.drain(draining)
                return [{"draining": draining, "unfinished": len(self.store.live)}]
            case admin_messages.ShowHealth():
                return list(map(_problem_row, self.health.problems()))
            case admin_messages.Reload():
                return [{"changed": await self.reloader.reload()}]
            case admin_messages.ShowUsage():
                last_record = await last_usage_id(self.database)
                live = await self._live_jobs()
                return await self.reader.run(lambda store: usage_report(store, command, live, last_record))
            case admin_messages.WriteApel(resend):
                counts = await self.apel.publish(resend)
                return [{kind: counts[kind] for kind in self.config.accounting.apel_messages}]
            case _:
                return await self.access_admin.run(command)

    async def _live_jobs(self) -> list[Job]:
        """Return the jobs that are in memory, once all others are on the disk."""
        live = list(self.store.live.values())
        await self.database.try_saving()
        return live

    async def _search(self, wanted: JobFilter, extent: Extent, limit: int) -> list[Trace]:
        live = await self._live_jobs()
        return await self.reader.run(lambda store: find_traces(store, wanted, extent, live, limit))

    async def _find(self, job_id: str) -> Job:
        """Return the job with this id, or else the newest with this id in its batch system."""
        job = await self.store.get(job_id)
        if job is None and (traces := await self._search(JobFilter(batch_id=job_id), Extent.IN_STORE, _MATCHES)):
            newest = {trace.schedd or DEFAULT_SCHEDD: trace.id for trace in traces}
            if len(newest) > 1:
                choices = " or ".join(f"{each} (schedd {schedd})" for schedd, each in sorted(newest.items()))
                raise JobError(Cause.BAD_VALUE, f"several schedds have a job {job_id}; give {choices}")
            job = await self.store.get(traces[-1].id)
        if job is None:
            raise JobError(Cause.UNKNOWN_JOB, f"there is no job {job_id}")
        return job

    async def _cancel(self, job_ids: list[str], force: bool) -> list[dict[str, Any]]:
        """Cancel the jobs, wait a few seconds for their ends, and return their states."""
        latest = []
        for number, job_id in enumerate(job_ids, 1):
            if number % _CANCELS_AT_ONCE == 0:
                await deferLater(self.reactor, 0)
            if job := await self.store.get(job_id):
                job = await self.job_control.cancel(job, _BY_ADMIN, wait=False)
                latest.append(self.lifecycle.abandon(job, _BY_ADMIN) if force else job)
        await self.database.saved()
        end, rows = self.reactor.seconds() + _CANCEL_WAIT_SECONDS, []
        for job in latest:
            if not job.has_ended:
                await self.job_control.await_ends(
                    job.owner, [job.id], max(end - self.reactor.seconds(), 0), any_one=True
                )
                job = await self.store.get(job.id) or job
            rows.append({"id": job.id, "state": job.state})
        return rows


def _problem_row(problem: Problem) -> dict[str, Any]:
    return {
        "kind": problem.kind,
        "summary": problem.summary,
        "details": problem.details,
        "began_at": problem.since,
        "accounts": list(problem.accounts),
        "jobs": list(problem.jobs),
    }


def _details(job: Job) -> dict[str, Any]:
    """Return the fields that `gridgate admin show` prints beside the job's trace."""
    return {
        "started_at": job.started_at,
        "host": job.status.host,
        "batch_id": job.status.batch_id,
        "requirements": job.status.requirements,
        "wall_time_limit_seconds": job.request.description.resources.wall_time,
        "files": None if job.released else job.request.description.spool,
        "request": job.source[0],
    }
