"""Owners who come back to their jobs with another role or credential, and pools with no free account."""

import json
import os
import shutil
import tomllib
from contextlib import ExitStack

import pytest
import tomli_w
from click.testing import CliRunner

from gateway.cli import main
from gateway.config import load
from gateway.security import access
from gateway.security.accounts import own_account
from gateway.server.jobs.job import MAX_CREDENTIALS
from infoprovider.support.values import replace
from tests.lab.gram_wire import GramWire, State
from tests.lab.issuer import AUDIENCE, SigningKey
from tests.lab.pki import Holder
from tests.lab.rest import Rest
from tests.lab.voms import Vo

ISSUER = "https://issuer.example"
PILOT, MEMBER = "/lab/Role=pilot", "/lab"


class Site:
    """Pilots run as `pilot`, and the VO's other members in the pool .lab, which has no accounts at first."""

    def __init__(self, gateway, cleanup):
        self.gateway, self._cleanup, self.folder = gateway, cleanup, gateway.config_file.parent
        self.root, self.key = Holder.root(), SigningKey()
        self.ca_dir = shutil.copytree(gateway.config.security.ca_dir, self.folder / "certificates")
        self.root.install(self.ca_dir)
        self.vo = Vo(self.root)
        self.vo.install(self.folder / "vomsdir")
        (self.folder / "gridmapdir").mkdir()
        (self.folder / "voms-mapfile").write_text(f'"{PILOT}" pilot\n"/lab/*" .lab\n')
        (self.folder / "keys").write_text(json.dumps({"keys": [self.key.jwk]}))
        tables = tomllib.loads(gateway.config_file.read_text())
        tables["security"] |= {"ca_dir": "certificates", "voms_dir": "vomsdir", "voms_mapfile": "voms-mapfile"}
        tables["security"]["gridmapdir"] = "gridmapdir"
        issuer = {"url": ISSUER, "keys_file": "keys", "groups": {"/lab/pilot": "pilot", "/lab": ".lab"}}
        tables["tokens"] = {"issuers": [issuer], "audiences": [AUDIENCE]}
        gateway.config_file.write_text(tomli_w.dumps(tables))
        gateway.stop()
        gateway.launcher.config = load(gateway.config_file)
        gateway.start()

    def user(self, *fqans):
        """Pia, with a new certificate."""
        return self.vo.proxy(self.root.person("O=Lab,CN=Pia"), *fqans).as_user(self.folder, self.ca_dir)

    def with_proxy(self, *fqans):
        return self._cleanup.enter_context(Rest(self.gateway, self.user(*fqans)))

    def with_token(self, jti, *groups):
        token = self.key.token(ISSUER, jti=jti, **{"wlcg.groups": groups})
        return self._cleanup.enter_context(Rest(self.gateway, token=token))

    def wire(self, *fqans):
        return GramWire(self.user(*fqans), self.gateway)

    def run(self, *arguments):
        result = CliRunner().invoke(main, ["admin", *arguments, "--config", str(self.gateway.config_file)])
        assert result.exit_code == 0, result.output
        return result.stdout

    def admin(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def failed_job(self, rest, rsl=""):
        id = rest.script("echo old", rsl, hold=True)
        self.run("cancel", id)
        return id


@pytest.fixture
def site(local_gateway, monkeypatch):
    monkeypatch.setattr(access, "job_account", lambda name, _: replace(own_account(), name=name))
    with ExitStack() as cleanup:
        yield Site(local_gateway, cleanup)


@pytest.fixture(params=["proxy", "token"])
def pilot_and_member(site, request):
    if request.param == "proxy":
        return site.with_proxy(PILOT, MEMBER), site.with_proxy(MEMBER)
    return site.with_token("one", "/lab/pilot"), site.with_token("two", "/lab")


def test_without_the_role_a_job_can_be_run_again_but_not_given_new_code(site, pilot_and_member):
    pilot, member = pilot_and_member
    (site.folder / "gridmapdir/lab001").touch()
    id = site.failed_job(pilot)

    for path in (f"/api/jobs/{id}/files/job.sh", f"/arex/rest/1.0/jobs/{id}/session/job.sh"):
        assert "may not use the account pilot" in member.request("PUT", path, "echo new").expect(403).message
    assert "error" not in member.order("restart", id)[0]

    member.wait(id, "done")
    assert member.file(id, "out") == b"old\n"
    assert [trace["account"] for trace in site.admin("trace", id)] == ["pilot", "pilot"]
    pilot.request("PUT", f"/api/jobs/{id}/files/job.sh", "echo new").expect(200)


def test_without_the_role_a_restart_cannot_fetch_inputs_again(site, pilot_and_member):
    pilot, member = pilot_and_member
    id = pilot.submit(f"&(executable=/bin/true)(file_stage_in=(file://{site.folder}/later input))")
    pilot.wait(id, "failed")
    (site.folder / "later").touch()
    assert "would fetch its inputs again" in member.order("restart", id)[0]["error"]["message"]
    assert "error" not in pilot.order("restart", id)[0]
    pilot.wait(id, "done")


def test_without_the_role_gram_can_restart_a_job_but_not_amend_it(site, gate, workdir):
    pilot, member = site.wire(PILOT, MEMBER), site.wire(MEMBER)
    contact = pilot.submit(f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")')
    gate.await_job()
    for amendment in (f"(stdout={workdir}/.bashrc)", f"(stderr={workdir}/.bashrc)"):
        assert b"would change its files" in member.request(f'&(restart="{contact}"){amendment}').body
    assert member.query(contact, f"signal 7 &(stdout={workdir}/.bashrc)")["failure-code"] != 0
    assert member.request(f'&(restart="{contact}")')["status"] == 0
    assert pilot.request(f'&(restart="{contact}")(stdout={workdir}/out)')["status"] == 0
    gate.open()
    member.await_state(contact, State.DONE)


def test_reading_and_cancelling_need_no_lease(site, pilot_and_member):
    pilot, member = pilot_and_member
    id = pilot.script("true", hold=True)
    assert "no free account" in member.request("POST", "/api/jobs", {"jobs": []}).expect(403).message
    assert "error" not in member.order("cancel", id)[0]

    (site.folder / "gridmapdir/lab001").touch()
    assert member.wait(id)["state"] == "cancelled"
    member.get("/api/jobs").expect(200)
    assert site.admin("leases") == []


def test_a_gram_client_can_ping_and_cancel_when_the_pool_is_full(site, gate):
    pilot, member = site.wire(PILOT, MEMBER), site.wire(MEMBER)
    contact = pilot.submit(f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")')
    assert b"no free account" in member.request("&(executable=/bin/true)").body
    assert member.ping().http_status == 200
    assert member.query(contact, "cancel")["failure-code"] == 0


def test_a_token_that_has_lost_all_its_groups_can_only_read_and_cancel_its_jobs(site):
    outsider = site.with_token("two")
    outsider.get("/api/jobs").expect(403)
    id = site.with_token("one", "/lab/pilot").script("true", hold=True)
    outsider.request("POST", "/api/actions/release", {"ids": [id]}).expect(403)
    assert "error" not in outsider.order("cancel", id)[0]
    assert outsider.wait(id)["state"] == "cancelled"


def test_a_rerun_is_traced_with_its_own_credential_and_with_all_that_acted_on_the_job(site):
    id = site.failed_job(site.with_token("one", "/lab/pilot"))
    site.with_token("two", "/lab/pilot").request("PUT", f"/api/jobs/{id}/files/input", "data").expect(200)
    assert [trace["id"] for trace in site.admin("trace", "--credential", "two")] == [id]
    third = site.with_token("three", "/lab/pilot")
    third.order("restart", id)
    third.wait(id, "done")

    first, second = site.admin("trace", id)
    assert (first["token"]["id"], second["token"]["id"]) == ("one", "three")
    uses = [(use["action"], use["token"]["id"], use["address"]) for use in second["credentials"]]
    assert uses == [("submit", "one", "127.0.0.1"), ("upload", "two", "127.0.0.1"), ("restart", "three", "127.0.0.1")]
    assert [event["credential"] for event in site.admin("events") if event["event"] == "job.restarted"] == ["three"]
    assert "from 127.0.0.1: token two, /lab/pilot" in site.run("trace", id)


def test_a_gram_restart_with_a_new_certificate_leaves_both_in_the_trace(site, gate):
    old, new = site.wire(PILOT), site.wire(PILOT)
    contact = old.submit(f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")')
    (before,) = site.admin("trace")
    assert new.request(f'&(restart="{contact}")')["status"] == 0
    gate.open()
    new.await_state(contact, State.DONE)

    (after,) = site.admin("trace")
    assert after["certificates"] == before["certificates"]
    serials = {use["certificates"][0]["serial"] for use in after["credentials"]}
    assert [site.admin("trace", "--credential", serial) for serial in serials] == [[after], [after]]


def test_a_job_keeps_its_first_and_its_last_credentials(site):
    id = site.with_token("0", "/lab/pilot").script("true", hold=True)
    for number in range(1, MAX_CREDENTIALS + 5):
        rest = site.with_token(str(number), "/lab/pilot")
        rest.order("hold", id)
        rest.order("hold", id)
    (trace,) = site.admin("trace")
    assert [int(use["token"]["id"]) for use in trace["credentials"]] == [*range(10), *range(15, 25)]


def test_an_owner_gets_another_lease_while_a_ban_keeps_their_jobs_in_the_first(site):
    def account(rest):
        return site.admin("show", rest.wait(rest.script("true"))["id"])["account"]

    for name in ("lab001", "lab002"):
        (site.folder / "gridmapdir" / name).touch()
    member = site.with_proxy(MEMBER)
    earlier = site.failed_job(member)
    assert account(site.with_proxy("/lab/bad", MEMBER)) == "lab001"
    site.run("ban", "/lab/bad/*")

    assert account(member) == "lab002"
    assert "may not use the account lab001" in member.order("restart", earlier)[0]["error"]["message"]
    site.run("ban", "--undo", "/lab/bad/*")
    assert account(member) == "lab001"


def test_an_owner_is_refused_a_named_account_while_a_ban_keeps_their_jobs_there(site):
    site.failed_job(site.with_proxy(PILOT, "/lab/bad"))
    site.run("ban", "/lab/bad/*")
    assert "while a ban keeps" in site.with_proxy(PILOT).request("POST", "/api/jobs", {"jobs": []}).expect(403).message
    assert b"while a ban keeps" in site.wire(PILOT).request("&(executable=/bin/true)").body
    assert site.with_token("other", "/lab/pilot").script("true", hold=True)


@pytest.mark.parametrize("known_by", ["trace", "lease"])
def test_a_mistyped_ban_is_refused_or_gets_a_warning(site, known_by):
    def ban(name):
        return CliRunner().invoke(main, ["admin", "ban", name, "--config", str(site.gateway.config_file)])

    (site.folder / "gridmapdir/lab001").touch()
    if known_by == "trace":
        site.failed_job(site.with_proxy(PILOT, "/lab/a"))
    else:
        os.link(site.folder / "gridmapdir/lab001", site.folder / "gridmapdir/%2fo%3dlab%2fcn%3dpia")

    assert "the name of a proxy" in ban("/O=Lab/CN=Pia/CN=123456789").stderr
    assert "an account follows the name" in ban("/O=Lab/CN=Pia lab001").stderr
    assert site.admin("ban") == []
    for name in ("/O=Lab/CN=Pai", "/O=Lba/*", "/lab/Role=pilto", f"{ISSUER},nobody"):
        assert "check its spelling" in ban(name).stderr
    for name in ("CN=Pia,O=Lab", "/O=Lab/CN=P*", "/O=Lab/CN=Root", PILOT, ISSUER):
        assert (ban(name).exit_code, ban(name).stderr) == (0, "")
    assert bool(ban("/lab/a").stderr) == (known_by == "lease")


def test_why_does_not_wait_for_an_agent_that_hangs(site, monkeypatch):
    monkeypatch.setattr("gateway.server.jobs.explainer._EXPLAIN_SECONDS", 0.05)
    pilot = site.with_proxy(PILOT)
    id = pilot.submit("&(executable=/bin/true)", hold=True)
    monkeypatch.setattr("gateway.agent.agent.Agent.receive", lambda *_: None)
    pilot.order("release", id)
    assert "is slow to say more" in site.admin("show", id)["why"]
