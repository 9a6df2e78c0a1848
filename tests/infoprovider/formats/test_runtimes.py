"""Runtime environments in each format."""

from dataclasses import replace

import pytest

from infoprovider.formats import ress
from infoprovider.formats.catalog import FORMATS
from infoprovider.formats.glue2_nested import NestedSite
from infoprovider.model.grid_jobs import GridJobs
from tests.infoprovider.ads import MAC, SITE, static, summary_of
from tests.infoprovider.formats.test_formats import SUMMARIES, text

OFFERING = replace(SITE, runtimes=("ENV/GLITE", "APPS/HEP/ATLAS-SITE-LCG", "APPS/FOO-1.2-3"))
TIED = {"APPS/BAR-2.0": "HasBar", "APPS/C++": "CxxVersion", "APPS/BAZ-4": "CxxVersion"}
POOL = summary_of([static("a", HasBar=True, CxxVersion="17"), static("b", system=MAC)], OFFERING, software=TIED)
EVERYWHERE = [("ENV/GLITE", None), ("APPS/HEP/ATLAS-SITE-LCG", None), ("APPS/FOO", "1.2-3")]


def applications(summary):
    (domains,) = NestedSite(summary).tree(GridJobs({}, {}), for_broker=False).values()
    manager = domains["AdminDomain"]["Services"]["ComputingService"]["ComputingManager"]
    return [
        (each["AppName"], each["AppVersion"]) for each in manager["ApplicationEnvironments"]["ApplicationEnvironment"]
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_names_those_of_every_machine_and_those_of_some(name):
    published = text(name, POOL)
    assert all(each in published for each in ("ENV/GLITE", "APPS/HEP/ATLAS-SITE-LCG", "APPS/BAR-2.0", "APPS/C++"))


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"classads"}))
def test_a_site_with_no_pool_publishes_them_too(name):
    assert "ENV/GLITE" in text(name, replace(SUMMARIES["fork-only"], site=OFFERING))


def test_a_version_starts_at_the_first_dash_before_a_digit_as_in_arc():
    assert applications(POOL) == [("APPS/BAR", "2.0"), ("APPS/BAZ", "4"), ("APPS/C++", "17"), *EVERYWHERE]
    assert applications(replace(SUMMARIES["fork-only"], site=OFFERING)) == EVERYWHERE


def test_a_platforms_ad_has_only_what_its_machines_have():
    tags = [ad["GlueHostApplicationSoftwareRunTimeEnvironment"].split(",") for ad in ress.cluster_ads(POOL)]
    assert tags == [["APPS/BAR-2.0", "APPS/BAZ-4", "APPS/C++-17", *OFFERING.runtimes], [*OFFERING.runtimes]]
