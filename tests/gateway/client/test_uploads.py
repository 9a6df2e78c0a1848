"""Inputs are sent once: the client, the server and the agent together. Ada and Ben share an account."""

import hashlib
import os
import socket
import subprocess
import time
from dataclasses import replace
from http.client import HTTPSConnection

import pytest

from gateway.agent import input_store, local_files
from gateway.client import Client, JobError, Order, Proxy, command, digests
from gateway.security.accounts import own_account, spool_dir
from tests.lab import wait_until

MIB = 1 << 20
SHOW = ["sh", "-c", "sha256sum <ref"]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class User:
    """A client that counts what it sends."""

    def __init__(self, gateway, person, folder):
        self.folder = folder
        self.totals, self.steps = [], []
        self.on_step = lambda moved: None
        self.client = Client(
            f"localhost:{gateway.https_port}",
            Proxy(person.proxy),
            ca_dir=gateway.credentials.ca_dir,
            progress=self._step,
            total_progress=lambda *total: self.totals.append(total),
        )

    def _step(self, name, moved, size):
        self.steps.append((name, moved, size))
        self.on_step(moved)

    def request(self, words=SHOW, inputs=("ref",)):
        return command(words, folder=self.folder).having(inputs=inputs, folder=self.folder)

    def send(self, *requests):
        """Submits, and returns the jobs and the bytes that were sent."""
        self.totals.clear()
        self.steps.clear()
        jobs = self.client.submit_all(requests or [self.request()])
        moved, total = self.totals[-1]
        assert moved == total
        return jobs, moved

    def output(self, job):
        return b"".join(self.client.output(job.id, follow=True)).decode()

    def run(self):
        """Runs a job that must see the file ref as it is here, and returns the bytes that were sent."""
        (job,), sent = self.send()
        assert self.output(job).split()[0] == sha256((self.folder / "ref").read_bytes())
        return sent


@pytest.fixture
def users(local_gateway, quick_credentials, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "ref").write_bytes(os.urandom(3 * MIB))
    ada, ben = (User(local_gateway, person, tmp_path) for person in (quick_credentials.ada, quick_credentials.ben))
    with ada.client, ben.client:
        yield ada, ben


@pytest.fixture
def ada(users):
    return users[0]


@pytest.fixture
def spool(local_gateway):
    return spool_dir(own_account(), local_gateway.config)


def stored(spool):
    return [path for path in spool.glob("store/*/*") if not path.suffix]


def copies(spool):
    """The number of different large files on the site's disk."""
    return len({path.stat().st_ino for path in (*spool.glob("*/session/ref"), *stored(spool))})


def held(user, count=1):
    requests = [user.request(["sh", "-c", f"sha256sum <ref # {number}"]) for number in range(count)]
    return user.send(*(replace(request, hold=True) for request in requests))


def test_a_file_is_sent_once_for_many_jobs_and_not_again_later(ada, spool):
    jobs, sent = held(ada, 60)
    assert (sent, copies(spool)) == (3 * MIB, 1)
    assert ada.totals[0] == (0, 3 * MIB)
    assert ada.steps == [("ref", MIB, 3 * MIB), ("ref", 2 * MIB, 3 * MIB), ("ref", 3 * MIB, 3 * MIB)]
    ada.client.control(Order.CLEAN, *(job.id for job in jobs))
    wait_until(lambda: not any(spool.glob("*/session")), "the cleaning")
    assert (ada.run(), ada.steps) == (0, [])


def test_a_job_that_changes_its_copy_harms_no_other(ada, spool):
    (waiting,), _ = held(ada)
    (changer,), _ = ada.send(ada.request(["sh", "-c", "echo spoilt >>ref; wc -c <ref"]))
    assert int(ada.output(changer)) == 3 * MIB + 7
    ada.client.control(Order.RELEASE, waiting.id)
    assert ada.output(waiting).split()[0] == sha256((ada.folder / "ref").read_bytes())
    assert ada.run() == 0
    # The two that left their copies as they were have given them up, and the changed one is a result.
    wait_until(lambda: copies(spool) == 2, "unchanged copies to become links")
    inputs = [{file.path: file.input for file in ada.client.files(job.id)}["ref"] for job in (changer, waiting)]
    assert inputs == [False, True]


def test_a_job_that_runs_again_gets_its_own_copy_again(ada, spool):
    script = "test -e ran && echo spoilt >>ref; touch ran"
    (job,), _ = ada.send(ada.request(["sh", "-c", f"{script}; exit 1"]))
    ada.client.wait(job.id)
    wait_until(lambda: copies(spool) == 1, "the copy to become a link")
    ada.client.control(Order.RESTART, job.id)
    ada.client.wait(job.id)
    assert {file.path: file.size for file in ada.client.files(job.id)}["ref"] == 3 * MIB + 7
    assert ada.run() == 0


def test_a_waiting_job_still_gets_its_own_copy_after_the_spool_is_restored(ada, spool):
    (job,), _ = ada.send(replace(ada.request(["sh", "-c", "echo spoilt >>ref"]), hold=True))
    subprocess.run(["cp", "-a", spool.rename(spool.with_name("backup")), spool], check=True)
    ada.client.control(Order.RELEASE, job.id)
    assert (ada.client.wait(job.id).exit_code, ada.run()) == (0, 0)


def test_one_identity_gains_nothing_from_what_another_has_stored(users):
    ada, ben = users
    assert (ada.run(), ben.run(), ben.run()) == (3 * MIB, 3 * MIB, 0)


@pytest.mark.parametrize("size", [100_000, 3 * MIB])
def test_a_damaged_file_is_sent_again_and_a_job_that_had_it_does_not_run(ada, spool, size):
    (ada.folder / "ref").write_bytes(os.urandom(size))
    (waiting,), _ = held(ada)
    (path,) = stored(spool)
    before = path.stat()
    time.sleep(0.02)  # for the kernel's clock to tick
    with path.open("r+b") as file:
        file.write(b"rot")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ada.run() == size
    ada.client.control(Order.RELEASE, waiting.id)
    job = ada.client.wait(waiting.id)
    assert (job.started_at, "the input ref was damaged" in job.failure.message) == (None, True)


def test_neither_end_reads_a_large_file_again_until_it_changes(ada, spool, monkeypatch):
    monkeypatch.setattr(digests, "_MIN_REMEMBERED_BYTES", MIB)
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", 0)
    (job,), _ = ada.send()
    ada.client.wait(job.id)
    ada.client.control(Order.CLEAN, job.id)
    wait_until(lambda: not any(spool.glob("*/session")), "the cleaning")
    with monkeypatch.context() as patch:
        patch.setattr(digests, "_sha256", None)
        patch.setattr(input_store, "file_sha256", None)
        assert ada.run() == 0
    before = (ada.folder / "ref").stat()
    (ada.folder / "ref").write_bytes(os.urandom(3 * MIB))
    os.utime(ada.folder / "ref", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ada.run() == 3 * MIB


def test_an_upload_goes_on_after_the_client_is_stopped(ada, spool):
    def stop(moved):
        if moved == 2 * MIB:
            wait_until(lambda: sum(path.stat().st_size for path in spool.glob("store/*/*.part")) > MIB)
            raise KeyboardInterrupt

    ada.on_step = stop
    with pytest.raises(KeyboardInterrupt):
        ada.send()
    ada.on_step = lambda moved: None
    assert 0 < ada.run() < 2 * MIB


@pytest.mark.parametrize("damage", [b"", b"rot"])
def test_an_upload_goes_on_after_the_gateway_restarts(ada, spool, local_gateway, monkeypatch, damage):
    links, send = [], HTTPSConnection.request
    monkeypatch.setattr(HTTPSConnection, "request", lambda link, *rest: links.append(link) or send(link, *rest))

    def restart(moved):
        if moved == 2 * MIB:
            ada.on_step = lambda moved: None
            wait_until(lambda: sum(path.stat().st_size for path in spool.glob("store/*/*.part")) > MIB)
            socket.socket.shutdown(links[-1].sock, socket.SHUT_RDWR)
            local_gateway.stop()
            with next(spool.glob("store/*/*.part")).open("r+b") as part:
                part.write(damage)
            local_gateway.start()

    ada.on_step = restart
    assert (ada.run() < 4 * MIB) == (not damage)


def test_a_file_that_keeps_changing_is_refused_and_leaves_no_job(ada):
    def change(_moved):
        with open(ada.folder / "ref", "r+b") as file:
            file.seek(3 * MIB - 8)
            file.write(os.urandom(8))

    ada.on_step = change
    with pytest.raises(JobError, match=r"input ref: .*still being written"):
        ada.send()
    assert ada.client.jobs().total == 0


def test_one_tiny_file_takes_one_request_and_many_small_ones_take_two(ada, spool, monkeypatch):
    calls, send = [], HTTPSConnection.request
    monkeypatch.setattr(HTTPSConnection, "request", lambda link, *rest: calls.append(rest[0]) or send(link, *rest))
    (ada.folder / "ref").write_text("tiny")
    ada.send()
    assert (calls, stored(spool)) == (["POST", "PUT"], [])

    (ada.folder / "in/empty").mkdir(parents=True)
    contents = [f"{number % 150:0999}\n" for number in range(200)]
    for number, content in enumerate(contents):
        (ada.folder / f"in/{number:03} é").write_text(content)
    for size in (150_000, 0):
        calls.clear()
        (job,), sent = ada.send(ada.request(["sh", "-c", "cat in/[0-9]*"], ["in"]))
        assert (calls, sent) == (["POST", "POST", "PUT"], size)
        assert ada.output(job) == "".join(contents)


def test_a_stored_file_can_be_one_jobs_data_and_anothers_program(ada):
    (ada.folder / "ref").write_text("#!/bin/sh\necho ran\nexit\n" + "#" * 100_000)
    ada.run()
    (job,), sent = ada.send(ada.request(["./ref"], []))
    assert (sent, ada.output(job)) == (0, "ran\n")


def test_a_job_from_before_the_store_gets_its_files_one_by_one(ada, spool, monkeypatch):
    monkeypatch.setattr("gateway.server.jobs.intake.input_store", lambda *_: None)
    assert ada.run() >= 3 * MIB
    assert stored(spool) == []


def test_a_file_system_without_hard_links_gets_copies(ada, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    assert (ada.run(), ada.run()) == (3 * MIB, 0)


def test_a_job_takes_the_stores_file_if_the_disk_has_no_room_for_a_copy(ada, spool, monkeypatch):
    monkeypatch.setattr(local_files, "clone", lambda source, _: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
    ada.run()
    assert stored(spool) == []


def test_a_download_goes_on_after_the_client_is_stopped_unless_the_file_has_changed(ada, spool):
    def stop(moved):
        if moved == 2 * MIB:
            raise KeyboardInterrupt

    def download(*, is_stopped=False):
        ada.steps.clear()
        ada.on_step = stop if is_stopped else lambda moved: None
        ada.client.download(file, ada.folder / "got/out")
        return [moved // MIB for _, moved, _ in ada.steps]

    (job,), _ = ada.send(ada.request(["cp", "ref", "out"]))
    ada.client.wait(job.id)
    (file,) = (file for file in ada.client.files(job.id) if file.path == "out")
    for content, steps in ((ada.folder / "ref").read_bytes(), [3]), (os.urandom(3 * MIB), [1, 2, 3]):
        with pytest.raises(KeyboardInterrupt):
            download(is_stopped=True)
        if steps != [3]:
            (spool / job.id / "session/out").write_bytes(content)
        assert download() == steps
        assert {path.name: path.read_bytes() for path in (ada.folder / "got").iterdir()} == {"out": content}


def test_a_download_goes_on_after_the_gateway_restarts(ada, local_gateway, monkeypatch):
    def restart(moved):
        if moved == MIB:
            socket.socket.shutdown(links[-1].sock, socket.SHUT_RDWR)
            local_gateway.stop()
            local_gateway.start()

    (job,), _ = ada.send(ada.request(["sh", "-c", "cat ref ref ref ref ref ref >out"]))
    ada.client.wait(job.id)
    (file,) = (file for file in ada.client.files(job.id) if file.path == "out")
    links, send = [], HTTPSConnection.request
    monkeypatch.setattr(HTTPSConnection, "request", lambda link, *rest: links.append(link) or send(link, *rest))
    ada.steps.clear()
    ada.on_step = restart
    ada.client.download(file, ada.folder / "out")
    assert (len(links), ada.steps) == (2, sorted(set(ada.steps)))
    assert (ada.folder / "out").read_bytes() == (ada.folder / "ref").read_bytes() * 6
