"""Whether the pool can run a job, the description to submit if so, and why it then waits."""

import os
from collections.abc import Callable

from infoprovider.platforms import HeadNode
from infoprovider.summary import Size
from jobmanagers.condor.commands import Universe
from jobmanagers.condor.matching import Analysis, Matcher
from jobmanagers.condor.planner import Plan, Planner
from jobmanagers.condor.pool_view import PoolView
from jobmanagers.condor.requirements import Transfer
from jobmanagers.condor.scarcity import preference
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.condor.submit_description import submit_description
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError
from jobmanagers.files import check_executable, check_streams


class Admission:
    def __init__(
        self,
        settings: CondorSettings,
        software: dict[str, str],
        head_node: HeadNode,
        account: str,
        pool: Callable[[], PoolView],
    ) -> None:
        self._planner = Planner(settings, software, head_node, account)
        self._settings = settings
        self._pool = pool
        self._matcher = Matcher(pool())

    def analyse(self, job: JobDescription) -> tuple[Plan, Analysis]:
        if self._matcher.pool is not self._pool():
            self._matcher = Matcher(self._pool())
        plan = self._planner.plan(job, self._matcher.pool)
        return plan, self._matcher.analyse(plan.clauses, plan.ad)

    def admit(self, job_id: str, job: JobDescription, log: str, now: float, *, files_ready: bool) -> str:
        """The job's submit description. Raises `JobError` if it could never run."""
        plan, analysis = self.analyse(job)
        if not analysis.suitable and self._settings.refuse_impossible and self._matcher.pool.is_trusted(now):
            raise JobError(Cause.NO_MACHINE, analysis.why_none())
        if files_ready:
            check_streams(job)
            if plan.sends_executable:
                # HTCondor makes the copy that it transfers executable.
                run_in_place = plan.transfer is Transfer.NO and plan.universe is not Universe.JAVA
                check_executable(job.executable_path, os.X_OK if run_in_place else os.R_OK)
        return submit_description(job_id, job, plan, log, self._preference(plan, analysis))

    def explain(self, job: JobDescription) -> str:
        if not self._pool().classes:
            return "it is in HTCondor's queue, and the gateway sees no machines just now"
        resources = job.resources
        return self.analyse(job)[1].why_waiting(Size(resources.cores, resources.memory, resources.gpus))

    def _preference(self, plan: Plan, analysis: Analysis) -> str:
        # A job with a clause that cannot be judged may need the very machines that it would be kept from.
        if analysis.undecided or plan.universe is Universe.PARALLEL or not self._settings.scarce_wait_seconds:
            return ""
        ranks_by = plan.ad.machine_attributes(plan.passed_on.get("rank", "0"))
        return preference(analysis.suitable, wants_speed=bool(ranks_by & {"mips", "kflops"}))
