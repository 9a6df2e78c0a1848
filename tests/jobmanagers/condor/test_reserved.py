"""Which `+Attributes` a request may set."""

import htcondor2
import pytest

from jobmanagers.condor.options import reserved
from tests.jobmanagers.condor.recorded import Site

SITE = Site()


def attribute(name):
    return f"(condorsubmit=('+{name}' 1))"


@pytest.mark.parametrize(
    "name",
    [
        *("TransformOnEvict", "TransformBody_A", "transformbody_1", "JobCurrentStartDate", "PostCmd"),
        *("NumJobStarts", "FlockTo", "WantIOProxy", "RunAsOwner", "JobRunCount", "MachineAttrCpus0", "AcctGroupUser"),
        *("CumulativeRemoteUserCpu", "RemoteWallClockTime", "SpoolOnEvict", "GridgateRunId"),
    ],
)
def test_a_name_that_htcondor_or_the_gateway_defines_is_refused(name):
    assert f"condorsubmit +{name}: " in SITE.refusal(attribute(name))


@pytest.mark.parametrize("name", ["ProjectName", "Project", "JobFlavour", "DESIRED_Sites", "WantGPULab", "MaxRuntime"])
def test_a_harmless_name_or_a_sites_own_passes(name):
    assert SITE.lines(attribute(name))[f"MY.{name}"] == "1"


def test_the_site_can_allow_one_of_htcondors_names():
    assert Site(allow_submit=("+RunAsOwner",)).lines(attribute("RunAsOwner"))["MY.RunAsOwner"] == "1"


def test_a_name_that_only_a_later_schedd_has_is_refused_too(tmp_path):
    (tmp_path / "schedd").write_bytes(b"\x7fELF\0some words\0RewriteJobAtWill\0")
    before = htcondor2.param["SCHEDD"]
    htcondor2.param["SCHEDD"] = str(tmp_path / "schedd")
    reserved._defined_names.cache_clear()
    try:
        assert "HTCondor itself defines it" in SITE.refusal(attribute("rewritejobatwill"))
    finally:
        htcondor2.param["SCHEDD"] = before
        reserved._defined_names.cache_clear()
