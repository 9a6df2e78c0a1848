"""An admin's month on a pool with HTCondor's recommended settings, step by step as the manual has it."""

import json
import shutil
from itertools import combinations

from tests.lab import MACHINES, Gateway, Pool, need_root, succeeded, wait_until
from tests.lab.apel import records, total
from tests.lab.guarded_site import GuardedSite
from tests.lab.needs import need_accounts
from tests.lab.rest import Rest
from tests.lab.voms import Vo

MEMBER, PILOT = "/lab/Role=NULL/Capability=NULL", "/lab/Role=pilot/Capability=NULL"
POOL_ACCOUNTS = [f"gridvo{number:03}" for number in range(1, 501)]
BURN = "(ulimit -t 1; while :; do :; done) 2>/dev/null; id -un"


def admin(site, *arguments):
    return json.loads(succeeded(site.gridgate("admin", *arguments, "--json")).stdout)


def admit_vo(site, vo, outgoing):
    vo.install(site.folder / "vomsdir")
    (gridmapdir := site.folder / "gridmapdir").mkdir()
    for path in (gridmapdir, *(gridmapdir / name for name in POOL_ACCOUNTS)):
        path.touch()
        shutil.chown(path, "gridgate")
    (site.folder / "voms-mapfile").write_text('"/lab/Role=pilot/*" gridbob\n"/lab/*" .gridvo\n')
    outgoing.mkdir()
    shutil.chown(outgoing, "gridgate")
    site.settings["security"] |= {"voms_dir": "vomsdir", "voms_mapfile": "voms-mapfile", "gridmapdir": "gridmapdir"}
    site.settings |= {
        "vos": {"lab": {"accounting_group": "group_lab", "max_running": 2}},
        "info": {"site_name": "LAB", "vos": ["lab"], "benchmark": {"per_core": 10}},
        "accounting": {"apel_dir": outgoing},
        "condor": {"requirements": 'MY.GridgateVO =?= "lab"'},
    }
    Gateway.configure(site)


def test_an_admin_admits_a_vo_caps_it_traces_and_bans_a_member_and_reports_the_month(credentials, start, gate, workdir):
    need_root("a site with pool accounts")
    need_accounts(POOL_ACCOUNTS[0], POOL_ACCOUNTS[-1])
    pool = start(Pool([MACHINES["linux-a"]], settings={"USE_VOMS_ATTRIBUTES": "true"}))
    site = start(GuardedSite(credentials, pool=pool))
    vo, local = Vo(site.root), start(Rest(site, credentials.alice))
    pilot, ada, eve = (
        start(Rest(site, site.user(vo.proxy(site.root.person(f"O=Lab,CN={name}"), *fqans))))
        for name, fqans in (("Factory", [PILOT, MEMBER]), ("Ada L", [MEMBER]), ("Eve", [MEMBER]))
    )
    pilot.get("/api/jobs").expect(403)
    local.wait(local.script("true"))

    admit_vo(site, vo, workdir / "outgoing")
    succeeded(site.gridgate("admin", "reload"))
    assert "the site's requirement" in local.try_submit("&(executable=/bin/true)")["error"]["message"]

    jobs = [(rest, rest.script(BURN, delegation=rest.delegate())) for rest in (pilot, pilot, ada, eve)]
    ended = [rest.wait(id) for rest, id in jobs]
    accounts = [rest.file(id, "out").decode().strip() for rest, id in jobs]
    assert accounts == ["gridbob", "gridbob", "gridvo001", "gridvo002"]
    for three in combinations(ended, 3):
        assert max(job["started_at"] for job in three) >= min(job["ended_at"] for job in three)

    suspect = eve.wait(eve.script(f"echo clue; {gate.wait}"), "running")
    gate.await_job()
    (trace,) = admin(site, "trace", suspect["batch_id"])
    assert (trace["identity"], trace["account"], trace["fqans"]) == ("/O=Lab/CN=Eve", "gridvo002", [MEMBER])
    assert [job["id"] for job in admin(site, "trace", "--machine", "linux-a", "--at", "now")] == [suspect["id"]]
    assert admin(site, "ban", trace["identity"])["stopped"] == 1
    eve.get("/api/jobs").expect(403)
    assert (site.job(suspect["id"])["state"], gate.is_occupied()) == ("failed", False)
    with open(f"{site.job(suspect['id'])['files']}/session/out") as evidence:
        assert evidence.read() == "clue\n"

    pilot.order("clean", *(id for rest, id in jobs if rest is pilot))
    history = wait_until(lambda: len(ads := pool.ads("condor_history")) == 6 and ads, "every job in the history")
    (ad,) = (ad for ad in history if ad["GridgateJobId"] == jobs[0][1])
    assert (ad["x509UserProxyVOName"], ad["x509UserProxyFirstFQAN"]) == ("lab", PILOT)
    assert (ad["x509userproxysubject"], ad["AccountingGroup"]) == ("/O=Lab/CN=Factory", "group_lab.gridbob")
    wait_until(lambda: "gridbob" not in pool.run("condor_q", "-allusers", "-factory"), "no cluster to be left")
    admin(site, "apel")
    messages = [path.read_text() for path in (workdir / "outgoing").glob("*/*")]
    summaries = records(messages, "summaries")
    assert total(summaries, "NumberOfJobs") == len(history)
    assert total([each for each in summaries if each.get("VO") == "lab"], "NumberOfJobs") == 5
    cpu_seconds = sum(ad["CumulativeRemoteUserCpu"] + ad["CumulativeRemoteSysCpu"] for ad in history)
    assert total(summaries, "CpuDuration") == cpu_seconds
    # The schedd reads its clock a moment after a job's last event.
    assert 0 <= sum(ad["RemoteWallClockTime"] for ad in history) - total(summaries, "WallDuration") <= 1
    assert "Traceback" not in site.log()
