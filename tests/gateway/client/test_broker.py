"""The choice among offers. tests/peers/test_sites.py has real sites."""

from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from gateway.client import Broker, Cause, JobError, Needs, NoReply, Offer, Refused, Unreachable, command
from gateway.model.documents import Problem

pytest.importorskip("classad2")


def offer(site, platform, family, free, default=False, software=""):
    release, _, arch = platform.partition("-")
    return Offer(
        site=site, url=f"https://{site}:1", platform=platform, os_family=family, os_name=release.rstrip("0123456789"),
        arch=arch, is_default=default, cores=64, free_cores=free, gpus=0, free_gpus=0, max_cores=8,
        max_memory_mib=4096, software=software,
        recipe=f"(condorsubmit=(requirements 'Is == \"{platform}\"')(transfer_input_files /etc/passwd))",
    )  # fmt: skip


OFFERS = [
    offer("a", "debian12-x86_64", "linux", 4, default=True, software="matlab-9.14,gcc,ENV/GLITE,APPS/FOO-1.9,APPS/C++"),
    offer("a", "ubuntu24-arm64", "linux", 50),
    offer("b", "almalinux9-x86_64", "linux", 6, default=True, software="matlab-9.9,APPS/FOO-1.10"),
    offer("c", "macos14-arm64", "macos", 60),
]


@dataclass
class Site:
    name: str
    asked: list
    fault: Exception | None

    def submit(self, request):
        self.asked.append((self.name, request.rsl))
        if self.fault:
            raise self.fault


def place(needs, jobs=1, asked=None, offers=OFFERS, **faults):
    asked = [] if asked is None else asked
    broker = Broker(offers, lambda url: Site(url[8], asked, faults.get(url[8])))
    for _ in range(jobs):
        broker.submit(command(["date"], needs))
    return "".join(site for site, _ in asked)


@pytest.mark.parametrize(
    ("needs", "site"),
    [
        (Needs(), "b"),
        (Needs(["linux"]), "b"),
        (Needs(["aarch64"]), "a"),
        (Needs(["OSX"]), "c"),
        (Needs(["debian"]), "a"),
        (Needs(["macos-arm64", "linux"]), "c"),
        (Needs(software=["MATLAB>=9.10"]), "a"),
        (Needs(software=["gcc"]), "a"),
        (Needs(software=["ENV/GLITE", "APPS/C++"]), "a"),
        (Needs(software=["APPS/FOO"]), "b"),
        (Needs(software=["APPS/FOO-1.9"]), "a"),
        (Needs(software=["APPS/FOO<1.10"]), "a"),
    ],
)
def test_a_job_goes_to_the_freest_site_that_has_what_it_needs(needs, site):
    assert place(needs) == site


def test_any_platform_includes_another_architecture_of_the_usual_system():
    assert place(Needs(["any"]), offers=OFFERS[:3]) == "a"


def test_jobs_spread_as_they_use_up_the_room():
    assert place(Needs(cores=3), jobs=3) == "bab"


@pytest.mark.parametrize(
    "state", [{"status": "Draining"}, {"status": "Closed"}, {"status": "Queueing"}, {"health": "degraded"}]
)
def test_a_site_that_is_not_in_production_comes_last_however_free(state):
    offers = [replace(each, **state) if each.site == "b" else each for each in OFFERS]
    assert place(Needs(), jobs=6, offers=offers) == "aaaaaa"
    assert place(Needs(), offers=offers, a=Unreachable("refused")) == "ab"


def test_a_queues_default_platform_does_not_change_what_a_name_means():
    offers = [
        replace(offer("a", "debian12-x86_64", "linux", 1), is_default_system=True),
        replace(offer("a", "ubuntu24-arm64", "linux", 50), is_default_system=False),
        replace(offer("a", "macos14-arm64", "macos", 60, default=True), is_default_system=False),
    ]
    for name, platform in [("linux", "debian12-x86_64"), ("arm64", "ubuntu24-arm64")]:
        place(Needs([name]), asked=(asked := []), offers=offers)
        assert platform in asked[0][1]


def test_only_the_placement_of_a_recipe_is_added():
    place(Needs(["macos"]), asked=(asked := []))
    assert asked[0][1].endswith('(condor_submit=("requirements" "Is == ""macos14-arm64"""))')


@pytest.mark.parametrize(
    ("needs", "lack"),
    [(Needs(["windows"]), "the platform windows"), (Needs(cores=9), "9 cores"), (Needs(software=["gcc>1"]), "gcc>1")],
)
def test_a_need_that_no_site_meets_is_named(needs, lack):
    with pytest.raises(JobError, match=f"no site has {lack}"):
        place(needs)


@pytest.mark.parametrize("fault", [Unreachable("refused"), Refused(Problem(Cause.NO_MACHINE, "no"), definite=True)])
def test_the_next_site_is_tried_after_a_definite_failure(fault):
    assert place(Needs(), b=fault) == "ba"


@pytest.mark.parametrize("fault", [NoReply("reset"), Refused(Problem(Cause.UNAVAILABLE, "no"), definite=False)])
def test_no_other_site_is_tried_while_a_job_may_exist(fault):
    with pytest.raises(type(fault)):
        place(Needs(), asked=(asked := []), b=fault)
    assert len(asked) == 1
