"""Runs the back ends' probes, each in a process of its own, which can run as another account and can be killed.

As a program, this module is that process.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.checks.accounts import mapped_accounts
from gateway.config import Config, ConfigError
from gateway.model.encoding import decode, encode
from gateway.security.accounts import Account, process_options, python_command, server_account, spool_dir
from jobmanagers.backend import Probe, ProbeContext
from jobmanagers.backends import AnyBackend, instances_of
from jobmanagers.findings import Finding, Level, problem, warning


@dataclass(frozen=True)
class _Task:
    """One probe to run, as it is sent to the child process."""

    backend: AnyBackend
    name: str
    context: ProbeContext


def probe_backends(config: Config) -> Iterator[tuple[str, Finding]]:
    """Yield each finding with its subject. After a probe finds a problem, its subject's later probes are skipped."""
    if config.info.central_collectors and not config.slot_sources():
        text = "a site with no pool sends them no ads"
        yield (
            "Central collectors",
            warning(text, "set condor.config or slurm.config, or remove info.central_collectors"),
        )
    faulty = set()
    for backend in instances_of(config.all_backends()).values():
        for probe in backend.probes():
            account = _account_for(probe, config)
            if account is None or probe.subject in faulty:
                continue
            folder = spool_dir(account, config) if config.gateway.user else Path(account.home)
            maps_voms = bool(config.security.voms_mapfiles)
            task = _Task(backend, probe.name, ProbeContext(config.site(), config.info, account.name, folder, maps_voms))
            findings = _run_as(account, task, probe.seconds, config) if backend.is_enabled else _run(task)
            for finding in findings:
                if finding.level is Level.PROBLEM:
                    faulty.add(probe.subject)
                yield probe.subject, finding


def _account_for(probe: Probe, config: Config) -> Account | None:
    """Return the account that runs a probe, or None if it does not exist, which another check reports."""
    if probe.as_job_account:
        return next(iter(mapped_accounts(config)), None)
    try:
        return server_account(config)
    except ConfigError:
        return None


def _run_as(account: Account, task: _Task, seconds: int, config: Config) -> list[Finding]:
    """Run a probe in a child process as the account, with a timeout."""
    remedy = "see that it can run gridgate, and read the scheduler's configuration"
    try:
        child = subprocess.run(
            python_command(config, "-m", "gateway.checks.backends"),
            input=encode(task),
            capture_output=True,
            timeout=seconds,
            cwd="/",
            env=os.environ | task.backend.environment() | {"HOME": account.home},
            **process_options(account, config),
        )
    except subprocess.TimeoutExpired:
        return [problem(f"no answer within {seconds} s", "see whether the daemon is hung or behind a firewall")]
    except PermissionError as error:
        return [problem(f"{account.name} cannot ask it: {error}", remedy)]
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return [problem(f"{account.name} cannot ask it: {last_line}", remedy)]
    return decode(child.stdout, list[Finding])


def _run(task: _Task) -> list[Finding]:
    return list(task.backend.run_probe(task.name, task.context))


if __name__ == "__main__":
    sys.stdout.buffer.write(encode(_run(decode(sys.stdin.buffer.read(), _Task))))
