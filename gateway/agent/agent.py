"""What an agent does with each message: stage a job's files, and hand the job to its manager."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import msgspec
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from gateway.agent import messages, session, workspace
from gateway.agent.messages import Advance, AgentSetup, Message
from gateway.agent.staging import Stager
from gateway.config import ManagerName
from gateway.model.encoding import pack
from gateway.security.trust import Trust
from infoprovider.support.background import Work, in_background
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.fork.manager import ForkManager
from jobmanagers.manager import JobManager, Status, failed
from jobmanagers.pool_view import PoolView
from jobmanagers.states import WITH_MANAGER, State

log = Logger()


class Agent:
    def __init__(self, reactor: Reactor, begin: AgentSetup, send: Callable[[Message], None]) -> None:
        self._reactor = reactor
        self._begin = begin
        self._send = send
        self._pool = PoolView()
        self._stager = Stager(reactor, partial(Trust, begin.ca_dir, begin.signing_policies), begin.environment)
        self._fork = ForkManager(reactor, begin.records / "fork", self._report)
        self._work: dict[str, Deferred[None]] = {}

    def receive(self, message: messages.PoolUpdate | Advance | messages.Ask) -> None:
        match message:
            case messages.PoolUpdate():
                self._pool = message.pool
            case Advance():
                self._advance(message)
            case messages.Ask():
                in_background(self._reply(message))

    def _advance(self, order: Advance) -> None:
        """A job has one piece of work at a time, and each order replaces the last."""
        self._stop_work(order.job_id)
        if order.state in WITH_MANAGER:
            self._begin_work(order.job_id, self._run(order))
        elif order.state is State.PREPARING:
            self._begin_work(order.job_id, self._stage(order, self._prepare))
        elif order.state is State.FINISHING and not order.paused:
            self._begin_work(order.job_id, self._stage(order, self._stager.deliver))

    async def _prepare(self, order: Advance) -> None:
        self._manager(order.manager).forget(order.job_id)
        await self._stager.fetch(order)

    async def _stage(self, order: Advance, transfers: Callable[[Advance], Work]) -> None:
        fault = None
        try:
            await self._stager.create_workspace(order)
            await transfers(order)
        except Exception as error:
            fault = _fault(error)
        self._send(messages.Staged(order.job_id, order.state, order.restarts, fault))

    async def _run(self, order: Advance) -> None:
        try:
            manager, job = self._manager(order.manager), order.request.description
        except JobError as error:
            self._report(order.job_id, failed(error.fault))
            return
        if order.fault:
            manager.cancel(order.job_id, job)
        elif order.state is State.SUBMITTING and not manager.was_given(order.job_id):
            try:
                await self._stager.create_workspace(order)
                manager.submit(order.job_id, job)
            except Exception as error:
                self._report(order.job_id, failed(_fault(error)))
        else:
            workspace.write_remote_io_url(order.request)
            (manager.submit if order.state is State.SUBMITTING else manager.follow)(order.job_id, job)
        if not order.paused:
            await self._stager.relay(order)

    async def _reply(self, ask: messages.Ask) -> None:
        try:
            value, fault = await self._answer(ask.question), None
        except Exception as error:
            value, fault = None, _fault(error)
        self._send(messages.Answer(ask.number, msgspec.Raw(pack(value)), fault))

    async def _answer(self, question: messages.AnyQuestion) -> object:
        match question:
            case messages.Ping():
                pass
            case messages.Check(manager, request):
                self._stager.check(request)
                self._manager(manager).check(request.description, files_ready=request.files_ready)
            case messages.Control(job_id, manager, action):
                await self._manager(manager).control(job_id, action)
            case messages.Explain(job_id, manager, description):
                return await self._manager(manager).explain(job_id, description)
            case messages.Renew(spool, proxy):
                workspace.write_proxy(spool, proxy)
            case messages.MeasureStreams(stdout, stderr):
                return [os.path.getsize(path) if os.path.exists(path) else 0 for path in (stdout, stderr)]
            case messages.Release(job_id, manager, request):
                self._stop_work(job_id)
                with suppress(JobError):
                    self._manager(manager).forget(job_id)
                await deferToThread(workspace.remove, request)
            case _:
                return await deferToThread(session.answer, question)
        return None

    def _begin_work(self, job_id: str, work: Work) -> None:
        def over(_: None) -> None:
            del self._work[job_id]

        self._work[job_id] = started = in_background(work)
        started.addCallback(over)

    def _stop_work(self, job_id: str) -> None:
        if work := self._work.get(job_id):
            work.cancel()

    def _report(self, job_id: str, status: Status) -> None:
        self._send(messages.Reported(job_id, status))

    def _manager(self, name: ManagerName) -> JobManager:
        return self._fork if name == "fork" else self._condor

    @cached_property
    def _condor(self) -> JobManager:
        """Made when first needed, so that an account with only fork jobs never loads HTCondor."""
        from infoprovider.condor.collector import condor_head_node
        from jobmanagers.condor.admission import Admission
        from jobmanagers.condor.manager import CondorManager
        from jobmanagers.condor.schedd.config import read_schedd_config

        begin = self._begin
        if begin.condor.config is None:
            raise JobError(Cause.UNAVAILABLE, "this site no longer has a pool")
        head_node, schedd = condor_head_node(), read_schedd_config()
        admission = Admission(begin.condor, begin.software, head_node, begin.account, lambda: self._pool, schedd)
        return CondorManager(
            self._reactor,
            begin.records / "condor",
            begin.condor,
            admission,
            self._report,
            lambda problem: self._send(messages.SchedulerDown(problem)),
        )


def _fault(error: Exception) -> Fault:
    """Whatever goes wrong, the job's owner hears of it."""
    if isinstance(error, CancelledError):
        raise error
    if isinstance(error, JobError):
        return error.fault
    log.failure("An agent failed")
    return Fault(Cause.UNAVAILABLE, f"the gateway failed, which its admin should hear of: {error!r}")
