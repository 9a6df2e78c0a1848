"""The tables `[gateway]` and `[limits]`."""

import ipaddress
import re
import socket
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from gateway.settings.table import Port, Positive, Table
from infoprovider.settings import Seconds


class GatewaySettings(Table, frozen=True):
    """The table `[gateway]`."""

    hostname: str = field(default_factory=socket.getfqdn)
    listen: str = "0.0.0.0"
    gram_port: Port = 2119
    https_port: Port = 8443
    contact_ports: tuple[Port, Port] = (20000, 25000)
    state_dir: Path = Path("state")
    user: str | None = None
    spool_dir: str | None = None
    """Where an account's jobs keep their files. `~` is its home and `{account}` its name."""
    default_service: str | None = None
    """The job manager of the GRAM service `jobmanager`. Once loaded, by default: fork if it is enabled, else condor."""
    retention_seconds: Seconds = 7 * 24 * 3600
    job_environment: dict[str, str] = {}

    @property
    def own_dir(self) -> Path:
        """The part of the state that only the server can read."""
        return self.state_dir / "gateway"

    @property
    def accounts_dir(self) -> Path:
        """The part of the state that has a folder for each account."""
        return self.state_dir / "accounts"

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.listen else socket.AF_INET

    def check(self) -> None:
        """Raise ValueError for a setting that cannot work."""
        try:
            ipaddress.ip_address(self.listen)
        except ValueError:
            raise ValueError(f"gateway.listen must be an IP address, not {self.listen!r}") from None
        if not re.fullmatch(r"[A-Za-z0-9._-]+", self.hostname):
            raise ValueError(f"gateway.hostname must be a host name, not {self.hostname!r}")
        if self.gram_port == self.https_port:
            raise ValueError("gateway.gram_port and https_port must differ")
        if self.contact_ports[0] > self.contact_ports[1]:
            raise ValueError("gateway.contact_ports must be [lowest, highest]")
        if self.spool_dir and not re.match(r"~/|/.*\{account\}", self.spool_dir):
            raise ValueError("gateway.spool_dir must start with ~/, or be an absolute path with {account} in it")


class LimitSettings(Table, frozen=True):
    """The table `[limits]`."""

    jobs_per_identity: Positive = 20_000
    tasks_per_identity: Positive = 1_000_000
    description_mib: Positive = 2048
    description_mib_per_identity: Positive = 512
    agents: Positive = 256
    connections: Positive = 2048
    connections_per_address: Positive = 256
    request_seconds: Seconds = 30
    min_free_mib: Annotated[int, Meta(ge=0)] = 100
    account_mib: Positive = 2048
    request_mib: Positive = 4
    upload_mib: Positive = 16384
    bulk_submissions: Positive = 1000
    bulk_ids: Positive = 100_000
