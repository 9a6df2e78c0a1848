"""Usage records, traces and APEL's messages beside HTCondor's own history, and read with the real dirq."""

import json
import os
import pwd
import subprocess
import time
from dataclasses import replace

from tests.lab import MACHINES, Gateway, Pool, need, need_root, succeeded, wait_until
from tests.lab.apel import records, total
from tests.lab.rest import Rest

# This is how SSM takes a message.
SEND_ALL = """
import json, sys
from dirq.QueueSimple import QueueSimple
queue, sent = QueueSimple(sys.argv[1]), []
for name in queue:
    assert queue.lock(name)
    sent.append(queue.get(name).decode())
    queue.remove(name)
queue.purge()
assert queue.count() == 0
print(json.dumps(sent))
"""
BURN = "(ulimit -t 3; while :; do :; done); true"


def advertising(name, **attributes):
    machine = MACHINES[name]
    names = " ".join([machine.startd_settings()["STARTD_ATTRS"], *attributes])
    return replace(machine, settings=attributes | {"STARTD_ATTRS": names})


def admin(site, *arguments):
    return json.loads(succeeded(site.gridgate("admin", *arguments, "--json")).stdout)


def test_jobs_of_every_fate_are_accounted_once_as_htcondor_saw_them(credentials, alice, start, gate, workdir):
    need_root("an account for SSM")
    has_dirq = subprocess.run(["/usr/bin/python3", "-c", "import dirq"], capture_output=True).returncode == 0
    need(has_dirq, "needs python3-dirq, which tests/run installs as root")
    # As the manual says: the gateway's account owns the queue, and SSM's account is in its group.
    queue, ssm = workdir / "outgoing", pwd.getpwnam("gridbob")
    queue.mkdir()
    os.chown(queue, pwd.getpwnam("gridgate").pw_uid, ssm.pw_gid)
    queue.chmod(0o2770)
    specs, scaling = advertising("linux-a", ApelSpecs="[HEPSCORE23=15; SI2K=2793]"), advertising("mac", ApelScaling=2.5)
    pool = start(Pool([specs, scaling, MACHINES["linux-arm"]]))
    info = {"site_name": "LAB", "benchmark": {"per_core": 10, "platforms": {"ubuntu24-arm64": 7}}}
    site = start(Gateway(credentials, pool, {"accounting": {"apel_dir": queue}, "info": info}))
    rest = start(Rest(site, alice))

    jobs = {
        "busy": rest.script(BURN),
        "wide": rest.script("sleep 1", "(platform=macos)(cores=2)"),
        "copies": rest.script(gate.wait, "(count=3)"),
        "cancelled": rest.script(gate.wait),
        "held": rest.script(gate.wait, "(platform=ubuntu24-arm64)"),
        "evicted": rest.script(gate.wait, "(platform=debian12-x86_64)"),
    }
    never_ran = rest.script("true", "(condorsubmit=(hold true))")
    for name in ("copies", "cancelled", "held", "evicted"):
        rest.wait(jobs[name], "running")
    time.sleep(2)
    evicted = f'GridgateJobId == "{jobs["evicted"]}"'
    pool.run("condor_qedit", "-constraint", evicted, "Requirements", 'Machine == "linux-arm.example"')
    pool.run("condor_vacate_job", "-fast", "-constraint", evicted)
    pool.run("condor_hold", "-constraint", f'GridgateJobId == "{jobs["held"]}"')
    rest.wait(jobs["held"], "held")
    rest.order("cancel", jobs["cancelled"], jobs["held"], never_ran)
    wait_until(lambda: rest.job(jobs["evicted"])["host"] == "linux-arm.example", "the second start")
    time.sleep(2)
    assert [job["id"] for job in admin(site, "jobs", "--machine", "linux-arm", "--at", "now")] == [jobs["evicted"]]
    # The last jobs end while the gateway is dead.
    site.kill()
    gate.open()
    wait_until(lambda: not pool.ads("condor_q", "-allusers"), "the jobs to leave the queue")
    site.start()
    for job in (*jobs.values(), never_ran):
        rest.wait(job)
    rest.order("clean", *jobs.values(), never_ran)
    assert admin(site, "apel")["jobs"] == len(jobs)
    site.kill()
    site.start()
    assert admin(site, "apel")["jobs"] == 0

    as_ssm = {"user": ssm.pw_uid, "group": ssm.pw_gid, "extra_groups": [], "capture_output": True, "text": True}
    sent = json.loads(succeeded(subprocess.run(["/usr/bin/python3", "-c", SEND_ALL, queue], **as_ssm)).stdout)
    history, reported = pool.ads("condor_history"), {}
    for name, job in jobs.items():
        (record,) = (each for each in records(sent, "jobs") if job in each["LocalJobId"])
        ads = [ad for ad in history if ad["GridgateJobId"] == job]
        core_seconds = sum(ad["RemoteWallClockTime"] * ad["CpusProvisioned"] for ad in ads)
        cpu_seconds = sum(ad["CumulativeRemoteUserCpu"] + ad["CumulativeRemoteSysCpu"] for ad in ads)
        cores = int(record["Processors"])
        assert (cores, int(record["CpuDuration"])) == (sum(ad["CpusProvisioned"] for ad in ads), cpu_seconds), name
        # The schedd reads its clock a moment after a job's last event.
        assert abs(int(record["WallDuration"]) * cores - core_seconds) <= cores, name
        assert int(record["StartTime"]) == min(ad["JobStartDate"] for ad in ads), name
        reported[name] = float(record["ServiceLevel"])
    assert 7 < reported.pop("evicted") < 15
    assert reported == {"busy": 15, "wide": 25, "copies": 15, "cancelled": 15, "held": 7}
    for field in ("WallDuration", "CpuDuration"):
        assert total(records(sent, "summaries"), field) == total(records(sent, "jobs"), field) > 0
    assert total(records(sent, "sync"), "NumberOfJobs") == len(jobs)

    report = {row["platform"]: row["jobs"] for row in admin(site, "usage", "--by", "platform")}
    assert (report.keys(), sum(report.values())) == ({None, "debian12-x86_64", "macos14-arm64", "ubuntu24-arm64"}, 7)
    (ad,) = (ad for ad in history if ad["GridgateJobId"] == jobs["evicted"])
    (trace,) = admin(site, "trace", ad["GlobalJobId"])
    starts = [("linux-a.example", ad["JobStartDate"]), ("linux-arm.example", ad["JobCurrentStartDate"])]
    assert [(each["host"], each["started_at"]) for each in trace["executions"]] == starts
    assert abs(trace["executions"][1]["ended_at"] - ad["CompletionDate"]) <= 1
    assert "Traceback" not in site.log()
