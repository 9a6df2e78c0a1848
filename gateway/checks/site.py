"""The checks of a site's certificates, mappings, permissions, ports and programs. Each yields its findings."""

import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gateway.agent.globus_tools import GASS_CACHE, URL_COPY, find_program
from gateway.config import Config, ConfigError
from gateway.security.access import read_rules
from gateway.security.accounts import Account, job_account, process_options, python_command, server_account, spool_dir
from gateway.security.authorities import Authorities
from gateway.security.gridmap import read_gridmap
from gateway.security.names import subject_text
from gateway.security.proxies import Credential
from gateway.security.trust import Trust
from gateway.server.admin_messages import connect
from gateway.server.jobs.context import site_environment
from jobmanagers.faults import JobError, describe_error
from jobmanagers.findings import Finding, ok, problem, warning

_EXPIRY_WARNING_SECONDS = 14 * 86400
_GLOBUS_PROGRAMS = {
    GASS_CACHE: ("globus-job-submit, -get-output and -clean", "globus-gass-cache-program"),
    URL_COPY: ("gsiftp URLs and globus-job-get-output", "globus-gass-copy-progs"),
    "grid-proxy-info": ("globus-job-get-output", "globus-proxy-utils"),
    "globus-sh-exec": ("globus-job-clean", "globus-common-progs"),
}


def authorities(config: Config) -> Iterator[Finding]:
    """Check the trusted certificate authorities and their revocation lists."""
    folder, now = config.security.ca_dir, time.time()
    try:
        found = Authorities(folder, config.security.signing_policies)
    except OSError as error:
        yield problem(f"{folder}: {error.strerror}", "set security.ca_dir to the folder of trusted authorities")
        return
    yield from (problem(text, remedy) for text, remedy in found.problems())
    yield from (warning(text, remedy) for text, remedy in found.warnings())
    installed = found.installed.values()
    if not installed:
        yield problem(f"{folder} holds no authority", f"put their certificates there, and run: openssl rehash {folder}")
        return
    yield ok(f"{len(installed)} trusted in {folder}")
    for authority in installed:
        if authority.certificate.not_valid_after_utc.timestamp() < now:
            yield warning(f"{authority.name} has expired", "update or remove it")
        if text := authority.revocation_problem(now):
            yield problem(f"{text}; its users are refused", "run fetch-crl, and have it run every few hours")


def host_credential(config: Config) -> Iterator[Finding]:
    """Check that the host's key is private, and that clients would accept its certificate."""
    cert, key, hostname = config.security.host_cert, config.security.host_key, config.gateway.hostname
    try:
        credential = Credential.from_pem(cert.read_bytes() + b"\n" + key.read_bytes())
    except OSError as error:
        yield problem(describe_error(error), "set security.host_cert and host_key; run this as root")
        return
    except ValueError as error:
        yield problem(f"{cert} with {key}: {error}", "give a PEM certificate and its own key, with no password")
        return
    if key.stat().st_mode & 0o077:
        yield problem(f"others can read {key}", f"chmod 600 {key}")
    try:
        Trust(config.security.ca_dir, config.security.signing_policies).check_server(credential.chain, hostname)
    except (JobError, OSError) as error:
        remedy = f"get a current certificate for {hostname} from a trusted authority, or correct gateway.hostname"
        yield problem(f"clients would not accept {cert}: {error}", remedy)
        return
    text = f"{subject_text(credential.chain[0].subject)}, until {datetime.fromtimestamp(credential.expires):%F}"
    expires_soon = credential.expires <= time.time() + _EXPIRY_WARNING_SECONDS
    yield warning(text, "renew it; no restart is needed") if expires_soon else ok(text)


def mappings(config: Config) -> Iterator[Finding]:
    """Check the grid-mapfile, and the accounts that it names."""
    path = config.security.grid_mapfile
    try:
        gridmap = read_gridmap(path)
    except OSError as error:
        yield problem(f"{path}: {error.strerror}", 'make it, with a line such as: "/O=Site/CN=Subject" account')
        return
    yield from (problem(text, "correct the line, which is ignored until then") for text in gridmap.problems)
    identities = defaultdict(set)
    for subject, names in gridmap.accounts.items():
        for name in names:
            try:
                identities[job_account(name, config).name].add(subject)
            except JobError as error:
                yield problem(f"{subject}: {error}", "map it to an ordinary account that exists")
    for name, subjects in identities.items():
        if len(subjects) > 1:
            text = f"{len(subjects)} identities share the account {name}, and can reach each other's files and proxies"
            yield warning(text, "give each an account of its own, unless they trust each other")
    text = f"{len(gridmap.accounts)} in {path}"
    yield ok(text) if gridmap.accounts else warning(text, "add a line for each user who has a certificate")


def bans(config: Config) -> Iterator[Finding]:
    """Check that the ban file can be read, and that each of its lines matches someone."""
    path = config.security.ban_file
    if path is None:
        return
    try:
        unmatched = read_rules(config).bans.unmatched
    except OSError as error:
        # The other checks report the other files.
        if error.filename == str(path):
            yield problem(describe_error(error), "correct it; until then nobody is let in")
        return
    if unmatched:
        lines = ", ".join(map(str, unmatched))
        text = f"{path}: the name on line {lines} is neither in the grid-mapfile nor an installed authority"
        yield warning(text, "check its spelling; if it is right, the ban will apply if that name is ever mapped")
    else:
        yield ok(f"every line of {path} applies")


def permissions(config: Config) -> Iterator[Finding]:
    """Check that the gateway's account and the jobs' accounts can reach the files that they need."""
    try:
        user = server_account(config)
    except ConfigError as error:
        yield problem(str(error), "correct gateway.user, or run this as whoever will start the gateway")
        return
    security, state = config.security, _nearest_existing(config.gateway.state_dir)
    findings = []
    if not os.access(state, os.W_OK):
        findings.append(problem(f"{state} cannot be written", "set gateway.state_dir to a folder on a local disk"))
    for path in filter(None, (security.ca_dir, security.grid_mapfile, security.ban_file)):
        if not succeeds_as(user, config, ["test", "-r", path]):
            findings.append(problem(f"{user.name} cannot read {path}", "make it, and let every account read it"))
        elif path.stat().st_mode & 0o002:
            findings.append(problem(f"anyone can change {path}", f"chmod o-w {path}"))
    for account in {account.name: account for account in [user, *mapped_accounts(config)]}.values():
        spool = _nearest_existing(spool_dir(account, config))
        if not succeeds_as(account, config, python_command(config, "-c", "import gateway")):
            text = f"{account.name} cannot run gridgate with {sys.executable}"
            findings.append(problem(text, "install it, and its Python, where every account can read them"))
            break
        if not succeeds_as(account, config, ["test", "-x", state]):
            findings.append(problem(f"{account.name} cannot reach {state}", "let every account pass through to it"))
        elif (account != user or not config.gateway.user) and not succeeds_as(account, config, ["test", "-w", spool]):
            text = f"{account.name} cannot write its jobs' files in {spool}"
            findings.append(problem(text, "give it a home that it owns, or set gateway.spool_dir"))
    yield from findings or [ok("every account can reach what it needs")]


def ports(config: Config) -> Iterator[Finding]:
    """Check that the two ports are free, unless the gateway is already running."""
    settings = config.gateway
    with suppress(OSError), connect(config):
        yield ok(f"the gateway is running on {settings.gram_port} and {settings.https_port}")
        return
    for key, port in (("gram_port", settings.gram_port), ("https_port", settings.https_port)):
        try:
            socket.create_server((settings.listen, port), family=settings.family).close()
        except OSError as error:
            remedy = f"stop what has the port, such as globus-gatekeeper, or change gateway.{key} or gateway.listen"
            yield problem(f"{settings.listen} port {port}: {os.strerror(error.errno or 0)}", remedy)
        else:
            yield ok(f"{port} is free")


def globus_programs(config: Config) -> Iterator[Finding]:
    """Check for the programs that Globus's clients run on the head node."""
    environment = site_environment(config)
    missing = [
        warning(f"without {program}, {purpose} will not work", f"install the package {package}")
        for program, (purpose, package) in _GLOBUS_PROGRAMS.items()
        if not find_program(program, environment)
    ]
    yield from missing or [ok("all that Globus's clients call on the head node are there")]


def mapped_accounts(config: Config) -> list[Account]:
    """Return the accounts that jobs can run as, by certificate or by token."""
    names = {name for issuer in config.tokens.issuers for name in issuer.accounts}
    with suppress(OSError):
        names.update(*read_gridmap(config.security.grid_mapfile).accounts.values())
    accounts = {}
    for name in sorted(names):
        with suppress(JobError):
            account = job_account(name, config)
            accounts[account.name] = account
    return list(accounts.values())


def succeeds_as(account: Account, config: Config, command: Sequence[str | Path]) -> bool:
    """Run a command as the account, and return whether it succeeded."""
    try:
        return subprocess.run(command, capture_output=True, cwd="/", **process_options(account, config)).returncode == 0
    except PermissionError:
        return False


def _nearest_existing(path: Path) -> Path:
    """Return the path if it exists, or else its nearest parent that does."""
    return next(filter(os.path.exists, (path, *path.parents)))
