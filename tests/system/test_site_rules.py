"""Each rule that an admin writes holds: who may use the head node, what it connects to, and whose jobs may start."""

import socket

import pytest

from tests.lab import MACHINES, Gateway, Pool, shell, wait_until
from tests.lab.file_server import FileServer
from tests.lab.gram_wire import GramWire, Listener, State
from tests.lab.guarded_site import GuardedSite
from tests.lab.issuer import Issuer
from tests.lab.needs import need_in_jobs
from tests.lab.rest import Rest

TRUE = "&(executable=/bin/true)"
WAITS = "(condorsubmit=(requirements '(NumJobMatches ?: 0) < Starts')('+Starts' {}))"


@pytest.fixture(scope="module")
def pool():
    with Pool([MACHINES["linux-a"]]) as pool:
        yield pool


@pytest.fixture(scope="module")
def issuer(credentials):
    with Issuer(credentials) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def site(credentials, pool, issuer):
    queues = {
        "head": {"manager": "fork"},
        "trusted": {"manager": "fork", "users": [f"{issuer.url},friend"]},
        "closed": {"users": []},
        "closed-too": {"manager": "fork", "groups": []},
    }
    tokens = issuer.settings(account=credentials.alice.account, vo="cms")
    with Gateway(credentials, pool, {"tokens": tokens, "queues": queues}) as gateway:
        yield gateway


def bearer(gateway, issuer, start, subject="pilot", address="127.0.0.2"):
    """A token's holder who calls from another loopback address than that of the tests' servers."""
    rest = start(Rest(gateway, token=issuer.token(sub=subject)))
    rest.connection.source_address = (address, 0)
    return rest


def refusal(rest, relations):
    return rest.try_submit(TRUE + relations)["error"]["message"]


def test_the_head_node_is_closed_to_tokens_unless_the_site_names_them(site, issuer, alice, start):
    pilot, friend, person = bearer(site, issuer, start), bearer(site, issuer, start, "friend"), start(Rest(site, alice))
    for relations in ("(queue=fork)", "(queue=head)", "(queue=trusted)", "(condorsubmit=(universe local))"):
        assert "is not open to" in refusal(pilot, relations)
    for rest, relations in ((pilot, ""), (friend, "(queue=trusted)"), (person, "(queue=fork)")):
        assert rest.wait(rest.submit(TRUE + relations))["exit_code"] == 0


@pytest.mark.parametrize("queue", ["closed", "closed-too"])
def test_an_empty_list_admits_nobody(site, alice, start, queue):
    assert f"the queue {queue} is not open to" in refusal(start(Rest(site, alice)), f"(queue={queue})")


def test_a_token_may_charge_its_own_vo_and_no_other(site, issuer, start):
    pilot = bearer(site, issuer, start)
    assert "id" in pilot.try_submit(f"{TRUE}(condorsubmit=(accounting_group group_cms.production))")
    assert "has not opened the group atlas" in refusal(pilot, "(condorsubmit=(accounting_group atlas))")
    other = f"""(condorsubmit=('+AccountingGroup' '"atlas.{site.credentials.alice.account}"'))"""
    assert "has not opened the group atlas" in refusal(pilot, other)


def test_a_caller_without_the_head_node_cannot_have_the_gateway_reach_its_loopback(site, issuer, start):
    need_in_jobs("globus-url-copy")
    web, pilot = start(FileServer()), bearer(site, issuer, start)
    web.files["/secret"] = b"secret"
    port = web.server_address[1]
    for url in (f"{web.url}/secret", f"http://127.0.0.1:{port}/secret", f"gsiftp://localhost:{port}/secret"):
        for relation in (f"(file_stage_in=({url} in))", f"(file_stage_out=(out {url}))", f"(stdout={url})"):
            assert "security.local_addresses" in refusal(pilot, relation)
    # These are 127.0.0.1 too, which shows only once they are resolved.
    for url in (f"http://127.1:{port}/secret", f"http://2130706433:{port}/secret", f"gsiftp://127.1:{port}/secret"):
        assert "security.local_addresses" in pilot.wait(pilot.submit(f"{TRUE}(file_stage_in=({url} in))"))["why"]
    assert not web.asked

    for allowed in (bearer(site, issuer, start, address="127.0.0.1"), bearer(site, issuer, start, "friend")):
        job = allowed.submit(f"{TRUE}(file_stage_in=({web.url}/secret in))")
        assert (allowed.wait(job)["state"], allowed.file(job, "in")) == ("done", b"secret")


def test_a_redirect_cannot_lead_to_a_forbidden_address(site, issuer, start):
    web, pilot = start(FileServer()), bearer(site, issuer, start, address="127.0.0.1")
    forbidden = start(socket.create_server(("127.0.0.3", 0)))
    forbidden.setblocking(False)
    location = {"Location": f"http://127.0.0.3:{forbidden.getsockname()[1]}/", "Content-Length": 0}
    web.tricks["/moved"] = lambda handler: handler.answer(302, headers=location)
    job = pilot.wait(pilot.submit(f"{TRUE}(file_stage_in=({web.url}/moved in))"))
    assert "127.0.0.3 is a loopback or link-local address" in job["why"]
    with pytest.raises(BlockingIOError):
        forbidden.accept()


def test_a_site_without_fork_runs_everything_in_the_pool(credentials, pool, issuer, alice, start):
    settings = {"fork": {"enabled": False}, "security": {"local_addresses": ["127.0.0.1/32"]}}
    site = start(Gateway(credentials, pool, settings | {"tokens": issuer.settings(account=alice.account)}))
    rest, wire, web = start(Rest(site, alice)), GramWire(alice, site), start(FileServer())
    assert "no queue fork" in refusal(rest, "(queue=fork)")
    assert "runs on the head node" in refusal(rest, "(condorsubmit=(universe scheduler))")
    assert wire.ping("jobmanager-fork").http_status == 404
    assert wire.ping("jobmanager").http_status == 200

    listener = start(Listener(alice))
    assert listener.await_end(wire.submit(shell("true"), "condor", callback=listener.url))["status"] == State.DONE
    refused = wire.request(shell("true"), "condor", callback=listener.url.replace("localhost", "127.0.0.3"))
    assert "security.local_addresses" in refused.fields["gt3-failure-message"]

    web.files["/listed"] = b""
    pilot = bearer(site, issuer, start)
    assert pilot.wait(pilot.submit(f"{TRUE}(file_stage_in=({web.url}/listed in))"))["state"] == "done"


def test_the_waiting_jobs_of_someone_banned_or_revoked_do_not_start(credentials, pool, start, gate):
    site = start(GuardedSite(credentials, {"fork": {"max_running": 1}}, pool))
    banned, revoked, later = (site.root.person(f"O=Lab,CN={name}") for name in ("Mallory", "Ada", "Ada"))
    callers = [start(Rest(site, site.user(each.proxy()))) for each in (banned, revoked, later)]
    running = callers[0].script(gate.wait, "(queue=fork)")
    gate.await_job()
    waiting = [[rest.script("true", "(queue=fork)"), rest.script("true", WAITS.format(0))] for rest in callers]
    for rest, (_, in_pool) in zip(callers, waiting, strict=True):
        rest.wait(in_pool, "queued")

    def await_failure(jobs, words):
        for job in jobs:
            wait_until(lambda job=job: site.job(job)["state"] == "failed", "the job to fail")
            assert words in site.job(job)["why"]

    site.ban_file.write_text('"/O=Lab/CN=Mallory"\n')
    await_failure(waiting[0], "is banned")
    site.publish_crl(site.root.crl(revoked))
    await_failure(waiting[1], "has revoked")
    assert [site.job(job)["state"] for job in (running, *waiting[2])] == ["running", "ready", "queued"]

    site.stop()
    site.publish_crl(site.root.crl(revoked, later))
    gate.open()
    site.start()
    await_failure(waiting[2], "has revoked")
    assert not any(site.job(job)["started_at"] for jobs in waiting for job in jobs)
    assert not pool.ads("condor_q", "-allusers", "-constraint", "Starts == 0 && JobStatus == 1")


STEPPING_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() - (3600 if os.path.exists({marker!r}) else 0)
"""


def test_the_rules_are_still_read_after_the_clock_is_set_back(credentials, start, workdir, monkeypatch):
    marker = workdir / "set-back"
    (workdir / "sitecustomize.py").write_text(STEPPING_CLOCK.format(marker=str(marker)))
    monkeypatch.setenv("PYTHONPATH", str(workdir))
    site = start(GuardedSite(credentials))
    rest = start(Rest(site, site.user(site.root.person("O=Lab,CN=Mallory").proxy())))
    rest.get("/api/jobs").expect(200)
    marker.touch()
    site.ban_file.write_text('"/O=Lab/CN=Mallory"\n')
    wait_until(lambda: rest.get("/api/jobs").status == 403, "the ban to hold", timeout=20)
