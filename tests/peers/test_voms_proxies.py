"""Proxies that VOMS's own tools have made, at both front ends. The VOMS library is the judge."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gateway.config import load
from gateway.security.proxies import Credential
from gateway.security.rules import read_rules
from tests import lab
from tests.lab import Gateway, shared_folder, succeeded, wait_until
from tests.lab.gram_wire import GramWire, delegate
from tests.lab.needs import need_programs
from tests.lab.pki import Holder
from tests.lab.rest import ARC, Rest, signed_chain
from tests.lab.voms import Vo, targets

MEMBER, PILOT = "/lab/Role=NULL/Capability=NULL", "/lab/Role=pilot/Capability=NULL"
GOOD = {
    "member": [MEMBER],
    "pilot": [PILOT, MEMBER],
    "analysis": ["/lab/analysis/Role=NULL/Capability=NULL", MEMBER],
    "two-vos": ["/other.example/Role=NULL/Capability=NULL", MEMBER],
    "new-format": [MEMBER],
    "limited": [PILOT, MEMBER],
    "delegated": [PILOT, MEMBER],
    "replaced": [MEMBER],
    "second-chain": [MEMBER],
}
BAD = {
    "expired": "they expired at",
    "future": "not valid before",
    "signature": "signature is false",
    "unknown-vo": "has no attributes of a VO that the site knows",
    "wrong-signer": "which is not in lab/voms.lab.example.lsc",
    "untrusted-ca": "their signer is not trusted",
    "other-holder": "issued for another certificate",
    "foreign-fqan": "belongs to another VO",
    "other-target": "meant only for 'elsewhere.example'",
    "critical": "unknown critical extension",
    "truncated": "cannot be read",
}
# Prints the proxies whose attributes verify. voms-proxy-info is no judge: it also shows forged ones.
JUDGE = """
import ctypes, os, sys
voms = ctypes.CDLL("libvomsapi.so.1")
voms.VOMS_Init.restype = ctypes.c_void_p
for os.environ["X509_USER_PROXY"] in sys.argv[1:]:
    if voms.VOMS_RetrieveFromProxy(0, ctypes.c_void_p(voms.VOMS_Init(None, None)), ctypes.byref(ctypes.c_int())):
        print(os.environ["X509_USER_PROXY"])
"""


@pytest.fixture(scope="module")
def folder(credentials):
    need_programs("voms-proxy-fake")
    with shared_folder("voms") as folder:
        given = shutil.copytree(credentials.ca_dir, folder / "given/certificates").parent
        shutil.copy(credentials.authority.cert, given / "ca.pem")
        shutil.copy(credentials.authority.key, given / "cakey.pem")
        for name, user in (("gridalice", credentials.alice), ("gridbob", credentials.carol)):
            (given / name).mkdir()
            for file, source in (("usercert", user.cert), ("userkey", user.key), ("proxy", user.proxy)):
                shutil.copy(source, given / name / f"{file}.pem")
        script = Path(lab.__file__).with_name("voms-proxies")
        succeeded(subprocess.run([script, folder, given], capture_output=True, text=True))
        yield folder


@pytest.fixture(scope="module")
def gateway(credentials, folder):
    """Its grid-mapfile has only Dora, so all others get in by their attributes or not at all."""
    account = credentials.alice.account
    (folder / "grid-mapfile").write_text(f'"/O=Lab/CN=User Dora" {account}\n')
    (folder / "voms-mapfile").write_text(f'"/lab/*" {account}\n')
    security = {name.replace("-", "_"): folder / name for name in ("grid-mapfile", "voms-mapfile")}
    with Gateway(credentials, None, {"security": security | {"voms_dir": folder / "vomsdir"}}) as gateway:
        yield gateway


@pytest.fixture
def user(alice, folder):
    return lambda name: replace(alice, proxy=folder / f"{name}.pem")


def accepted_by_library(folder, proxies):
    environment = os.environ | {"X509_CERT_DIR": f"{folder}/certificates", "X509_VOMS_DIR": f"{folder}/vomsdir"}
    judged = subprocess.run([sys.executable, "-c", JUDGE, *proxies], env=environment, capture_output=True, text=True)
    return list(map(Path, succeeded(judged).stdout.splitlines()))


def test_the_voms_library_agrees_on_which_proxies_are_good(folder):
    proxies = sorted(folder.glob("[gb]*d/*.pem"))
    assert sorted(path.stem for path in proxies) == sorted([*GOOD, *BAD])
    assert accepted_by_library(folder, proxies) == sorted(folder.glob("good/*.pem"))


def test_the_voms_library_accepts_the_attributes_that_the_quick_tests_make(tmp_path):
    need_programs("voms-proxy-fake")
    root = Holder.root()
    vo, ada = Vo(root), root.person("O=Lab,CN=Ada")
    (tmp_path / "certificates").mkdir()
    root.install(tmp_path / "certificates")
    vo.install(tmp_path / "vomsdir")
    good, elsewhere = vo.proxy(ada, PILOT), vo.proxy(ada, PILOT, extensions=[targets("elsewhere.example")])
    proxies = [holder.as_user(tmp_path, None).proxy for holder in (good, elsewhere)]
    assert accepted_by_library(tmp_path, proxies) == proxies[:1]


@pytest.mark.parametrize("name", GOOD)
def test_a_good_proxy_gets_in_at_both_front_ends(gateway, user, name):
    with Rest(gateway, user(f"good/{name}")) as rest:
        rest.get("/api/jobs").expect(200)
    assert GramWire(user(f"good/{name}"), gateway).ping().http_status == (403 if name == "limited" else 200)


@pytest.mark.parametrize("name", GOOD)
def test_a_good_proxy_has_the_attributes_that_it_was_given(gateway, user, name):
    rules = read_rules(load(gateway.config))
    chain = Credential.from_pem(user(f"good/{name}").proxy.read_bytes()).chain
    assert list(rules.principal(rules.trust.identify(chain)).fqans) == GOOD[name]


@pytest.mark.parametrize(("name", "reason"), BAD.items())
def test_a_bad_proxy_is_refused_at_both_front_ends_with_the_reason(gateway, user, name, reason):
    with Rest(gateway, user(f"bad/{name}")) as rest:
        assert reason in rest.request("POST", "/api/jobs", {"jobs": []}).expect(403).message
    assert GramWire(user(f"bad/{name}"), gateway).request("&(executable=/bin/true)").http_status == 403
    refused = gateway.events("access.refused")[-1]
    assert (refused["door"], reason in refused["reason"]) == ("gram", True)


def test_a_forged_proxy_cannot_be_delegated_or_renew_a_job(gateway, user, gate):
    member, forged = user("good/member"), user("bad/signature")
    with Rest(gateway, member) as rest:
        for id in (None, rest.delegate()):
            id, key = rest.offer(id)
            reply = rest.request("PUT", f"{ARC}/delegations/{id}", signed_chain(forged, key))
            assert "signature is false" in reply.expect(403).message

    class Forger(GramWire):
        def _delegate(self, request):
            return delegate(forged, request)

    job = GramWire(member, gateway).submit(f'&(executable=/bin/sh)(arguments=-c "{gate.wait}")')
    assert Forger(member, gateway).renew(job)["failure-code"] != 0
    assert GramWire(user("good/pilot"), gateway).renew(job)["failure-code"] == 0


def test_globus_runs_a_job_with_a_voms_proxy(gateway, user, alice):
    ran = user("good/pilot").run("globus-job-run", f"localhost:{gateway.gram_port}", "/usr/bin/id", "-un")
    assert succeeded(ran).stdout.strip() == alice.account
    assert wait_until(lambda: gateway.events("job.ended"), "the job's end")[-1]["vo"] == "lab"
