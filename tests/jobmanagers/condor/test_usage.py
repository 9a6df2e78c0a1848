"""The machines that a job ran on, as HTCondor's ads show them."""

import math

import pytest

from gateway.model.encoding import encode, pack, unpack
from jobmanagers.batch.usage import MAX_EXECUTIONS, EntryUsage, job_executions
from jobmanagers.condor.tracking.usage import usage_in_ad, with_machine_attributes
from jobmanagers.manager import Execution, Machine


def entry(*ads):
    usage = EntryUsage()
    for host, start, wall_time, cpu_time in ads:
        ad = {"RemoteHost": f"slot1@{host}", "JobCurrentStartDate": start, "CpusProvisioned": 2}
        usage = usage.updated(usage_in_ad(ad | {"GridgateWallTime": wall_time, "CumulativeRemoteUserCpu": cpu_time}))
    return usage


def test_each_start_has_its_own_machine_times_and_figures():
    evicted = entry(("a", 100, 0, 0), ("a", 100, 30, 20), ("b", 500, 31, 20), ("b", 500, 40, 25))
    first = Execution(Machine("a"), 100, 130, 60, 20)
    assert job_executions([(evicted, True)]) == (first, Execution(Machine("b"), 500))
    assert job_executions([(evicted, False)]) == (first, Execution(Machine("b"), 500, 510, 20, 5))


def test_copies_that_overlap_on_a_machine_are_one_execution():
    copies = [(entry(("a", start, 10, 1)), False) for start in (100, 105, 200)]
    found = [(each.started_at, each.ended_at, each.core_time) for each in job_executions(copies)]
    assert found == [(100, 115, 40), (200, 210, 20)]


@pytest.mark.parametrize("machines", [300, 5000])
def test_very_many_copies_fit_in_a_report_and_keep_their_time(machines):
    hosts = (f"worker-{number % machines}.cluster.physics.university.example" for number in range(5000))
    executions = job_executions((entry((host, 1e9 + number, 10, 1)), False) for number, host in enumerate(hosts))
    assert len({each.machine.host for each in executions}) == min(machines, MAX_EXECUTIONS)
    assert sum(each.core_time for each in executions) == 5000 * 20
    assert len(encode(executions)) < 1 << 16


def test_a_parallel_job_names_the_machine_of_every_node():
    ad = {"AllRemoteHosts": "slot1@a,slot2@a,slot1@b", "JobCurrentStartDate": 5, "RemoteWallClockTime": 10}
    executions = job_executions([(usage_in_ad(ad | {"StartdIpAddr": "<[2001:db8::1]:9618?sock=x>"}), False)])
    found = [(each.machine.host, each.machine.address, each.core_time) for each in executions]
    assert found == [("a", "2001:db8::1", 20), ("b", "", 10)]


@pytest.mark.parametrize("figure", ["fast", True, 0, -1, math.nan, math.inf])
def test_a_machines_figure_that_makes_no_sense_is_left_out(figure):
    ad = {"RemoteHost": "a", "JobCurrentStartDate": 5, "MachineAttrApelScaling0": figure, "GridgateHEPSPEC": figure}
    assert usage_in_ad(ad).starts[0].machines == (Machine("a"),)


@pytest.mark.parametrize("moment", [-1, math.nan, math.inf])
def test_the_server_takes_no_execution_at_an_impossible_time(moment):
    with pytest.raises(ValueError, match="Expected"):
        unpack(pack(Execution(Machine("a"), moment)), Execution)


def test_a_request_adds_to_the_recorded_machine_attributes_and_cannot_replace_them():
    assert with_machine_attributes({"job_machine_attrs": "Mips"})["job_machine_attrs"].endswith("ApelSpecs Mips")
    assert "ApelSpecs" in with_machine_attributes({"MY.jobmachineattrs": '"Mips"'})["MY.JobMachineAttrs"]
