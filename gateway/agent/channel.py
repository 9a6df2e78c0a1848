"""The connection between the server and an agent."""

from collections.abc import Callable
from typing import Any

from twisted.internet.protocol import connectionDone
from twisted.protocols.basic import Int32StringReceiver
from twisted.python.failure import Failure

from gateway.agent.backlog import Backlog
from gateway.agent.messages import (
    Advance,
    AgentSetup,
    Ask,
    Check,
    ListFiles,
    Message,
    OfferInputs,
    PoolUpdate,
    ReadFile,
    ReadSmallFiles,
    WriteFile,
    WriteInputs,
)
from gateway.model.encoding import pack, unpack

_MAY_PASS_CANCELS = Check | WriteFile | OfferInputs | WriteInputs | ReadFile | ReadSmallFiles | ListFiles


class Channel(Int32StringReceiver):
    """Either end of the connection. Messages that are sent before it is connected wait until it is."""

    MAX_LENGTH = 1 << 25
    transport: Any

    def __init__(self, incoming: Any, receive: Callable[[Any], None], lost: Callable[[], None]) -> None:
        """`incoming` is the union of the message types that this end receives."""
        self._incoming = incoming
        self._receive = receive
        self._lost = lost
        self._early: list[Message] = []

    def send(self, message: Message) -> None:
        """Send a message. Messages keep their order, except that those for new jobs may pass a backlog of cancels."""
        if not self.transport:
            self._early.append(message)
        elif (isinstance(message, Advance) and message.fault) or (self._backlog and not self._may_pass(message)):
            self._backlog.add(getattr(message.question if isinstance(message, Ask) else message, "job_id", ""), message)
        else:
            self.sendString(pack(message))

    def send_first(self, *messages: Message) -> None:
        """Put messages before those that wait for the connection."""
        self._early[:0] = messages

    def connectionMade(self) -> None:
        self._backlog = Backlog(self.transport, lambda message: self.sendString(pack(message)))
        early, self._early = self._early, []
        for message in early:
            self.send(message)

    def stringReceived(self, string: bytes) -> None:
        self._receive(unpack(string, self._incoming))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._lost()

    def _may_pass(self, message: Message) -> bool:
        if isinstance(message, Advance):
            return not self._backlog.has_job(message.job_id)
        if isinstance(message, Ask):
            return isinstance(message.question, _MAY_PASS_CANCELS)
        return isinstance(message, AgentSetup | PoolUpdate)
