"""Asking the running server."""

from typing import Any

import click
import msgspec

from gateway.config import Config
from gateway.server import admin_messages

Row = dict[str, Any]
NOT_ALLOWED = "only root and the gateway's own account may do this"


def ask_server(config: Config, request: admin_messages.AnyAdminCommand) -> list[Row]:
    """Send a command to the running server, and return the rows of its reply."""
    try:
        with admin_messages.connect(config) as connection:
            connection.sendall(msgspec.json.encode(request) + b"\n")
            answer = msgspec.json.decode(connection.makefile("rb").readline(), type=admin_messages.AdminReply)
    except UnicodeEncodeError as error:
        raise click.UsageError(f"{error.object!r} is not valid UTF-8") from None
    except PermissionError:
        raise click.ClickException(NOT_ALLOWED) from None
    except (OSError, msgspec.DecodeError):
        raise click.ClickException(f"no gateway is running on {config.gateway.state_dir}") from None
    if answer.error:
        raise click.ClickException(answer.error)
    return answer.rows
