"""The job manager alone, on a real schedd. It runs in a process of its own, as an agent does, and as a user."""

import json
import os
import pwd
import shlex
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from gateway.security.proxies import Credential
from tests.lab import IS_ROOT, Pool, shared_folder, succeeded
from tests.lab.pool import CURRENT, OLD
from tests.peers import condor_contract


def lone_schedd(release=CURRENT, **settings):
    return Pool([], daemons=["COLLECTOR", "SCHEDD"], settings=settings, release=release)


@pytest.fixture(scope="module")
def schedd():
    with lone_schedd(SCHEDD_DEBUG="D_COMMAND", MAX_SCHEDD_LOG=0, CONDOR_FSYNC="false") as pool:
        yield pool


@pytest.fixture(scope="module")
def old_schedd():
    with lone_schedd(OLD) as pool:
        yield pool


@pytest.fixture(params=["schedd", "old_schedd"])
def each_schedd(request):
    return request.getfixturevalue(request.param)


def ads_of(pool, prefix):
    return pool.ads("condor_q", "-allusers", "-constraint", f'regexp("^{prefix}", GridgateJobId)')


def batch_id(ad):
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def run_as(account, pool, folder, *arguments, **options):
    """Run Python as the account, because a schedd takes no jobs from root. Return its output."""
    as_user = {"user": account, "group": pwd.getpwnam(account).pw_gid, "extra_groups": []} if IS_ROOT else {}
    environment = pool.environment | {"HOME": os.fspath(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=folder, capture_output=True, text=True, **as_user, **options
    )
    return succeeded(done).stdout


def play(scene, pool, account):
    scenes = Path(__file__).with_name("condor_manager_scenes.py").read_text()
    with shared_folder("scene", mode=0o777) as folder:
        log = pool.folder / "log/SchedLog"
        return json.loads(run_as(account, pool, folder, "-", scene, log, input=scenes, timeout=110))


@pytest.mark.parametrize("name", [name for name in dir(condor_contract.TestCondor) if name.startswith("test_")])
def test_the_contract_holds(name, pool, alice, workdir):
    # The account may be unable to read the checkout.
    shutil.copytree(Path(__file__).parents[1], workdir / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    test = f"tests/peers/condor_contract.py::TestCondor::{name}"
    options = ["--import-mode=importlib", "--tb=short", f"--basetemp={workdir}/jobs"]
    assert " 1 passed" in run_as(alice.account, pool, workdir, "-m", "pytest", *options, test, timeout=110)


def test_a_submit_that_succeeds_but_times_out_makes_one_batch_job_of_each(schedd, alice):
    seen = play("answer_is_lost", schedd, alice.account)
    assert "no answer within" in seen["troubles"][0]
    ads = ads_of(schedd, "once")
    assert [(ad["GridgateJobId"], batch_id(ad)) for ad in ads] == sorted(seen["batch_ids"].items())
    assert [ad["ProcId"] for ad in ads] == [0, 1, 2]


def test_a_job_that_shares_a_cluster_has_the_ad_that_it_would_have_alone(each_schedd, alice, monkeypatch):
    def what_the_job_asks(ad):
        its_place = {"ClusterId", "ProcId", "GlobalJobId", "TotalSubmitProcs", "GridgateJobId", "UserLog"}
        times = {"QDate", "EnteredCurrentStatus", "ServerTime"}
        kept = {name: value for name, value in ad.items() if name not in its_place | times}
        # The command `environment` sorts the variables and spells their quotes anew.
        if not kept["Environment"].startswith("/Expr("):
            kept["Environment"] = sorted(shlex.split(kept["Environment"].replace("''", "")))
        return kept

    # Each job has a delegation of its own, with its own lifetime.
    credential = Credential.from_pem(alice.proxy.read_bytes())
    proxies = [credential.new_proxy(timedelta(minutes=60 + number)).pem for number in range(14)]
    monkeypatch.setenv("PROXIES", json.dumps(proxies))
    requirements = play("alone_and_together", each_schedd, alice.account)
    ads = {ad["GridgateJobId"]: ad for ad in ads_of(each_schedd, "(alone|together)_")}
    for name, (reported_alone, reported_together) in requirements.items():
        assert what_the_job_asks(ads[f"together_{name}"]) == what_the_job_asks(ads[f"alone_{name}"])
        assert ads[f"together_{name}"]["UserLog"].endswith(f"/together_{name}.log")
        assert reported_together == reported_alone
    assert any("x509userproxysubject" in ad for ad in ads.values() if ad["ProcId"] > 0)
    later_in_a_cluster = {name.rstrip("0123456789") for name, ad in ads.items() if ad["ProcId"] > 0}
    assert later_in_a_cluster == {"together_NO", "together_IF_NEEDED", "together_YES"}


def check_neighbours(pool, account):
    """Return the batch ids of five jobs, after checking that what was done to some left the others alone."""
    batch_ids = play("neighbours", pool, account)
    left = {ad["GridgateJobId"]: ad for ad in ads_of(pool, "neighbour") if ad["JobStatus"] != 3}
    assert {name: ad["JobStatus"] for name, ad in left.items()} == {"neighbour1": 1, "neighbour4": 5}
    assert left["neighbour1"]["Requirements"]
    assert not left["neighbour1"].get("PeriodicRemove")
    assert batch_id(left["neighbour1"]) == batch_ids["neighbour1"]
    return batch_ids.values()


def test_holding_blocking_or_cancelling_a_job_leaves_the_others_of_its_cluster_alone(each_schedd, alice):
    assert [each.partition(".")[2] for each in check_neighbours(each_schedd, alice.account)] == list("01234")


def test_jobs_share_no_cluster_where_clusters_materialize_late(start, alice):
    pool = start(lone_schedd(SUBMIT_FACTORY_JOBS_BY_DEFAULT="true"))
    assert {each.partition(".")[2] for each in check_neighbours(pool, alice.account)} == {"0"}


@pytest.mark.parametrize("release", [CURRENT, OLD], ids=["25", "23.9"])
def test_a_refused_job_and_the_schedds_limits_fail_no_other_job(start, alice, release):
    limits = {"MAX_JOBS_PER_SUBMISSION": 4, "MAX_JOBS_PER_OWNER": 9, "SUBMIT_REQUIREMENT_NAMES": "Good"}
    pool = start(lone_schedd(release, SUBMIT_REQUIREMENT_Good='Arguments != "bad"', **limits))
    seen = play("limits", pool, alice.account)
    assert seen["taken"] == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert "Good" in seen["refusal"]
    assert [int(ad["Arguments"]) for ad in ads_of(pool, "") if ad["JobStatus"] == 1] == [2, 3, 4, *range(6, 12)]


def test_a_queued_job_can_be_held_and_released_but_not_resumed(schedd, alice):
    assert play("actions", schedd, alice.account) == ["held", "queued", "wrong_state"]


def test_two_thousand_idle_jobs_cause_no_more_queries_than_one(schedd, alice):
    seen = play("long_queue", schedd, alice.account)
    assert seen == {"queued": 2000, "queries_with_one": 1, "queries_with_all": 1}
