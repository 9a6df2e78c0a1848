"""The part of `gridgate check` that talks to HTCondor: a program, so it can run as an account and be given up on."""

import sys
from collections.abc import Iterator

import htcondor2

from gateway.checks.site import Finding, ok, problem, warning
from gateway.checks.trial_jobs import try_shared_files
from gateway.config import Config
from gateway.model.encoding import decode, encode
from gateway.security.accounts import own_account
from infoprovider.aggregate.counting import Setup
from infoprovider.condor import channel_binding
from infoprovider.condor.collector import machines_in_other_uid_domains, survey
from infoprovider.condor.failover import ask_collectors, find_schedd
from infoprovider.errors import PoolError
from infoprovider.formats import wording
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.placement.matching import machines
from jobmanagers.condor.schedd.worker import check_write_access
from jobmanagers.description import JobDescription, Placement
from jobmanagers.faults import JobError
from jobmanagers.pool_view import PoolMemory


def probe_collector(config: Config) -> Iterator[Finding]:
    try:
        summary = survey(Setup(config.site(), config.info, config.condor.overrides))
    except PoolError as error:
        yield problem(str(error), "start it, or correct COLLECTOR_HOST; condor_status must work on this machine")
        return
    if not summary.machines:
        yield warning("it lists no machines", "start the pool's startds, or loosen info.constraint")
        return
    yield ok(f"{wording.count(summary.machines, 'machine')} of {wording.count(len(summary.platforms), 'platform')}")
    yield from _other_uid_domains(config)
    pool = PoolMemory(0).view(summary)
    for name, queue in config.queues.items():
        if queue.manager != "condor":
            continue
        job = JobDescription("", "/", "", placement=Placement(default_platforms=queue.default_platform))
        try:
            _, analysis = Admission(config.condor, config.info.software, summary.head_node, "", lambda: pool).analyse(
                job
            )
        except JobError as error:
            yield problem(f"queue {name}: {error}", "correct the setting")
            continue
        if analysis.suitable:
            yield ok(f"queue {name}: a plain request matches {wording.count(machines(analysis.suitable), 'machine')}")
        else:
            remedy = "set condor.default_opsys, default_arch or default_filesystem_domain to suit the pool"
            yield problem(f"queue {name}, for a plain request: {analysis.why_none()}", remedy)


def _other_uid_domains(config: Config) -> Iterator[Finding]:
    def query(collector: str) -> set[str]:
        return machines_in_other_uid_domains(config.info, collector)

    if names := ask_collectors(query, config.info.timeout_seconds):
        count = wording.count(len(names), "machine")
        text = f"on {count} with another UID_DOMAIN, such as {min(names)}, jobs run as nobody or as a slot's own user"
        remedy = "to have jobs run as their mapped accounts, give those machines the head node's UID_DOMAIN"
        yield warning(f"{text}, and their files are transferred", remedy)


def probe_schedd(config: Config) -> Iterator[Finding]:
    account = own_account().name
    try:
        schedd = find_schedd(config.info.timeout_seconds)
        schedd.query("false")  # Unlike an action, a failed query says why.
        check_write_access(schedd)
    except (htcondor2.HTCondorException, PoolError) as error:
        remedy = f"start a schedd on this machine; condor_submit must work here for {account}"
        if "Directory name doesn't match" in str(error):
            remedy = f"upgrade HTCondor, or remove {channel_binding.SETTING} = true, which this schedd cannot meet"
        yield problem(_one_line(error), remedy)
    else:
        yield ok(f"it answers {account}")


def probe_jobs(config: Config) -> Iterator[Finding]:
    try:
        yield from try_shared_files(find_schedd(config.info.timeout_seconds), own_account(), config)
    except (htcondor2.HTCondorException, PoolError, JobError, OSError) as error:
        yield warning(f"a trial job could not be submitted: {_one_line(error)}", "see whether condor_submit fails too")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


if __name__ == "__main__":
    probe = {"collector": probe_collector, "schedd": probe_schedd, "jobs": probe_jobs}[sys.argv[1]]
    sys.stdout.buffer.write(encode(list(probe(decode(sys.stdin.buffer.read(), Config)))))
