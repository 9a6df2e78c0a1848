"""The host's certificate and key. Only the launcher can open them."""

import time
from collections.abc import Iterator

from twisted.logger import Logger

from gateway.config import ConfigError
from gateway.launcher.link import Launcher
from gateway.net.tls import TlsContext
from gateway.security.names import subject_text
from gateway.security.proxies import Credential
from gateway.server.health import Kind, Problem
from gateway.settings.security import SecuritySettings
from infoprovider.support.services import AsyncService
from jobmanagers.faults import JobError

log = Logger()


class HostCredential(AsyncService):
    """Gets the host's certificate and key from the launcher, and presents them in `tls_context`."""

    def __init__(self, launcher: Launcher, settings: SecuritySettings) -> None:
        self._launcher = launcher
        self._settings = settings
        self._pem = b""
        self.subject = ""
        self.expires = 0.0
        self.tls_context = TlsContext(None)

    async def start(self) -> None:
        """Load the certificate and key if they have changed. Raises `ConfigError`."""
        try:
            pem = await self._launcher.host_credential()
            if pem == self._pem:
                return
            self._pem = pem
            credential = Credential.from_pem(pem)
            self.tls_context.present(credential)
        except JobError as error:
            raise ConfigError(str(error)) from None
        except ValueError as error:
            raise ConfigError(f"{self._settings.host_cert} with {self._settings.host_key}: {error}") from None
        self.subject = subject_text(credential.chain[0].subject)
        self.expires = credential.expires

    def problems(self) -> Iterator[Problem]:
        if self.expires < time.time():
            summary = "the host certificate has expired, so clients refuse the gateway"
            yield Problem(Kind.CERTIFICATE, summary, f"replace {self._settings.host_cert}", since=self.expires)

    async def reload(self) -> None:
        """Load a changed certificate and key, but keep the old ones on an error.

        The two files are replaced one after the other, so for a moment they may not match.
        """
        try:
            await self.start()
        except ConfigError as error:
            log.warn("The host's earlier certificate stays in use: {error}", error=error)
