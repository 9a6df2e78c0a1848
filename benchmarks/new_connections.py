"""gridgate beside ARC-CE under a pilot factory's load: a new connection for each request, with a token or a proxy.

Both get the same client and the same requests. They take turns, and each measurement has a server of its own.
"""

import time
from dataclasses import dataclass
from functools import partial

from benchmarks.arc import JOB
from benchmarks.factory import Factory
from benchmarks.figures import Figure
from benchmarks.server_load import await_quiet, cpu_seconds
from tests.lab import Credentials, Gateway, shared_folder
from tests.lab.arc_ce import ArcCe
from tests.lab.issuer import Issuer, SigningKey

REQUESTS = 400
WARM_UP = 16
GOAL = 3
# HTCondor uploads a pilot's script in a later request. Until then the job waits, so neither server runs anything.
PILOT = (
    '<ActivityDescription xmlns="http://www.eu-emi.eu/es/2010/12/adl"><Application><Executable><Path>pilot.sh</Path>'
    "</Executable><Output>out</Output><Error>err</Error></Application><DataStaging><InputFile><Name>pilot.sh</Name>"
    "<IsExecutable>true</IsExecutable></InputFile><OutputFile><Name>out</Name></OutputFile><OutputFile><Name>err</Name>"
    "</OutputFile></DataStaging></ActivityDescription>"
)


def submit_pilot(factory):
    return partial(factory.submit, PILOT)


def submit_and_run(factory):
    return partial(factory.submit, JOB)


def poll(jobs, factory):
    ids = []
    while len(ids) < jobs:
        factory.repeat(lambda: ids.append(factory.submit(PILOT)), jobs - len(ids))
    return partial(factory.poll, ids)


def open_delegation(factory):
    return factory.open_delegation


BOTH = ("proxy", "token")
ROWS = [
    ("submit a pilot, which waits for its upload", submit_pilot, BOTH),
    ("submit a job that runs at once", submit_and_run, BOTH),
    ("poll 10 jobs", partial(poll, 10), BOTH),
    ("poll 200 jobs", partial(poll, 200), BOTH),
    ("open a delegation", open_delegation, ["proxy"]),
]


@dataclass(frozen=True)
class Sample:
    per_second: float
    server_ms: float  # of CPU for each request
    client_ms: float
    failures: int


def measure(server, prepare, credential):
    with server:
        factory = Factory(server, **credential)
        call = prepare(factory)
        factory.repeat(call, WARM_UP)
        await_quiet(server)
        server_before, client_before, start = cpu_seconds(server), factory.cpu_seconds, time.perf_counter()
        served = factory.repeat(call, REQUESTS)
        seconds = time.perf_counter() - start
        spent = cpu_seconds(server) - server_before, factory.cpu_seconds - client_before
        return Sample(served / seconds, *(1000 * each / REQUESTS for each in spent), REQUESTS - served)


def compare(title, ours, theirs):
    def both(field):
        return [getattr(each, field) for each in ours], "ARC-CE", [getattr(each, field) for each in theirs]

    yield Figure(f"New connections, a second: {title}", *both("per_second"), is_rate=True, goal=GOAL)
    yield Figure("The server's CPU for each (ms)", *both("server_ms"))
    yield Figure("The client's CPU for each (ms)", *both("client_ms"))
    yield Figure("gridgate's failed requests", [sum(each.failures for each in ours)], goal=0)


def figures(runs, wanted):
    with shared_folder("bench") as folder, Issuer(credentials := Credentials(folder)) as issuer:
        issuer.keys = [SigningKey("RS256")]  # ARC 6.17 on Debian 12 cannot read an EC key
        alice = credentials.alice
        settings = {"tokens": issuer.settings(account=alice.account)}
        for work, prepare, kinds in ROWS:
            for kind in kinds:
                credential = alice.proxy if kind == "proxy" else issuer.token()
                if wanted(title := f"{work}, with a {kind}"):
                    ours, theirs = [], []
                    for _ in range(runs):
                        ours.append(measure(Gateway(credentials, settings=settings), prepare, {kind: credential}))
                        theirs.append(measure(ArcCe(credentials, issuer=issuer), prepare, {kind: credential}))
                    yield from compare(title, ours, theirs)
