"""The server's connection to one account's agent, from the moment that the agent is wanted."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import Deferred
from twisted.internet.defer import TimeoutError as TimedOut
from twisted.logger import Logger
from twisted.protocols.basic import LineReceiver

from gateway.agent import messages
from gateway.agent.channel import Channel
from gateway.agent.messages import Answer, AnyQuestion, Message
from gateway.model.encoding import unpack
from infoprovider.support.reactor import Clock
from jobmanagers.faults import Cause, JobError

T = TypeVar("T")
log = Logger()

_LOG_LINES_IN_A_MINUTE = 200  # from one agent, whose user can make it write anything


class AgentLink:
    def __init__(
        self, clock: Clock, account: str, receive: Callable[[messages.Report], None], lost: Callable[[], None]
    ) -> None:
        self._clock = clock
        self._receive = receive
        self._numbers = itertools.count()
        self._unanswered: dict[int, Deferred[Answer]] = {}
        self.account = account
        self.channel = Channel(messages.FromAgent, self._on_message, lost)
        self.log = AgentLog(clock, account)
        self.owed_answers = 0  # including those that nobody waits for any more
        self.wanted_at = self.used_at = clock.seconds()
        self.started_at: float | None = None  # None while it waits for a place among the agents
        self.pinged_at: float | None = None  # None unless a ping is unanswered
        self.heard_at = 0.0
        self.is_urgent = False  # someone waits for its answer
        self.jobs: set[str] = set()  # those that it has been given, and that still need an agent
        self.outages: dict[str, str] = {}  # why it cannot ask a scheduler, by job manager

    @property
    def has_questions(self) -> bool:
        return bool(self._unanswered)

    def send(self, message: Message) -> None:
        self.channel.send(message)

    async def ask(self, question: AnyQuestion, answer_type: type[T], seconds: float) -> T:
        """Return the answer. Raises `JobError` if the agent refuses or does not answer."""
        number = next(self._numbers)
        answered = self._unanswered[number] = Deferred()
        self.owed_answers += 1
        self.send(messages.Ask(number, question))
        try:
            answer = await answered.addTimeout(seconds, self._clock)
            if answer.fault:
                raise JobError.of(answer.fault)
            return unpack(answer.value, answer_type)
        except (TimedOut, msgspec.DecodeError):
            raise JobError(Cause.UNAVAILABLE, f"the agent of the account {self.account} does not answer") from None
        finally:
            del self._unanswered[number]

    def close(self, problem: str) -> None:
        """Disconnect the agent, which then ends. Its questions fail with this problem."""
        if self.channel.transport:
            self.channel.transport.abortConnection()
        for answered in list(self._unanswered.values()):
            answered.errback(JobError(Cause.UNAVAILABLE, problem))

    def _on_message(self, message: messages.FromAgent) -> None:
        self.heard_at = self._clock.seconds()
        if not isinstance(message, Answer):
            self._receive(message)
            return
        self.owed_answers -= 1
        if answered := self._unanswered.get(message.number):
            answered.callback(message)


class AgentLog(LineReceiver):
    """Copies an agent's own output into the server's log, up to a limit for each minute."""

    delimiter = b"\n"
    transport: Any

    def __init__(self, clock: Clock, account: str) -> None:
        self._clock = clock
        self._account = account
        self._minute, self._lines = 0.0, 0

    def lineReceived(self, line: bytes) -> None:
        if (minute := self._clock.seconds() // 60) != self._minute:
            self._minute, self._lines = minute, 0
        self._lines += 1
        text = line[:2000].decode(errors="replace")
        if self._lines == _LOG_LINES_IN_A_MINUTE:
            text = "its further lines in this minute are left out"
        if self._lines <= _LOG_LINES_IN_A_MINUTE:
            log.warn("{account}'s agent: {text}", account=self._account, text=text)

    def lineLengthExceeded(self, line: bytes) -> None:
        self.lineReceived(line)
