"""The server's side of the agents. An account has one only while there is work for it, and the site only so many."""

import resource
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from twisted.internet.interfaces import IDelayedCall
from twisted.internet.task import deferLater
from twisted.logger import Logger

from gateway.agent import messages
from gateway.agent.messages import Advance, AgentState, AnyQuestion, Message, Reported, SchedulerDown, Staged, Withdrawn
from gateway.config import Config
from gateway.launcher.link import Launcher
from gateway.security.accounts import records_dir
from gateway.server.health import Kind, Problem
from gateway.server.jobs.agent_link import AgentLink
from gateway.server.jobs.context import site_environment
from gateway.server.jobs.job import Job
from infoprovider.support.background import every, in_background
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from jobmanagers.backends import instances_of
from jobmanagers.faults import Cause, JobError
from jobmanagers.pool_view import PoolView

T = TypeVar("T")
log = Logger()

ANSWER_SECONDS = 90
IDLE_SECONDS = 10
_CHECK_SECONDS = 2
_BUSY_CHECK_SECONDS = 0.25  # while accounts wait for a place
_STARTING_AT_ONCE = 4
_STARTING_SECONDS = 1  # after this, a silent agent no longer keeps the next one from starting
_PING_SECONDS = 600  # for an agent that works through many earlier messages
_LONGEST_PAUSE = 60
_OUTAGE_PAUSE = 120  # for an agent that has given way, unless the server finds sooner that the scheduler is back
_NO_ROOM = "it had to make room for other accounts"
_STOPPING = "the gateway is stopping"
_NOBODY_WAITS_FOR = (messages.DeleteFiles, messages.TrimStore, messages.LinkInputs)


class Agents(AsyncService):
    """Sends messages to any account's agent, and starts that agent first if it is not running."""

    on_report: Callable[[str, Reported | Staged | Withdrawn], None]
    on_agent_lost: Callable[[Iterable[str]], None]  # takes the ids of the jobs that it had
    on_troubles_changed: Callable[[], object]

    def __init__(self, reactor: Reactor, config: Config, launcher: Launcher, live: Mapping[str, Job]) -> None:
        self._live = live
        self._reactor = reactor
        self._config = config
        self._launcher = launcher
        self._running: dict[str, AgentLink] = {}
        self._waiting: dict[str, AgentLink] = {}  # for a place, in the order in which they came
        self._pauses: dict[str, float] = {}
        self._down: dict[str, tuple[IDelayedCall, set[str]]] = {}  # when each lost agent's jobs are sent again
        self._pool = PoolView()
        self._outages: dict[str, str] = {}  # why a scheduler does not answer the server's pings, by job manager
        self._listing_outages: dict[str, str] = {}
        self.troubles: dict[str, str] = {}
        """For each account whose work cannot go on, the reason."""

    async def start(self) -> None:
        self._checking = every(self._reactor, _BUSY_CHECK_SECONDS, self._check)

    async def stop(self) -> None:
        """Disconnect the agents, which then end. Their jobs run on."""
        self._checking.cancel()
        for restart, _ in self._down.values():
            restart.cancel()
        for link in self._links():
            link.close(_STOPPING)

    def tell(self, account: str, message: Message) -> None:
        """Send a message that needs no answer."""
        if self.running:
            link = self._link(account, is_urgent=False)
            if isinstance(message, Advance):
                link.jobs.add(message.job_id)
            link.send(message)

    async def ask(self, account: str, question: AnyQuestion, answer_type: type[T]) -> T:
        """Ask a question and return the answer. Raises `JobError` if the agent refuses or does not answer."""
        if not self.running:
            raise JobError(Cause.UNAVAILABLE, _STOPPING)
        link = self._link(account, is_urgent=not isinstance(question, _NOBODY_WAITS_FOR))
        return await link.ask(question, answer_type, ANSWER_SECONDS)

    async def call(self, account: str, question: AnyQuestion) -> None:
        """Like `ask`, for a question whose answer has no value."""
        await self.ask(account, question, type(None))

    def has_job(self, job: Job) -> bool:
        """Tell whether the account's present agent has been given the job."""
        link = self._find(job.account)
        return link is not None and job.id in link.jobs

    def note_job(self, job: Job) -> None:
        """Take a job's new record, after any message about it has been sent."""
        if not job.needs_agent and (link := self._find(job.account)):
            link.jobs.discard(job.id)

    def keep_awake(self, account: str) -> None:
        """Keep an agent that is about to find more work by itself."""
        self._link(account, is_urgent=False)

    def update_pool(self, pool: PoolView) -> None:
        """Give the latest view of the pool to all agents, present and future."""
        self._pool = pool
        for link in self._running.values():
            link.send(messages.PoolUpdate(pool))

    def reconfigure(self) -> None:
        """Give the present settings to the agents that are running."""
        for account, link in self._running.items():
            setup = self._setup(account)
            link.outages = {name: why for name, why in link.outages.items() if name in setup.backends}
            link.send(setup)

    # What is wrong.

    def note_outage(self, manager: str, problem: str) -> None:
        """Record why a scheduler does not answer the server's pings, or with "" that it does."""
        self._note(self._outages, manager, problem)

    def note_listing(self, manager: str, problem: str) -> None:
        """Record why the server cannot list a scheduler's queue, or with "" that it can."""
        self._note(self._listing_outages, manager, problem)

    def _note(self, outages: dict[str, str], manager: str, problem: str) -> None:
        if bool(problem) != bool(outages.get(manager)):
            log.warn("{problem}", problem=problem or f"the {manager} scheduler answers again")
            if not problem:
                for restart, _ in self._down.values():
                    restart.reset(0)
        outages[manager] = problem

    def outage(self, account: str, manager: str) -> str:
        """Return why this job manager's scheduler cannot be asked for the account, or "" if it can."""
        own = self._running[account].outages.get(manager) if account in self._running else ""
        return own or self._outages.get(manager) or self._listing_outages.get(manager, "")

    def managers_down(self) -> set[str]:
        """Return the job managers whose scheduler does not answer the server, or some agent."""
        outages = self._outages, self._listing_outages, *(link.outages for link in self._running.values())
        return {manager for each in outages for manager, problem in each.items() if problem}

    def problems(self) -> Iterator[Problem]:
        if self.troubles:
            details = "; ".join(list(self.troubles.values())[:10])
            yield Problem(Kind.ACCOUNT, "the jobs of some accounts cannot go on", details, list(self.troubles))
        overdue = self._reactor.seconds() - self._config.limits.request_seconds
        if late := [
            name for name, link in self._waiting.items() if link.wanted_at < overdue and name not in self.troubles
        ]:
            details = f"all {self._places()} agents are busy; raise limits.agents, and the limit on open files"
            yield Problem(Kind.ACCOUNT, "some accounts wait long for their turn", details, late)

    def _set_trouble(self, account: str, trouble: str) -> None:
        was_troubled = account in self.troubles
        if trouble:
            self.troubles[account] = trouble
        else:
            self.troubles.pop(account, None)
        if was_troubled != bool(trouble):
            log.warn("{text}", text=trouble or f"the account {account} works again")
            self.on_troubles_changed()

    # Starting agents.

    def _find(self, account: str) -> AgentLink | None:
        return self._running.get(account) or self._waiting.get(account)

    def _links(self) -> list[AgentLink]:
        return [*self._running.values(), *self._waiting.values()]

    def _link(self, account: str, *, is_urgent: bool) -> AgentLink:
        link = self._find(account)
        if link is None:
            link = self._waiting[account] = self._new_link(account)
        elif link.started_at is not None or link.is_urgent >= is_urgent:
            link.used_at = self._reactor.seconds()
            return link
        link.is_urgent = is_urgent
        self._start_waiting()
        return link

    def _new_link(self, account: str) -> AgentLink:
        def lost() -> None:
            self._lost(link, "it ended; the gateway's log may say why")

        link = AgentLink(self._reactor, account, lambda report: self._receive(link, report), lost)
        return link

    def _places(self) -> int:
        """Each agent costs the server two descriptors, and callers need the rest."""
        return min(self._config.limits.agents, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)

    def _start_waiting(self) -> None:
        """Start a few agents at a time, and first those that a caller waits for."""
        while self._waiting and len(self._running) < self._places():
            recently = self._reactor.seconds() - _STARTING_SECONDS
            starting = [link for link in self._running.values() if not link.heard_at]
            if sum((link.started_at or 0) > recently for link in starting) >= _STARTING_AT_ONCE:
                return
            candidates = list(self._waiting.values())
            if len(self._troubled_links()) >= self._places_for_troubled():
                candidates = [link for link in candidates if link.account not in self.troubles]
            if not candidates:
                return
            link = next((link for link in candidates if link.is_urgent), candidates[0])
            self._running[link.account] = self._waiting.pop(link.account)
            link.started_at = link.used_at = self._reactor.seconds()
            link.channel.send_first(self._setup(link.account), messages.PoolUpdate(self._pool))
            in_background(self._start(link))

    def _troubled_links(self) -> list[AgentLink]:
        return [link for account, link in self._running.items() if account in self.troubles]

    def _places_for_troubled(self) -> int:
        """One file server that hangs must not take all places from the accounts that do not use it."""
        return max(self._places() // 4, 1)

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

    async def _start(self, link: AgentLink) -> None:
        try:
            await self._launcher.start_agent(link.account, link.channel, link.log)
        except JobError as error:
            self._lost(link, str(error))
            return
        if self._running.get(link.account) is link and self.running:
            await self._ping(link)
            self._start_waiting()
        else:
            link.close(_STOPPING)

    def _receive(self, link: AgentLink, report: messages.Report) -> None:
        if isinstance(report, SchedulerDown):
            if report.manager in instances_of(self._config.backends()):
                link.outages[report.manager] = report.problem[:1000]
            problem = report.problem or f"the {report.manager} scheduler answers again"
            log.warn("{account}: {problem}", account=link.account, problem=problem)
        else:
            self.on_report(link.account, report)
            # A task of a whole array gets its record from such a report.
            if isinstance(report, Reported) and (job := self._live.get(report.job_id)) and job.is_in_scheduler:
                link.jobs.add(job.id)

    # Ending them.

    async def _check(self) -> None:
        """Ping each agent. One that is idle is ended, and one that hangs is replaced."""
        now = self._reactor.seconds()
        for link in list(self._running.values()):
            if link.pinged_at is None and link.channel.transport:
                in_background(self._ping(link))
            elif link.pinged_at is not None:
                self._check_silence(link, now - max(link.pinged_at, link.heard_at))
        if self._waiting:
            for link in self._troubled_in_the_way():
                self._lost(link, _NO_ROOM)
            self._start_waiting()
        for _ in range(int(_CHECK_SECONDS / _BUSY_CHECK_SECONDS) - 1):
            if not self._waiting:
                await deferLater(self._reactor, _BUSY_CHECK_SECONDS)

    def _troubled_in_the_way(self) -> list[AgentLink]:
        """Troubled accounts take turns in their places, because only its agent can find that a trouble is over."""
        links, places = self._troubled_links(), self._places_for_troubled()
        if len(links) != places:
            return links[places:]
        long_ago = self._reactor.seconds() - self._config.limits.request_seconds
        others = sum(account in self.troubles for account in self._waiting)
        return [link for link in links if (link.started_at or 0) < long_ago][:others]

    def _check_silence(self, link: AgentLink, seconds: float) -> None:
        if seconds > self._config.limits.request_seconds / 3:
            self._set_trouble(link.account, f"the agent of the account {link.account} hangs; its home may hang")
        if seconds > self._config.limits.request_seconds:
            self._lost(link, "it did not answer")

    async def _ping(self, link: AgentLink) -> None:
        pinged_at = link.pinged_at = self._reactor.seconds()
        try:
            state = await link.ask(messages.Ping(), AgentState, _PING_SECONDS)
        except JobError:
            self._lost(link, "it did not answer")
            return
        if self._running.get(link.account) is not link:
            return
        link.pinged_at = None
        self._set_trouble(link.account, state.trouble[:1000])
        needs_place = bool(self._waiting) and len(self._running) >= self._places()
        unused_since = pinged_at - IDLE_SECONDS
        if needs_place:
            unused_since = pinged_at - _BUSY_CHECK_SECONDS if link.is_urgent else pinged_at
        # Long work, such as hashing a large file, outlasts its question, so that the next attempt finds it done.
        is_answering = link.has_questions if needs_place else link.owed_answers > 0
        if is_answering or link.used_at >= unused_since:
            return
        if state.is_idle:
            del self._running[link.account]
            self._pauses.pop(link.account, None)
            self._set_trouble(link.account, "")
            in_background(self._end(link, _STOPPING))
        elif needs_place and any(link.outages.values()):  # Other accounts may not need the scheduler that is down.
            self._replace(link, _NO_ROOM, _OUTAGE_PAUSE)

    def _lost(self, link: AgentLink, reason: str) -> None:
        account = link.account
        if self._running.get(account) is not link or not self.running:
            return
        problem = f"the agent of the account {account} is not running: {reason}"
        log.warn("{problem}", problem=problem)
        pause = self._pause_after(link)
        if pause > 1:
            self._set_trouble(account, problem)
        self._replace(link, problem, pause)

    def _replace(self, link: AgentLink, problem: str, pause: float) -> None:
        """End an agent that has work, and give its jobs to a new one after a pause."""
        account = link.account
        del self._running[account]
        if account not in self._down:
            self._down[account] = self._reactor.callLater(pause, self._try_again, account), set()
        restart, job_ids = self._down[account]
        restart.reset(min(pause, max(restart.getTime() - self._reactor.seconds(), 0)))
        job_ids.update(link.jobs)
        in_background(self._end(link, problem))

    async def _end(self, link: AgentLink, problem: str) -> None:
        """Kill the agent and give its place to the next. One that hangs would not see its channel close."""
        # The launcher must get this order before any that starts the account's next agent.
        killed = in_background(self._launcher.end_agent(link.account))
        link.close(problem)
        self._start_waiting()
        await killed
        # Its last lines have been read by now. A process that cannot die yet must not keep a descriptor of ours.
        if link.log.transport:
            link.log.transport.abortConnection()

    def _pause_after(self, link: AgentLink) -> float:
        """Return how long to wait before the next start. This grows while agents die as soon as they start."""
        short_lived = self._reactor.seconds() - (link.started_at or 0) < 1
        pause = min(2 * self._pauses.get(link.account, 0.1), _LONGEST_PAUSE) if short_lived else 0.1
        self._pauses[link.account] = pause
        return pause

    def _try_again(self, account: str) -> None:
        _, job_ids = self._down.pop(account)
        if not (job_ids or self._find(account)):
            self._set_trouble(account, "")
        elif account in self.troubles:
            self.keep_awake(account)  # Only an agent can find that the trouble is over.
        self.on_agent_lost(job_ids)
