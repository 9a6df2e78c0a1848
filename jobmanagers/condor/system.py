"""HTCondor as a batch system. A job's event log is its record too, and is a faster source than the queue."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import cast

import htcondor2
from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread

from infoprovider.condor.collector import condor_head_node
from infoprovider.support.background import in_background
from jobmanagers.arrays import TASK, placeholders, read_numbers, task_id
from jobmanagers.backend import Backend, ManagerContext
from jobmanagers.batch.line import MAX_GROUP
from jobmanagers.batch.progress import Progress, QueueEntry
from jobmanagers.batch.system import BatchJob, BatchSystem, Rendered, SchedulerBusy, SchedulerUnreachable, Submitted
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.backend import CondorBackend
from jobmanagers.condor.expressions import string
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.schedd.client import Schedd
from jobmanagers.condor.schedd.clusters import cluster_kind, merge
from jobmanagers.condor.schedd.config import read_schedd_config
from jobmanagers.condor.schedd.idle_claims import IdleClaims
from jobmanagers.condor.schedd.requests import (
    Act,
    BarTasks,
    BlockStarts,
    DropPreferences,
    Find,
    ListArrays,
    ListHistory,
    ListQueue,
    MatchMachines,
    Reply,
    Submit,
)
from jobmanagers.condor.submit import arrays, returned
from jobmanagers.condor.submit.arrays import ARRAY_ID
from jobmanagers.condor.submit.description import (
    JOB_ID,
    KEEP_CLAIM_SECONDS,
    RUN_ID,
    check_site_path,
    job_constraint,
    queued_copies,
    submit_description,
)
from jobmanagers.condor.submit.streams import join_parts
from jobmanagers.condor.submit.wrapper import needs_wrapper, write_wrapper
from jobmanagers.condor.tracking.event_log import LogWatcher
from jobmanagers.condor.tracking.events import queue_entry
from jobmanagers.condor.tracking.holds import BY_OWNER, CANNOT_START
from jobmanagers.condor.tracking.lister import OVERDUE
from jobmanagers.condor.tracking.progress import LogProgress
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, using_file
from jobmanagers.listing import Rows
from jobmanagers.manager import Action, Outcome
from jobmanagers.tasks import sample_tasks

_JOB_ACTIONS = {Action.HOLD: "Hold", Action.RELEASE: "Release", Action.SUSPEND: "Suspend", Action.RESUME: "Continue"}
_NOT_FOUND = 127  # a shell's exit code


class CondorSystem(BatchSystem):
    title = "HTCondor"
    has_faster_source = True

    def __init__(self, context: ManagerContext, backend: CondorBackend) -> None:
        self._context = context
        htcondor2.reload_config()  # The agents' template has loaded the bindings with no configuration.
        settings = backend.settings
        self._schedd = Schedd(context.reactor, settings.timeout_seconds)
        self._drop_preferences = DropPreferences(settings.scarce_wait_seconds)
        self._dropping: Deferred[None] | None = None
        self._config = read_schedd_config()
        self._idle_claims = IdleClaims(context.reactor, self._schedd)
        self.reconfigure(backend, context.software)
        super().__init__(self._schedd, self._idle_claims)

    def reconfigure(self, backend: Backend, software: dict[str, str]) -> None:
        backend = cast(CondorBackend, backend)
        context, settings = self._context, backend.settings
        self._schedd.address_file = backend.address_file
        self._idle_claims.is_for_chains = settings.keep_claims and self._config.negotiates_seldom
        self.has_alternatives = len(settings.address_files) > 1
        self._admission = Admission(settings, software, condor_head_node(), context.account, context.pool, self._config)

    @property
    def is_idle(self) -> bool:
        return self._idle_claims.is_idle and (self._dropping is None or self._dropping.called)

    def note_rows(self, jobs: Mapping[str, Rows]) -> None:
        """Let the jobs that have waited long enough for an ordinary machine take a scarce one.

        This edits them. A requirement on the time would need no edit, but would give every job an autocluster of its
        own, and so a turn of its own with the negotiator.
        """

        async def drop_preferences() -> None:
            with suppress(SchedulerUnreachable):  # The next listing will find them again.
                await self._schedd.ask(self._drop_preferences)

        if any(OVERDUE in rows for rows in jobs.values()):
            self._dropping = in_background(drop_preferences())

    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        self._plan(job, files_ready=files_ready)
        check_site_path(str(self._context.records))

    def _plan(self, job: JobDescription, *, files_ready: bool) -> Plan:
        """Plan a job, or all tasks of an array. A program whose name has a placeholder cannot be checked."""
        is_known = not ((job.array or job.task) and placeholders(job.executable + job.stdin))
        (sample, *_) = sample_tasks(job)
        return self._admission.check(arrays.as_sent(sample), time.time(), files_ready=files_ready and is_known)

    async def render(self, job: BatchJob) -> str:
        plan, description = self._plan(job.description, files_ready=True), arrays.marked(job.description)
        array = job.description.array
        if array or plan.transfer is not TransferMode.NO or needs_wrapper(description, plan):
            await deferToThread(_prepare_spool, job.description, description, plan)
        job_id, log = job.id, job.record
        if array:
            job_id, log = task_id(job.id, arrays.mark(TASK)), job.record_of_task(arrays.mark(TASK))
        text = submit_description(job_id, description, plan, str(log))
        if description.task:
            text = arrays.with_macros(text, self._context.pool().platforms)
        return arrays.as_cluster(text, job.id, array, _items_path(job.description)) if array else text

    async def submit(self, job: BatchJob, text: str) -> Submitted:
        if await self._idle_claims.should_keep(job.description):
            text = f"keep_claim_idle = {KEEP_CLAIM_SECONDS}\n{text}"
        try:
            return await self._submit(Submit(_constraint(job), text, queued_copies(job.description), _first_log(job)))
        except JobError as error:
            if job.description.array and "late materialization" in str(error).lower():
                raise JobError(Cause.UNSUPPORTED, str(error)) from None  # The tasks then come one by one.
            raise

    def kind(self, rendered: Rendered) -> Hashable:
        if self._config.materializes_late or rendered.job.description.array:
            return rendered
        return cluster_kind(rendered.job.description, rendered.text) or rendered

    async def submit_group(self, group: Sequence[Rendered]) -> Submitted:
        if len(group) == 1:
            return await super().submit_group(group)
        first = group[0].job
        description, items = merge([rendered.text for rendered in group])
        return await self._submit(Submit(_constraint(first), description, len(group), str(first.record), items))

    async def _submit(self, request: Submit) -> Submitted:
        reply = await self._schedd.ask(request)
        if reply.delay:
            raise SchedulerBusy(reply.delay)
        if not reply.submitted:
            raise JobError(Cause.SCHEDULER, f"HTCondor refused the job: {reply.refusal}")
        self._idle_claims.note_submitted()
        return Submitted(reply.requirements, str(reply.cluster))

    async def find(self, job: BatchJob) -> Submitted | None:
        reply = await self._schedd.ask(Find(_constraint(job), _first_log(job)))
        return Submitted(reply.requirements, str(reply.cluster or "")) if reply.submitted else None

    async def list_queue(self, jobs: Mapping[str, BatchJob]) -> dict[str, list[QueueEntry]]:
        constraint = _any_of(jobs.values()) if len(jobs) <= MAX_GROUP else f"{JOB_ID} isnt undefined"
        return _entries(await self._schedd.ask(ListQueue(constraint)), jobs, left_queue=False)

    async def list_arrays(self, jobs: Sequence[BatchJob]) -> dict[str, bool]:
        reply = await self._schedd.ask(ListArrays())
        idle = {(ad.get(ARRAY_ID), ad.get(RUN_ID)): arrays.is_idle(ad) for ad in reply.ads}
        return {job.id: idle[run] for job in jobs if (run := (job.id, job.description.run_id)) in idle}

    async def bar_tasks(self, array: BatchJob, numbers: Collection[int]) -> None:
        await self._schedd.ask(BarTasks(_constraint(array), sorted(numbers)))

    async def read_history(self, jobs: Mapping[str, BatchJob]) -> dict[str, list[QueueEntry]]:
        """One scan serves many jobs, because for a job that is not there it reads the whole history."""
        entries: dict[str, list[QueueEntry]] = {}
        remaining = iter(jobs.values())
        while group := list(islice(remaining, MAX_GROUP)):
            # The history's helper cannot read the table of `_any_of`.
            runs = ",".join(f"{job.id}-{job.description.run_id}" for job in group)
            constraint = f'stringListMember(strcat({JOB_ID}, "-", {RUN_ID} ?: ""), {string(runs)})'
            reply = await self._schedd.ask(
                ListHistory(constraint, sum(queued_copies(job.description) for job in group))
            )
            entries |= _entries(reply, jobs, left_queue=True)
        return entries

    async def remove(self, job: BatchJob, reason: str) -> bool:
        return (await self._schedd.ask(Act("Remove", _constraint(job), reason))).changed > 0

    async def remove_group(self, jobs: Sequence[BatchJob], reason: str) -> bool:
        if len(jobs) == 1:
            return await super().remove_group(jobs, reason)
        reply = await self._schedd.ask(Act("Remove", _any_of(jobs), reason))
        return reply.changed == sum(queued_copies(job.description) for job in jobs)

    async def act(self, job: BatchJob, action: Action) -> bool:
        if action is Action.BLOCK_STARTS:
            return (await self._schedd.ask(BlockStarts(_constraint(job)))).changed > 0
        return (await self._schedd.ask(Act(_JOB_ACTIONS[action], _constraint(job), BY_OWNER))).changed > 0

    async def explain(self, job: BatchJob) -> str:
        explanation = self._admission.explain(arrays.as_sent(job.description))
        if not explanation.clauses:
            return explanation.text()
        question = MatchMachines(_constraint(job), [clause.expression for clause in explanation.clauses])
        return explanation.text((await self._schedd.ask(question)).groups)

    def track(self, job: BatchJob) -> Progress:
        if job.description.task and job.description.task.is_throttled:
            self._idle_claims.note_new_task()
        return LogProgress(job.record, job.description)

    def note_ended(self, job: BatchJob) -> None:
        self._idle_claims.note_ended(job.description)

    def watch(self, changed: Callable[[str], None]) -> None:
        LogWatcher(self._context.reactor, self._context.records, changed).setServiceParent(self)

    def collect_results(self, job: JobDescription, outcome: Outcome) -> Outcome:
        try:
            if job.writes_beside_spool:
                returned.make_task_spool(job)
            join_parts(job)
            returned.move_results(job)
        except JobError as error:
            return replace(outcome, fault=outcome.fault or error.fault)
        if outcome.fault or not returned.failed_to_start(job):
            return outcome
        problem = "it was not built for that machine"
        if outcome.exit_code == _NOT_FOUND:
            problem = "it, or the interpreter that it names, is missing"
        return replace(
            outcome, exit_code=None, fault=replace(CANNOT_START, message=f"{CANNOT_START.message}: {problem}")
        )


def _entries(reply: Reply, jobs: Mapping[str, BatchJob], *, left_queue: bool) -> dict[str, list[QueueEntry]]:
    entries = defaultdict(list)
    for ad in reply.ads:
        job = jobs.get(ad.get(JOB_ID, ""))
        if job and ad.get(RUN_ID, "") == job.description.run_id:
            entries[job.id].append(queue_entry(ad, job.description, left_queue=left_queue))
    return dict(entries)


def _constraint(job: BatchJob) -> str:
    return job_constraint(job.id, job.description)


def _any_of(jobs: Collection[BatchJob]) -> str:
    """Return a constraint for several jobs. It is a table, so each entry of the queue costs only one look-up."""
    runs = "; ".join(f"'job_{job.id}' = {string(job.description.run_id)}" for job in jobs)
    return f'[{runs}][strcat("job_", {JOB_ID} ?: "")] is ({RUN_ID} ?: "") && ProcId >= 0'


def _first_log(job: BatchJob) -> str:
    """Return the event log that is written first. An array's tasks have one each."""
    array = job.description.array
    return str(job.record_of_task(read_numbers(array.expected)[0]) if array else job.record)


def _items_path(array: JobDescription) -> Path:
    return Path(array.spool, "items")


def _prepare_spool(job: JobDescription, rendered: JobDescription, plan: Plan) -> None:
    with using_file("the job's folder", job.spool):
        if job.array:
            os.makedirs(os.path.dirname(rendered.spool), 0o700, exist_ok=True)
            arrays.write_items(job.array, _items_path(job))
        else:
            returned.prepare_folder(job)
    if needs_wrapper(rendered, plan):
        write_wrapper(rendered, plan)
