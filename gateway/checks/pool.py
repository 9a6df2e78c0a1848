"""The checks of a site's HTCondor."""

import os
import subprocess
from collections.abc import Iterator

from gateway.checks.site import Finding, Level, mapped_accounts, ok, problem, warning
from gateway.config import Config, ConfigError
from gateway.model.encoding import decode, encode
from gateway.security.accounts import Account, network_account, process_options, python_command

_SECONDS = 20
_TRIAL_SECONDS = 80  # the longest that trial_jobs waits


def collector(config: Config) -> Iterator[Finding]:
    if config.condor.config is None:
        text = "no HTCondor configuration is in use, so only fork is served"
        yield warning(text, "set condor.config") if config.condor.enabled else ok(text)
        return
    try:
        yield from _ask("collector", network_account(config), config)
    except ConfigError:
        return


def schedd(config: Config) -> Iterator[Finding]:
    accounts = mapped_accounts(config) if config.condor.config else []
    if accounts and accounts[0].uid == 0:
        yield problem("the schedd takes no jobs from root", "set gateway.user, or start the gateway as another user")
    elif accounts:
        findings = _ask("schedd", accounts[0], config)
        yield from findings
        if all(finding.level is Level.OK for finding in findings):
            yield from _ask("jobs", accounts[0], config, _SECONDS + _TRIAL_SECONDS)


def _ask(probe: str, account: Account, config: Config, seconds: int = _SECONDS) -> list[Finding]:
    try:
        answer = subprocess.run(
            python_command(config, "-m", "gateway.checks.pool_probe", probe),
            input=encode(config),
            capture_output=True,
            timeout=seconds,
            check=True,
            cwd="/",
            env=os.environ | {"CONDOR_CONFIG": str(config.condor.config), "HOME": account.home},
            **process_options(account, config),
        )
    except subprocess.TimeoutExpired:
        return [problem(f"no answer within {seconds} s", "see whether the daemon is hung or behind a firewall")]
    except (subprocess.CalledProcessError, PermissionError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip().rpartition("\n")[2]
        return [
            problem(f"{account.name} cannot ask it: {said or error}", f"see that it can read {config.condor.config}")
        ]
    return decode(answer.stdout, list[Finding])
