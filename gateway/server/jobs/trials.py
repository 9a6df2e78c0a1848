"""The jobs that `gridgate check --run-jobs` sends. They go the way of any job, but every queue admits them."""

import time
from dataclasses import replace
from typing import Any

from twisted.internet.threads import deferToThreadPool

from gateway.config import Config
from gateway.languages.descriptions import split_descriptions
from gateway.languages.rsl.tree import quote
from gateway.languages.session_files import with_files
from gateway.model.documents import Language
from gateway.security.access import Caller
from gateway.security.accounts import job_account
from gateway.server.admin_messages import RunTrialJob
from gateway.server.jobs.context import job_context
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.intake import Draft, Intake
from gateway.server.jobs.job import FrontEnd
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.permissions import TRIAL_IDENTITY
from infoprovider.support.reactor import Reactor

_PROGRAM = "gridgate-check.bat"


async def run_trial_job(
    reactor: Reactor, trial: RunTrialJob, config: Config, intake: Intake, job_control: JobControl, lifecycle: Lifecycle
) -> dict[str, Any]:
    """Submit the job, wait for it, and remove it. Return how it fared. Raises `JobError` if it is refused."""
    account = await deferToThreadPool(reactor, reactor.getThreadPool(), job_account, trial.account, config)
    program = f"(executable={_PROGRAM})(file_stage_in=({quote(trial.program_url)} {_PROGRAM}))"
    rsl = f"&{program}(queue={quote(trial.queue)})"
    (description,) = split_descriptions(rsl.encode(), Language.RSL, 1)

    async def no_proxy() -> None:
        return None

    async def read(job_id: str) -> Draft:
        request = with_files(description.read(job_context(job_id, account, config), {}).request, (), (), ())
        return Draft(replace(request, description=replace(request.description, proxy=None)), FrontEnd.REST, no_proxy)

    job = await intake.submit(Caller(TRIAL_IDENTITY, account), rsl, read)
    job = await job_control.wait(job, lambda latest: latest.has_ended, trial.seconds)
    row = {
        "state": job.state,
        "has_ended": job.has_ended,
        "exit_code": job.outcome.exit_code,
        "host": job.status.host,
        "seconds": time.time() - job.submitted_at,
        "why": await job_control.explainer.why(job),
    }
    lifecycle.discard(await job_control.find(job.id, job.owner))
    return row
