"""The messages on the admin socket, which only root and the gateway's account can reach.

A command is one line of JSON, and so is its reply.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from gateway.config import Config


class AdminCommand(msgspec.Struct, frozen=True, tag=True):
    """A command from `gridgate admin`. Its class's name is its tag in the JSON."""


class ListJobs(AdminCommand, frozen=True):
    """List the newest jobs, of one identity or of all."""

    identity: str | None
    unfinished: bool
    limit: int = msgspec.field(name="most")  # its name in the JSON, which a running older server expects


class ShowJob(AdminCommand, frozen=True):
    """Describe one job in detail."""

    job_id: str


class CancelJob(AdminCommand, frozen=True):
    """Cancel a job. With `force`, record its end even if its job manager cannot be reached."""

    job_id: str
    force: bool


class Drain(AdminCommand, frozen=True):
    """Stop accepting new jobs, or start again."""

    draining: bool


class ShowUsage(AdminCommand, frozen=True):
    """Sum up each identity's jobs since a Unix time."""

    since: float


AnyAdminCommand = ListJobs | ShowJob | CancelJob | Drain | ShowUsage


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
