"""Check the collector and the schedd."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import htcondor2

from infoprovider.aggregate.counting import Setup
from infoprovider.condor import channel_binding
from infoprovider.condor.collector import machines_in_other_uid_domains, survey
from infoprovider.condor.failover import ask_collectors, find_schedd, schedd_location
from infoprovider.errors import PoolError
from infoprovider.formats import wording
from infoprovider.settings import InfoSettings
from jobmanagers.backend import ProbeContext
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.placement.matching import count_machines
from jobmanagers.condor.schedd.worker import check_write_access
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription, Placement
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, ok, problem, warning
from jobmanagers.pool_view import PoolMemory


def probe_collector(settings: CondorSettings, context: ProbeContext) -> Iterator[Finding]:
    try:
        summary = survey(Setup(context.site, context.info, settings.overrides))
    except PoolError as error:
        yield problem(str(error), "start it, or correct COLLECTOR_HOST; condor_status must work on this machine")
        return
    if not summary.machines:
        yield warning("it lists no machines", "start the pool's startds, or loosen info.constraint")
        return
    yield ok(f"{wording.count(summary.machines, 'machine')} of {wording.count(len(summary.platforms), 'platform')}")
    yield from _other_uid_domains(context.info)
    domains = {kind.attributes.get("FileSystemDomain") for kind in summary.classes}
    if settings.always_transfer or summary.has_other_uid_domain or domains - {summary.head_node.filesystem_domain}:
        yield from _proxy_transfer()
    pool = PoolMemory(0).view(summary)
    admission = Admission(settings, context.info.software, summary.head_node, "", lambda: pool)
    for queue in context.site.queues:
        name = queue.name
        job = JobDescription("", "/", "", placement=Placement(default_platforms=queue.default_platform))
        try:
            _, analysis = admission.analyse(job)
        except JobError as error:
            yield problem(f"queue {name}: {error}", "correct the setting")
            continue
        if analysis.suitable:
            yield ok(
                f"queue {name}: a plain request matches {wording.count(count_machines(analysis.suitable), 'machine')}"
            )
        else:
            remedy = "set condor.default_opsys, default_arch or default_filesystem_domain to suit the pool"
            yield problem(f"queue {name}, for a plain request: {analysis.why_none()}", remedy)


def _other_uid_domains(info: InfoSettings) -> Iterator[Finding]:
    def query(collector: str) -> set[str]:
        return machines_in_other_uid_domains(info, collector)

    if names := ask_collectors(query, info.timeout_seconds):
        count = wording.count(len(names), "machine")
        text = f"on {count} with another UID_DOMAIN, such as {min(names)}, jobs run as nobody or as a slot's own user"
        remedy = "to have jobs run as their mapped accounts, give those machines the head node's UID_DOMAIN"
        yield warning(f"{text}, and their files are transferred", remedy)


def _proxy_transfer() -> Iterator[Finding]:
    with suppress(OSError, KeyError):
        is_affected = "$CondorVersion: 23.9." in Path(htcondor2.param["SCHEDD_ADDRESS_FILE"]).read_text()
        if is_affected and htcondor2.param["DELEGATE_JOB_GSI_CREDENTIALS"]:
            text = "with OpenSSL 3.5, HTCondor 23.9 cannot send a job's proxy to a machine that needs file transfer"
            yield warning(text, "set DELEGATE_JOB_GSI_CREDENTIALS = false in the pool")


def probe_schedd(address_file: str, settings: CondorSettings, context: ProbeContext) -> Iterator[Finding]:
    if os.getuid() == 0:
        yield problem("the schedd takes no jobs from root", "set gateway.user, or start the gateway as another user")
        return
    account = context.account
    try:
        schedd = find_schedd(context.info.timeout_seconds, address_file)
        schedd.query("false")  # Unlike an action, a failed query says why.
        check_write_access(schedd)
    except (htcondor2.HTCondorException, PoolError) as error:
        remedy = f"start a schedd on this machine; condor_submit must work here for {account}"
        if address_file:
            remedy = f"start this schedd, or correct its address_file, which {account} must be able to read"
        if "Directory name doesn't match" in str(error):
            remedy = f"upgrade HTCondor, or remove {channel_binding.SETTING} = true, which this schedd cannot meet"
        yield problem(one_line(error), remedy)
    else:
        yield ok(f"it answers {account}")
        if address_file:
            yield from _mistaken_for_default(context.info, address_file)
        if context.maps_voms:
            yield from _voms_attributes(context.info, address_file)


def _mistaken_for_default(info: InfoSettings, address_file: str) -> Iterator[Finding]:
    with suppress(PoolError):
        own, default = (schedd_location(info.timeout_seconds, path)["MyAddress"] for path in (address_file, ""))
        if own == default:
            remedy = "give each schedd its own SCHEDD_ADDRESS_FILE and SCHEDD_DAEMON_AD_FILE"
            yield problem("it has the same address as the default schedd", remedy)


def _voms_attributes(info: InfoSettings, address_file: str) -> Iterator[Finding]:
    """Warn unless the running schedd reads the VOMS attributes of jobs' proxies."""
    remedy = "set USE_VOMS_ATTRIBUTES = true for the schedd, and run condor_reconfig"
    try:
        location = schedd_location(info.timeout_seconds, address_file)
        value = htcondor2.RemoteParam(location).get("USE_VOMS_ATTRIBUTES", "false")
    except (htcondor2.HTCondorException, PoolError) as error:
        yield warning(f"it will not say whether USE_VOMS_ATTRIBUTES is true: {one_line(error)}", remedy)
        return
    if value.strip().lower() not in ("true", "1"):
        text = "USE_VOMS_ATTRIBUTES is false, so jobs' ads will lack x509UserProxyVOName and x509UserProxyFirstFQAN"
        yield warning(text, remedy)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
