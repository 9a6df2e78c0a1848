"""The job manager alone, on a real schedd. It runs in a process of its own, as an agent does, and as a user."""

import json
import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import IS_ROOT, Pool, shared_folder


@pytest.fixture(scope="module")
def schedd():
    settings = {"SCHEDD_DEBUG": "D_COMMAND", "MAX_SCHEDD_LOG": 0, "CONDOR_FSYNC": "false"}
    with Pool([], daemons=["COLLECTOR", "SCHEDD"], settings=settings) as pool:
        yield pool


def play(scene, pool, account):
    as_user = {"user": account, "group": pwd.getpwnam(account).pw_gid, "extra_groups": []} if IS_ROOT else {}
    with shared_folder("scene", mode=0o777) as folder:
        done = subprocess.run(
            [sys.executable, "-", scene, str(pool.folder / "log/SchedLog")],
            input=Path(__file__).with_name("condor_manager_scenes.py").read_text(),
            env=pool.environment | {"HOME": os.fspath(folder)},
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=110,
            **as_user,
        )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_submit_that_succeeds_but_times_out_makes_one_batch_job(schedd, alice):
    seen = play("answer_is_lost", schedd, alice.account)
    assert "no answer within" in seen["troubles"][0]
    (ad,) = schedd.ads("condor_q", "-allusers", "-constraint", 'GridgateJobId == "once"')
    assert seen["batch_id"] == str(ad["ClusterId"])


def test_an_owners_orders_take_effect_or_say_why_not(schedd, alice):
    assert play("orders", schedd, alice.account) == ["held", "queued", "wrong_state", "cancelled"]


def test_two_thousand_idle_jobs_cause_no_more_queries_than_one(schedd, alice):
    seen = play("long_queue", schedd, alice.account)
    assert seen == {"queued": 2000, "queries_with_one": 1, "queries_with_all": 1}
