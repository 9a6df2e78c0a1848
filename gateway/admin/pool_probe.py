"""The part of `gridgate check` that talks to HTCondor: a program, so it can run as an account and be given up on."""

import os
import pwd
import sys
from collections.abc import Iterator

import htcondor2

from gateway.admin.checks import Finding, ok, problem, warning
from gateway.config import Config
from gateway.encoding import decode, encode
from infoprovider.collector import survey
from infoprovider.counting import Setup
from infoprovider.errors import PoolError
from infoprovider.formats import wording
from jobmanagers.condor.admission import Admission
from jobmanagers.condor.matching import machines
from jobmanagers.condor.pool_view import PoolMemory
from jobmanagers.description import JobDescription, Placement
from jobmanagers.faults import JobError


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
    pool = PoolMemory(0).view(summary)
    for name, queue in config.queues.items():
        if queue.manager != "condor":
            continue
        job = JobDescription("", "/", "", placement=Placement(platforms=queue.default_platform))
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


def probe_schedd(config: Config) -> Iterator[Finding]:
    account = pwd.getpwuid(os.getuid()).pw_name
    try:
        schedd = htcondor2.Schedd()
        # Acting on no job needs the same right to write as submitting one.
        schedd.act(htcondor2.JobAction.Release, "false")
    except (htcondor2.HTCondorException, RuntimeError) as error:
        remedy = f"start a schedd on this machine; condor_submit must work here for {account}"
        yield problem(" ".join(str(error).split()), remedy)
    else:
        yield ok(f"it answers {account}")


if __name__ == "__main__":
    probe = {"collector": probe_collector, "schedd": probe_schedd}[sys.argv[1]]
    sys.stdout.buffer.write(encode(list(probe(decode(sys.stdin.buffer.read(), Config)))))
