"""Whether the pool can run a job, the description to submit if so, and why it then waits."""

import os
from collections.abc import Callable
from dataclasses import replace

from infoprovider.model.platforms import HeadNode
from infoprovider.model.summary import Size
from jobmanagers.condor.options.commands import Universe
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.default_memory import default_memory
from jobmanagers.condor.placement.executable import check_built_for, check_line_ends, narrowing
from jobmanagers.condor.placement.explanation import WHOLE_REQUIREMENTS, Explanation
from jobmanagers.condor.placement.hints import hints
from jobmanagers.condor.placement.matching import Analysis, Matcher
from jobmanagers.condor.placement.planner import Plan, Planner
from jobmanagers.condor.placement.requirements import Clause, Origin
from jobmanagers.condor.placement.scarcity import Preference, preference
from jobmanagers.condor.schedd.config import UNKNOWN_SCHEDD, ScheddConfig
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.condor.submit.checks import check_values
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError
from jobmanagers.files import check_executable, check_inputs, check_streams
from jobmanagers.pool_view import PoolView

_MAY_FLOCK = "It may also run in one of the pools that this one flocks to, which the gateway cannot see"


class Admission:
    def __init__(
        self,
        settings: CondorSettings,
        software: dict[str, str],
        head_node: HeadNode,
        account: str,
        pool: Callable[[], PoolView],
        schedd: ScheddConfig = UNKNOWN_SCHEDD,
    ) -> None:
        self._planner = Planner(settings, software, head_node, account, schedd.uid_domain)
        self._schedd = schedd
        self._settings = settings
        self._pool = pool
        self._matcher = Matcher(software)

    def analyse(self, job: JobDescription) -> tuple[Plan, Analysis]:
        self._matcher.see(self._pool())
        plan = self._planner.plan(job, self._matcher.pool)
        return plan, self._matcher.analyse(plan.clauses, plan.ad, job.resources)

    def check(self, job: JobDescription, now: float, *, files_ready: bool) -> Plan:
        """Return the plan to submit the job with, or raise `JobError` if the request must be refused.

        The job's files are checked only if `files_ready`, which means that stage-in is over.
        """
        plan, analysis = self.analyse(job)
        pool = self._matcher.pool
        may_refuse = self._settings.refuse_impossible and not self._schedd.flocks and pool.is_trusted(now)
        if may_refuse and not analysis.suitable:
            raise JobError(Cause.NO_MACHINE, analysis.why_none())
        if files_ready:
            self._check_files(job, plan, analysis, may_refuse=may_refuse)
            plan, analysis = self._narrowed(job, plan, analysis)
        if may_refuse and plan.options.universe is Universe.PARALLEL and (most := analysis.most_at_once()) < job.count:
            message = f"the job needs {job.count} nodes at once, and the pool has room for at most {most} of that size"
            raise JobError(Cause.NO_MACHINE, message, "count")
        preferred = self._preference(plan, analysis)
        plan = replace(plan, default_memory=self._default_memory(job, analysis), preference=preferred.clause)
        check_values(job, plan)
        return plan

    def explain(self, job: JobDescription) -> Explanation:
        if not self._pool().classes:
            return Explanation("it is in HTCondor's queue, and the gateway sees no machines just now")
        plan, analysis = self._narrowed(job, *self.analyse(job))
        memory = self._default_memory(job, analysis) or job.resources.memory
        analysis = replace(analysis, needed=Size(job.resources.cores, memory, job.resources.gpus))
        first = self._preference(plan, analysis)
        if first.clause and analysis.has_room(analysis.suitable) and not analysis.has_room(first.classes):
            return Explanation(
                "the machines that fit it best are busy; "
                f"once it has waited {self._settings.scarce_wait_seconds:g} s it may take a scarcer or slower one"
            )
        advice = [*hints(plan, analysis, self._matcher.pool), *([_MAY_FLOCK] if self._schedd.flocks else [])]
        analysis = replace(analysis, undecided=(*analysis.undecided, *plan.resource_clauses))
        clauses: tuple[Clause, ...] = ()
        if analysis.undecided and analysis.online:
            judged = [clause for clause in plan.clauses if clause not in analysis.undecided]
            clauses = (*judged, *analysis.undecided, WHOLE_REQUIREMENTS)
        return Explanation(analysis.why_waiting(), tuple(advice), clauses)

    def _default_memory(self, job: JobDescription, analysis: Analysis) -> int | None:
        if job.resources.memory or job.resources.whole_machine or self._schedd.has_own_default_memory:
            return None
        return default_memory(job.resources, analysis.suitable)

    def _check_files(self, job: JobDescription, plan: Plan, analysis: Analysis, *, may_refuse: bool) -> None:
        check_streams(job)
        check_inputs(job, plan.options.passed_on.get("transfer_input_files", ""))
        if plan.options.sends_executable:
            # HTCondor makes the copy that it transfers executable.
            run_in_place = plan.transfer is TransferMode.NO and plan.options.universe is not Universe.JAVA
            check_executable(job.executable_path, os.X_OK if run_in_place else os.R_OK)
            check_line_ends(job.executable_path, plan, analysis.suitable)
        if may_refuse:
            check_built_for(job.executable_path, plan, analysis.suitable, self._matcher.pool.classes)

    def _narrowed(self, job: JobDescription, plan: Plan, analysis: Analysis) -> tuple[Plan, Analysis]:
        if not (clause := narrowing(job.executable_path, plan, analysis.suitable)):
            return plan, analysis
        plan = replace(plan, clauses=(*plan.clauses, clause))
        return plan, self._matcher.analyse(plan.clauses, plan.ad, job.resources)

    def _preference(self, plan: Plan, analysis: Analysis) -> Preference:
        # A request that cannot be judged may need the very machines that it would be kept from.
        unclear = any(clause.origin is Origin.REQUEST for clause in (*analysis.undecided, *plan.resource_clauses))
        if unclear or plan.options.universe is Universe.PARALLEL or not self._settings.scarce_wait_seconds:
            return Preference()
        ranks_by = plan.ad.machine_attributes(plan.options.passed_on.get("rank", "0"))
        return preference(analysis.suitable, wants_speed=bool(ranks_by & {"mips", "kflops"}))
