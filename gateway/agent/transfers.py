"""Copies one job's files, with that job's proxy or token. The two ends decide which protocol or tool is used."""

import os
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from twisted.internet.task import deferLater

from gateway.agent import local_files
from gateway.agent.globus_tools import URL_COPY, GlobusTools
from gateway.agent.messages import AgentSetup
from gateway.agent.places import Places, place_for
from gateway.agent.programs import hide_token
from gateway.agent.storage_tools import GLOBUS_SCHEMES, StorageTools, tool_host, url_scheme
from gateway.agent.stores import Stores
from gateway.agent.url_cache import UrlCache
from gateway.model.request import JobRequest, Spool, Transfer, is_url
from gateway.model.url_secrets import hide_url_secrets
from gateway.net.addresses import AddressRefused, check_host
from gateway.net.http_client import HttpClient, Token
from gateway.net.http_exchange import DEFAULT_PORTS, FileVersion, ServerRefused, Upload, split_url
from gateway.net.tls import TlsContext
from gateway.security.proxies import Chain, Credential
from gateway.security.trust import Trust
from gateway.settings.storage import NATIVE_SCHEMES
from infoprovider.support.reactor import Reactor
from jobmanagers.faults import Cause, JobError, describe_error
from jobmanagers.transfer_tool import Command

RETRY_PAUSES = (0.5, 2)  # seconds before each further try
_TERMINAL_STALL_SECONDS = 3600  # how long a terminal may accept no data, as when its user reads it in a pager
_TRUST_SECONDS = 60


class FileMovers:
    """Makes each job's `FileMover`, from the site's settings."""

    def __init__(self, reactor: Reactor, setup: AgentSetup, stores: Stores, places: Places) -> None:
        places.configure(setup.storage)
        self._places = places
        self._reactor = reactor
        self._setup = setup
        self._tools = StorageTools(reactor, setup)
        self._cache = UrlCache(stores, setup.storage.store_mib << 20)
        self._trust: tuple[float, Trust] | None = None

    def for_job(self, request: JobRequest) -> "FileMover":
        return FileMover(self._reactor, request, self._tools, self._cache, self._places, self._current_trust)

    def globus_tools(self, request: JobRequest) -> GlobusTools:
        environment = self._setup.environment | dict(request.description.head_node_environment)
        return GlobusTools(self._reactor, environment, partial(place_for, request, self._places.cache_programs))

    def _current_trust(self) -> Trust:
        if self._trust is None or self._trust[0] < time.monotonic() - _TRUST_SECONDS:
            self._trust = time.monotonic(), Trust(self._setup.ca_dir, self._setup.signing_policies)
        return self._trust[1]


class FileMover:
    """Carries out the transfers of one job. A failure is raised as `JobError`. Close it after the last one."""

    def __init__(
        self,
        reactor: Reactor,
        request: JobRequest,
        tools: StorageTools,
        cache: UrlCache,
        places: Places,
        trust: Callable[[], Trust],
    ) -> None:
        self._reactor = reactor
        self._request = request
        self._job = request.description
        self._tools = tools
        self._cache = cache
        self._places = places
        self._trust = trust
        self._tokens_used: set[str] = set()
        self._parse_proxy = lru_cache(maxsize=1)(Credential.from_pem)
        self._client: tuple[Credential | None, HttpClient] | None = None

    def close(self) -> None:
        if self._client:
            self._client[1].close()
            self._client = None

    async def find_tools(self, transfers: Iterable[Transfer]) -> None:
        """Look for the tools that these transfers need. Until then, `check` knows none of a back end's."""
        ends = (end for transfer in transfers for end in (transfer.source, *transfer.mirrors, transfer.destination))
        for scheme in set(map(url_scheme, filter(is_url, ends))):
            await self._tools.discover(scheme)

    def check(self, transfer: Transfer) -> None:
        """Refuse a transfer that the site has no tool for, or whose host is forbidden. This makes no connection."""
        for source in filter(is_url, (transfer.source, *transfer.mirrors)):
            self._check_url(transfer, source, is_upload=False)
        if is_url(transfer.destination):
            self._check_url(transfer, transfer.destination, is_upload=True)

    async def move(self, transfer: Transfer) -> None:
        """Copy the source, or else one of its mirrors, to the destination."""
        await self.find_tools([transfer])
        await self._with_retries(transfer, partial(self._move, transfer))

    async def send_piece(self, transfer: Transfer, start: int, end: int) -> None:
        """Send the bytes from `start` to `end` of the source to a terminal."""

        async def send(source: str) -> None:
            async with place_for(self._request, self._places.terminals):
                with local_files.open_plain(source) as file:
                    await self._http.put(transfer.destination, Upload(file, start, end, _TERMINAL_STALL_SECONDS))

        await self._with_retries(transfer, send)

    def _check_url(self, transfer: Transfer, url: str, is_upload: bool) -> None:
        try:
            if _is_http(url):
                host = split_url(url).host
            else:
                self._command(transfer, url, is_upload)
                host = tool_host(url)
            check_host(host, self._request.local_addresses)
        except (ServerRefused, AddressRefused) as error:
            raise self._failure(transfer, self._reason(error)) from None

    def _command(self, transfer: Transfer, url: str, is_upload: bool) -> Command:
        """Return the command that downloads or uploads a URL. Raises `JobError` if the site has none."""
        scheme = url_scheme(url)

        def unsupported(problem: str) -> JobError:
            message = f"{transfer.attribute} {hide_url_secrets(url)}: {problem}"
            return JobError(Cause.UNSUPPORTED, message, transfer.attribute)

        tool = self._tools.by_scheme().get(scheme)
        if tool is None and scheme in GLOBUS_SCHEMES:
            raise unsupported(f"this site has not installed {URL_COPY}")
        if tool is None:
            offered = ", ".join(sorted([*NATIVE_SCHEMES, *self._tools.by_scheme()]))
            raise unsupported(f"this site has no tool for {scheme} URLs; it offers {offered}")
        if not is_upload:
            command, action = tool.download, "download"
        elif transfer.overwrite or (tool.upload and self._own_upload_mark(url).exists()):
            command, action = tool.upload or tool.upload_new, "upload"
        else:
            command, action = tool.upload_new, "upload with a promise not to overwrite"
        if not command:
            raise unsupported(f"this site's tool for {scheme} URLs cannot {action}")
        if not self._tools.is_installed(command):
            raise unsupported(f"this site has not installed {command[0]}")
        return command

    async def _with_retries(self, transfer: Transfer, attempt: Callable[[str], Awaitable[None]]) -> None:
        """Call `attempt` on each source until one succeeds. Then go over those again whose error was temporary."""
        remaining = list(dict.fromkeys((transfer.source, *transfer.mirrors)))
        reasons = {}
        for pause in (*RETRY_PAUSES, None):
            for source in list(remaining):
                try:
                    await attempt(source)
                    return
                except OSError as error:
                    reasons[source] = self._reason(error)
                    # An error with a file's name is the local file system's, and a retry would not help.
                    if error.filename or isinstance(error, ServerRefused | AddressRefused):
                        remaining.remove(source)
            if pause is None or not remaining:
                break
            await deferLater(self._reactor, pause)
        first = reasons.pop(transfer.source)
        raise self._failure(transfer, "".join([first, *(f"; nor could {url}: {why}" for url, why in reasons.items())]))

    async def _move(self, transfer: Transfer, source: str) -> None:
        """Copy one source to the destination. A local destination is not touched until the file is known to be good."""
        destination = transfer.destination
        is_shared = transfer.attribute == "file_stage_in_shared"  # other jobs may be reading it
        folder = local_files.arrival_folder(self._job.spool, destination)
        if not is_url(destination) and (is_shared or (is_url(source) and local_files.is_replaceable(destination))):
            with local_files.temporary_path(folder) as path:
                await self._fetch(transfer, source, path)
                local_files.replace(path, destination)
        elif is_url(source):
            with local_files.temporary_path(Spool(self._job.spool).file(os.path.basename(folder))) as path:
                await self._fetch(transfer, source, path)
                await self._deliver(transfer, path)
        else:
            await local_files.verify(source, transfer.checksum)
            await self._deliver(transfer, source)

    async def _fetch(self, transfer: Transfer, source: str, path: str) -> None:
        """Copy a source to a new local file, and verify that."""
        if not is_url(source):
            await self._copy(source, path)
        elif _is_http(source):
            download = partial(self._get, source, path)
            if (store := self._request.input_store) and transfer.may_be_cached and not is_url(transfer.destination):
                await self._cache.fetch(store, source, path, transfer.checksum, download)
                return
            await download()
        else:
            command = self._command(transfer, source, is_upload=False)
            await self._run_tool(command, source, path)
            if not os.path.isfile(path):
                raise ServerRefused(f"{command[0]} reported success, but gave no plain file")
        await local_files.verify(path, transfer.checksum)

    async def _deliver(self, transfer: Transfer, path: str) -> None:
        """Copy a local file to the destination."""
        if not is_url(transfer.destination):
            await self._copy(path, transfer.destination)
        elif _is_http(transfer.destination):
            async with place_for(self._request, self._places.transfers):
                await self._put(transfer, path)
        else:
            await self._upload_with_tool(transfer, path)

    async def _copy(self, source: str, destination: str) -> None:
        async with place_for(self._request, self._places.transfers):
            await local_files.copy(source, destination)

    async def _get(self, url: str, path: str, known: FileVersion | None = None) -> FileVersion | None:
        async with place_for(self._request, self._places.transfers):
            return await self._http.get(url, lambda: local_files.create(path), self._token_for(url), known)

    async def _put(self, transfer: Transfer, path: str) -> None:
        url, mark = transfer.destination, self._own_upload_mark(transfer.destination)
        with local_files.open_plain(path) as file:
            size = os.fstat(file.fileno()).st_size
            if transfer.overwrite or mark.exists():
                await self._http.put(url, Upload(file, 0, size), self._token_for(url))
                return
            upload = Upload(file, 0, size, overwrite=False, on_start=mark.touch)
            try:
                await self._http.put(url, upload, self._token_for(url))
            except ServerRefused:
                mark.unlink(missing_ok=True)
                raise

    async def _upload_with_tool(self, transfer: Transfer, path: str) -> None:
        url = transfer.destination
        command = self._command(transfer, url, is_upload=True)
        local_files.open_plain(path).close()
        await self._run_tool(command, url, path)
        if not transfer.overwrite:
            self._own_upload_mark(url).touch()

    async def _run_tool(self, command: Command, url: str, path: str) -> None:
        async with place_for(self._request, self._places.tools):
            await self._tools.run(command, url, path, self._request, self._tool_credentials())

    def _own_upload_mark(self, url: str) -> Path:
        """Return the file that records that this job made the file at a URL, and so may replace it in a retry."""
        return Path(Spool(self._job.spool).file(f"made-{local_files.name_for(url)}"))

    def _reason(self, error: OSError) -> str:
        if not error.filename and not self._job.token and self._credential and not self._has_valid_proxy():
            return "the job's proxy has expired; renew it and restart the job"
        reason = describe_error(error)
        for token in self._tokens_used:
            reason = hide_token(reason, token)
        return reason

    def _failure(self, transfer: Transfer, reason: str) -> JobError:
        message = f"{transfer.attribute}: {transfer.source} could not be copied to {transfer.destination}: {reason}"
        ends = transfer.source, transfer.destination
        return JobError(Cause.TRANSFER, hide_url_secrets(message), transfer.attribute, *ends)

    def _token_for(self, url: str) -> Token | None:
        """Return the token for an HTTP request. An https URL may be any web site's, and is tried without it first."""
        if text := self._read_token():
            return Token(text, unasked=url_scheme(url) == "davs" and not self._has_valid_proxy())
        return None

    def _tool_credentials(self) -> dict[str, str]:
        variables = {}
        if self._has_valid_proxy():
            variables["X509_USER_PROXY"] = str(self._job.proxy)
        if token := self._read_token():
            # WLCG's token discovery knows both variables, but some tools read only one.
            variables |= {"BEARER_TOKEN": token, "BEARER_TOKEN_FILE": str(self._job.token)}
        return variables

    def _read_token(self) -> str | None:
        """Return the job's token, if it has one. It is read each time, because its owner may renew it."""
        if not self._job.token:
            return None
        token = Path(self._job.token).read_bytes().strip().decode("latin-1")
        if not re.fullmatch("[!-~]+", token):
            raise ServerRefused("the job's delegated token is empty, or has characters that no token can have")
        self._tokens_used.add(token)
        return token

    def _has_valid_proxy(self) -> bool:
        credential = self._credential
        return credential is not None and credential.expires >= time.time()

    @property
    def _credential(self) -> Credential | None:
        """The job's proxy, or None if it cannot be read. It is read each time, because its owner may renew it."""
        with suppress(OSError, ValueError):
            return self._parse_proxy(Path(self._job.proxy or "").read_bytes())
        return None

    @property
    def _http(self) -> HttpClient:
        """The client that presents the job's proxy. After a renewal that is a new one, with new connections."""
        credential = self._credential
        if self._job.token and not self._has_valid_proxy():
            credential = None  # A server would end the handshake before it saw the token.
        if self._client is None or self._client[0] is not credential:
            self.close()
            allowed, kept = self._request.local_addresses, self._places.idle_connections
            client = HttpClient(self._reactor, TlsContext(credential), self._check_server, allowed, kept)
            self._client = credential, client
        return self._client[1]

    def _check_server(self, chain: Chain, host: str) -> bool:
        """Return whether the server is the user's own GASS server, which presents the user's identity.

        Any other server must have a trusted certificate for `host`, or this raises `ServerRefused`.
        """
        trust, credential = self._trust(), self._credential
        with suppress(JobError):
            if credential and trust.identify(chain).subject == trust.identify(credential.chain).subject:
                return True
        try:
            trust.check_server(chain, host)
        except JobError as error:
            raise ServerRefused(f"the server is neither yours nor trusted as {host}: {error}") from None
        return False


def _is_http(url: str) -> bool:
    return url_scheme(url) in DEFAULT_PORTS
