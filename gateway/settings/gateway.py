"""The tables `[gateway]` and `[limits]`."""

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
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.listen else socket.AF_INET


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
