"""What `gridgate check` finds out from central collectors, the schedd and real jobs."""

import json
import socket

from tests.lab import MACHINES, Gateway, Pool, free_port, need_root, succeeded, wait_until
from tests.lab.pool import ACCEPT_SITES


def said(result, subject):
    """Each finding on a subject, with its level."""
    return [" ".join(line.split()) for line in result.stdout.splitlines() if line[8:].startswith(f"{subject}: ")]


def test_a_job_runs_through_each_queue_and_leaves_only_its_trace(start, credentials, workdir):
    pool = start(Pool([MACHINES["linux-a"], MACHINES["winxp"]]))
    (workdir / "wrapper").write_text("#!/bin/sh\nexit 7\n")
    (workdir / "wrapper").chmod(0o755)
    queues = {
        "windows": {"default_platform": ["windows"], "users": ["/O=Lab/CN=Someone else"]},
        "macs": {"default_platform": ["macos"]},
        "wrapped": {"manager": "fork", "wrapper": workdir / "wrapper"},
    }
    gateway = start(Gateway(credentials, pool, {"queues": queues}))

    result = gateway.gridgate("check", "--run-jobs")

    by_queue = {line.split()[3].rstrip(":"): line for line in said(result, "Jobs")}
    assert by_queue["fork"].startswith("ok"), result.stdout
    assert "ran on linux-a.example" in by_queue["condor"]
    assert "ran on winxp.example" in by_queue["windows"]
    assert by_queue["macs"].startswith("problem")
    assert "was refused" in by_queue["macs"]
    assert "failed: it ended with exit code 7" in by_queue["wrapped"]
    wait_until(lambda: not json.loads(gateway.gridgate("admin", "jobs", "--json").stdout), "the jobs to be removed")
    traces = succeeded(gateway.gridgate("admin", "trace", "--identity", "gridgate check", "--json")).stdout
    assert len(json.loads(traces)) == 4


def test_each_central_collector_is_asked_whether_it_takes_ads_and_is_sent_none(start, credentials, workdir):
    need_root("the gateway's own account")
    pool = start(Pool([], ["COLLECTOR", "SCHEDD"], ACCEPT_SITES))
    strict, silent = start(Pool([], ["COLLECTOR"])), start(socket.create_server(("127.0.0.1", 0)))
    addresses = [pool.collector, strict.collector, f"127.0.0.1:{free_port()}", f"127.0.0.1:{silent.getsockname()[1]}"]
    settings = {"info": {"central_collectors": addresses, "timeout_seconds": 4}}
    gateway = Gateway(credentials, pool, settings | {"security": {"voms_mapfile": workdir / "voms-mapfile"}})
    gateway.folder = pool.folder
    (workdir / "voms-mapfile").touch()
    gateway.configure()

    result = gateway.gridgate("check", "--run-jobs")

    taking, refusing, closed, hung = said(result, "Central collectors")
    assert taking == f"ok Central collectors: {pool.collector} takes ads from gridgate@site.example"
    assert "would refuse the site's ads" in refusing
    assert closed.startswith("problem")
    assert hung.endswith("does not answer")
    assert not pool.ads("condor_status", "-subsystem", "GridCluster")
    assert said(result, "Jobs") == ["problem Jobs: no gateway answers, so no job can run"]
    assert "USE_VOMS_ATTRIBUTES is false" in said(result, "Schedd")[1]

    with pool.config.open("a") as config:
        config.write("USE_VOMS_ATTRIBUTES = True\n")
    pool.run("condor_reconfig", "-schedd")
    gateway.settings["info"] = {}
    gateway.configure()
    wait_until(lambda: "USE_VOMS_ATTRIBUTES" not in gateway.gridgate("check").stdout, "the warning to go")
