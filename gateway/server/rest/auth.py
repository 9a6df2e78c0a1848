"""Authenticating a caller, and checking that they may use a route."""

from enum import Enum
from http import HTTPStatus

from gateway.net.fetch import https_fetch
from gateway.security.access import Access, Caller
from gateway.security.principal import Principal
from gateway.security.tokens import Tokens
from gateway.server.rest.exchange import Exchange, HttpError
from infoprovider.support.reactor import Reactor
from infoprovider.support.values import replace
from jobmanagers.faults import Cause, JobError


class Scope(Enum):
    """A route's access rule. A token needs one of the scopes that it names. A limited proxy may only read."""

    PUBLIC = ""
    READ = "compute.read"
    CREATE = "compute.create"
    SUPPLY = "compute.create or compute.modify"
    MODIFY = "compute.modify"
    CANCEL = "compute.cancel"

    @property
    def scopes(self) -> list[str]:
        return self.value.split(" or ") if self.value else []


class Authenticator:
    """Turns a request's bearer token or certificate into a `Caller`."""

    def __init__(self, reactor: Reactor, access: Access) -> None:
        self._reactor = reactor
        self._access = access
        self._fetch = https_fetch(reactor, lambda chain, host: access.trust.check_server(chain, host))
        self._tokens = self._new_tokens()
        access.subscribe(self._follow_settings)

    async def admit(self, exchange: Exchange, rule: Scope, *, lease: bool = False) -> Caller:
        """Return the caller, or raise `JobError` if they do not meet `rule`. With `lease`, they get an account.

        Every request is checked, so that a ban or an expiry also applies to a connection that is already open.
        """
        if authorization := exchange.header("Authorization"):
            principal = await self._by_token(authorization)
        # A browser presents its owner's certificate even if another site's page made the request.
        elif exchange.header("Origin") and rule is not Scope.READ:
            raise JobError(Cause.NOT_AUTHORISED, "a web page may not act with a certificate; send a token")
        else:
            principal = self._by_certificate(exchange, rule)
        if rule in (Scope.READ, Scope.CANCEL):
            caller = await self._access.admit_owner(principal)
        else:
            caller = await self._access.admit_without_lease(principal)
        if caller.token and self._access.scopes(caller.token).isdisjoint(rule.scopes):
            raise JobError(Cause.NOT_AUTHORISED, f"the token of {caller.identity} lacks the scope {rule.value}")
        if lease:
            caller = await self._access.with_lease(caller)
        return replace(caller, address=exchange.getClientAddress().host)

    async def check_account(self, caller: Caller, account: str) -> None:
        """Raise `JobError` unless the caller's present rule gives them this account."""
        await self._access.admit(caller.principal, account)

    def _by_certificate(self, exchange: Exchange, rule: Scope) -> Principal:
        try:
            chain = exchange.transport.peer_chain
            if not chain:
                raise ValueError("show a grid certificate or proxy, or send a bearer token")
            identity = self._access.trust.identify(chain)
        except (ValueError, JobError) as error:
            raise _unauthorized(error) from None
        principal = self._access.principal(identity)
        if identity.limited and rule is not Scope.READ:
            self._access.check(principal)
            raise JobError(Cause.NOT_AUTHORISED, f"a limited proxy of {identity.subject} may not start or change jobs")
        return principal

    async def _by_token(self, authorization: str) -> Principal:
        scheme, _, token = authorization.partition(" ")
        try:
            if scheme.lower() != "bearer":
                raise JobError(Cause.NOT_AUTHORISED, "the Authorization header must hold a Bearer token")
            claims = await self._tokens.verify(token.strip())
        except JobError as error:
            raise _unauthorized(error) from None
        return Principal(claims.identity, token=claims)

    def _new_tokens(self) -> Tokens:
        config = self._access.config
        return Tokens(self._reactor, config.tokens, self._fetch, config.gateway.own_dir / "token-keys")

    def _follow_settings(self) -> None:
        if self._access.config.tokens != self._tokens.settings:
            self._tokens = self._new_tokens()


def _unauthorized(error: Exception) -> JobError:
    """Return the 401 error for a failed authentication. A temporary failure is returned unchanged."""
    if isinstance(error, JobError) and error.fault.cause is Cause.UNAVAILABLE:
        return error
    return HttpError(HTTPStatus.UNAUTHORIZED, Cause.NOT_AUTHORISED, str(error), {"WWW-Authenticate": "Bearer"})
