"""The checks that the gateway's account and the jobs' accounts can reach the files that they need."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gateway.checks.accounts import has_access, mapped_accounts, succeeds_as
from gateway.config import Config, ConfigError
from gateway.security.accounts import Account, python_command, server_account, spool_dir
from gateway.security.voms import lsc_files
from jobmanagers.findings import Finding, ok, problem, warning

_MAX_SHOWN = 5  # of the accounts with a problem: in a pool, all are likely to have the same one


def permissions(config: Config) -> Iterator[Finding]:
    """Check the state folder, the files of the access rules, and each account's spool."""
    try:
        user = server_account(config)
    except ConfigError as error:
        yield problem(str(error), "correct gateway.user, or run this as whoever will start the gateway")
        return
    state, findings = _nearest_existing(config.gateway.state_dir), []
    if not os.access(state, os.W_OK):
        findings.append(problem(f"{state} cannot be written", "set gateway.state_dir to a folder on a local disk"))
    findings += _rule_files(user, config)
    findings += _gridmapdir(user, config)
    findings += _apel_dir(user, config)
    findings += _accounts(user, state, config)
    yield from findings or [ok("every account can reach what it needs")]


def _rule_files(user: Account, config: Config) -> Iterator[Finding]:
    security = config.security
    paths = [security.ca_dir, security.grid_mapfile, *security.voms_mapfiles, *security.ban_files]
    if os.path.exists(security.voms_dir):
        with suppress(OSError):  # The check of the VOs reports that.
            paths += [security.voms_dir, *security.voms_dir.glob("*/"), *lsc_files(security.voms_dir)]
    for path in dict.fromkeys(paths):
        if not has_access(user, config, path, os.R_OK):
            yield problem(f"{user.name} cannot read {path}", "make it, and let every account read it")
        elif path.stat().st_mode & 0o002:
            yield problem(f"anyone can change {path}", f"chmod o-w {path}")


def _gridmapdir(user: Account, config: Config) -> Iterator[Finding]:
    folder = config.security.gridmapdir
    if folder is None or not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
        return  # The check of the pools reports that.
    # Linux lets an account link only to a file that it may read and write.
    for path in (folder, *folder.iterdir()):
        if not has_access(user, config, path, os.R_OK | os.W_OK):
            remedy = f"chown -R {user.name} {folder} && chmod -R u+rw {folder}"
            yield problem(f"{user.name} cannot write {path}, so it cannot lease accounts", remedy)
            return
    if folder.stat().st_mode & 0o002:
        yield warning(
            f"anyone can change the leases in {folder}", f"chown -R {user.name} {folder} && chmod o-w {folder}"
        )


def _apel_dir(user: Account, config: Config) -> Iterator[Finding]:
    folder = config.accounting.apel_dir
    if folder and os.path.exists(folder) and not has_access(user, config, folder, os.R_OK | os.W_OK | os.X_OK):
        remedy = f"chown {user.name} {folder} && chmod 2770 {folder}; its group must be that of SSM's account"
        yield problem(f"{user.name} cannot write APEL's messages in {folder}", remedy)


def _accounts(user: Account, state: Path, config: Config) -> Iterator[Finding]:
    accounts = list({account.name: account for account in [user, *mapped_accounts(config)]}.values())
    findings = []
    for number, account in enumerate(accounts):
        # Python takes too long to start for every account. It is tried for the gateway's and for the first other one.
        if not _can_run_gridgate(account, config, start=number < 2):
            text = f"{account.name} cannot run gridgate with {sys.executable}"
            yield problem(text, "install it, and its Python, where every account can read them")
            break
        spool = _nearest_existing(spool_dir(account, config))
        runs_jobs = account != user or not config.gateway.user
        if not has_access(account, config, state, os.X_OK):
            findings.append(problem(f"{account.name} cannot reach {state}", "let every account pass through to it"))
        elif runs_jobs and not has_access(account, config, spool, os.W_OK):
            text = f"{account.name} cannot write its jobs' files in {spool}"
            findings.append(problem(text, "give it a home that it owns, or set gateway.spool_dir"))
    yield from findings[:_MAX_SHOWN]
    if more := len(findings[_MAX_SHOWN:]):
        yield problem(f"{more} more accounts cannot reach the state folder or write their files", "as above")


def _can_run_gridgate(account: Account, config: Config, *, start: bool) -> bool:
    """Return whether the account can reach gridgate and its Python and, with `start`, whether those really start."""
    if not (has_access(account, config, sys.executable, os.X_OK) and has_access(account, config, __file__, os.R_OK)):
        return False
    return not start or succeeds_as(account, config, python_command(config, "-c", "import gateway"))


def _nearest_existing(path: Path) -> Path:
    """Return the path if it exists, or else its nearest parent that does."""
    return next(filter(os.path.exists, (path, *path.parents)))
