"""The admin's socket takes one line of JSON and answers with one. Only root and the gateway's account can reach it."""

import os
import socket
from typing import Any

import msgspec

from gateway.config import Config


class AdminCommand(msgspec.Struct, frozen=True, tag=True):
    pass


class ListJobs(AdminCommand, frozen=True):
    identity: str | None
    unfinished: bool
    most: int


class ShowJob(AdminCommand, frozen=True):
    job_id: str


class CancelJob(AdminCommand, frozen=True):
    job_id: str
    force: bool


class Drain(AdminCommand, frozen=True):
    draining: bool


class ShowUsage(AdminCommand, frozen=True):
    since: float


AnyAdminCommand = ListJobs | ShowJob | CancelJob | Drain | ShowUsage


class AdminReply(msgspec.Struct, frozen=True):
    rows: list[dict[str, Any]] = []
    error: str = ""


def socket_address(config: Config) -> str:
    """By way of a descriptor of its folder, because an address has room for only about 100 characters."""
    return f"/proc/self/fd/{os.open(config.gateway.own_dir, os.O_RDONLY)}/admin.socket"


def connect(config: Config) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(socket_address(config))
    return connection
