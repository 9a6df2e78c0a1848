"""The checks of a site's certificates, ports and programs. Each yields its findings."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from gateway.agent.globus_tools import GASS_CACHE, URL_COPY, find_program
from gateway.config import Config
from gateway.security.authorities import Authorities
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
