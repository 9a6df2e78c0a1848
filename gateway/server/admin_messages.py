"""The admin's socket takes one line of JSON and answers with one. Only root and the gateway's account can reach it."""

import os
import socket
from typing import Any

import msgspec

from gateway.config import Config


class Order(msgspec.Struct, frozen=True, tag=True):
    pass


class ListJobs(Order, frozen=True):
    identity: str | None
    unfinished: bool
    most: int


class ShowJob(Order, frozen=True):
    job_id: str


class CancelJob(Order, frozen=True):
    job_id: str
    force: bool


class Drain(Order, frozen=True):
    draining: bool


class ShowUsage(Order, frozen=True):
    since: float


AnyOrder = ListJobs | ShowJob | CancelJob | Drain | ShowUsage


class Answer(msgspec.Struct, frozen=True):
    rows: list[dict[str, Any]] = []
    error: str = ""


def socket_address(config: Config) -> str:
    """By way of a descriptor of its folder, because an address has room for only about 100 characters."""
    return f"/proc/self/fd/{os.open(config.gateway.own_dir, os.O_RDONLY)}/admin.socket"


def connect(config: Config) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(socket_address(config))
    return connection
