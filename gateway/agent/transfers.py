"""Copies one job's files, with that job's proxy. The source and the destination decide which protocol is used."""

import os
import secrets
import socket
import stat
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread

from gateway.agent.globus_tools import URL_COPY, GlobusTools
from gateway.agent.messages import AgentSetup
from gateway.model.request import JobRequest, Transfer, is_url
from gateway.net.addresses import AddressRefused, LocalAddresses, check_host, is_allowed
from gateway.net.http_client import PIECE, HttpClient, ServerRefused, split_url
from gateway.net.tls import TlsContext
from gateway.security.proxies import Chain, Credential
from gateway.security.trust import Trust
from infoprovider.support.reactor import Reactor
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError, describe_error

RETRY_PAUSES = (0.5, 2)  # seconds before each further try
_TERMINAL_STALL_SECONDS = 3600  # how long a terminal may accept no data, as when its user reads it in a pager
_TRUST_SECONDS = 60
_HTTP_SCHEMES = ("http://", "https://")
_GLOBUS_SCHEMES = ("gsiftp://", "ftp://")


class FileMovers:
    """Makes each job's `FileMover`, from the site's settings."""

    def __init__(self, reactor: Reactor, setup: AgentSetup) -> None:
        self._reactor = reactor
        self._setup = setup
        self._trust: tuple[float, Trust] | None = None

    def for_job(self, request: JobRequest) -> "FileMover":
        tools = self.globus_tools(request)
        return FileMover(self._reactor, request.description, tools, self._current_trust, request.local_addresses)

    def globus_tools(self, request: JobRequest) -> GlobusTools:
        return GlobusTools(self._reactor, self._setup.environment | dict(request.description.head_node_environment))

    def _current_trust(self) -> Trust:
        if self._trust is None or self._trust[0] < time.monotonic() - _TRUST_SECONDS:
            self._trust = time.monotonic(), Trust(self._setup.ca_dir, self._setup.signing_policies)
        return self._trust[1]


class FileMover:
    """Carries out the transfers of one job. A failure is raised as `JobError`."""

    def __init__(
        self,
        reactor: Reactor,
        job: JobDescription,
        tools: GlobusTools,
        trust: Callable[[], Trust],
        allowed: LocalAddresses = None,
    ) -> None:
        self._reactor = reactor
        self._allowed = allowed
        self._job = job
        self._tools = tools
        self._trust = trust

    def check(self, transfer: Transfer) -> None:
        """Refuse a transfer whose URL has an unsupported scheme or a forbidden host. This makes no connection."""
        for url in filter(is_url, (transfer.source, transfer.destination)):
            if url.startswith(_GLOBUS_SCHEMES):
                self._tools.require(URL_COPY, f"{transfer.attribute} {url}", transfer.attribute)
            elif not url.startswith(_HTTP_SCHEMES):
                message = f"{transfer.attribute} {url}: only http, https, gsiftp, ftp and file URLs can be used"
                raise JobError(Cause.UNSUPPORTED, message, transfer.attribute)
            try:
                check_host(_host(url), self._allowed)
            except (ServerRefused, AddressRefused) as error:
                raise self._failure(transfer, error) from None

    async def move(self, transfer: Transfer) -> None:
        """Copy the source to the destination, and retry after a temporary error."""
        move = self._replace if transfer.attribute == "file_stage_in_shared" else self._move
        await self._with_retries(transfer, lambda: move(transfer.source, transfer.destination))

    async def send_piece(self, transfer: Transfer, start: int, end: int) -> None:
        """Send the bytes from `start` to `end` of the source to a terminal."""

        async def send() -> None:
            with _open_plain(transfer.source) as file:
                await self._http.put(transfer.destination, file, start, end, _TERMINAL_STALL_SECONDS)

        await self._with_retries(transfer, send)

    async def _with_retries(self, transfer: Transfer, attempt: Callable[[], Awaitable[None]]) -> None:
        for pause in (*RETRY_PAUSES, None):
            try:
                await attempt()
                return
            except OSError as error:
                # An error with a file's name is the local file system's, and a retry would not help.
                if pause is None or error.filename or isinstance(error, ServerRefused | AddressRefused):
                    raise self._failure(transfer, error) from error
                await deferLater(self._reactor, pause)

    async def _replace(self, source: str, destination: str) -> None:
        """Copy to a temporary name and then rename, because other jobs may be reading the destination."""
        arriving = os.path.join(os.path.dirname(destination), f".arriving-{secrets.token_hex(8)}")
        try:
            await self._move(source, arriving)
            os.replace(arriving, destination)
        finally:
            Path(arriving).unlink(missing_ok=True)

    async def _move(self, source: str, destination: str) -> None:
        if is_url(source) and is_url(destination):
            with tempfile.NamedTemporaryFile(dir=self._job.spool) as temporary:
                await self._move(source, temporary.name)
                await self._move(temporary.name, destination)
        elif source.startswith(_HTTP_SCHEMES):
            await self._http.get(source, lambda: _create(destination))
        elif destination.startswith(_HTTP_SCHEMES):
            with _open_plain(source) as file:
                await self._http.put(destination, file, 0, os.fstat(file.fileno()).st_size)
        elif is_url(source):
            await self._check_addresses(source)
            _create(destination).close()
            await self._tools.copy(source, f"file:{quote(destination)}")
        elif is_url(destination):
            await self._check_addresses(destination)
            _open_plain(source).close()
            await self._tools.copy(f"file:{quote(source)}", destination)
        else:
            await _copy(source, destination)

    async def _check_addresses(self, url: str) -> None:
        """Raise `AddressRefused` unless all the host's addresses are allowed: Globus's program may use any one."""
        if self._allowed is None:
            return
        host = _host(url)
        for *_, address in await deferToThread(socket.getaddrinfo, host.encode(), None):
            if not is_allowed(str(address[0]), self._allowed):
                raise AddressRefused(host)

    def _failure(self, transfer: Transfer, error: OSError) -> JobError:
        reason = describe_error(error)
        if not error.filename and self._credential and self._credential.expires < time.time():
            reason = "the job's proxy has expired; renew it and restart the job"
        message = f"{transfer.attribute}: {transfer.source} could not be copied to {transfer.destination}: {reason}"
        return JobError(Cause.TRANSFER, message, transfer.attribute, transfer.source, transfer.destination)

    @cached_property
    def _credential(self) -> Credential | None:
        """The job's proxy, or None if it cannot be read."""
        with suppress(OSError, ValueError):
            return Credential.from_pem(Path(self._job.proxy or "").read_bytes())
        return None

    @cached_property
    def _http(self) -> HttpClient:
        return HttpClient(self._reactor, TlsContext(self._credential), self._check_server, self._allowed)

    def _check_server(self, chain: Chain, host: str) -> bool:
        """Return whether the server is the user's own GASS server, which presents the user's identity.

        Any other server must have a trusted certificate for `host`, or this raises `ServerRefused`.
        """
        trust = self._trust()
        with suppress(JobError):
            if self._credential and trust.identify(chain).subject == trust.identify(self._credential.chain).subject:
                return True
        try:
            trust.check_server(chain, host)
        except JobError as error:
            raise ServerRefused(f"the server is neither yours nor trusted as {host}: {error}") from None
        return False


def _host(url: str) -> str:
    """Return a URL's host. Raises `ServerRefused` for a URL that cannot be used."""
    if url.startswith(_HTTP_SCHEMES):
        return split_url(url).host
    return split_url("http://" + url.partition("://")[2]).host


def _open_plain(path: str) -> BinaryIO:
    """Open a plain file or /dev/null for reading. Anything else is refused: it could block, or have no end."""
    file = open(path, "rb", buffering=0, opener=_open_nonblocking)  # noqa: SIM115
    if path != os.devnull and not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise ServerRefused(f"{path} is not a plain file")
    return file


def _create(path: str) -> BinaryIO:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "wb", opener=_open_nonblocking)


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


async def _copy(source: str, destination: str) -> None:
    """Copy a local file in pieces, so that the copy can be cancelled and does not keep a thread from other jobs."""
    with _open_plain(source) as original:
        if not (os.path.exists(destination) and os.path.samefile(source, destination)):
            with _create(destination) as copy:
                while await deferToThread(lambda: copy.write(original.read(PIECE))):
                    pass
