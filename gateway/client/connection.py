"""Requests to one gateway, over connections that are kept alive, each repeated until it has an answer."""

import math
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import BadStatusLine, HTTPException, HTTPResponse, HTTPSConnection, RemoteDisconnected
from threading import Event
from typing import TypeVar

import msgspec

from gateway.client.address import USUAL_PORT, Address
from gateway.client.credentials import Identity, Proxy
from gateway.client.errors import NoReply, Refused, Unreachable
from gateway.model.documents import Problem, Refusal
from jobmanagers.faults import Cause

Answer = TypeVar("Answer")

_CONNECT_SECONDS = 15
_SILENCE_SECONDS = 90  # more than the longest wait that a gateway makes
_LONGEST_PAUSE_SECONDS = 2
_LONGEST_REFUSAL = 65536  # bytes
_PAGE_EXCUSE = "text/plain; charset=utf-8"  # in which a public page says why it is not ready
HURRIED_SECONDS = 5

_patience = ContextVar("patience", default=math.inf)


@contextmanager
def in_a_hurry() -> Iterator[None]:
    """Have this thread's calls wait only briefly for a gateway that is away, as on the way out of a failure."""
    token = _patience.set(HURRIED_SECONDS)
    try:
        yield
    finally:
        _patience.reset(token)


@dataclass(frozen=True)
class Call:
    """It must be harmless to repeat. `body` is called for each try."""

    method: str
    path: str
    body: Callable[[], bytes | Iterable[bytes] | None] = lambda: None
    headers: Mapping[str, str] = field(default_factory=dict)
    outlasts_outage: bool = True  # whether "unavailable" is a reason to ask again
    abandoned: Event = field(default_factory=Event)  # once it is set, the call is not repeated


class Connection:
    """Threads may share it. A gateway that has never been reached gets one try, and any other `patience` seconds."""

    def __init__(self, address: Address, identity: Identity | None, ca_dir: str, patience: float) -> None:
        self.address = address
        self._patience = patience
        self._identity = identity
        self._ca_dir = ca_dir
        self._idle: list[HTTPSConnection] = []
        self._was_reached = False

    def ask(self, call: Call, kind: type[Answer]) -> Answer:
        """The reply, which is JSON of that kind."""
        return self.send(call, lambda reply: msgspec.json.decode(reply.read(), type=kind))

    def send(self, call: Call, read: Callable[[HTTPResponse], Answer]) -> Answer:
        in_doubt, give_up, pause = False, None, 0.0
        while True:
            try:
                return self._try(call, read)
            except Refused as refusal:
                refusal.definite &= not in_doubt
                if refusal.fault.cause is not Cause.UNAVAILABLE or not (in_doubt or call.outlasts_outage):
                    raise
                failure: Exception = refusal
            except _Broken as broken:
                in_doubt |= broken.was_sent
                message = f"{self.address.url}: {broken}"
                failure = NoReply(message) if in_doubt else Unreachable(message)
                if broken.is_lasting or not self._was_reached:
                    raise failure from None
            # The first repeat is always made: the gateway may only have closed a connection that lay idle.
            if give_up is not None and time.monotonic() >= give_up:
                raise failure
            give_up = give_up or time.monotonic() + min(self._patience, _patience.get())
            if call.abandoned.wait(pause):
                raise failure
            pause = min(2 * pause + 0.05, _LONGEST_PAUSE_SECONDS)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _try(self, call: Call, read: Callable[[HTTPResponse], Answer]) -> Answer:
        headers = {"Accept": "application/json", **call.headers}
        if self._identity and not isinstance(self._identity, Proxy):
            headers["Authorization"] = f"Bearer {self._identity.read()}"
        link, reusable = self._link(), False
        try:
            # A gateway that refuses a body stops reading it, and its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                link.request(call.method, call.path, call.body(), headers)
            reply = link.getresponse()
            if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise self._refusal(reply)
            answer = read(reply)
            reusable = reply.isclosed() and not reply.will_close
            return answer
        except msgspec.DecodeError as error:
            raise _Broken(f"its answer is not a gridgate gateway's: {error}", was_sent=True, is_lasting=True) from None
        except (OSError, HTTPException) as error:
            self.close()  # The others are as old.
            raise self._broken(error, was_sent=True) from None
        finally:
            self._idle.append(link) if reusable else link.close()

    def _link(self) -> HTTPSConnection:
        with suppress(IndexError):
            return self._idle.pop()
        context = ssl.create_default_context()
        context.load_verify_locations(capath=self._ca_dir)
        if isinstance(self._identity, Proxy):
            self._identity.present(context)
        link = HTTPSConnection(self.address.host, self.address.port, timeout=_CONNECT_SECONDS, context=context)
        try:
            link.connect()
        except OSError as error:
            link.close()
            raise self._broken(error, was_sent=False) from None
        link.sock.settimeout(_SILENCE_SECONDS)
        self._was_reached = True
        return link

    def _broken(self, error: Exception, was_sent: bool) -> "_Broken":
        is_lasting = True
        if isinstance(error, BadStatusLine) and not isinstance(error, RemoteDisconnected):
            is_gsi = str(error).startswith("\0")  # GSI follows its handshake with a zero byte.
            port = "this is a GRAM port, for Globus's tools" if is_gsi else "it does not speak HTTP"
            message = f"{port}; name the gateway's HTTPS port, which is usually {USUAL_PORT}"
        elif isinstance(error, ssl.SSLCertVerificationError):
            message = f"its certificate is not trusted: {error.verify_message} (X509_CERT_DIR is {self._ca_dir})"
        elif isinstance(error, ssl.SSLError) and error.reason:
            is_lasting = "ALERT" in error.reason
            message = f"TLS failed: {error.reason.lower().replace('_', ' ')}{self._advice() if is_lasting else ''}"
        else:
            reason = getattr(error, "strerror", None) or str(error)
            message, is_lasting = reason if was_sent else f"{reason}; check the address, or try later", False
        return _Broken(message, was_sent, is_lasting)

    def _refusal(self, reply: HTTPResponse) -> Exception:
        body = reply.read(_LONGEST_REFUSAL)
        if reply.status == HTTPStatus.SERVICE_UNAVAILABLE and reply.getheader("Content-Type") == _PAGE_EXCUSE:
            return _Broken(body.decode(errors="replace").strip(), was_sent=True, is_lasting=False)
        try:
            problem = msgspec.json.decode(body, type=Refusal).error
        except msgspec.DecodeError:
            message = f"it answered {reply.status} {reply.reason}, and not as a gridgate gateway does"
            return _Broken(message, was_sent=True, is_lasting=reply.status < HTTPStatus.BAD_GATEWAY)
        if reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR and reply.status != HTTPStatus.SERVICE_UNAVAILABLE:
            return _Broken(problem.message, was_sent=True, is_lasting=True)
        if reply.status == HTTPStatus.UNAUTHORIZED or problem.cause is Cause.PROXY_EXPIRED:
            problem = Problem(problem.cause, problem.message + self._advice())
        return Refused(problem, definite=True)

    def _advice(self) -> str:
        remedy = "; `gridgate proxy` makes a new one" if isinstance(self._identity, Proxy) else ""
        return f" (you showed {self._identity}{remedy})" if self._identity else ""


class _Broken(Exception):
    """One try came to nothing. If the cause `is_lasting`, so would the next."""

    def __init__(self, message: str, was_sent: bool, is_lasting: bool) -> None:
        super().__init__(message)
        self.was_sent = was_sent
        self.is_lasting = is_lasting
