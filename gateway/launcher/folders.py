"""The folders that the launcher makes for the server and the accounts, and who owns each."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from gateway.config import Config, ConfigError
from gateway.security.accounts import Account, records_dir, server_account
from jobmanagers.faults import describe_error

_LOCK_SECONDS = 7  # longer than a stopping server takes to finish its requests


def lock_state(state: Path) -> int:
    """Make the state directory and lock it against other gateways. Return the lock's descriptor."""
    state.mkdir(parents=True, exist_ok=True)
    lock = os.open(state / "lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    # The server of a launcher that was killed takes a moment to notice.
    for _ in range(_LOCK_SECONDS * 10):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        time.sleep(0.1)
    raise ConfigError(f"another gateway is using {state}")


def prepare_state(server: Account, config: Config) -> None:
    """Make the folders in the state directory, and give them their owners. Raises OSError."""
    settings = config.gateway
    settings.accounts_dir.mkdir(exist_ok=True)
    if settings.user:
        # Root must own these folders: another owner could swap the folders in them, which root then chowns.
        for folder in (settings.state_dir, settings.accounts_dir):
            os.chown(folder, 0, 0, follow_symlinks=folder == settings.state_dir)
            folder.chmod(0o755)
    _make_private(settings.own_dir, server, config)
    for records in settings.accounts_dir.iterdir():
        _show_to_server(records, server, config)


def make_records_dir(account: Account, server: Account, config: Config) -> None:
    """Make an account's folder in the state directory. Raises OSError."""
    records = records_dir(account.name, config)
    _make_private(records, account, config)
    _show_to_server(records, server, config)


def make_apel_dir(config: Config) -> None:
    """Make SSM's queue for the server if it is missing. One that exists is the admin's, and is left as it is."""
    folder = config.accounting.apel_dir
    if folder and not os.path.isdir(folder) and not os.path.islink(folder):
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            _make_private(folder, server_account(config), config)
        except OSError as error:
            raise ConfigError(f"accounting.apel_dir cannot be made: {describe_error(error)}") from None


def _make_private(folder: Path, owner: Account, config: Config) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    if config.gateway.user:
        os.chown(folder, owner.uid, owner.gid, follow_symlinks=False)


def _show_to_server(records: Path, server: Account, config: Config) -> None:
    """Let the server watch an account's records for news, so that the account needs no agent for that."""
    if config.gateway.user:
        os.chown(records, -1, server.gid, follow_symlinks=False)
        records.chmod(0o750)
