"""From a request to its route. The route's access rule is applied here, before its handler or the body is reached."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import TypeVar

import msgspec
from twisted.internet.defer import CancelledError, Deferred
from twisted.logger import Logger

from gateway.model.documents import Problem, Refusal
from gateway.model.encoding import encode
from gateway.security.access import Caller
from gateway.server.audit import audit
from gateway.server.rest.auth import Authenticator, Scope
from gateway.server.rest.exchange import JSON, Exchange, HttpError
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, Fault, JobError

T = TypeVar("T")
log = Logger()

ARC = "/arex/rest/1.0"
# HTCondor takes any path in a grid_resource for the base, so a bare /arex is one too.
_ARC_BASES = re.compile(r"^(?:/arex)?/rest/1\.[01](?=/)|^/arex(?=/jobs|/delegations)")
_STATUSES = {
    Cause.NOT_AUTHORISED: HTTPStatus.FORBIDDEN,
    Cause.PROXY_EXPIRED: HTTPStatus.FORBIDDEN,
    Cause.UNKNOWN_JOB: HTTPStatus.NOT_FOUND,
    Cause.UNUSABLE_FILE: HTTPStatus.NOT_FOUND,
    Cause.WRONG_STATE: HTTPStatus.CONFLICT,
    Cause.LIMIT: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    Cause.SCHEDULER: HTTPStatus.SERVICE_UNAVAILABLE,
    Cause.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
}


def status_of(fault: Fault) -> HTTPStatus:
    return _STATUSES.get(fault.cause, HTTPStatus.BAD_REQUEST)


def problem(fault: Fault) -> Problem:
    return Problem(fault.cause, printable(fault.message), fault.attribute)


@dataclass(frozen=True)
class Call:
    """A request that its route's rule has let in."""

    exchange: Exchange
    parts: dict[str, str]  # of the path, by their names in the route, still percent-encoded
    most_bytes: int
    _caller: Caller | None

    @property
    def caller(self) -> Caller:
        assert self._caller, "a public route has no caller"
        return self._caller

    def options(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.exchange.options, kind, strict=False)
        except msgspec.ValidationError as error:
            raise JobError(Cause.BAD_VALUE, f"in the URL's query: {error}") from None

    async def body(self) -> bytes:
        return await self.exchange.read_all(self.most_bytes)

    async def document(self, kind: type[T]) -> T:
        return read_json(await self.body(), kind)

    def answer(self, document: object) -> None:
        self.exchange.reply(HTTPStatus.OK, encode(document), JSON)

    async def answer_list(self, name: str, items: AsyncIterator[object], status: HTTPStatus = HTTPStatus.OK) -> None:
        """An object with one list in it, which is never all in memory."""

        async def parts() -> AsyncIterator[bytes]:
            yield b'{"%s":[' % name.encode()
            separator = b""
            async for item in items:
                yield separator + encode(item)
                separator = b","
            yield b"]}"

        await self.exchange.reply_in_parts(status, JSON, parts())


def read_json(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (ValueError, RecursionError) as error:
        raise JobError(Cause.SYNTAX, f"in the request's JSON: {str(error)[:300]}") from None


Handler = Callable[[Call], Awaitable[None]]


@dataclass(frozen=True)
class Route:
    """In `path`, `{path}` stands for all the rest, and any other `{name}` for one segment."""

    method: str
    path: str
    rule: Scope
    handler: Handler
    summary: str
    action: str | None = None  # ARC's `?action=`
    options: type[msgspec.Struct] | None = None  # these three are for the OpenAPI description
    takes: type | None = None
    gives: type | None = None
    final_slash: bool = True  # whether the path also matches with a slash at its end

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        segments = re.sub(r"\{(?!path)(\w+)\}", r"(?P<\1>[^/]+)", self.path.replace(".", r"\."))
        pattern = segments.replace("/{path}", "(?:/(?P<path>.*))?")
        return re.compile(f"{pattern}/?" if self.final_slash else pattern)


class Router:
    def __init__(self, routes: Sequence[Route], authenticator: Authenticator, most_bytes: int) -> None:
        self._routes = routes
        self._authenticator = authenticator
        self._most_bytes = most_bytes

    async def serve(self, exchange: Exchange) -> None:
        try:
            # A client that asks and never reads must not have its replies pile up here.
            await exchange.drain()
            await self._dispatch(exchange)
        except JobError as error:
            _refuse(exchange, error)
        except (ConnectionError, CancelledError):
            return
        except Exception:
            log.failure("A request over HTTPS failed")
            message = "the gateway failed, which its admin should hear of"
            _refuse(exchange, HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, Cause.UNAVAILABLE, message))
        exchange.end()

    async def _dispatch(self, exchange: Exchange) -> None:
        route, parts = self._find(exchange)
        caller = None if route.rule is Scope.PUBLIC else await self._admit(exchange, route)
        if not exchange.is_connected:
            return

        async def handle() -> None:
            await route.handler(Call(exchange, parts, self._most_bytes, caller))

        work = Deferred.fromCoroutine(handle())
        if route.rule is Scope.READ and not work.called:
            # A wait ends with its connection. Whatever changes a job goes on to its end.
            exchange.notifyFinish().addErrback(lambda _: work.cancel())
        await work

    async def _admit(self, exchange: Exchange, route: Route) -> Caller:
        try:
            return await self._authenticator.admit(exchange, route.rule)
        except JobError as error:
            address, fault = exchange.getClientAddress().host, error.fault
            audit("access.refused", door="https", address=address, cause=fault.cause, reason=fault.message)
            raise

    def _find(self, exchange: Exchange) -> tuple[Route, dict[str, str]]:
        path = _ARC_BASES.sub(ARC, exchange.path.decode("latin-1"))
        method = "GET" if exchange.method == b"HEAD" else exchange.method.decode("latin-1")
        for route in self._routes:
            is_asked = route.method == method and route.action in (None, exchange.options.get("action"))
            if is_asked and (match := route.pattern.fullmatch(path)):
                return route, match.groupdict("")
        here = [route for route in self._routes if route.pattern.fullmatch(path)]
        if actions := [str(route.action) for route in here if route.method == method]:
            raise JobError(Cause.BAD_VALUE, f"?action= must be one of {', '.join(actions)}")
        if allowed := ", ".join(dict.fromkeys(route.method for route in here)):
            message = f"this path takes only {allowed}"
            raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, Cause.UNSUPPORTED, message, {"Allow": allowed})
        raise HttpError(HTTPStatus.NOT_FOUND, Cause.UNSUPPORTED, "there is no such path; /api/openapi.json lists them")


def _refuse(exchange: Exchange, error: JobError) -> None:
    if exchange.startedWriting:
        # The client must not take a reply that was cut short for a whole one.
        exchange.abort()
        return
    status, headers = (error.status, error.headers) if isinstance(error, HttpError) else (status_of(error.fault), {})
    for name, value in headers.items():
        exchange.setHeader(name, value)
    told = problem(error.fault)
    # ARC's clients and HTCondor show their user only the status line, so the reason goes there too.
    if exchange.path.startswith(b"/api/") or JSON in exchange.header("Accept"):
        exchange.reply(status, encode(Refusal(told)), JSON, told.message)
    else:
        exchange.reply(status, f"{told.message}\n".encode(), reason=told.message)
