"""What an agent does with each message from the server: it stages a job's files, and gives the job to its manager."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import msgspec
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.threads import deferToThread
from twisted.logger import Logger, LogLevel

from gateway.agent import messages, outputs, records, session, workspace
from gateway.agent.home import Home
from gateway.agent.messages import Advance, Message
from gateway.agent.places import Places
from gateway.agent.staging import Stager
from gateway.agent.stores import Stores
from gateway.agent.transfers import FileMovers
from gateway.model.encoding import pack
from gateway.model.request import Ending, JobRequest
from infoprovider.support.background import Work, in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import ServiceTree
from jobmanagers.arrays import Array, task_id
from jobmanagers.backend import ManagerContext
from jobmanagers.backends import backend_of
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.manager import JobManager, Outcome, Status, failed
from jobmanagers.pool_view import PoolView
from jobmanagers.start_script import with_script_failure
from jobmanagers.states import WITH_MANAGER, State
from jobmanagers.tasks import sample_tasks

log = Logger()


class Agent(ServiceTree):
    """Handles the server's messages for one account.

    Its child services are its job managers. The first message that it receives must be `AgentSetup`.
    """

    def __init__(self, reactor: Reactor, send: Callable[[Message], None]) -> None:
        super().__init__()
        self._reactor = reactor
        self._send = send
        self.is_set_up = self.has_failed = False
        self._setup: messages.AgentSetup
        self._pool = PoolView()
        self._home = Home(reactor)
        self._tidying = 0  # jobs
        self._stores = Stores()
        self._places = Places()
        self._work: dict[str, Deferred[None]] = {}  # by job
        self._with_manager: dict[str, Advance] = {}  # the jobs whose end has not been reported

    async def stop(self) -> None:
        for job_id in list(self._work):
            self._stop_work(job_id)
        await super().stop()

    def receive(self, message: messages.ToAgent) -> None:
        match message:
            case messages.AgentSetup():
                self._configure(message)
            case messages.PoolUpdate():
                self._pool = message.pool
            case messages.Listed(manager, jobs) if manager in self.namedServices:
                self._manager(manager).note_listed(jobs)
            case Advance():
                self._advance(message)
            case messages.Ask():
                in_background(self._reply(message))

    def _configure(self, setup: messages.AgentSetup) -> None:
        """Use these settings for all new work."""
        if self.is_set_up and setup == self._setup:
            return
        self._setup, self.is_set_up = setup, True
        self._stager = Stager(self._reactor, FileMovers(self._reactor, setup, self._stores, self._places))
        for name in list(self.namedServices):
            if name in setup.backends:
                self._manager(name).reconfigure(setup.backends[name], setup.software)
            else:
                self._manager(name).disownServiceParent()

    def _state(self) -> messages.AgentState:
        trouble, account = "", self._setup.account
        if self.has_failed:
            trouble = f"the agent of the account {account} has had an internal error; the gateway's log has it"
        elif problem := self._home.problem():
            trouble = f"the files of the account {account} cannot be reached: {problem}"
        is_busy = self._work or self._tidying or self.has_failed
        return messages.AgentState(
            not is_busy and all(self._manager(name).is_idle for name in self.namedServices), trouble
        )

    def _advance(self, job: Advance) -> None:
        """Start the work that the job's state calls for, in place of any earlier work on that job."""
        self._stop_work(job.job_id)
        if job.state in WITH_MANAGER:
            self._start_work(job.job_id, self._run(job))
        elif job.state is State.PREPARING:
            self._start_work(job.job_id, self._stage(job, self._stage_in))
        elif job.state is State.FINISHING and not job.paused:
            self._start_work(job.job_id, self._stage(job, self._stage_out))

    async def _stage_in(self, job: Advance) -> None:
        # If this is a restart, the records of the earlier run must not pass for this one's.
        for manager in self._managers_like(job.manager):
            manager.forget(job.job_id)
        if {each.destination for each in job.request.staging.fetch} & set(job.request.staging.uploads):
            await self._stores.unshare(job.request)
        await self._stager.stage_in(job)

    async def _stage_out(self, job: Advance) -> None:
        if job.request.description.task:  # An array may have so many that their records must not wait for its end.
            with suppress(JobError):
                self._manager(job.manager).forget(job.job_id)
        await self._stager.stage_out(job)

    async def _stage(self, job: Advance, transfers: Callable[[Advance], Work]) -> None:
        async def stage() -> None:
            await self._stager.create_workspace(job)
            await transfers(job)

        fault = None
        try:
            if job.ending is Ending.CANCEL:
                await stage()
            else:
                await self._home.use(job.request.description, stage)
        except Exception as error:
            fault = _as_fault(error)
        self._send(messages.Staged(job.job_id, job.state, job.restarts, fault))

    async def _run(self, job: Advance) -> None:
        """Have the job's manager start, follow or cancel it, and relay its output meanwhile."""
        try:
            manager, description = self._manager(job.manager), job.request.description
        except JobError as error:
            self._report(job.job_id, failed(error.fault))
            return
        self._with_manager[job.job_id] = job
        if job.fault:
            manager.cancel(job.job_id, description)
        elif job.state is State.SUBMITTING and job.recalled and manager.withdraw(job.job_id):
            self._send(messages.Withdrawn(job.job_id, description.run_id))
            return
        elif job.state is State.SUBMITTING and not manager.was_given(job.job_id):
            try:
                await self._home.use(description, partial(self._submit, manager, job))
            except Exception as error:
                self._report(job.job_id, failed(_as_fault(error)))
        else:
            workspace.write_remote_io_url(job.request)
            if job.state is State.SUBMITTING:
                manager.submit(job.job_id, description)
            else:
                manager.follow(job.job_id, description)
        if not job.paused:
            await self._stager.relay_output(job, self._setup.backends[job.manager].relay_seconds)

    async def _submit(self, manager: JobManager, job: Advance) -> None:
        await self._stager.create_workspace(job)
        await self._stores.prepare_run(job.request)
        manager.submit(job.job_id, job.request.description)

    async def _reply(self, ask: messages.Ask) -> None:
        try:
            value, fault = await self._answer(ask.question), None
        except Exception as error:
            value, fault = None, _as_fault(error)
        self._send(messages.Answer(ask.number, msgspec.Raw(pack(value)), fault))

    async def _answer(self, question: messages.AnyQuestion) -> object:
        if folder := _folder_of(question):
            os.path.exists(folder)  # If the home hangs, so must the agent, and not only a thread. See `Home`.
        match question:
            case messages.Ping():
                return self._state()
            case messages.Check(manager, request):
                await self._stager.check(request)
                for job in sample_tasks(request.description):
                    self._manager(manager).check(job, files_ready=request.files_ready)
            case messages.Control(job_id, manager, action):
                await self._manager(manager).control(job_id, action)
            case messages.Explain(job_id, manager, description):
                return await self._manager(manager).explain(job_id, description)
            case messages.Renew(spool, proxy):
                workspace.write_proxy(spool, proxy)
            case messages.MeasureStreams(stdout, stderr):
                return [os.path.getsize(path) if os.path.exists(path) else 0 for path in (stdout, stderr)]
            case messages.DeleteFiles(job_id, manager, request):
                self._stop_work(job_id)
                with suppress(JobError):
                    for each in self._managers_like(manager):
                        each.forget(job_id)
                        if array := request.description.array:
                            await deferToThread(_forget_tasks, each, job_id, array)
                await self._stores.release(request)
                await deferToThread(workspace.remove, request)
            case messages.TrimRecords(folder, size):
                with session.storage_errors(folder):
                    return await deferToThread(records.trim, folder, size)
            case _ if isinstance(question, messages.StoreQuestion):
                return await self._stores.answer(question)
            case _:
                return await deferToThread(session.answer, question)
        return None

    def _start_work(self, job_id: str, work: Work) -> None:
        def forget(_: None) -> None:
            del self._work[job_id]

        self._work[job_id] = in_background(work)
        self._work[job_id].addCallback(forget)

    def _stop_work(self, job_id: str) -> None:
        if work := self._work.get(job_id):
            work.cancel()

    def _report(self, job_id: str, status: Status) -> None:
        if status.outcome and (job := self._with_manager.pop(job_id, None)):
            if self._lacked_its_home(job):
                self._reactor.callLater(0, self._submit_again, job)
                self._with_manager[job_id] = job
                return
            outcome = with_script_failure(job.request.description, status.outcome)
            status = replace(status, outcome=outcome)
            if job.request.staging.only_tidies and not (job.fault or outcome.fault):
                in_background(self._tidy_and_report(job_id, job.request, status, outcome))
                return
        self._send(messages.Reported(job_id, status))

    def _lacked_its_home(self, job: Advance) -> bool:
        """Tell whether a job has failed before its scheduler got it, because its files went away."""
        is_new = job.state is State.SUBMITTING and not job.fault and job.manager in self.namedServices
        return (
            is_new
            and not self._manager(job.manager).was_given(job.job_id)
            and bool(self._home.problem(job.request.description))
        )

    def _submit_again(self, job: Advance) -> None:
        if self._with_manager.get(job.job_id) is job:
            self._advance(job)

    async def _tidy_and_report(self, job_id: str, request: JobRequest, status: Status, outcome: Outcome) -> None:
        """Do a stage-out that delivers nothing before the end is reported. That saves the server a step."""
        is_done = False
        self._tidying += 1
        try:
            is_done = await deferToThread(outputs.tidy_early, request, Ending.of_exit(outcome.exit_code))
        finally:
            self._tidying -= 1
            self._send(messages.Reported(job_id, status, staged_out=is_done))

    def _managers_like(self, name: str) -> list[JobManager]:
        """Return the job managers of all instances of this one's back end. Any may have had an earlier run of a job."""
        return [self._manager(each) for each in self._setup.backends if backend_of(each) == backend_of(name)]

    def _manager(self, name: str) -> JobManager:
        """Return the job manager. It is made when first needed, so that an agent loads only what its jobs use."""
        if name not in self.namedServices:
            if name not in self._setup.backends:
                raise JobError(Cause.UNAVAILABLE, f"this site no longer has the {name} job manager")
            folder = self._setup.records / name
            folder.mkdir(exist_ok=True)
            context = ManagerContext(
                reactor=self._reactor,
                account=self._setup.account,
                records=folder,
                software=self._setup.software,
                pool=lambda: self._pool,
                report=self._report,
                report_outage=lambda problem: self._send(messages.SchedulerDown(name, problem)),
                wait_for_home=self._home.wait,
            )
            manager = self._setup.backends[name].create_manager(context)
            manager.setName(name)
            manager.setServiceParent(self)
        return cast(JobManager, self.getServiceNamed(name))


def _folder_of(question: messages.AnyQuestion) -> str:
    """Return the folder in the home that a thread will work on for this question, or "" if there is none."""
    if isinstance(question, messages.DeleteFiles):
        return question.request.description.spool
    if isinstance(question, messages.FileQuestion):
        return question.root
    return question.store if isinstance(question, messages.StoreQuestion) else ""


def _forget_tasks(manager: JobManager, array_id: str, array: Array) -> None:
    for number in array.numbers:
        manager.forget(task_id(array_id, number))


def _as_fault(error: Exception) -> Fault:
    """Turn any error into a fault, so that the job's owner learns of it."""
    if isinstance(error, CancelledError):
        raise error
    if isinstance(error, JobError):
        return error.fault
    log.failure("An agent failed", level=LogLevel.error)
    return Fault(Cause.UNAVAILABLE, f"internal error; please tell the site's admin: {error!r}")
