"""Reading a real collector."""

import subprocess

import classad2
import pytest

from infoprovider.formats import summary_json
from tests.infoprovider.ads import MAC, cores, partitioned, static, summary_of
from tests.lab import GRIDGATE, Pool, wait_until

ADS = [
    *(static("a", n, SlotID=n) for n in (2, 3)),
    *partitioned("a", jobs=[(3, 1024)])[1:],
    *(static("b", n, SlotID=n) for n in (1, 2)),
    *partitioned("b", jobs=[(2, 1024)])[1:],
]


@pytest.fixture
def read(start):
    """The summary of a collector that holds the ads."""
    pool = start(Pool([], daemons=["COLLECTOR"]))

    def read(ads, *options):
        text = "\n".join(classad2.ClassAd(ad | {"MyAddress": "<127.0.0.1:1>"}).printOld() for ad in ads)
        pool.run("condor_advertise", "-multiple", "UPDATE_STARTD_AD", "-", input=text)
        wait_until(lambda: len(pool.ads("condor_status")) == len(ads))
        command = [GRIDGATE, "info", "--pool", pool.collector, "--format", "json", *options]
        return summary_json.parse(subprocess.check_output(command, env=pool.environment))

    return read


@pytest.mark.parametrize("others", [[], partitioned("c", jobs=[(1, 512)], system=MAC)], ids=["no parent", "a parent"])
def test_a_dynamic_slot_among_static_ones_is_counted_once(read, others):
    assert read(ADS + others).platforms == summary_of(ADS + others).platforms


def test_a_backslash_in_the_constraint_means_what_it_does_to_condor_status(read, tmp_path):
    config = tmp_path / "gridgate.toml"
    config.write_text(r"""info.constraint = 'regexp("^node\d", Machine)'""" + "\ncondor.enabled = false")
    assert read([static("node1"), static("guest")], "--config", config).machines == 1


def test_cores_are_free_only_if_the_machines_policy_could_start_some_job(read):
    policies = {
        "in-use": "KeyboardIdle > 900 && TARGET.RequestCpus < 4",
        "picky": 'TARGET.Owner =?= "alice"',
        "picky-unscoped": "KeyboardIdle < 900 && WantGPU =?= true && !isUndefined(Project)",
    }
    ads = [
        static(name, cores=2**number, KeyboardIdle=3, Start=classad2.ExprTree(policy))
        for number, (name, policy) in enumerate(policies.items())
    ]
    assert cores(read(ads)) == (0, 6, 1)
