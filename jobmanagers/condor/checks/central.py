"""Check that each central collector would take the site's ads."""

import multiprocessing
import time
from collections.abc import Iterator

import htcondor2

from infoprovider.condor.channel_binding import match_local_daemons
from jobmanagers.backend import ProbeContext
from jobmanagers.condor.checks.daemons import one_line
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.findings import Finding, ok, problem

_WAIT_SECONDS = 15
_UNREACHABLE = "correct info.central_collectors, start that collector, or let this machine through its firewall"


def probe_central_collectors(settings: CondorSettings, context: ProbeContext) -> Iterator[Finding]:
    """Ask all the collectors at once, each in a process that is killed if it gets no answer."""
    addresses = context.info.central_collectors
    if not addresses:
        return
    deadline = time.monotonic() + min(_WAIT_SECONDS, context.info.timeout_seconds)
    with multiprocessing.get_context("fork").Pool(len(addresses)) as processes:
        answers = {address: processes.apply_async(_ask, [address]) for address in addresses}
        for address, answer in answers.items():
            try:
                yield answer.get(max(deadline - time.monotonic(), 0))
            except multiprocessing.TimeoutError:
                yield problem(f"{address} does not answer", _UNREACHABLE)


def _ask(address: str) -> Finding:
    """Ping the collector at the level of authorization that ads need. This changes nothing there."""
    match_local_daemons()
    try:
        location = htcondor2.Collector(address).locate(htcondor2.DaemonType.Collector)
    except htcondor2.HTCondorException as error:
        return problem(f"cannot query {address}: {one_line(error)}", _UNREACHABLE)
    try:
        reply = htcondor2.ping(location, "DAEMON")
    except htcondor2.HTCondorException as error:
        remedy = "have its admin put this gateway in ALLOW_DAEMON, with a method of authentication that both have"
        return problem(f"{address} would refuse the site's ads: {one_line(error)}", remedy)
    return ok(f"{address} takes ads from {reply.get('MyRemoteUserName', 'this gateway')}")
