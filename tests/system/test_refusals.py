"""Whom the GRAM front end turns away, and that it follows its files without a restart. Each refusal is in the log."""

import socket
import ssl
from contextlib import suppress
from dataclasses import replace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from tests.lab import Gateway, GramClient, need_programs, need_root, shell, succeeded, wait_until
from tests.lab.gram_wire import Connection, GramWire, State, job_request, post
from tests.lab.guarded_site import GuardedSite
from tests.lab.pki import INDEPENDENT, LIMITED, UNKNOWN, Holder, key_for

ADA = "O=Lab,CN=Ada"
TRUE = "&(executable=/bin/true)"
NO_JOB_TO_RESTART, NO_SUCH_JOB, NOT_YOURS = 121, 156, 162
TLS = ssl.TLSVersion


@pytest.fixture(scope="module")
def site(credentials):
    with GuardedSite(credentials) as site:
        yield site


def is_let_in(site, holder):
    return site.wire(holder).ping().http_status == 200


def await_refusal(site, holder, reason):
    wait_until(lambda: not is_let_in(site, holder), "the refusal")
    with site.logging(reason):
        assert not is_let_in(site, holder)


@pytest.mark.parametrize("tls", [TLS.TLSv1_2, TLS.TLSv1_3])
def test_a_job_runs_over_either_version_of_tls(site, tls):
    ada = replace(site.wire(site.root.person(ADA).proxy()), tls=tls)
    assert ada.await_state(ada.submit(TRUE), State.DONE)["exit-code"] == 0


@pytest.mark.parametrize("version", ["-tls1", "-tls1_1"])
def test_older_versions_of_tls_are_refused(site, alice, version):
    options = ["-connect", f"127.0.0.1:{site.gram_port}", version, "-cipher", "ALL:@SECLEVEL=0"]
    with site.logging("unsupported protocol"):
        assert "alert protocol version" in alice.run("openssl", "s_client", *options).stderr


def test_a_caller_with_no_certificate_is_forbidden(site):
    context = ssl.create_default_context(capath=site.ca_dir)
    context.check_hostname = False
    with site.logging("no certificate was shown"), Connection(site.gram_port, context) as connection:
        assert connection.read(1) == b"\0"
        assert connection.ask(b"0" + post("ping/jobmanager")).http_status == 403


REFUSED = {
    "has expired": lambda root: root.person(ADA).proxy(days=(-2, -1)),
    "is not yet valid": lambda root: root.person(ADA, days=(1, 2)).proxy(),
    "unable to get local issuer": lambda _: Holder.root("O=Lab,CN=Rogue").person(ADA).proxy(),
    "does not let it sign /O=Else": lambda root: root.person("O=Else,CN=Ada").proxy(),
    "proxy subject name violation": lambda root: root.person("O=Lab,CN=Eve").proxy(subject=f"{ADA},CN=1"),
    "proxy path length": lambda root: root.person(ADA).proxy(path_length=0).proxy(),
    "policy 1.3.6.1.5.5.7.21.2": lambda root: root.person(ADA).proxy(INDEPENDENT),
    "policy 1.2.3.4": lambda root: root.person(ADA).proxy(UNKNOWN),
}
FORBIDDEN = {
    "limited": (lambda root: root.person(ADA).proxy(LIMITED), "a limited proxy may not start jobs"),
    "full from limited": (lambda root: root.person(ADA).proxy(LIMITED).proxy(), "a limited proxy may not start jobs"),
    "unmapped": (lambda root: root.person("O=Lab,CN=Eve").proxy(), "/O=Lab/CN=Eve is not in this site's grid-mapfile"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_faulty_chain_is_forbidden(site, reason):
    with site.logging(reason):
        assert site.wire(REFUSED[reason](site.root)).request(TRUE).http_status == 403


def test_globusrun_tells_someone_from_another_authority_that_they_are_refused(site, credentials):
    stranger = GramClient(credentials.untrusted, site)
    assert "authentication with the remote server failed" in stranger.globusrun("-a").stdout
    assert "(error code 7)" in stranger.globusrun("-b", TRUE).stderr


@pytest.mark.parametrize("caller", FORBIDDEN)
def test_a_true_identity_with_no_right_to_start_jobs_is_forbidden(site, caller):
    make, reason = FORBIDDEN[caller]
    with site.logging(reason):
        assert site.wire(make(site.root)).request(TRUE).http_status == 403


@pytest.mark.parametrize("account", ["root", "daemon", "nobody", "gridgate", "missing"])
def test_a_mapping_to_an_account_that_is_no_user_s_is_forbidden(site, account):
    need_root("a site's accounts")
    with site.logging("there is no account" if account == "missing" else f"{account} is a system account"):
        assert site.wire(site.root.person(f"O=Lab,CN=As {account}").proxy()).request(TRUE).http_status == 403


def test_the_gateway_s_account_is_forbidden_even_if_it_is_an_ordinary_one(start, credentials, bob):
    gateway = start(Gateway(credentials, settings={"gateway": {"user": bob.account}}))
    assert GramWire(bob, gateway).request(TRUE).http_status == 403
    assert "the gateway's own account" in gateway.log()


def test_a_caller_may_ask_for_any_of_their_accounts_and_no_other(site, alice, bob):
    both = GramClient(site.user(site.root.person("O=Lab,CN=Both").proxy()), site)
    assert both.job_run("/usr/bin/whoami").stdout == f"{alice.account}\n"
    assert both.job_run("/usr/bin/whoami", service=f"fork@{bob.account}").stdout == f"{bob.account}\n"
    for account in (bob.account, "root"):
        with site.logging(f"may not use the account {account}"):
            assert GramWire(alice, site).request(TRUE, f"fork@{account}").http_status == 403


@pytest.mark.parametrize("forgery", ["another's", "for another key"])
def test_a_delegated_certificate_must_be_the_caller_s_for_the_key_offered(site, forgery):
    ada, eve = site.root.person(ADA).proxy(), site.root.person("O=Lab,CN=Eve").proxy()
    with site.logging("access.refused"), site.wire(ada).connect(site.gram_port) as connection:
        connection.read(1)
        connection.write(b"D")
        header = connection.read(4)
        key = x509.load_der_x509_csr(header + connection.read(int.from_bytes(header[2:]))).public_key()
        signed = eve.proxy(key=key) if forgery == "another's" else ada.proxy()
        reply = connection.ask(signed.certificate.public_bytes(Encoding.DER) + job_request(TRUE))
    assert reply["status"] != 0
    assert "job-manager-url" not in reply.fields


def test_a_job_is_closed_to_another_identity_in_the_same_account(site, credentials):
    alice, carol = GramWire(credentials.alice, site), GramWire(credentials.carol, site)
    job, own = alice.submit("&(executable=/bin/sleep)(arguments=60)"), carol.submit(TRUE)
    on_her_own_port = "/".join(own.split("/")[:3] + job.split("/")[3:])
    for command in ("status", "cancel", "signal 9", "register 255 https://localhost:1/", "renew"):
        with site.logging("the job contact is another identity's"):
            assert carol.query(job, command)["failure-code"] == NOT_YOURS
        assert carol.query(on_her_own_port, command).codes[:2] == (State.UNKNOWN, NO_SUCH_JOB)
    assert carol.request(f"&(restart={job})")["status"] == NO_JOB_TO_RESTART
    alice.await_state(job, State.ACTIVE)
    assert alice.query(job, "cancel")["failure-code"] == 0


def test_a_limited_proxy_may_ask_about_a_job_but_not_change_it(site, gate, workdir):
    ada = site.root.person(ADA).proxy()
    owner, limited = site.wire(ada), site.wire(ada.proxy(LIMITED).proxy())
    job = owner.submit(shell(f"{gate.wait}; echo secret") + f"(stdout={workdir}/out)")
    owner.await_state(job, State.ACTIVE)
    redirection = f"(stdout={workdir}/stolen)"
    listener = "https://localhost:1/"
    changes = [f"signal 7 &{redirection}", f"register 255 {listener}", f"unregister {listener}", "cancel", "renew"]
    for command in (*changes, "signal 1 x", "signal 2 x", "signal 9", "signal 10"):
        with site.logging("a limited proxy may ask about a job, but not change it"):
            assert limited.query(job, command)["failure-code"] == NOT_YOURS
    assert limited.request(f"&(restart={job}){redirection}").http_status == 403
    assert site.user(ada.proxy(LIMITED)).run("globusrun", "-status", job).stdout == "ACTIVE\n"
    gate.open()
    limited.await_state(job, State.DONE)
    assert limited.query(job, "signal 8 7")["failure-code"] == 0
    assert not (workdir / "stolen").exists()


def test_a_stdio_update_uses_the_jobs_account(site, bob, gate, workdir):
    both = site.wire(site.root.person("O=Lab,CN=Both").proxy())
    job = both.submit(shell(f"{gate.wait}; echo out") + f"(stdout={workdir}/first)", f"fork@{bob.account}")
    both.await_state(job, State.ACTIVE)
    assert both.query(job, f"signal 7 &(stdout={workdir}/$(LOGNAME))")["failure-code"] == 0
    gate.open()
    both.await_state(job, State.DONE)
    assert (workdir / bob.account).read_text() == "out\n"


def test_a_restart_uses_the_jobs_account_and_is_refused_once_that_is_taken_away(site, alice, bob, gate, workdir):
    site.map("/O=Lab/CN=Two", f"{alice.account},{bob.account}")
    two, service = site.wire(site.root.person("O=Lab,CN=Two").proxy()), f"jobmanager@{bob.account}"
    wait_until(lambda: two.ping(service).http_status == 200, "the new mapping")
    job = two.submit(shell(f"{gate.wait}; echo out") + f"(stdout={workdir}/first)", f"fork@{bob.account}")
    two.await_state(job, State.ACTIVE)
    two.submit(f"&(restart={job})(stdout={workdir}/$(LOGNAME))")
    gate.open()
    two.await_state(job, State.DONE)
    assert (workdir / bob.account).read_text() == "out\n"

    site.mapfile.write_text(
        site.mapfile.read_text().replace(f'Two" {alice.account},{bob.account}', f'Two" {alice.account}')
    )
    wait_until(lambda: two.ping(service).http_status == 403, "the account to be taken away")
    assert b"may not use the account" in two.request(f"&(restart={job})").body


def test_a_second_account_works_while_the_first_does_not(site, bob):
    site.map("/O=Lab/CN=Moved", f"missing,{bob.account}")
    moved = site.wire(site.root.person("O=Lab,CN=Moved").proxy())
    wait_until(lambda: moved.ping(f"jobmanager@{bob.account}").http_status == 200, "the new mapping")
    assert moved.await_state(moved.submit(TRUE, f"fork@{bob.account}"), State.DONE)["exit-code"] == 0


def test_a_proxy_with_voms_attributes_runs_a_job(site, credentials, alice, workdir):
    need_programs("voms-proxy-fake")
    holder = ["-cert", alice.cert, "-key", alice.key, "-certdir", alice.ca_dir, "-out", workdir / "proxy"]
    server = ["-hostcert", credentials.host_cert, "-hostkey", credentials.host_key, "-uri", "localhost:15000"]
    attributes = ["-voms", "lab", "-fqan", "/lab/Role=pilot", "-rfc", "-bits", "2048"]
    succeeded(alice.run("voms-proxy-fake", *holder, *server, *attributes))
    member = GramClient(replace(alice, proxy=workdir / "proxy"), site)
    delegated = x509.load_pem_x509_certificates(member.output(shell("cat $X509_USER_PROXY")).encode())
    assert "1.3.6.1.4.1.8005.100.100.5" in [each.oid.dotted_string for each in delegated[1].extensions]


def test_an_accented_name_under_an_intermediate_that_is_not_installed_runs_a_job(site):
    proxy = site.root.authority("O=Lab,CN=Branch").person("O=Lab,CN=Émile,emailAddress=e@lab.fr").proxy()
    emile = site.wire(proxy)
    assert emile.await_state(emile.submit(TRUE), State.DONE)["exit-code"] == 0


def test_an_unknown_service_is_not_found(site, alice):
    with site.logging("there is no service 'jobmanager-pbs'"):
        assert GramWire(alice, site).ask_gatekeeper(post("/jobmanager-pbs")).http_status == 404


def test_new_mappings_and_authorities_let_people_in_without_a_restart(site):
    authority = Holder.root("O=Lab,CN=Newcomer")
    newly_mapped, newly_trusted = site.root.person("O=Lab,CN=New").proxy(), authority.person(ADA).proxy()
    assert not is_let_in(site, newly_mapped)
    assert not is_let_in(site, newly_trusted)
    site.map("/O=Lab/CN=New")
    installed = authority.install(site.ca_dir)
    wait_until(lambda: is_let_in(site, newly_mapped) and is_let_in(site, newly_trusted), "both to be let in")
    installed.unlink()
    site.mapfile.write_text(site.mapfile.read_text().replace("CN=New", "CN=Gone"))
    await_refusal(site, newly_mapped, "not in this site's grid-mapfile")
    await_refusal(site, newly_trusted, "unable to get local issuer")


def test_a_ban_or_a_revocation_shuts_out_someone_who_was_let_in_and_closes_their_jobs_to_them(site):
    banned, revoked = site.root.person("O=Lab,CN=Mallory"), site.root.person(ADA)
    branch = site.root.authority("O=Lab,CN=Lost branch")
    callers = banned.proxy(), revoked.proxy(), branch.person(ADA).proxy()
    jobs = [site.wire(each).submit(TRUE) for each in callers]
    site.ban_file.write_text('"/O=Lab/CN=Mallory"\n')
    site.publish_crl(site.root.crl(revoked, branch))
    for caller, reason in zip(callers, ("is banned", "Ada is revoked", "Lost branch is revoked"), strict=True):
        await_refusal(site, caller, reason)
    assert site.wire(callers[0]).query(jobs[0], "status")["failure-code"] == NOT_YOURS
    with site.logging("Ada is revoked"):
        assert site.wire(callers[1]).query(jobs[1], "status").http_status == 403


def test_a_stale_revocation_list_or_a_lost_ban_file_fails_closed_until_it_is_mended(site, alice):
    ada = site.root.person(ADA).proxy()
    site.publish_crl(site.root.crl(days=-1))
    await_refusal(site, ada, "run fetch-crl")
    assert GramWire(alice, site).ping().http_status == 200
    site.publish_crl(site.root.crl())
    site.ban_file.unlink()
    wait_until(lambda: "Nobody is let in until this can be read" in site.log(), "the loss to be noticed")
    await_refusal(site, ada, "cannot read its access rules")
    site.ban_file.touch()
    wait_until(lambda: is_let_in(site, ada), "Ada to be let in again")


def test_a_new_host_certificate_is_shown_once_its_key_has_come_too(site, alice):
    def shown():
        with GramWire(alice, site).connect(site.gram_port) as connection:
            return x509.load_der_x509_certificate(connection.socket.getpeercert(binary_form=True))

    old, new = shown(), site.root.person("O=Lab,CN=localhost", key=key_for("new host"))
    alice = replace(alice, ca_dir=site.ca_dir)
    site.host_cert.write_bytes(new.certificate.public_bytes(Encoding.PEM))
    wait_until(lambda: "earlier certificate stays in use" in site.log(), "the mismatch to be noticed")
    assert shown() == old
    site.host_key.write_bytes(new.pem)
    wait_until(lambda: shown() == new.certificate, "the new certificate")
    site.restore_host_credential()
    wait_until(lambda: shown() == old, "the old certificate")


def test_connections_and_jobs_are_limited_and_a_silent_caller_is_cut_off(start, credentials, alice):
    limits = {"connections_per_address": 3, "jobs_per_identity": 2, "request_seconds": 5}
    site = start(GuardedSite(credentials, {"limits": limits}))
    wire = GramWire(alice, site)
    jobs = [wire.submit("&(executable=/bin/sleep)(arguments=60)") for _ in range(2)]
    with site.logging("you have 2 unfinished jobs"):
        assert wire.request(TRUE)["status"] != 0
    assert GramWire(credentials.carol, site).request(TRUE)["status"] == 0
    for job in jobs:
        wire.query(job, "cancel")
        wire.await_state(job, State.FAILED)

    with site.logging("did not answer in time"), site.logging("limits.connections_per_address"):
        silent = [start(socket.create_connection(("127.0.0.1", site.gram_port), 60)) for _ in range(4)]
        for connection in silent:
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""
    assert wire.request(TRUE)["status"] == 0
