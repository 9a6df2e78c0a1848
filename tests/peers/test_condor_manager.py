"""The job manager alone, on a real schedd. It runs in a process of its own, as an agent does, and as a user."""

import json
import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import IS_ROOT, Pool, shared_folder, succeeded
from tests.peers import condor_contract


@pytest.fixture(scope="module")
def schedd():
    settings = {"SCHEDD_DEBUG": "D_COMMAND", "MAX_SCHEDD_LOG": 0, "CONDOR_FSYNC": "false"}
    with Pool([], daemons=["COLLECTOR", "SCHEDD"], settings=settings) as pool:
        yield pool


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


def test_a_submit_that_succeeds_but_times_out_makes_one_batch_job(schedd, alice):
    seen = play("answer_is_lost", schedd, alice.account)
    assert "no answer within" in seen["troubles"][0]
    (ad,) = schedd.ads("condor_q", "-allusers", "-constraint", 'GridgateJobId == "once"')
    assert seen["batch_id"] == f"{ad['ClusterId']}.0"


def test_a_queued_job_can_be_held_and_released_but_not_resumed(schedd, alice):
    assert play("actions", schedd, alice.account) == ["held", "queued", "wrong_state"]


def test_two_thousand_idle_jobs_cause_no_more_queries_than_one(schedd, alice):
    seen = play("long_queue", schedd, alice.account)
    assert seen == {"queued": 2000, "queries_with_one": 1, "queries_with_all": 1}
