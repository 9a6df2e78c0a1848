"""Machines that the site's requirements shut out are not published."""

import json

import pytest

from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.condor.dumps import parse_dump
from infoprovider.formats import wording
from infoprovider.settings import InfoSettings
from tests.infoprovider.ads import HEAD, LINUX, NOW, SITE, partitioned, static

ADS = [
    *partitioned("a", jobs=[(8, 16384)], Open=True),
    static("b", ClockMin=600, Open="/Expr(Owner =!= undefined)/"),
    static("arm", system=LINUX | {"Arch": "aarch64"}),
]


def dump(requirements):
    return parse_dump(json.dumps(ADS).encode(), InfoSettings(), requirements)


@pytest.mark.parametrize(
    ("requirements", "hosts"),
    [
        ('TARGET.Arch != "aarch64"', {"arm"}),
        ('Machine != "B" && RequestCpus < 4', {"b"}),
        ("TARGET.Open =?= true", {"arm"}),
        ("TARGET.Open", {"arm"}),
        ('Arch != "aarch64" || Owner == "alice"', set()),
        ('Arch != "aarch64" || MY.Project =?= "arm"', set()),
        ('Arch != "aarch64" || stringListMember(Owner, "alice,bob") =?= true', set()),
        ("Project =?= 1", set()),
        ("TARGET.Memory >= 1024", set()),
        ("time() < 0", set()),
        ("CurrentTime < 0", set()),
        ("TARGET.ClockMin > 1080", set()),
        ('Arch != "aarch64" && time() > 0', {"arm"}),
        (r'regexp("^\w$", TARGET.Machine)', {"arm"}),
        (r"Arch != \"aarch64\"", {"arm"}),
        ("a ==", set()),
    ],
)
def test_a_machine_is_shut_out_only_if_no_job_could_ever_have_it(requirements, hosts):
    assert dump(requirements).shut_out == hosts


def test_a_machine_that_is_shut_out_is_in_no_figure():
    summary = summarise(dump('TARGET.Arch != "aarch64"'), HEAD, Setup(SITE), NOW)
    assert ([each.name for each in summary.platforms], summary.cores.total) == (["almalinux9-x86_64"], 9)
    assert wording.omissions(summary) == "Not counted: 1 machine that the site's requirements shut out."
