"""Decide whether the HTCondor pool can run a job, and explain why a submitted job still waits."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from infoprovider.model.platforms import HeadNode
from infoprovider.model.summary import Size
from infoprovider.support.values import replace
from jobmanagers.condor.options.commands import Universe
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.clauses import Clause, Origin
from jobmanagers.condor.placement.default_memory import default_memory
from jobmanagers.condor.placement.executable import check_built_for, check_line_ends, executable_clause
from jobmanagers.condor.placement.explanation import WHOLE_REQUIREMENTS, Explanation, find_hints
from jobmanagers.condor.placement.matching import Analysis, Matcher
from jobmanagers.condor.placement.planner import Plan, Planner
from jobmanagers.condor.placement.scarcity import Preference, preference
from jobmanagers.condor.schedd.config import UNKNOWN_SCHEDD, ScheddConfig
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.condor.submit.description import check_values
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError
from jobmanagers.files import check_executable, check_inputs, check_streams
from jobmanagers.pool_view import PoolView

_SHAPES_KEPT = 64
_NO_BEARING: dict[str, Any] = {
    **dict.fromkeys(("executable", "directory", "spool", "stdin", "stdout", "stderr", "token", "run_id"), ""),
    **dict.fromkeys(("arguments", "environment", "head_node_environment", "inputs", "outputs"), ()),
    "task": None,
}
_MAY_FLOCK = "It may also run in one of the pools that this one flocks to, which the gateway cannot see"


class Admission:
    """Checks the jobs of one account against the site's settings and the current view of the pool.

    `software` gives, for each published package, the startd attribute that holds its version.
    """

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
        self._analyse_shape = lru_cache(_SHAPES_KEPT)(self._plan_and_match)

    def analyse(self, job: JobDescription) -> tuple[Plan, Analysis]:
        """Plan the job and compare it with the pool. Unlike `check`, this accepts a job that no machine suits."""
        if (pool := self._pool()) is not self._matcher.pool:
            self._matcher.set_pool(pool)
            self._analyse_shape.cache_clear()
        return self._analyse_shape(_shape(job))

    def _plan_and_match(self, job: JobDescription) -> tuple[Plan, Analysis]:
        plan = self._planner.plan(job, self._matcher.pool)
        return plan, self._matcher.analyse(plan.clauses, plan.ad, job.resources)

    def check(self, job: JobDescription, now: float, *, files_ready: bool) -> Plan:
        """Return the plan to submit the job with, or raise `JobError` if the request must be refused.

        The job's files are checked only if `files_ready`, which means that stage-in is over.
        """
        plan, analysis = self.analyse(job)
        may_refuse = self._settings.refuse_impossible and not self._schedd.flocks and self._matcher.pool.is_trusted(now)
        if may_refuse and not analysis.suitable:
            raise JobError(Cause.NO_MACHINE, analysis.why_none())
        if files_ready:
            self._check_files(job, plan, analysis, may_refuse=may_refuse)
            plan, analysis = self._with_executable_clause(job, plan, analysis)
        if may_refuse and plan.options.universe is Universe.PARALLEL and analysis.max_copies_at_once() < job.count:
            room = analysis.max_copies_at_once()
            message = f"the job needs {job.count} nodes at once, and the pool has room for at most {room} of that size"
            raise JobError(Cause.NO_MACHINE, message, "count")
        preferred = self._preference(plan, analysis)
        plan = replace(plan, default_memory=self._default_memory(job, analysis), preference=preferred.clause)
        check_values(job, plan)
        return plan

    def explain(self, job: JobDescription) -> Explanation:
        """Say why a job that is in HTCondor's queue has not started."""
        if not self._pool().classes:
            return Explanation("it is in HTCondor's queue, and the gateway sees no machines just now")
        plan, analysis = self._with_executable_clause(job, *self.analyse(job))
        memory = self._default_memory(job, analysis) or job.resources.memory
        analysis = replace(analysis, needed=Size(job.resources.cores, memory, job.resources.gpus))
        preferred = self._preference(plan, analysis)
        if preferred.clause and analysis.has_room(analysis.suitable) and not analysis.has_room(preferred.classes):
            return Explanation(
                "the machines that fit it best are busy; "
                f"once it has waited {self._settings.scarce_wait_seconds:g} s it may take a scarcer or slower one"
            )
        hints = find_hints(plan, analysis, self._matcher.pool)
        if self._schedd.flocks:
            hints.append(_MAY_FLOCK)
        analysis = replace(analysis, undecided=(*analysis.undecided, *plan.resource_clauses))
        clauses: tuple[Clause, ...] = ()
        if analysis.undecided and analysis.online:
            decided = [clause for clause in plan.clauses if clause not in analysis.undecided]
            clauses = (*decided, *analysis.undecided, WHOLE_REQUIREMENTS)
        return Explanation(analysis.why_waiting(), tuple(hints), clauses)

    def _default_memory(self, job: JobDescription, analysis: Analysis) -> int | None:
        """Return the MiB to request, or None if the job or the schedd already decides that."""
        if job.resources.memory or job.resources.whole_machine or self._schedd.has_own_default_memory:
            return None
        return default_memory(job.resources, analysis.suitable)

    def _check_files(self, job: JobDescription, plan: Plan, analysis: Analysis, *, may_refuse: bool) -> None:
        check_streams(job)
        check_inputs(job, plan.options.passed_on.get("transfer_input_files", ""))
        if plan.options.sends_executable:
            # A transferred file only needs to be readable, because HTCondor makes its copy executable.
            run_in_place = plan.transfer is TransferMode.NO and plan.options.universe is not Universe.JAVA
            check_executable(job.executable_path, os.X_OK if run_in_place else os.R_OK)
            check_line_ends(job.executable_path, plan, analysis.suitable)
        if may_refuse:
            check_built_for(job.executable_path, plan, analysis.suitable, self._matcher.pool.classes)

    def _with_executable_clause(self, job: JobDescription, plan: Plan, analysis: Analysis) -> tuple[Plan, Analysis]:
        """Return the plan and analysis, without the machines that cannot run the executable."""
        if not (clause := executable_clause(job.executable_path, plan, analysis.suitable)):
            return plan, analysis
        plan = replace(plan, clauses=(*plan.clauses, clause))
        return plan, self._matcher.analyse(plan.clauses, plan.ad, job.resources)

    def _preference(self, plan: Plan, analysis: Analysis) -> Preference:
        """Choose the machines that the job tries first."""
        # If the view cannot decide the request's own clauses, the job may need exactly the scarce machines.
        undecided = any(clause.origin is Origin.REQUEST for clause in (*analysis.undecided, *plan.resource_clauses))
        if undecided or plan.options.universe is Universe.PARALLEL or not self._settings.scarce_wait_seconds:
            return Preference()
        ranks_by = plan.ad.machine_attributes(plan.options.passed_on.get("rank", "0"))
        return preference(analysis.suitable, wants_speed=bool(ranks_by & {"mips", "kflops"}))


def _shape(job: JobDescription) -> JobDescription:
    """Return the job without the names and texts that have no bearing on where it may run. Many jobs share a shape."""
    return replace(job, proxy=job.proxy and "proxy", **_NO_BEARING)
