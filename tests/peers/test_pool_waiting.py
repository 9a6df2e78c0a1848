"""Waiting jobs in a real schedd, against made-up machines."""

import subprocess
import sys

import msgspec

from infoprovider.model.summary import PoolSummary
from tests.infoprovider.ads import LINUX, MAC, WINDOWS, static, summary_of
from tests.lab import Pool

COUNT = """
import sys, msgspec
from infoprovider.model.summary import PoolSummary
from infoprovider.condor.waiting import with_waiting_jobs
summary = msgspec.json.decode(sys.stdin.read(), type=PoolSummary)
sys.stdout.buffer.write(msgspec.json.encode(with_waiting_jobs(summary, 20)))
"""
JOB = """
executable = /bin/true
should_transfer_files = {transfer}
requirements = Arch =!= undefined && OpSys =!= undefined && {requirements}
{more}
queue
"""
ADS = [
    static("mac", system=MAC, HasFileTransfer=True, HasDocker="/Expr(X)/"),
    static("windows", memory=8192, system=WINDOWS, HasFileTransfer=True),
    *(static(f"n{n}", system=LINUX, HasFileTransfer=True, FileSystemDomain=f"n{n}") for n in range(20)),
]
CASES = [
    ({"requirements": "TARGET.HasCvmfs =?= true"}, {"linux", "macos", "windows"}),
    ({"requirements": 'TARGET.HasCvmfs =?= true && OpSys == "macOS"'}, {"macos"}),
    ({"requirements": "HasDocker =?= true"}, {"macos"}),
    ({"requirements": "HasJava"}, set()),
    ({"more": "request_memory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage, 4096)"}, {"windows"}),
    ({"requirements": "Wish", "more": '+Wish = TARGET.OpSys == "macOS"'}, {"macos"}),
    ({"requirements": "false"}, set()),
    ({"requirements": "[CurrentTime = 1; Site = TARGET.Site].Site"}, {"linux", "macos", "windows"}),
    ({"requirements": "Wish", "more": "+Wish = !Wish"}, set()),
    ({"transfer": "NO"}, {"macos", "windows"}),
]


def test_a_job_waits_for_each_platform_that_is_not_known_to_be_unfit(start, alice, workdir):
    pool = start(Pool([], daemons=["COLLECTOR", "SCHEDD"]))
    request = msgspec.json.encode(summary_of(ADS))
    found = []
    for job, _ in CASES:
        pool.submit(JOB.format(**{"transfer": "YES", "requirements": "true", "more": ""} | job), alice.account, workdir)
        reply = subprocess.check_output([sys.executable, "-c", COUNT], input=request, env=pool.environment)
        platforms = msgspec.json.decode(reply, type=PoolSummary).platforms
        found.append((job, {each.os_family for each in platforms if each.jobs.waiting}))
        pool.run("condor_rm", "-all", account=alice.account)
    assert found == CASES
