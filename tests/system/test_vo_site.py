"""A site that admits a VO: roles, pool accounts and their leases, bans by command, and `check` on one caller."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from tests.lab import need_root, shared_folder, succeeded, wait_until
from tests.lab.gram_wire import State
from tests.lab.guarded_site import GuardedSite
from tests.lab.issuer import Issuer
from tests.lab.needs import need_accounts
from tests.lab.pki import key_for
from tests.lab.rest import Rest
from tests.lab.voms import Vo, proxy_extension

MEMBER, PILOT = "/lab/Role=NULL/Capability=NULL", "/lab/Role=pilot/Capability=NULL"
POOL = "gridpool1", "gridpool2", "gridpool3"  # no other module may use them: a test needs them idle and empty


class VoSite(GuardedSite):
    """Pilots run as gridbob, the VO's other members and its tokens in a pool, and /lab/shared as gridalice."""

    def configure(self):
        self.vo, self.gridmapdir = Vo(self.root), self.folder / "gridmapdir"
        self.vo.install(self.folder / "vomsdir")
        self.gridmapdir.mkdir()
        for path in (self.gridmapdir, *(self.gridmapdir / name for name in POOL)):
            path.touch()
            shutil.chown(path, "gridgate")
        lines = '"/lab/Role=pilot/*" gridbob\n"/lab/shared/*" gridalice\n"/lab/*" .gridpool\n'
        (self.folder / "voms-mapfile").write_text(lines)
        self.settings["security"] = {"voms_dir": "vomsdir", "voms_mapfile": "voms-mapfile", "gridmapdir": "gridmapdir"}
        super().configure()

    def member(self, name, *fqans, **terms):
        return self.vo.proxy(self.root.person(f"O=Lab,CN={name}"), *fqans, **terms)

    def admin(self, *arguments):
        return json.loads(succeeded(self.gridgate("admin", *arguments, "--json")).stdout)


@pytest.fixture(scope="module")
def issuer(credentials):
    with Issuer(credentials) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def spools():
    with shared_folder("spools", mode=0o777) as folder:
        yield folder


@pytest.fixture(scope="module")
def site(credentials, issuer, spools):
    need_root("a site with pool accounts")
    need_accounts(*POOL)
    tokens = issuer.settings(groups={"/lab/shared": "gridalice"}, account=".gridpool", vo="lab")
    with VoSite(credentials, {"tokens": tokens, "gateway": {"spool_dir": f"{spools}/{{account}}"}}) as site:
        yield site


@pytest.fixture
def client(site, start):
    return lambda holder=None, token=None: start(Rest(site, holder and site.user(holder), token))


def account_of(rest):
    id = rest.script("id -un")
    rest.wait(id)
    return id, rest.file(id, "out").decode().strip()


def test_a_job_stays_its_owners_and_in_its_own_account_when_they_change_role(site, client, gate):
    pilot, member = site.member("Pia", PILOT, MEMBER), site.member("Pia", "/lab/shared", MEMBER)
    plain = site.root.person("O=Lab,CN=Pia").proxy()
    id = client(pilot).script("id -un", hold=True)
    assert account_of(client(member))[1] == "gridalice"

    succeeded(site.gridgate("admin", "cancel", id))
    assert "error" not in client(member).order("restart", id)[0]
    assert client(plain).wait(id)["state"] == "done"
    assert client(plain).file(id, "out") == b"gridbob\n"
    client(plain).request("POST", "/api/jobs", {"jobs": []}).expect(403)

    contact = site.wire(pilot).submit(f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")')
    site.wire(member).await_state(contact, State.ACTIVE)
    assert site.wire(plain).renew(contact)["failure-code"] != 0
    assert site.wire(plain).query(contact, "cancel")["failure-code"] == 0
    gate.await_empty()


def test_a_gram_client_cannot_sign_forged_attributes_into_its_jobs_proxy(site):
    person = site.root.person("O=Lab,CN=Fay")
    member = site.vo.proxy(person, "/lab/shared")
    forged = proxy_extension(site.vo.certificate(person, PILOT, key=key_for("forger")))

    class Forger(type(site.wire(member))):
        def _delegate(self, request):
            key = x509.load_der_x509_csr(request).public_key()
            return [member.proxy(key=key, extensions=[forged]).certificate.public_bytes(Encoding.DER)]

    with site.logging("their signature is false"):
        assert Forger(site.user(member), site).request("&(executable=/bin/true)")["status"] != 0


def test_a_lease_is_freed_only_when_its_jobs_and_files_have_gone(site, client, issuer, spools):
    def free(*options):
        return {row["account"]: row["kept_because"] for row in site.admin("leases", "--free", *options)}

    holders = (
        client(site.member("Lea", MEMBER)),
        client(token=issuer.token(sub="a")),
        client(token=issuer.token(sub="A")),
    )
    ids, accounts = zip(*map(account_of, holders), strict=True)
    assert accounts == POOL
    assert [row["holder"] for row in site.admin("leases")] == ["/o=lab/cn=lea", f"{issuer.url},a", f"{issuer.url},A"]
    newcomer = client(site.member("Ned", MEMBER))

    next(site.gridmapdir.glob("%2f*")).unlink()  # as a clean-up script might
    site.restart()
    assert "no free account" in newcomer.request("POST", "/api/jobs", {"jobs": []}).expect(403).message
    assert account_of(holders[0])[1] == "gridpool1"

    kept = spools / "gridpool2" / "results"
    kept.touch()
    shutil.chown(kept, "gridpool2")
    known_hosts = Path("~gridpool3/.condor/known_hosts").expanduser()  # as a job in an HTCondor pool leaves it
    subprocess.run(["install", "-D", os.devnull, known_hosts], user="gridpool3", check=True)
    for rest, id in zip(holders[1:], ids[1:], strict=True):
        rest.order("clean", id)
    wait_until(lambda: [row["has_jobs"] for row in site.admin("leases")] == [True, False, False], "the cleaning")
    assert "used in the last 30 days" in free()["gridpool3"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user="gridpool3") as stray:
        assert free("--idle-days", "0")["gridpool3"] == f"its process {stray.pid} is running"
    assert free("--idle-days", "0") == {
        "gridpool1": "it has jobs",
        "gridpool2": f"it has the file '{kept}'",
        "gridpool3": "",
    }
    assert not known_hosts.exists()
    assert account_of(newcomer)[1] == "gridpool3"
    assert [event["identity"] for event in site.events("lease.freed")] == [f"{issuer.url},A"]


@pytest.mark.parametrize("kind", ["subject", "fqan", "issuer"])
def test_one_command_bans_a_name_and_stops_its_jobs(site, client, issuer, gate, kind):
    name, rest = {
        "subject": ("CN=Eve,O=Lab", client(site.member("Eve", "/lab/shared"))),
        "fqan": ("/lab/shared/bad/*", client(site.member("Val", "/lab/shared", "/lab/shared/bad"))),
        "issuer": (issuer.url, client(token=issuer.token(**{"wlcg.groups": ["/lab/shared"]}))),
    }[kind]
    other = client(site.member("Bystander", "/lab/shared"))
    running, held, spared = (
        rest.script(f"echo clue; {gate.wait}"),
        rest.script("true", hold=True),
        other.script("true", hold=True),
    )
    gate.await_job()

    assert site.admin("ban", name, "--reason", "ticket 7")["stopped"] == 2

    assert not gate.is_occupied()
    assert "is banned" in rest.get("/api/jobs").expect(403).message
    assert [site.job(id)["state"] for id in (running, held, spared)] == ["failed", "failed", "ready"]
    assert [row["reason"] for row in site.admin("ban")] == ["ticket 7"]
    site.admin("ban", "--undo", name)
    assert rest.file(running, "out") == b"clue\n"


def test_a_banned_jobs_files_outlast_their_expiry_a_restart_and_their_owner(site, client, gate):
    pilot, member = site.member("Max", PILOT), site.member("Max", "/lab/shared")
    ended, _ = account_of(client(pilot))
    # An ARC job's stage-out would delete all but its declared outputs.
    script = "echo clue >scratch; sleep 100"
    arc = client(pilot).new(f'&(executable="/bin/sh")(arguments="-c" "{script}")')
    arc_id = (arc[0] if isinstance(arc, list) else arc)["id"]
    wait_until(lambda: list(Path(site.job(arc_id)["files"]).rglob("scratch")), "the ARC job to start")
    # Without the ban, a GRAM job's files are deleted as soon as it ends.
    contact = site.wire(pilot).submit(f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")')
    gate.await_job()
    site.admin("ban", "/lab/Role=pilot")
    site.restart()

    for order in ("clean", "restart"):
        assert "falls under a ban" in client(member).order(order, ended)[0]["error"]["message"]
    client(member).request("PUT", f"/api/jobs/{ended}/files/out", "nothing to see").expect(403)
    client(pilot).get("/api/jobs").expect(403)
    later, _ = account_of(client(member))
    files = Path(site.job(later)["files"])
    client(member).order("clean", later)
    wait_until(lambda: not files.exists(), "another job's files to be deleted")

    assert list(Path(site.job(arc_id)["files"]).rglob("scratch"))
    assert os.listdir(site.job(contact)["files"])
    assert [path.read_text() for path in Path(site.job(ended)["files"]).rglob("out")] == ["gridbob\n"]
    site.admin("ban", "--undo", "/lab/Role=pilot")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["gridalice"], "is not a name"),
        (["https://unknown.example"], "is not in tokens.issuers"),
        (["--undo", "/O=Lab/CN=Nobody"], "has made no ban of"),
    ],
)
def test_a_ban_that_can_match_nobody_is_refused(site, arguments, complaint):
    refused = site.gridgate("admin", "ban", *arguments)
    assert (refused.returncode, complaint in refused.stderr) == (1, True)


def test_check_says_which_rule_matches_a_proxy_or_a_token_or_why_none_does(site, issuer, tmp_path):
    def explained(holder=None, token=None):
        if token:
            (tmp_path / "token").write_text(f"\ufeff{token}\r\n")
        option = ["--token", tmp_path / "token"] if token else ["--proxy", site.user(holder).proxy]
        result = site.gridgate("check", *option)
        assert not result.stderr
        assert result.returncode == ("problem" in result.stdout)
        assert not token or token not in result.stdout
        return result.stdout

    leases = sorted(site.gridmapdir.iterdir())
    site.ban_file.write_text("/O=Lab/CN=Cat\n")
    assert "voms-mapfile, line 1 (/lab/Role=pilot/*) maps to gridbob, in the VO lab" in explained(
        site.member("C", PILOT)
    )
    assert "grid-mapfile, line 4 maps to gridalice" in explained(site.member("Ada", PILOT))
    assert "line 3 (/lab/*) maps to .gridpool" in explained(site.member("C", MEMBER))
    assert "they expired at" in explained(site.member("C", PILOT, seconds=(-900, -800)))
    assert "is banned from this site, by" in explained(site.member("Cat", PILOT))
    stranger = explained(Vo(site.root, "cms").proxy(site.root.person("O=Lab,CN=C"), "/cms"))
    assert "'cms' are ignored" in stranger
    assert "is not in this site's grid-mapfile" in stranger
    assert "groups: /lab/shared maps to gridalice" in explained(token=issuer.token(**{"wlcg.groups": ["/lab/shared"]}))
    assert "is for the audience 'other'" in explained(token=issuer.token(aud="other"))
    assert sorted(site.gridmapdir.iterdir()) == leases


def test_check_covers_the_vos_the_pools_and_the_issuers(site, issuer):
    report = site.gridgate("check").stdout
    for words in ("ok      VOs: lab in", ".gridpool has 3 accounts", f"ok      Tokens: {issuer.url} answers"):
        assert words in report

    strays = site.gridmapdir / "gridpool4", site.gridmapdir / "%2fcn%3dcopied"
    for path in strays:
        path.touch()
    report = site.gridgate("check").stdout
    for path in strays:
        path.unlink()
    assert "linked to no account, such as %2fcn%3dcopied" in report
    assert "there is no account 'gridpool4'" in report
    assert f"To fix: chown -R gridgate {site.gridmapdir}" in report
