"""The server's side of the agents. It starts one for each account that has work, and again if that one dies."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from twisted.internet.defer import Deferred
from twisted.internet.defer import TimeoutError as TimedOut
from twisted.internet.interfaces import IDelayedCall
from twisted.logger import Logger
from twisted.protocols.basic import LineOnlyReceiver

from gateway.agent import messages
from gateway.agent.messages import Answer, AnyQuestion, Channel, Message, Reported, SchedulerDown, Staged, Withdrawn
from gateway.config import Config
from gateway.launcher.link import Launcher
from gateway.model.encoding import unpack
from gateway.security.accounts import records_dir
from gateway.server.jobs.context import site_environment
from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from jobmanagers.backend import Listing
from jobmanagers.backends import instances_of
from jobmanagers.faults import Cause, JobError
from jobmanagers.pool_view import PoolView

T = TypeVar("T")
log = Logger()

ANSWER_SECONDS = 90
IDLE_SECONDS = 600
_LONGEST_PAUSE = 60
_STOPPING = "the gateway is stopping"
_MAX_LOG_LINES = 1000  # from one agent, whose user can make it write anything


@dataclass
class _Agent:
    """The connection to one running agent."""

    channel: Channel
    started_at: float
    used_at: float
    unanswered: dict[int, Deferred[Answer]] = field(default_factory=dict)
    outages: dict[str, str] = field(default_factory=dict)  # why a scheduler cannot be asked, by job manager

    def fail_questions(self, problem: str) -> None:
        for answered in list(self.unanswered.values()):
            answered.errback(JobError(Cause.UNAVAILABLE, problem))


class Agents(AsyncService):
    """Sends messages to any account's agent, and starts that agent first if it is not running."""

    on_report: Callable[[str, Reported | Staged | Withdrawn], None]
    on_agent_lost: Callable[[str], None]

    def __init__(self, reactor: Reactor, config: Config, launcher: Launcher) -> None:
        self._reactor = reactor
        self._config = config
        self._launcher = launcher
        self._agents: dict[str, _Agent] = {}
        self._pauses: dict[str, float] = {}
        self._down: dict[str, IDelayedCall] = {}  # when each lost agent is started again
        self._numbers = itertools.count()
        self._pool = PoolView()
        self._listings: dict[str, dict[str, Listing]] = {}  # by job manager and account
        self._outages: dict[str, str] = {}  # why the server cannot list a scheduler's queue, by job manager

    async def stop(self) -> None:
        """Disconnect the agents, which then end. Their jobs run on."""
        for restart in self._down.values():
            restart.cancel()
        for agent in self._agents.values():
            if agent.channel.transport:
                agent.channel.transport.abortConnection()
            agent.fail_questions(_STOPPING)

    def tell(self, account: str, message: Message) -> None:
        """Send a message that needs no answer."""
        if self.running:
            self._agent(account).channel.send(message)

    async def ask(self, account: str, question: AnyQuestion, answer_type: type[T]) -> T:
        """Ask a question and return the answer. Raises `JobError` if the agent refuses or does not answer."""
        if not self.running:
            raise JobError(Cause.UNAVAILABLE, _STOPPING)
        return await self._ask(account, self._agent(account), question, answer_type, ANSWER_SECONDS)

    async def call(self, account: str, question: AnyQuestion) -> None:
        """Like `ask`, for a question whose answer has no value."""
        await self.ask(account, question, type(None))

    async def _ask(self, account: str, agent: _Agent, question: AnyQuestion, answer_type: type[T], seconds: float) -> T:
        number = next(self._numbers)
        answered = agent.unanswered[number] = Deferred()
        agent.channel.send(messages.Ask(number, question))
        try:
            answer = await answered.addTimeout(seconds, self._reactor)
            if answer.fault:
                raise JobError.of(answer.fault)
            return unpack(answer.value, answer_type)
        except (TimedOut, msgspec.DecodeError):
            raise JobError(Cause.UNAVAILABLE, f"the agent of the account {account} does not answer") from None
        finally:
            del agent.unanswered[number]

    def update_pool(self, pool: PoolView) -> None:
        """Give the latest view of the pool to all agents, present and future."""
        self._pool = pool
        for agent in self._agents.values():
            agent.channel.send(messages.PoolUpdate(pool))

    def update_listings(self, manager: str, listings: dict[str, Listing]) -> None:
        """Give each agent what has changed in its account's part of a scheduler's queue."""
        earlier, self._listings[manager] = self._listings.get(manager, {}), listings
        self.note_outage(manager, "")
        for account in (earlier.keys() | listings.keys()) & self._agents.keys():
            before, now = earlier.get(account, {}), listings.get(account, {})
            if now != before:
                changed = {job_id: rows for job_id, rows in now.items() if rows != before.get(job_id)}
                self._agents[account].channel.send(messages.Listed(manager, changed, list(before.keys() - now.keys())))

    def note_outage(self, manager: str, problem: str) -> None:
        """Record why the server cannot list a scheduler's queue, or with "" that it can."""
        if bool(problem) != bool(self._outages.get(manager)):
            log.warn("{problem}", problem=problem or f"the {manager} scheduler answers again")
        self._outages[manager] = problem

    def reconfigure(self) -> None:
        """Give the present settings to the agents that are running."""
        for account, agent in self._agents.items():
            setup = self._setup(account)
            agent.outages = {name: why for name, why in agent.outages.items() if name in setup.backends}
            agent.channel.send(setup)

    def outage(self, account: str, manager: str) -> str:
        """Return why the account's agent cannot ask this job manager's scheduler, or "" if it can."""
        own = self._agents[account].outages.get(manager, "") if account in self._agents else ""
        return own or self._outages.get(manager, "")

    def is_down(self, account: str) -> bool:
        """Tell whether the account's agent was lost, and `on_agent_lost` has not yet been called."""
        return account in self._down

    def managers_down(self) -> set[str]:
        """Return the job managers whose scheduler does not answer the server, or some agent."""
        outages = self._outages, *(agent.outages for agent in self._agents.values())
        return {manager for each in outages for manager, problem in each.items() if problem}

    def check_agents(self, busy: set[str]) -> None:
        """Stop the agents that have had nothing to do for a while, and replace any that hangs."""
        for account, agent in list(self._agents.items()):
            if account not in busy and agent.used_at < self._reactor.seconds() - IDLE_SECONDS:
                del self._agents[account]
                agent.channel.transport.abortConnection()
            elif agent.channel.transport:
                in_background(self._ping(account, agent))

    async def _ping(self, account: str, agent: _Agent) -> None:
        try:
            await self._ask(account, agent, messages.Ping(), type(None), self._config.limits.request_seconds)
        except JobError:
            # The launcher kills this agent when it starts the next one.
            agent.channel.transport.abortConnection()

    def _agent(self, account: str) -> _Agent:
        now = self._reactor.seconds()
        if account not in self._agents:
            channel = Channel(
                messages.FromAgent,
                lambda message: self._receive(account, agent, message),
                lambda: self._lost(account, agent, "it ended; the gateway's log may say why"),
            )
            agent = self._agents[account] = _Agent(channel, now, now)
            channel.send(self._setup(account))
            channel.send(messages.PoolUpdate(self._pool))
            for manager, listings in self._listings.items():
                channel.send(messages.Listed(manager, listings.get(account, {}), []))
            in_background(self._start(account, agent))
        self._agents[account].used_at = now
        return self._agents[account]

    def _setup(self, account: str) -> messages.AgentSetup:
        config = self._config
        return messages.AgentSetup(
            account=account,
            records=records_dir(account, config),
            ca_dir=config.security.ca_dir,
            signing_policies=config.security.signing_policies,
            environment=site_environment(config),
            storage=config.storage,
            # Jobs that were started before fork was turned off must still be followed.
            backends=instances_of(config.head_node_backends() | config.backends()),
            software=config.info.software,
        )

    async def _start(self, account: str, agent: _Agent) -> None:
        try:
            await self._launcher.start_agent(account, agent.channel, _AgentLog(account))
        except JobError as error:
            self._lost(account, agent, str(error))

    def _receive(self, account: str, agent: _Agent, message: messages.FromAgent) -> None:
        if isinstance(message, Answer):
            if answered := agent.unanswered.get(message.number):
                answered.callback(message)
        elif isinstance(message, SchedulerDown):
            agent.outages[message.manager] = message.problem
            problem = message.problem or f"the {message.manager} scheduler answers again"
            log.warn("{account}: {problem}", account=account, problem=problem)
        else:
            self.on_report(account, message)

    def _lost(self, account: str, agent: _Agent, reason: str) -> None:
        if self._agents.get(account) is not agent or not self.running:
            return
        del self._agents[account]
        problem = f"the agent of the account {account} is not running: {reason}"
        log.warn("{problem}", problem=problem)
        if account not in self._down:
            self._down[account] = self._reactor.callLater(self._pause_after(account, agent), self._try_again, account)
        agent.fail_questions(problem)

    def _pause_after(self, account: str, agent: _Agent) -> float:
        """Return how long to wait before the next start. This grows while agents die as soon as they start."""
        short_lived = self._reactor.seconds() - agent.started_at < 1
        self._pauses[account] = min(2 * self._pauses.get(account, 0.1), _LONGEST_PAUSE) if short_lived else 0.1
        return self._pauses[account]

    def _try_again(self, account: str) -> None:
        del self._down[account]
        self.on_agent_lost(account)


class _AgentLog(LineOnlyReceiver):
    """Copies an agent's own output into the server's log."""

    delimiter = b"\n"

    def __init__(self, account: str) -> None:
        self._account = account
        self._lines = 0

    def lineReceived(self, line: bytes) -> None:
        self._lines += 1
        if self._lines <= _MAX_LOG_LINES:
            log.warn("{account}'s agent: {text}", account=self._account, text=line.decode(errors="replace"))
