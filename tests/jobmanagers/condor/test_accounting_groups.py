"""However a request names its accounting group, the job's ad charges that group."""

from dataclasses import replace

import htcondor2
import pytest

from jobmanagers.condor.submit.description import submit_description
from tests.infoprovider.ads import NOW
from tests.jobmanagers.condor.recorded import Site, job

SITE = Site()


def group_lines(pair, policy):
    described = replace(job(f"(condorsubmit=({pair}))"), accounting_group=policy)
    plan = SITE.admission.check(described, NOW, files_ready=False)
    lines = htcondor2.Submit(submit_description("id", described, plan, "/tmp/log"))
    return {key: value for key, value in lines.items() if "group" in key.lower()}


@pytest.mark.parametrize("policy", [None, "group_lab"])
@pytest.mark.parametrize("key", ["accounting_group", "'+AcctGroup'", "'my.acctgroup'"])
@pytest.mark.parametrize("value", ["group_lab.a", """'"group_lab.a"'""", r"""'\"group_lab.a\"'"""])
def test_each_spelling_of_a_group_becomes_the_command_that_charges_it(key, value, policy):
    expected = {"accounting_group": "group_lab.a", "accounting_group_user": "alice"}
    assert group_lines(f"{key} {value}", policy) == expected


def test_a_nice_job_stays_in_the_sites_group():
    assert group_lines("nice_user true", "group_lab")["accounting_group"] == "group_lab"


def test_two_different_groups_are_refused():
    assert "give only one" in SITE.refusal("""(condorsubmit=(accounting_group a.b)('+AcctGroup' '"a.c"'))""")
