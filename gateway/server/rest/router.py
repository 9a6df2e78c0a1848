"""Finding a request's route. The route's access rule is applied before its handler runs or the body is read."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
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
from infoprovider.formats import status_page
from infoprovider.support.background import Work
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, Fault, JobError

T = TypeVar("T")
log = Logger()

ARC = "/arex/rest/1.0"
# HTCondor uses any path in a grid_resource as the base URL, so /arex alone is accepted as a base too.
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
    """Return a fault in the form that the API sends."""
    return Problem(fault.cause, printable(fault.message), fault.attribute)


@dataclass(frozen=True)
class Call:
    """A request that has passed its route's access rule. This is what a handler receives."""

    exchange: Exchange
    parts: dict[str, str]  # the path's parameters, by their names in the route; still percent-encoded
    max_bytes: int
    _caller: Caller | None
    _authenticator: Authenticator

    @property
    def caller(self) -> Caller:
        assert self._caller, "a public route has no caller"
        return self._caller

    async def check_account(self, account: str) -> None:
        """Raise `JobError` unless the caller's present rule gives them this account."""
        await self._authenticator.check_account(self.caller, account)

    def options(self, kind: type[T]) -> T:
        """Return the URL's query, parsed as `kind`."""
        try:
            return msgspec.convert(self.exchange.options, kind, strict=False)
        except msgspec.ValidationError as error:
            raise JobError(Cause.BAD_VALUE, f"in the URL's query: {error}") from None

    async def body(self) -> bytes:
        return await self.exchange.read_all(self.max_bytes)

    async def document(self, kind: type[T]) -> T:
        """Return the JSON body, parsed as `kind`."""
        return read_json(await self.body(), kind)

    def answer(self, document: object) -> None:
        """Reply 200 with `document` as JSON."""
        self.exchange.reply(HTTPStatus.OK, encode(document), JSON)

    async def answer_list(self, name: str, items: AsyncIterator[object], status: HTTPStatus = HTTPStatus.OK) -> None:
        """Reply with the JSON object `{name: [items]}`. The list is streamed, so it is never all in memory."""

        async def parts() -> AsyncIterator[bytes]:
            yield b'{"%s":[' % name.encode()
            separator = b""
            async for item in items:
                yield separator + encode(item)
                separator = b","
            yield b"]}"

        await self.exchange.reply_in_parts(status, JSON, parts())


def read_json(body: bytes, kind: type[T]) -> T:
    """Parse a request's JSON as `kind`. A byte order mark is ignored."""
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (ValueError, RecursionError) as error:
        raise JobError(Cause.SYNTAX, f"in the request's JSON: {str(error)[:300]}") from None


Handler = Callable[[Call], Work]


@dataclass(frozen=True)
class Route:
    """One row of the route table.

    In `path`, `{path}` matches all the rest of the URL's path, and any other `{name}` matches one segment.
    """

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
    submits: bool = False  # whether the caller needs an account for new jobs, and so perhaps a lease

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        segments = re.sub(r"\{(?!path)(\w+)\}", r"(?P<\1>[^/]+)", self.path.replace(".", r"\."))
        pattern = segments.replace("/{path}", "(?:/(?P<path>.*))?")
        return re.compile(f"{pattern}/?" if self.final_slash else pattern)


class Router:
    """Passes each request to its route's handler, and turns errors into replies."""

    def __init__(self, routes: Sequence[Route], authenticator: Authenticator, max_bytes: int) -> None:
        self._routes = routes
        self._authenticator = authenticator
        self._max_bytes = max_bytes

    async def serve(self, exchange: Exchange) -> None:
        try:
            # Replies must not pile up in memory for a client that sends requests and never reads.
            await exchange.drain()
            await self._dispatch(exchange)
        except JobError as error:
            _send_error(exchange, error)
        except (ConnectionError, CancelledError):
            return
        except Exception:
            log.failure("A request over HTTPS failed")
            message = "internal error; please tell the site's admin"
            _send_error(exchange, HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, Cause.UNAVAILABLE, message))
        exchange.end()

    async def _dispatch(self, exchange: Exchange) -> None:
        route, parts = self._find(exchange)
        caller = None if route.rule is Scope.PUBLIC else await self._admit(exchange, route)
        if not exchange.is_connected:
            return
        call = Call(exchange, parts, self._max_bytes, caller, self._authenticator)
        work = Deferred.fromCoroutine(route.handler(call))
        if route.rule is Scope.READ and not work.called:
            # Cancel a read if its connection is lost. A request that changes a job always runs to its end.
            exchange.notifyFinish().addErrback(lambda _: work.cancel())
        await work

    async def _admit(self, exchange: Exchange, route: Route) -> Caller:
        try:
            return await self._authenticator.admit(exchange, route.rule, lease=route.submits)
        except JobError as error:
            address, fault = exchange.getClientAddress().host, error.fault
            audit("access.refused", door="https", address=address, cause=fault.cause, reason=fault.message)
            raise

    def _find(self, exchange: Exchange) -> tuple[Route, dict[str, str]]:
        """Return the request's route, and the parameters in its path."""
        path = _ARC_BASES.sub(ARC, exchange.path.decode("latin-1"))
        method = "GET" if exchange.method == b"HEAD" else exchange.method.decode("latin-1")
        for route in self._routes:
            is_candidate = route.method == method and route.action in (None, exchange.options.get("action"))
            if is_candidate and (match := route.pattern.fullmatch(path)):
                return route, match.groupdict("")
        same_path = [route for route in self._routes if route.pattern.fullmatch(path)]
        if actions := [str(route.action) for route in same_path if route.method == method]:
            raise JobError(Cause.BAD_VALUE, f"?action= must be one of {', '.join(actions)}")
        if allowed := ", ".join(dict.fromkeys(route.method for route in same_path)):
            message = f"this path takes only {allowed}"
            raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, Cause.UNSUPPORTED, message, {"Allow": allowed})
        raise HttpError(HTTPStatus.NOT_FOUND, Cause.UNSUPPORTED, "there is no such path; /api/openapi.json lists them")


def _send_error(exchange: Exchange, error: JobError) -> None:
    """Reply with the error, as JSON or as text. A browser gets a page for a wrong path."""
    if exchange.startedWriting:
        # Abort, so that the client does not mistake a partial reply for a whole one.
        exchange.abort()
        return
    status = status_of(error.fault)
    if isinstance(error, HttpError):
        status = error.status
        for name, value in error.headers.items():
            exchange.setHeader(name, value)
    details = problem(error.fault)
    is_wrong_path = (status, details.cause) == (HTTPStatus.NOT_FOUND, Cause.UNSUPPORTED)
    # ARC's clients and HTCondor show their user only the status line, so the reason goes there too.
    if exchange.path.startswith(b"/api/") or JSON in exchange.header("Accept"):
        exchange.reply(status, encode(Refusal(details)), JSON, details.message)
    elif is_wrong_path and "text/html" in exchange.header("Accept"):
        exchange.setHeader("Content-Security-Policy", status_page.CONTENT_SECURITY_POLICY)
        page = status_page.render_notice("Not found", "This gateway has no such page.", is_live=False)
        exchange.reply(status, page, status_page.MEDIA_TYPE, details.message)
    else:
        exchange.reply(status, f"{details.message}\n".encode(), reason=details.message)
