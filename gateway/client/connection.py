"""HTTPS calls to one gateway. Connections are kept alive, and a call is repeated until it is answered."""

import math
import socket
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
from gateway.client.named_sites import named_sites
from gateway.model.documents import Problem, Refusal
from jobmanagers.faults import Cause, JobError, did_you_mean

Answer = TypeVar("Answer")

_CONNECT_SECONDS = 15
_READ_SECONDS = 90  # longer than a gateway holds back the reply to a call that waits
_MAX_PAUSE_SECONDS = 2
_MAX_REFUSAL_BYTES = 65536
_NOT_READY_TYPE = "text/plain; charset=utf-8"  # the content type in which a public page says why it is not ready
SHORT_RETRY_SECONDS = 5

_patience = ContextVar("patience", default=math.inf)


@contextmanager
def short_retries() -> Iterator[None]:
    """Make this thread's calls give up soon if the gateway is down. Use it to clean up after a failure."""
    token = _patience.set(SHORT_RETRY_SECONDS)
    try:
        yield
    finally:
        _patience.reset(token)


@dataclass(frozen=True)
class Call:
    """One HTTP request. It must be harmless to repeat. `body` is called for each attempt.

    A transfer has `resume`, which returns the call for what is left after a failed attempt.
    """

    method: str
    path: str
    body: Callable[[], bytes | Iterable[bytes] | None] = lambda: None
    headers: Mapping[str, str] = field(default_factory=dict)
    retry_if_unavailable: bool = True
    abandoned: Event = field(default_factory=Event)  # once it is set, the call is not repeated
    resume: "Callable[[], Call] | None" = None
    bytes_left: int = 0


class Connection:
    """Sends calls to one gateway. Threads may share it.

    A call gets one attempt if the gateway has never been reached. Otherwise it is repeated for `patience` seconds,
    which start again whenever a transfer has got further.
    """

    def __init__(self, address: Address, identity: Identity | None, ca_dir: str, patience: float) -> None:
        self.address = address
        self._patience = patience
        self._identity = identity
        self._ca_dir = ca_dir
        self._idle: list[HTTPSConnection] = []
        self._was_reached = False
        self._needs_bundle = False

    def ask(self, call: Call, kind: type[Answer]) -> Answer:
        """Send a call, and return its JSON reply as a `kind`."""
        return self.send(call, lambda reply: msgspec.json.decode(reply.read(), type=kind))

    def send(self, call: Call, read: Callable[[HTTPResponse], Answer]) -> Answer:
        """Send a call, and return what `read` makes of the reply. Raises `Refused`, `Unreachable` or `NoReply`."""
        may_have_run, deadline, pause = False, None, 0.0
        least_left = call.bytes_left
        while True:
            try:
                return self._attempt(call, read)
            except Refused as refusal:
                refusal.definite &= not may_have_run
                if refusal.fault.cause is not Cause.UNAVAILABLE or not (may_have_run or call.retry_if_unavailable):
                    raise
                failure: Exception = refusal
            except _AttemptFailed as attempt:
                may_have_run |= attempt.was_sent
                message = f"{self.address.url}: {attempt}"
                failure = NoReply(message) if may_have_run else Unreachable(message)
                if attempt.is_final or not self._was_reached:
                    raise failure from None
            if call.resume and not call.abandoned.is_set():
                call = call.resume()
                if call.bytes_left < least_left:
                    least_left, deadline, pause = call.bytes_left, None, 0.0
            # The first repeat is always made: the gateway may only have closed an idle connection.
            if deadline is not None and time.monotonic() >= deadline:
                raise failure
            deadline = deadline or time.monotonic() + min(self._patience, _patience.get())
            if call.abandoned.wait(pause):
                raise failure
            pause = min(2 * pause + 0.05, _MAX_PAUSE_SECONDS)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _attempt(self, call: Call, read: Callable[[HTTPResponse], Answer]) -> Answer:
        headers = {"Accept": "application/json", **call.headers}
        if self._identity and not isinstance(self._identity, Proxy):
            headers["Authorization"] = f"Bearer {self._identity.read()}"
        link, reusable = self._take_link(), False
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
            raise _AttemptFailed(f"its answer is not a gridgate gateway's: {error}", is_final=True) from None
        except (OSError, HTTPException) as error:
            self.close()  # The idle connections are probably broken too.
            raise self._failure(error, was_sent=True) from None
        finally:
            if reusable:
                self._idle.append(link)
            else:
                link.close()

    def _take_link(self) -> HTTPSConnection:
        """Return an idle connection, or open a new one."""
        with suppress(IndexError):
            return self._idle.pop()
        # To read the system's bundle of authorities takes 40 ms, so first only the folders are searched.
        needed_bundle = self._needs_bundle
        context = ssl.create_default_context(capath=None if needed_bundle else ssl.get_default_verify_paths().capath)
        context.load_verify_locations(capath=self._ca_dir)
        if isinstance(self._identity, Proxy):
            self._identity.present(context)
        link = HTTPSConnection(self.address.host, self.address.port, timeout=_CONNECT_SECONDS, context=context)
        try:
            link.connect()
        except OSError as error:
            link.close()
            if isinstance(error, ssl.SSLCertVerificationError) and not needed_bundle:
                self._needs_bundle = True
                return self._take_link()
            raise self._failure(error, was_sent=False) from None
        link.sock.settimeout(_READ_SECONDS)
        self._was_reached = True
        return link

    def _failure(self, error: Exception, was_sent: bool) -> "_AttemptFailed":
        """Explain a network or TLS error to the user, and decide whether another attempt could succeed."""
        is_final = True
        if isinstance(error, BadStatusLine) and not isinstance(error, RemoteDisconnected):
            is_gsi = str(error).startswith("\0")  # GSI follows its handshake with a zero byte.
            port = "this is a GRAM port, for Globus's tools" if is_gsi else "it does not speak HTTP"
            message = f"{port}; name the gateway's HTTPS port, which is usually {USUAL_PORT}"
        elif isinstance(error, ssl.SSLCertVerificationError):
            message = f"its certificate is not trusted: {error.verify_message} (X509_CERT_DIR is {self._ca_dir})"
        elif isinstance(error, ssl.SSLError) and error.reason:
            is_final = "ALERT" in error.reason
            message = f"TLS failed: {error.reason.lower().replace('_', ' ')}{self._advice() if is_final else ''}"
        else:
            reason = getattr(error, "strerror", None) or str(error)
            message, is_final = reason if was_sent else f"{reason}; check the address, or try later", False
            if isinstance(error, socket.gaierror):
                with suppress(JobError):
                    message += did_you_mean(self.address.host, named_sites())
        return _AttemptFailed(message, is_final, was_sent)

    def _refusal(self, reply: HTTPResponse) -> Exception:
        """Return the exception to raise for a reply that is not a success."""
        body = reply.read(_MAX_REFUSAL_BYTES)
        if reply.status == HTTPStatus.SERVICE_UNAVAILABLE and reply.getheader("Content-Type") == _NOT_READY_TYPE:
            return _AttemptFailed(body.decode(errors="replace").strip(), is_final=False)
        try:
            problem = msgspec.json.decode(body, type=Refusal).error
        except msgspec.DecodeError:
            message = f"it answered {reply.status} {reply.reason}, and not as a gridgate gateway does"
            return _AttemptFailed(message, is_final=reply.status < HTTPStatus.BAD_GATEWAY)
        if reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR and reply.status != HTTPStatus.SERVICE_UNAVAILABLE:
            return _AttemptFailed(problem.message, is_final=True)
        if reply.status == HTTPStatus.UNAUTHORIZED or problem.cause is Cause.PROXY_EXPIRED:
            problem = Problem(problem.cause, problem.message + self._advice())
        return Refused(problem, definite=True)

    def _advice(self) -> str:
        """Return the end of a message about a refused credential: which one was used, and how to renew it."""
        remedy = "; `gridgate proxy` makes a new one" if isinstance(self._identity, Proxy) else ""
        return f" (you showed {self._identity}{remedy})" if self._identity else ""


class _AttemptFailed(Exception):
    """One attempt at a call failed. If the failure `is_final`, another attempt would fail too."""

    def __init__(self, message: str, is_final: bool, was_sent: bool = True) -> None:
        super().__init__(message)
        self.was_sent = was_sent
        self.is_final = is_final
