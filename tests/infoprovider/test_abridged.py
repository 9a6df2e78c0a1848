"""What is read from a real collector with few attributes, beside the same ads read whole."""

import subprocess

import classad2
import pytest

from infoprovider.formats import summary_json
from tests.infoprovider.ads import MAC, partitioned, static, summary_of
from tests.lab import GRIDGATE, Pool, wait_until

ADS = [
    *(static("a", n, SlotID=n) for n in (2, 3)),
    *partitioned("a", jobs=[(3, 1024)])[1:],
    *(static("b", n, SlotID=n) for n in (1, 2)),
    *partitioned("b", jobs=[(2, 1024)])[1:],
]


@pytest.mark.parametrize("others", [[], partitioned("c", jobs=[(1, 512)], system=MAC)], ids=["no parent", "a parent"])
def test_a_dynamic_slot_among_static_ones_is_counted_once(start, others):
    pool, ads = start(Pool([], daemons=["COLLECTOR"])), ADS + others
    text = "\n".join(classad2.ClassAd(ad | {"MyAddress": "<127.0.0.1:1>"}).printOld() for ad in ads)
    pool.run("condor_advertise", "-multiple", "UPDATE_STARTD_AD", "-", input=text)
    wait_until(lambda: len(pool.ads("condor_status")) == len(ads))
    command = [GRIDGATE, "info", "--pool", pool.collector, "--format", "json"]
    summary = summary_json.parse(subprocess.check_output(command, env=pool.environment))
    assert summary.platforms == summary_of(ads).platforms
