"""What the handlers of a job's files share: finding the job, checking that it may be changed, and asking its agent."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from gateway.agent.messages import (
    NO_ROOM,
    SessionQuestion,
    StoreQuestion,
)
from gateway.config import Config
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.input_stores import InputStores
from gateway.server.jobs.job import CredentialUse, Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.rest.exchange import HttpError
from gateway.server.rest.router import Call
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")

EXPIRED = "the job's files have expired"


@dataclass(frozen=True)
class FileAccess:
    job_control: JobControl
    lifecycle: Lifecycle
    agents: Agents
    input_stores: InputStores
    config: Config

    async def ask(self, job: Job, question: SessionQuestion | StoreQuestion, answer_type: type[T]) -> T:
        """Ask the job's agent. A transfer failure becomes a 503 error."""
        try:
            return await self.agents.ask(job.account, question, answer_type)
        except JobError as error:
            if error.fault.attribute == NO_ROOM:
                self.input_stores.note_full_disk(job)
            if error.fault.cause is Cause.TRANSFER:
                raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, Cause.TRANSFER, str(error)) from None
            raise

    def check_size(self, size: int) -> None:
        if size > self.config.limits.upload_mib << 20:
            raise JobError(Cause.LIMIT, f"the file is larger than the limit of {self.config.limits.upload_mib} MiB")

    async def job_for_upload(self, call: Call) -> Job:
        """Return the job that the URL names. Raise `JobError` unless the caller may send it files now."""
        await call.check_account((await self.job(call)).account)
        job = await self.job_to_change(call, "upload")
        self.lifecycle.note_upload_progress(job)
        return job

    async def job_to_change(self, call: Call, action: str) -> Job:
        use = CredentialUse.of(call.caller.principal, call.caller.address, action)
        return self.job_control.note_credential(await self.job(call), use)

    async def job(self, call: Call) -> Job:
        """Return the job that the URL names. Raise `JobError` if it has no directory, or no longer has one."""
        job = await self.job_control.find(call.parts["id"], call.caller.identity)
        if not job.request.has_session:
            raise JobError(Cause.UNUSABLE_FILE, "the job has no directory of its own, so its files cannot be reached")
        if job.released:
            raise JobError(Cause.UNUSABLE_FILE, EXPIRED)
        return job


def has_files(job: Job) -> bool:
    """Return whether the job's directory is known to have been created."""
    outcome = job.outcome
    if job.request.description.writes_beside_spool and not job.has_ended:
        return False
    has_run = job.started_at is not None or outcome.exit_code is not None or outcome.signal is not None
    return has_run or bool(job.uploaded)
