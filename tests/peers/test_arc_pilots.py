"""Pilots as glideinWMS and Harvester submit them, through HTCondor's grid universe to gridgate and to ARC-CE.

Both servers run them in the same pool, so ARC-CE shows what each pilot should get. Being slow, they all go at once.
ARC-CE gets only a few of them, unless the variable GRIDGATE_ALL_PILOTS is set. Set it after changing `PILOTS`.
"""

import os
import shutil
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.lab import Gateway, shared_folder, wait_until
from tests.lab.arc_ce import ArcCe
from tests.lab.needs import need_in_jobs
from tests.lab.side_schedd import SideSchedd

pytestmark = pytest.mark.timeout(300)

COMPLETED, HELD = 4, 5
QUEUES = ["medium", "EL9", "el9_gpu", "short.q", "CLUSTER-HM"]
RUNTIMES = ["ENV/GLITE", "APPS/HEP/ATLAS-SITE-LCG", "APPS/HEP/LAB-WN-CLIENT-3.5", "APPS/HEP/LAB-MULTICORE-1.0"]
MIB = 2**20
DEFAULT_MEMORY = 128  # what HTCondor 25 asks for if an entry names none

PILOT = """#!/bin/sh
cp "$_CONDOR_JOB_AD" {report}.$$ && chmod a+r {report}.$$ && mv {report}.$$ {report}
echo "$2 $FACTORY $(cat secret)"; grid-proxy-info -identity >&2 2>/dev/null || echo none >&2
"""
COMMON = """
universe = grid
executable = startup.sh
transfer_input_files = secret
output = out
error = err
"""
GLIDEIN = """
arguments = -entry {name} -param_START True.and.,.nbsp,1
environment = "FACTORY=lab IDTOKENS_FILE= JOB_TOKENS=''"
transfer_output_files =
+TransferOutput = ""
stream_output = False
stream_error = False
notification = Never
"""
HARVESTER = """
arguments = "-s {name} --url https://localhost --allow-same-user=False"
environment = "FACTORY=lab APFCID=$(Cluster).$(Process)"
+remote_jobuniverse = 5
+remote_TransferOutput = ""
"""


@dataclass(frozen=True)
class Pilot:
    """The commands of a factory's entry, and the cores, MiB of memory and seconds that the pilot should get."""

    commands: dict
    cores: int
    memory: int
    seconds: int | None
    has_proxy: bool = False
    template: str = GLIDEIN


def entry(queue=None, cores=None, memory=None, resources=None, runtimes="ENV/GLITE", **others):
    commands = {"batch_queue": queue, "request_cpus": cores, "request_memory": memory, "arc_resources": resources}
    return {name: value for name, value in commands.items() if value} | {"arc_rte": runtimes} | others


DAYS = "<WallTime>172800</WallTime>"
PER_NODE = "<countpernode>4</countpernode><WallTime>171000</WallTime>"
KEEP_IDLE = {"+GlideinSkipIdleRemoval": True}
PANDA_QUEUE = f"""<QueueName>medium</QueueName> \\
    <RuntimeEnvironment> <Name>APPS/HEP/ATLAS-SITE-LCG</Name> </RuntimeEnvironment> \\
    <RuntimeEnvironment> <Name>ENV/PROXY</Name> </RuntimeEnvironment> \\
    <SlotRequirement> <NumberOfSlots>4</NumberOfSlots> <SlotsPerHost>4</SlotsPerHost> </SlotRequirement> \\
    <IndividualPhysicalMemory>{2000 * MIB}</IndividualPhysicalMemory> \\
    <WallTime>86400</WallTime> <TotalCPUTime>345600</TotalCPUTime>"""

PILOTS = {
    "usual": Pilot(entry("medium", 8, 2000, DAYS), 8, 16000, 172800),
    "two-runtimes": Pilot(entry("EL9", 2, 2560, DAYS, "ENV/GLITE,ENV/PROXY", **KEEP_IDLE), 2, 5120, 172800, True),
    "gpu": Pilot(entry("el9_gpu", 2, 20480, DAYS, Request_GPUs=1), 2, 40960, 172800),
    "per-node": Pilot(entry("EL9", 4, 4000, PER_NODE), 4, 16000, 171000, True),
    "per-node-kept": Pilot(entry("el9_gpu", 4, 10000, PER_NODE, **KEEP_IDLE), 4, 40000, 171000),
    "named": Pilot(entry("medium", 4, 2530, f"{PER_NODE}<jobName>pilot</jobName>", "ENV/PROXY"), 4, 10120, 171000),
    "no-queue": Pilot(entry(None, 2, 2500, DAYS, "ENV/PROXY"), 2, 5000, 172800),
    "no-time": Pilot(entry("CLUSTER-HM", 2, 2048, None, "ENV/GLITE,ENV/PROXY"), 2, 4096, None, True),
    "applications": Pilot(entry("medium", 2, 2000, None, ",".join(["ENV/PROXY", *RUNTIMES[2:]])), 2, 4000, None),
    "only-memory": Pilot(entry("short.q", None, 4096, None, "ENV/PROXY"), 1, 4096, None),
    "only-cores": Pilot(entry("medium", 1), 1, DEFAULT_MEMORY, None),
    "only-queue": Pilot(entry("medium", runtimes="ENV/PROXY"), 1, DEFAULT_MEMORY, None, True),
    "disk": Pilot(entry("medium", 1, 500, f"<DiskSpaceRequirement>{30 * MIB}</DiskSpaceRequirement>"), 1, 500, None),
    "harvester": Pilot(
        entry(resources=PANDA_QUEUE, runtimes="APPS/HEP/ATLAS-SITE-LCG,ENV/PROXY"), 4, 8000, 86400, True, HARVESTER
    ),
}
FOR_ARC = list(PILOTS) if os.environ.get("GRIDGATE_ALL_PILOTS") else ["per-node", "only-cores", "disk", "harvester"]


class Factory:
    def __init__(self, server, schedd, folder, user, token):
        self.server, self.schedd, self.folder, self.user, self.token = server, schedd, folder, user, token
        self.is_arc = isinstance(server, ArcCe)
        self.clusters = {name: self._submit(name, PILOTS[name]) for name in (FOR_ARC if self.is_arc else PILOTS)}
        self.deadline = time.monotonic() + 250  # shared, so that a fault costs one wait and not one for each pilot

    def _submit(self, name, pilot):
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        files = {
            "startup.sh": PILOT.format(report=folder / "ad"),
            "secret": "password",
            "token": self.token,
            "proxy": self.user.proxy.read_text(),
        }
        for file, text in files.items():
            (folder / file).write_text(text)
            (folder / file).chmod(0o700)
        for path in (folder, *folder.iterdir()):
            shutil.chown(path, self.user.account)
        commands = pilot.commands | {"grid_resource": f"arc localhost:{self.server.https_port}"}
        # HTCondor cannot delegate to ARC-CE 6.17, whose certificate requests have a wrong version field.
        has_proxy = pilot.has_proxy and not self.is_arc
        if has_proxy:
            commands["x509userproxy"] = "proxy"
        if not has_proxy or pilot.template == HARVESTER:
            commands["+SciTokensFile"] = f'"{folder}/token"'
        lines = [COMMON, pilot.template.format(name=name), *(f"{key} = {value}" for key, value in commands.items())]
        # Now and then ARC-CE fails a TLS handshake, and HTCondor holds that pilot or waits minutes to retry.
        queue = "queue 2" if self.is_arc else "queue"
        return self.schedd.submit("\n".join([*lines, queue]), self.user.account, folder)

    def ad_at_the_site(self, name):
        """The attributes of the pilot's job in the site's pool, as text."""
        report = self.folder / name / "ad"
        if self.is_arc and time.monotonic() < self.deadline:
            try:
                wait_until(report.exists, timeout=45)
            except TimeoutError:  # Both copies have met a failed handshake.
                self.clusters[name] = self._submit(name, PILOTS[name])
        try:
            wait_until(report.exists, f"the pilot {name} to run", self.deadline - time.monotonic())
        except TimeoutError as error:
            error.add_note(f"Its hold reason: {self.schedd.job(self.clusters[name]).get('HoldReason')}")
            raise
        return dict(line.split(" = ", 1) for line in report.read_text().splitlines())

    def ended(self, name):
        def ad():
            job = self.schedd.job(self.clusters[name])
            return job.get("JobStatus") in (COMPLETED, HELD) and job

        return wait_until(ad, f"the pilot {name} to end", 100)


@contextmanager
def factory_of(server, credentials, issuer, **settings):
    schedd = SideSchedd(credentials)
    schedd.settings |= settings
    with server, shared_folder("factory") as folder, schedd:
        yield Factory(server, schedd, folder, credentials.alice, issuer.token())


@pytest.fixture(scope="module")
def to_gridgate(credentials, pool, pilot_issuer):
    settings = {
        "queues": {name: {} for name in QUEUES},
        "runtimes": {name: {} for name in RUNTIMES},
        "tokens": pilot_issuer.settings(account=credentials.alice.account),
    }
    with factory_of(Gateway(credentials, pool, settings), credentials, pilot_issuer) as factory:
        yield factory


@pytest.fixture(scope="module")
def to_arc(credentials, pool, pilot_issuer):
    # Its own ENV/PROXY would fail a pilot that has only a token, by giving HTCondor an empty proxy file.
    labels = dict.fromkeys([*RUNTIMES, "ENV/PROXY"], "")
    server = ArcCe(credentials, pool, issuer=pilot_issuer, queues=QUEUES, runtimes=labels, quick=True)
    # After a failed handshake, HTCondor would count it as down for five minutes.
    with factory_of(server, credentials, pilot_issuer, GRIDMANAGER_RESOURCE_PROBE_INTERVAL=2) as factory:
        yield factory


def check_size(name, ad, limit):
    pilot, seconds = PILOTS[name], int(ad[limit]) if limit in ad else None
    assert (int(ad["RequestCpus"]), int(ad["RequestMemory"]), seconds) == (pilot.cores, pilot.memory, pilot.seconds)


def test_only_gridgate_passes_on_a_request_for_disk(to_gridgate, to_arc):
    """This comes first, so that the pilots of both servers start together."""
    passed = [factory.ad_at_the_site("disk")["RequestDisk"] == str(30 * 1024) for factory in (to_gridgate, to_arc)]
    assert passed == [True, False]


@pytest.mark.parametrize("name", PILOTS)
def test_a_pilot_gets_its_cores_memory_and_time(to_gridgate, name):
    need_in_jobs("grid-proxy-info")
    ad, has_proxy = to_gridgate.ad_at_the_site(name), PILOTS[name].has_proxy
    check_size(name, ad, "AllowedJobDuration")
    ended = to_gridgate.ended(name)
    assert (ended["JobStatus"], ended.get("ExitCode")) == (COMPLETED, 0), ended.get("HoldReason")
    identity = to_gridgate.user.subject if has_proxy else "none"
    streams = [(to_gridgate.folder / name / file).read_text() for file in ["out", "err"]]
    assert ("x509userproxysubject" in ad) == has_proxy
    assert streams == [f"{name} lab password\n", f"{identity}\n"]


@pytest.mark.parametrize("name", FOR_ARC)
def test_arc_gives_a_pilot_the_same(to_arc, name):
    check_size(name, to_arc.ad_at_the_site(name), "JobTimeLimit")
