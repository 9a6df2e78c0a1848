"""What several checks need to know: which accounts the site's rules name, and what an account can do."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from gateway.config import Config
from gateway.security.accounts import Account, job_account, look_up_account, process_options
from gateway.security.gridmap import GridMap, VomsMap
from gateway.security.gridmapdir import in_pool, is_pool, read_accounts
from gateway.security.mapping import Mapping
from gateway.security.rules import read_mapping
from jobmanagers.faults import JobError

_look_up_once = cache(look_up_account)


def checked_account(name: str, config: Config) -> Account:
    """Like `job_account`, but all checks together look each account up only once. Raises `JobError`."""
    return job_account(name, config, _look_up_once)


def account_problem(name: str, config: Config) -> str:
    """Return why jobs cannot run as this account, or "". Pools have a check of their own."""
    try:
        if not is_pool(name):
            checked_account(name, config)
    except JobError as error:
        return str(error)
    return ""


def mapped_accounts(config: Config) -> list[Account]:
    """Return the accounts that jobs can run as, by certificate or by token."""
    accounts = {}
    for name in _account_names(config):
        with suppress(JobError):
            account = checked_account(name, config)
            accounts[account.name] = account
    return list(accounts.values())


def _account_names(config: Config) -> list[str]:
    """Return the accounts that a rule names, and then those of the pools."""
    named = readable_mapping(config).accounts
    wanted = set(filter(is_pool, named))
    names = sorted(named - wanted)
    with suppress(OSError):
        if folder := config.security.gridmapdir:
            names += [each.name for each in read_accounts(folder) if any(in_pool(each.name, pool) for pool in wanted)]
    return names


def readable_mapping(config: Config) -> Mapping:
    """Return the site's mapping, or only that of tokens if a file cannot be read, which another check reports."""
    try:
        return read_mapping(config)
    except OSError:
        return Mapping(GridMap(), VomsMap(), config.tokens.issuers)


def has_access(account: Account, config: Config, path: str | Path, mode: int) -> bool:
    """Return whether the account has this access to the path.

    The kernel answers for the real user. So this process takes the account's real ids for a moment, and stays root.
    """
    if not config.gateway.user:
        return os.access(path, mode)
    uid, gid, groups = os.getuid(), os.getgid(), os.getgroups()
    try:
        os.setgroups(list(account.groups))
        os.setresgid(account.gid, -1, -1)
        os.setresuid(account.uid, -1, -1)
        return os.access(path, mode)
    finally:
        os.setresuid(uid, -1, -1)
        os.setresgid(gid, -1, -1)
        os.setgroups(groups)


def succeeds_as(account: Account, config: Config, command: Sequence[str | Path]) -> bool:
    """Run a command as the account, and return whether it succeeded."""
    try:
        return subprocess.run(command, capture_output=True, cwd="/", **process_options(account, config)).returncode == 0
    except PermissionError:
        return False
