"""The Unix accounts that jobs run as."""

import grp
import ipaddress
import os
import pwd
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.config import Config, ConfigError
from jobmanagers.faults import Cause, JobError

_NOBODY_UIDS = (65534, 4294967294)


@dataclass(frozen=True)
class Account:
    """A Unix account and its groups."""

    name: str
    uid: int
    gid: int
    home: str
    groups: dict[int, str]  # names by id


def look_up_account(name: str) -> Account:
    """Look up a Unix account and its groups. Blocks on NSS, so call it in a thread."""
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))  # Without a free descriptor, the C library finds nobody.
        except OSError as error:
            raise JobError(Cause.UNAVAILABLE, f"the account {name!r} cannot be looked up: {error.strerror}") from None
        raise JobError(Cause.NOT_AUTHORISED, f"there is no account {name!r}") from None
    groups = dict.fromkeys(os.getgrouplist(entry.pw_name, entry.pw_gid), "")
    for gid in groups:
        with suppress(KeyError):
            groups[gid] = grp.getgrgid(gid).gr_name
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir, groups)


def own_account() -> Account:
    """Return the account that this process runs as."""
    try:
        return look_up_account(pwd.getpwuid(os.getuid()).pw_name)
    except KeyError:
        # A container may be run with a uid that has no name.
        return Account(str(os.getuid()), os.getuid(), os.getgid(), os.environ.get("HOME", "/"), {})


def job_account(name: str, config: Config, look_up: Callable[[str], Account] = look_up_account) -> Account:
    """Return the account for jobs that are mapped to `name`. In a personal gateway that is always its own account.

    Raises `JobError` for an account that no grid user may have.
    """
    if config.gateway.user is None:
        return own_account()
    account = look_up(name)
    if account.uid < config.security.min_uid or account.uid in _NOBODY_UIDS or account.gid == 0:
        raise JobError(Cause.NOT_AUTHORISED, f"{name} is a system account, which jobs may not run as")
    if account.uid == look_up(config.gateway.user).uid:
        raise JobError(Cause.NOT_AUTHORISED, f"{name} is the gateway's own account, which jobs may not run as")
    return account


def server_account(config: Config) -> Account:
    """Return the account that the server runs as. Raises `ConfigError` if the settings are unsafe or cannot work."""
    settings = config.gateway
    if settings.user is None:
        if os.geteuid() == 0 and not ipaddress.ip_address(settings.listen).is_loopback:
            raise ConfigError("without gateway.user every job would run as root: name an account for the gateway")
        return own_account()
    if os.geteuid() != 0:
        raise ConfigError("gateway.user is set, so root must start the gateway; leave it out for a personal one")
    try:
        user = look_up_account(settings.user)
    except JobError as error:
        raise ConfigError(f"gateway.user: {error}; make it with: useradd --system {settings.user}") from None
    if user.uid == 0:
        raise ConfigError("gateway.user must not be root")
    return user


def process_options(account: Account, config: Config) -> dict[str, Any]:
    """Return the options that make `subprocess` start a process as the account. A personal gateway needs none."""
    if not config.gateway.user:
        return {}
    return {"user": account.uid, "group": account.gid, "extra_groups": list(account.groups)}


def python_command(config: Config, *arguments: str) -> list[str]:
    """Return the command that runs Python with these arguments.

    At a site it ignores the account's own packages, so that they cannot replace the gateway's.
    """
    no_user_packages = ["-s"] if config.gateway.user else []
    return [sys.executable, "-P", "-X", "utf8", *no_user_packages, *arguments]


def records_dir(account: str, config: Config) -> Path:
    """Return the account's own folder in the state directory, on the head node's disk."""
    return config.gateway.accounts_dir / account


def spool_dir(account: Account, config: Config) -> Path:
    """Return the folder for the files of the account's jobs.

    At a site the default is under the account's home, which the pool's machines are likely to share.
    """
    if not config.gateway.spool_dir and not config.gateway.user:
        return records_dir(account.name, config) / "spool"
    template = config.gateway.spool_dir or "~/.gridgate"
    return Path(account.home, template.replace("{account}", account.name).removeprefix("~/"))
