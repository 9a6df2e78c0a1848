"""The messages on the admin socket, which only root and the gateway's account can reach.

A command is one line of JSON, and so is its reply.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from typing import Any, Literal

import msgspec

from gateway.config import Config
from gateway.server.access_messages import AnyAccessCommand
from jobmanagers.states import State

END_OF_TIME = 1e11
USAGE_FIGURES = ("jobs", "unfinished", "failed", "wall_seconds", "cpu_seconds", "core_seconds", "peak_memory_mib")


class AdminCommand(msgspec.Struct, frozen=True, tag=True):
    """A command from `gridgate admin`. Its class's name is its tag in the JSON."""


class JobFilter(msgspec.Struct, frozen=True):
    """The conditions that a job must all meet. None is no condition."""

    job_id: str | None = None
    batch_id: str | None = None
    identity: str | None = None
    vo: str | None = None
    fqan: str | None = None
    issuer: str | None = None
    credential: str | None = None  # a certificate's serial number, or a token's jti
    address: str | None = None
    account: str | None = None
    queue: str | None = None
    state: State | None = None
    machine: str | None = None
    since: float = 0
    until: float = END_OF_TIME
    """The job was at the site at some time in this period. With `machine` or `only_running`, it ran in it."""
    only_running: bool = False


class Extent(StrEnum):
    """Which jobs are searched."""

    UNFINISHED = auto()
    IN_STORE = auto()  # also the ended jobs that have been neither cleaned nor forgotten
    TRACED = auto()  # every run that has a trace


class FindJobs(AdminCommand, frozen=True):
    """Return the traces of the newest jobs that match."""

    wanted: JobFilter
    extent: Extent
    limit: int


class ListEvents(AdminCommand, frozen=True):
    """List the newest refusals, bans and other events."""

    identity: str | None
    address: str | None
    since: float
    until: float
    limit: int


class ShowJob(AdminCommand, frozen=True):
    """Describe one job in detail."""

    job_id: str


class CancelJob(AdminCommand, frozen=True):
    """Cancel a job. With `force`, record its end even if its job manager cannot be reached."""

    job_id: str
    force: bool


class CancelJobs(AdminCommand, frozen=True):
    """Cancel every unfinished job that matches."""

    wanted: JobFilter
    force: bool


class RunTrialJob(AdminCommand, frozen=True):
    """Run a program through a queue, and wait for it for this many seconds."""

    queue: str
    account: str
    program_url: str
    seconds: float


class Drain(AdminCommand, frozen=True):
    """Stop accepting new jobs, or start again."""

    draining: bool


class ShowHealth(AdminCommand, frozen=True):
    """List what keeps jobs from moving."""


class Reload(AdminCommand, frozen=True):
    """Read the settings again."""


class ShowUsage(AdminCommand, frozen=True):
    """Add up the usage of a period."""

    since: float
    until: float
    by: tuple[Literal["owner", "vo", "queue", "platform", "month"], ...]


class WriteApel(AdminCommand, frozen=True):
    """Write the pending APEL messages, and again the summaries of the month `resend`."""

    resend: str | None


AnyAdminCommand = (
    FindJobs
    | ListEvents
    | ShowJob
    | CancelJob
    | CancelJobs
    | RunTrialJob
    | Drain
    | ShowHealth
    | Reload
    | ShowUsage
    | WriteApel
    | AnyAccessCommand
)


class AdminReply(msgspec.Struct, frozen=True):
    """The rows to print, or else an error."""

    rows: list[dict[str, Any]] = []
    error: str = ""


@contextmanager
def socket_address(config: Config) -> Iterator[str]:
    """Give the socket's path, which is valid inside the `with` block.

    The path goes through a descriptor of the folder, because an address has room for only about 100 characters.
    """
    folder = os.open(config.gateway.own_dir, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/admin.socket"
    finally:
        os.close(folder)


def connect(config: Config) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    with socket_address(config) as address:
        connection.connect(address)
    return connection
