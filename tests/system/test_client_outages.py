"""A lost reply or a gateway's restart neither loses a job nor runs it twice."""

import hashlib
import os
import signal
from http.client import HTTPSConnection

import pytest

from gateway.client import Broker, Client, NoReply, Offer, Proxy, command
from tests.lab import GRIDGATE, Gateway, wait_until
from tests.lab.issuer import Issuer


def lose_replies(monkeypatch, losses):
    """The gateway carries out each request and answers, but where `losses` yields True the answer never arrives."""
    receive = HTTPSConnection.getresponse

    def getresponse(link):
        reply = receive(link)
        if next(losses, False):
            reply.read()
            raise ConnectionResetError
        return reply

    monkeypatch.setattr(HTTPSConnection, "getresponse", getresponse)


def test_a_job_runs_once_although_every_first_reply_is_lost(alice, fork_gateway, workdir, monkeypatch):
    (workdir / "count").write_text(f"#!/bin/sh\necho ran >> {workdir}/runs\n")
    with Client(fork_gateway.url, Proxy(alice.proxy), ca_dir=alice.ca_dir) as client:
        before = client.jobs().total
        lose_replies(monkeypatch, iter([True, False] * 20))
        assert client.wait(client.submit(command(["./count"], folder=workdir)).id).exit_code == 0
        assert (client.jobs().total, (workdir / "runs").read_text()) == (before + 1, "ran\n")


def test_a_submission_that_never_gets_a_reply_is_not_taken_for_refused(alice, fork_gateway, monkeypatch):
    lose_replies(monkeypatch, iter([True] * 20))
    client = Client(fork_gateway.url, Proxy(alice.proxy), ca_dir=alice.ca_dir, patience=0)
    with pytest.raises(NoReply) as failure:
        client.submit(command(["true"]))
    assert not failure.value.definite


def offer(gateway, free):
    return Offer(
        site=gateway.url, url=gateway.url, platform="debian12-x86_64", os_family="linux", os_name="debian",
        arch="x86_64", is_default=True, cores=8, free_cores=free, gpus=0, free_gpus=0, max_cores=8, max_memory_mib=1024,
        recipe="",
    )  # fmt: skip


def test_a_job_stays_with_a_site_whose_reply_is_lost_and_leaves_one_that_is_down(
    start, credentials, alice, fork_gateway, monkeypatch
):
    pytest.importorskip("classad2")
    best = start(Gateway(credentials))

    def connect(url):
        return Client(url, Proxy(alice.proxy), ca_dir=alice.ca_dir, patience=0)

    def place():
        with Broker([offer(best, 8), offer(fork_gateway, 1)], connect) as broker:
            return broker.submit(command(["true"]))[0].address.url

    with connect(best.url) as first, connect(fork_gateway.url) as second:
        before = second.jobs().total
        lose_replies(monkeypatch, iter([True, False, True, True]))
        assert place() == best.url
        with pytest.raises(NoReply):
            place()
        assert (first.jobs().total, second.jobs().total) == (2, before)
    best.kill()
    assert place() == fork_gateway.url


def test_run_with_a_token_rides_out_a_crash_of_the_gateway(start, credentials, alice, gate, tmp_path):
    issuer = start(Issuer(credentials))
    site = start(Gateway(credentials, settings={"tokens": issuer.settings(account=alice.account)}))
    (tmp_path / "token").write_text(issuer.token() + "\n")
    environment = alice.environment | {"BEARER_TOKEN_FILE": str(tmp_path / "token"), "X509_USER_PROXY": "/nowhere"}
    script = f"echo before; {gate.wait}; echo after; exit 7"
    with alice.start(GRIDGATE, "run", "--ce", site.url, "sh", "-c", script, env=environment) as run:
        assert run.stdout.readline() == "before\n"
        site.kill()
        gate.open()
        site.start()
        assert (run.stdout.read(), run.stderr.read(), run.wait(60)) == ("after\n", "", 7)
    assert len(site.events("job.accepted")) == 1


def test_many_small_inputs_all_arrive_although_replies_are_lost(alice, fork_gateway, tmp_path, monkeypatch):
    names = [f"{number:03}" for number in range(200)]
    for name in names:
        (tmp_path / name).write_text(name)
    with Client(fork_gateway.url, Proxy(alice.proxy), ca_dir=alice.ca_dir) as client:
        lose_replies(monkeypatch, iter([False, False, True] * 20))
        job = client.submit(command(["cat", *names]).having(inputs=names, folder=tmp_path))
        assert b"".join(client.output(job.id, follow=True)).decode() == "".join(names)


def test_ctrl_c_ends_uploads_that_wait_for_a_gateway_to_come_back(start, credentials, alice, workdir, tmp_path):
    site = start(Gateway(credentials, settings={"gateway": {"spool_dir": f"{workdir}/{{account}}"}}))
    with open(tmp_path / "big", "wb") as big:
        big.truncate(300 << 20)
    with alice.start(GRIDGATE, "submit", "--ce", site.url, "-i", tmp_path, "true") as submit:
        wait_until(lambda: any(workdir.glob("*/store/*/*.part")), "the uploads to start")
        site.kill()
        submit.send_signal(signal.SIGINT)
        assert submit.wait(60) == 130
        (said,) = submit.stderr.read().splitlines()
        assert "is left at the gateway" in said


def test_an_upload_goes_on_after_a_kill_of_the_client_and_of_the_gateway(start, credentials, alice, workdir, tmp_path):
    def arrived():
        return sum(part.stat().st_size for part in workdir.glob("*/store/*/*.part"))

    site = start(Gateway(credentials, settings={"gateway": {"spool_dir": f"{workdir}/{{account}}"}}))
    content = os.urandom(1 << 20) * 60
    (tmp_path / "big").write_bytes(content)
    with alice.start(GRIDGATE, "submit", "--ce", site.url, "-i", tmp_path / "big", "true") as submit:
        wait_until(lambda: arrived() > 1 << 20, "the upload to start")
        submit.kill()
    steps = []

    def kill_once(_name, moved, _size):
        steps.append(moved)
        if len(steps) == 20:
            site.kill()
            site.start()

    with Client(site.url, Proxy(alice.proxy), ca_dir=alice.ca_dir, progress=kill_once) as client:
        job = client.submit(command(["sha256sum", "big"]).having(inputs=["big"], folder=tmp_path))
        assert b"".join(client.output(job.id, follow=True)).split()[0].decode() == hashlib.sha256(content).hexdigest()
    # Only what was on its way at the kill is sent twice.
    assert 2 << 20 < steps[0] < min(steps[1:])
