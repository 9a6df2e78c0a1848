"""The shares in ARC's `info`, as a pilot factory reads them."""

import pytest
from lxml import etree

from gateway.config import load
from tests.lab import wait_until
from tests.lab.gateway import Gateway
from tests.lab.issuer import Issuer
from tests.lab.rest import ARC, Rest

COUNTS = "RunningJobs", "WaitingJobs", "StagingJobs", "PreLRMSWaitingJobs"
AWAITS_UPLOAD = '&(executable="/bin/true")(inputfiles=("in" ""))(queue="short")'


@pytest.fixture(scope="module")
def issuer(credentials):
    with Issuer(credentials) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def gateway(credentials, issuer):
    settings = {
        "tokens": issuer.settings(account=credentials.alice.account, vo="LHCb"),
        "info": {"vos": ["belle"]},
        "fork": {"max_running": 1},
        "queues": {"short": {"manager": "fork", "max_wall_seconds": 600}},
    }
    with Gateway(credentials, None, settings) as gateway:
        yield gateway


@pytest.fixture
def factory(gateway, issuer):
    with Rest(gateway, token=issuer.token()) as rest:
        yield rest


def service(rest):
    return (
        rest.get(f"{ARC}/info?schema=glue2").expect(200).json["Domains"]["AdminDomain"]["Services"]["ComputingService"]
    )


def counts(rest, name):
    share = next(share for share in service(rest)["ComputingShare"] if share["ID"].endswith(name))
    return tuple(int(share[count]) for count in COUNTS)


def test_each_queue_has_a_share_and_one_for_each_vo_in_json_and_xml(factory):
    shares = {share["Name"]: share for share in service(factory)["ComputingShare"]}
    assert list(shares) == ["fork", "short", "fork_lhcb", "fork_belle", "short_lhcb", "short_belle"]
    assert (shares["short_lhcb"]["MappingQueue"], shares["short_lhcb"]["MaxWallTime"]) == ("short", "600")
    assert [name for name, share in shares.items() if "MappingPolicy" not in share] == ["fork", "short"]
    document = etree.fromstring(factory.get(f"{ARC}/info", Accept="text/xml").body)
    assert [name.text for name in document.iterfind(".//{*}ComputingShare/{*}Name")] == list(shares)


def test_a_factory_sees_each_change_of_its_jobs_at_once_and_after_a_restart(gateway, factory, gate):
    (staging,) = factory.new(AWAITS_UPLOAD)
    assert counts(factory, "short_lhcb") == (0, 0, 1, 0)
    running = factory.script(gate.wait, "(queue=short)")
    factory.wait(running, "running")
    waiting = factory.submit("&(executable=/bin/true)(queue=short)")
    assert counts(factory, "short_lhcb") == counts(factory, ":short") == (1, 0, 1, 1)
    assert counts(factory, "short_belle") == counts(factory, "fork_lhcb") == (0, 0, 0, 0)
    assert [service(factory)[name] for name in ("TotalJobs", *COUNTS)] == ["3", "1", "0", "1", "1"]
    gateway.restart()
    assert counts(factory, "short_lhcb") == (1, 0, 1, 1)
    factory.action("kill", staging["id"])
    gate.open()
    factory.wait(waiting)
    factory.wait(running)
    assert counts(factory, "short_lhcb") == (0, 0, 0, 0)


def test_a_caller_with_no_vo_finds_its_own_jobs_in_a_vos_share_and_nobody_else_does(start, gateway, factory, alice):
    mapped = start(Rest(gateway, alice))
    (job,) = mapped.new(AWAITS_UPLOAD)
    assert counts(mapped, "short_belle") == counts(factory, ":short") == (0, 0, 1, 0)
    assert counts(factory, "short_belle") == (0, 0, 0, 0)
    mapped.action("kill", job["id"])


def test_public_pages_count_the_jobs_but_name_no_user_and_no_unadvertised_vo(start, gateway, factory, issuer):
    (job,) = factory.new(AWAITS_UPLOAD)
    nobody = start(Rest(gateway))
    wait_until(lambda: b"GLUE2ComputingServiceStagingJobs: 1\n" in nobody.get("/info/glue2.ldif").body, "the count")
    for path in ("/", "/info/summary.json", "/info/summary.txt", "/info/glue2.xml", "/info/glue2.ldif"):
        page = nobody.get(path).expect(200).body.decode().lower()
        assert not any(secret in page for secret in ("lhcb", issuer.url, "alice"))
    factory.action("kill", job["id"])


@pytest.mark.parametrize(("setting", "advertised"), [("", ("cms",)), ("vos = []", ()), ("vos = ['ops']", ("ops",))])
def test_a_site_advertises_its_issuers_vos_unless_it_lists_its_own(tmp_path, setting, advertised):
    issuer = "[[tokens.issuers]]\nurl = 'https://issuer.example'\nvo = 'cms'\naccount = 'cms'"
    (tmp_path / "gridgate.toml").write_text(f"[condor]\nenabled = false\n[info]\n{setting}\n{issuer}")
    assert load(tmp_path / "gridgate.toml").info.vos == advertised
