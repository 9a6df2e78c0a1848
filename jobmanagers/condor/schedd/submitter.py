"""Get jobs into HTCondor's queue, each at most once, and in the order in which they came."""

import time
from pathlib import Path

from twisted.internet.threads import deferToThread

from infoprovider.support.reactor import Clock
from infoprovider.support.waits import Lock, Signal, at_most
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.schedd.client import Schedd
from jobmanagers.condor.schedd.requests import Find, Reply, Submit
from jobmanagers.condor.submit import returned
from jobmanagers.condor.submit.description import job_constraint, queued_copies, submit_description
from jobmanagers.condor.submit.wrapper import needs_wrapper, write_wrapper
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, using_file

_RETRY_SECONDS = 3


class Submitter:
    """While the schedd has no room, only the first job in line asks it again."""

    def __init__(self, clock: Clock, schedd: Schedd, admission: Admission) -> None:
        self._clock = clock
        self._schedd = schedd
        self._admission = admission
        self._line = Lock()
        self._job_ended = Signal()
        self.delay = ""
        """Why the schedd takes no job just now."""

    async def submit(self, job_id: str, job: JobDescription, log: Path) -> str:
        """Submit the job and return its final requirements. Raises `JobError` if it is refused for good."""
        constraint = job_constraint(job_id, job)
        # An earlier attempt may be running, whatever would be said of the job now.
        if log.exists() and (found := await self._schedd.call_until_answered(Find(constraint, str(log)))).submitted:
            return found.requirements
        plan = self._admission.check(job, time.time(), files_ready=True)
        description = submit_description(job_id, job, plan, str(log))
        if plan.transfer is not TransferMode.NO or needs_wrapper(job, plan):
            await deferToThread(_prepare_spool, job, plan)
        reply = await self._wait_for_room(Submit(constraint, description, queued_copies(job), str(log)))
        if not reply.submitted:
            raise JobError(Cause.SCHEDULER, f"HTCondor refused the job: {reply.refusal}")
        return reply.requirements

    def note_ended_job(self) -> None:
        self._job_ended.fire()

    async def _wait_for_room(self, request: Submit) -> Reply:
        async with self._line:
            while True:
                reply = await self._schedd.call_until_answered(request)
                self.delay = reply.delay
                if not reply.delay:
                    return reply
                await at_most(self._clock, _RETRY_SECONDS, self._job_ended.wait())


def _prepare_spool(job: JobDescription, plan: Plan) -> None:
    with using_file("the job's folder", job.spool):
        returned.prepare_folder(job)
    if needs_wrapper(job, plan):
        write_wrapper(job, plan)
