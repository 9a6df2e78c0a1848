"""Copies the URLs that the gateway has no protocol for, with a tool of the site, of Globus or of a back end."""

import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import quote

from twisted.internet.threads import deferToThread

from gateway.agent.globus_tools import URL_COPY, find_program
from gateway.agent.local_files import draft_name, temporary_path
from gateway.agent.messages import AgentSetup
from gateway.agent.programs import run_program
from gateway.model.request import JobRequest, Spool
from gateway.net.addresses import AddressRefused, is_allowed
from gateway.net.http_exchange import ServerRefused
from gateway.settings.storage import NATIVE_SCHEMES
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock, with_timeout
from jobmanagers.transfer_tool import Command, TransferTool

GLOBUS_SCHEMES = ("gsiftp", "ftp")
_XROOTD_SCHEMES = ("root", "roots", "xroot", "xroots")
_URL_COPY = (URL_COPY, "-stall-timeout", "120")
_GLOBUS_TOOL = TransferTool(
    GLOBUS_SCHEMES, download=(*_URL_COPY, "{url}", "{file}"), upload=(*_URL_COPY, "{file}", "{url}")
)
# Only what every tool must read as the same host. For example, xrdcp takes a list of hosts, and curl decodes %31.
# curl also skips a third slash, so the first folder of osdf:///folder/file counts as its host.
_URL = re.compile(
    r"""[^:]+ ://+ (?: [^\s/@?#\\,\[\]]* @ )?
    (?: \[ (?P<address> [0-9A-Fa-f:.]+ ) \] | (?P<name> [\w.+=~-]+ ) ) (?: : [\w.+=~-]* )?
    (?: [/?] [^\x00-\x1f]* )?""",
    re.ASCII | re.VERBOSE,
)


def url_scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def url_below(folder: str, name: str) -> str:
    """Return the URL of a file in the folder at a URL. A query stays at the end."""
    scheme = url_scheme(folder)
    if scheme in (*NATIVE_SCHEMES, *GLOBUS_SCHEMES):
        name = quote(os.fsencode(name))
    else:
        # XRootD decodes nothing, and another tool may not. So only what would not be read as a name is encoded.
        special = r"[?\x00-\x1f]" if scheme in _XROOTD_SCHEMES else r"[?#%\x00-\x1f]"
        name = re.sub(special, lambda found: quote(found[0]), name)
    path, mark, query = folder.partition("?")
    return f"{path.removesuffix('/')}/{name}{mark}{query}"


def tool_host(url: str) -> str:
    """Return the host that a tool would connect to. Raises `ServerRefused` for a URL that cannot be used."""
    parts = _URL.fullmatch(url)
    if not parts:
        raise ServerRefused(f"{url!r} is not a usable URL")
    return parts["address"] or parts["name"]


class StorageTools:
    """The tools that an agent has, by scheme. The site's come first, then Globus's, then the back ends'."""

    def __init__(self, reactor: Reactor, setup: AgentSetup) -> None:
        self._reactor = reactor
        self._setup = setup
        self._of_backends: list[TransferTool] | None = None
        self._asking = Lock()

    async def discover(self, scheme: str) -> None:
        """If no tool is known for a scheme, ask the back ends for theirs. That runs programs, so it is done once."""
        if scheme in NATIVE_SCHEMES or scheme in self.by_scheme():
            return
        async with self._asking:
            if self._of_backends is None:
                tools = []
                for backend in self._setup.backends.values():
                    tools += await deferToThread(backend.transfer_tools)
                self._of_backends = tools

    def by_scheme(self) -> dict[str, TransferTool]:
        tools = list(self._of_backends or ())
        if self.is_installed(_GLOBUS_TOOL.download):
            tools.append(_GLOBUS_TOOL)
        tools += self._setup.storage.tools
        return {scheme: tool for tool in tools for scheme in tool.schemes if scheme not in NATIVE_SCHEMES}

    async def run(
        self, command: Command, url: str, file: str, request: JobRequest, credentials: Mapping[str, str]
    ) -> None:
        """Run one of a tool's commands, with the variables in `credentials`. Raises OSError if it fails."""
        await _check_addresses(tool_host(url), request)
        job, seconds = request.description, self._setup.storage.tool_seconds
        environment = self._environment(request) | dict(credentials)
        program = find_program(command[0], environment) or command[0]
        with _plain_name(file, job.spool) as name:
            values = {"{url}": url_scheme(url) + url[url.index("://") :], "{file}": name}
            arguments = [re.sub(r"\{url}|\{file}", lambda found: values[found[0]], each) for each in command[1:]]
            running = run_program(self._reactor, [program, *arguments], environment, job.spool)
            if await with_timeout(self._reactor, seconds, running) is None:
                raise ServerRefused(f"{command[0]} did not finish in {seconds} s, the site's storage.tool_seconds")

    def is_installed(self, command: Command) -> bool:
        return find_program(command[0], self._setup.environment) is not None

    def _environment(self, request: JobRequest) -> dict[str, str]:
        environment = self._setup.environment | dict(request.description.head_node_environment)
        # A job without a proxy may have this variable too, and xrdcp fails if its file is missing.
        environment.pop("X509_USER_PROXY", None)
        for backend in self._setup.backends.values():
            environment = backend.environment() | environment
        return environment


@contextmanager
def _plain_name(path: str, spool: str) -> Iterator[str]:
    """Yield a name for a local path that no tool takes for a pattern or a URL. It may lead through a symbolic link."""
    if re.fullmatch(r"[\w/.+-]+", path, re.ASCII):
        yield path
        return
    with temporary_path(Spool(spool).file(draft_name())) as link:
        if os.path.exists(path):
            os.symlink(path, link)
            yield link
        else:
            os.symlink(os.path.dirname(path), link)
            yield os.path.join(link, os.path.basename(path))


async def _check_addresses(host: str, request: JobRequest) -> None:
    """Raise `AddressRefused` unless all the host's addresses are allowed: a tool may use any one."""
    if request.local_addresses is None:
        return
    # A name that has no address may be a bucket or a namespace.
    with suppress(socket.gaierror):
        for *_, address in await deferToThread(socket.getaddrinfo, host.encode(), None):
            if not is_allowed(str(address[0]), request.local_addresses):
                raise AddressRefused(host)
