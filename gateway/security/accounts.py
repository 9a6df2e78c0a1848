"""The Unix accounts that jobs run as."""

import grp
import ipaddress
import os
import pwd
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.config import Config, ConfigError
from jobmanagers.faults import Cause, JobError

_NOBODY = (65534, 4294967294)


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    home: str
    groups: dict[int, str]  # names by id


def look_up(name: str) -> Account:
    """This may wait for a directory service."""
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise JobError(Cause.NOT_AUTHORISED, f"there is no account {name!r}") from None
    groups = dict.fromkeys(os.getgrouplist(entry.pw_name, entry.pw_gid), "")
    for gid in groups:
        with suppress(KeyError):
            groups[gid] = grp.getgrgid(gid).gr_name
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir, groups)


def own_account() -> Account:
    try:
        return look_up(pwd.getpwuid(os.getuid()).pw_name)
    except KeyError:
        # A container may be run with a uid that has no name.
        return Account(str(os.getuid()), os.getuid(), os.getgid(), os.environ.get("HOME", "/"), {})


def job_account(name: str, config: Config) -> Account:
    """The account that jobs mapped to this name run as. Refuses one that no grid user may have."""
    if config.gateway.user is None:
        return own_account()
    account = look_up(name)
    if account.uid < config.security.min_uid or account.uid in _NOBODY or account.gid == 0:
        raise JobError(Cause.NOT_AUTHORISED, f"{name} is a system account, which jobs may not run as")
    if account.uid == look_up(config.gateway.user).uid:
        raise JobError(Cause.NOT_AUTHORISED, f"{name} is the gateway's own account, which jobs may not run as")
    return account


def network_account(config: Config) -> Account:
    """The account of the process that reads the network."""
    settings = config.gateway
    if settings.user is None:
        if os.geteuid() == 0 and not ipaddress.ip_address(settings.listen).is_loopback:
            raise ConfigError("without gateway.user every job would run as root: name an account for the gateway")
        return own_account()
    if os.geteuid() != 0:
        raise ConfigError("gateway.user is set, so root must start the gateway; leave it out for a personal one")
    try:
        user = look_up(settings.user)
    except JobError as error:
        raise ConfigError(f"gateway.user: {error}; make it with: useradd --system {settings.user}") from None
    if user.uid == 0:
        raise ConfigError("gateway.user must not be root")
    return user


def process_options(account: Account, config: Config) -> dict[str, Any]:
    """Has `subprocess` start a process as the account. In a personal gateway every process is already the right one."""
    return (
        {"user": account.uid, "group": account.gid, "extra_groups": list(account.groups)} if config.gateway.user else {}
    )


def python_command(config: Config, *arguments: str) -> list[str]:
    """At a site, an account's own packages must not stand in for the gateway's."""
    return [sys.executable, "-P", "-X", "utf8", *(["-s"] if config.gateway.user else []), *arguments]


def records_dir(account: str, config: Config) -> Path:
    """The account's own part of the state, on the head node's disk."""
    return config.gateway.state_dir / "accounts" / account


def spool_dir(account: Account, config: Config) -> Path:
    """Where its jobs' files are. At a site that is under its home, which the pool's machines are likely to share."""
    template = config.gateway.spool_dir or ("~/.gridgate" if config.gateway.user else None)
    if template is None:
        return records_dir(account.name, config) / "spool"
    return Path(account.home, template.replace("{account}", account.name).removeprefix("~/"))
