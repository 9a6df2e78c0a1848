"""Offering and sending a job's inputs over HTTPS, and the limits of its owner's store."""

import hashlib
import json
import os
import shutil
import time
from types import SimpleNamespace

import pytest

from gateway.config import load
from gateway.security.accounts import own_account, spool_dir
from gateway.security.ban_orders import BanOrder, write_orders
from gateway.server.jobs import input_stores
from tests.lab import wait_until
from tests.lab.rest import Rest

MIB = 1 << 20


@pytest.fixture
def local_gateway(monkeypatch, request):
    monkeypatch.setattr(input_stores, "_SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(input_stores, "_RETRY_SECONDS", 0.1)
    return request.getfixturevalue("local_gateway")


def named(path, content, **more):
    return {"path": path, "size": len(content), "sha256": hashlib.sha256(content).hexdigest(), **more}


def offer(rest, id, *files):
    return rest.request("POST", f"/api/jobs/{id}/inputs", {"files": files})


def send(rest, id, files, content):
    return rest.request("PUT", f"/api/jobs/{id}/inputs", json.dumps({"files": files}).encode() + b"\n" + content)


def waiting(rest, *uploads):
    return rest.submit("&(executable=/bin/true)", uploads=uploads or ["ref"], hold=True)


def supply(rest, content):
    """Returns a held job that has the content as its file ref."""
    id = waiting(rest)
    if offer(rest, id, named("ref", content)).expect(200).json["files"]:
        send(rest, id, [named("ref", content)], content).expect(200)
    return id


def spool(gateway):
    return spool_dir(own_account(), gateway.config)


def clean(rest, gateway, id):
    rest.order("clean", id)
    wait_until(lambda: not (spool(gateway) / id).exists(), "the cleaning")


def keep(rest, gateway, content):
    clean(rest, gateway, supply(rest, content))


def await_stored(gateway, *contents):
    names = {hashlib.sha256(content).hexdigest() for content in contents}
    wait_until(lambda: {path.name for path in spool(gateway).glob("store/*/*") if not path.suffix} == names)


def restart(gateway, storage):
    gateway.stop()
    gateway.config_file.write_text(f"{gateway.config_file.read_text()}\n[storage]\n{storage}\n")
    gateway.launcher.config = load(gateway.config_file)
    gateway.start()


def test_an_offer_is_answered_with_what_is_missing_and_from_where(rest):
    known, partly, new = (os.urandom(MIB) for _ in range(3))
    supply(rest, known)
    send(rest, waiting(rest), [named("ref", partly)], partly[:600_000]).expect(400)
    id, files = waiting(rest, "a", "sub/b", "c"), [named("a", known), named("sub/b", partly), named("c", new)]
    missing = offer(rest, id, *files).expect(200).json["files"]
    assert missing == [files[1] | {"offset": MIB // 2}, files[2]]
    assert rest.job(id)["awaited"] == ["c", "sub/b"]
    for _repeat in range(2):
        send(rest, id, missing, partly[MIB // 2 :] + new).expect(200)
    assert offer(rest, id, *files).json == {"files": []}
    assert [rest.file(id, path) for path in ("a", "sub/b", "c")] == [known, partly, new]


def test_what_another_identity_has_stored_changes_no_answer(rest, local_gateway, quick_credentials):
    def answers(content):
        id, file = waiting(ben), named("ref", content)
        claim = send(ben, id, [file | {"offset": MIB}], b"")
        return offer(ben, id, file).json == {"files": [file]}, claim.status, claim.body, ben.job(id)["awaited"]

    secret = os.urandom(MIB)
    supply(rest, secret)
    with Rest(local_gateway, quick_credentials.ben) as ben:
        assert answers(secret) == answers(os.urandom(MIB))
        assert answers(secret)[::3] == (True, ["ref"])


def test_bytes_with_another_digest_are_neither_stored_nor_given_to_the_job(rest):
    id, file = waiting(rest), named("ref", b"good")
    assert "ref: the bytes that arrived" in send(rest, id, [file], b"evil").expect(400).message
    assert offer(rest, id, file).json["files"] == [file]


@pytest.mark.parametrize(
    ("files", "content", "status", "complaint"),
    [
        ([named("other", b"x")], b"x", 400, "'other' is not among the job's uploads"),
        ([named("../ref", b"x")], b"x", 400, "leads out"),
        ([named("ref", b"x"), named("./ref", b"x")], b"xx", 400, "named twice"),
        ([named("ref", b"x", sha256="../" * 21 + "x")], b"x", 400, "sha256"),
        ([named("ref", b"x", offset=2)], b"", 400, "beyond its size"),
        ([named("ref", b"xy")], b"x", 400, "ends before all of 'ref'"),
        ([named("ref", b"x")], b"xy", 400, "more bytes"),
        ([named("ref", b"x", size=1 << 50)], b"x", 413, "larger than the limit"),
        ([{"path": "ref", "size": MIB}], b"", 400, "needs its sha256"),
        ([{"path": "ref", "size": 0}] * 2001, b"", 413, "more files than the limit"),
    ],
)
def test_a_bad_request_is_refused_with_its_reason(rest, files, content, status, complaint):
    id = waiting(rest)
    assert complaint in send(rest, id, files, content).expect(status).message
    assert rest.job(id)["awaited"] == ["ref"]


def test_a_file_of_a_failed_request_can_be_sent_again_with_other_content(rest):
    old, new, id = os.urandom(MIB), os.urandom(MIB), waiting(rest, "ref", "last")
    send(rest, id, [named("ref", old), named("last", b"x")], old + b"y").expect(400)
    send(rest, id, [named("ref", new), named("last", b"x")], new + b"x").expect(200)
    rest.order("release", id)
    assert (rest.wait(id)["state"], rest.file(id, "ref")) == ("done", new)


def test_a_plain_upload_over_a_stored_file_changes_only_that_job(rest):
    content = os.urandom(MIB)
    id = supply(rest, content)
    rest.request("PUT", f"/api/jobs/{id}/files/ref", b"mine").expect(200)
    rest.order("release", id)
    assert (rest.wait(id)["state"], rest.file(id, "ref")) == ("done", b"mine")
    assert rest.file(supply(rest, content), "ref") == content


def test_a_file_that_is_staged_in_over_a_stored_one_changes_only_that_job(rest, tmp_path):
    content = os.urandom(MIB)
    other = supply(rest, content)
    (tmp_path / "mine").write_bytes(b"mine")
    id = rest.submit(f"&(executable=/bin/true)(file_stage_in=({tmp_path}/mine ref))", uploads=["ref"])
    offer(rest, id, named("ref", content)).expect(200)
    assert (rest.wait(id)["state"], rest.file(id, "ref"), rest.file(other, "ref")) == ("done", b"mine", content)


def test_an_arrays_tasks_share_one_stored_file_and_each_may_change_its_copy(rest, local_gateway):
    content = os.urandom(MIB)
    stored = spool(local_gateway) / supply(rest, content) / "session/ref"
    rsl = '&(executable=/bin/sh)(arguments=-c "echo x >>ref; wc -c <ref")(stdout=out)'
    id = rest.submit(rsl, uploads=["ref"], array={"tasks": "1-3"})
    assert offer(rest, id, named("ref", content)).json == {"files": []}
    rest.wait(id)
    assert [int(rest.file(f"{id}.{task}", "out")) for task in (1, 2, 3)] == [MIB + 2] * 3
    assert stored.samefile(spool(local_gateway) / id / "session/ref")
    assert stored.read_bytes() == content


def test_an_arrays_tasks_do_not_run_with_a_damaged_file(rest, local_gateway):
    content = os.urandom(MIB)
    stored = spool(local_gateway) / supply(rest, content) / "session/ref"
    id = rest.submit("&(executable=/bin/true)", uploads=["ref"], array={"tasks": "1-2"}, hold=True)
    offer(rest, id, named("ref", content)).expect(200)
    stored.write_bytes(bytes(MIB))
    rest.order("release", id)
    assert rest.wait(id)["tasks"]["failed"] == 2
    assert "the input ref was damaged" in rest.job(f"{id}.2")["failure"]["message"]


def test_the_least_recently_used_file_goes_first(rest, local_gateway):
    restart(local_gateway, "store_mib = 2")
    first, second, third = (os.urandom(MIB) for _ in range(3))
    for content in (first, second, first, third):
        keep(rest, local_gateway, content)
    await_stored(local_gateway, first, third)


def test_a_file_that_an_unfinished_job_needs_stays_beyond_every_limit(rest, local_gateway):
    restart(local_gateway, "store_mib = 0\nstore_seconds = 0.01")
    needed = os.urandom(MIB)
    id = supply(rest, needed)
    keep(rest, local_gateway, os.urandom(MIB))
    await_stored(local_gateway, needed)
    rest.order("release", id)
    assert (rest.wait(id)["state"], rest.file(id, "ref")) == ("done", needed)
    await_stored(local_gateway)


def test_a_store_gives_way_when_an_upload_finds_the_disk_full(rest, local_gateway, monkeypatch):
    keep(rest, local_gateway, os.urandom(MIB))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=150 * MIB))
    reply = send(rest, waiting(rest), [named("ref", b"", size=60 * MIB)], bytes(MIB))
    assert "no room" in reply.expect(503).message
    await_stored(local_gateway)


def test_a_store_counts_for_a_lease_and_is_kept_under_a_ban_until_it_expires(rest, local_gateway, quick_credentials):
    restart(local_gateway, "store_seconds = 1")
    content, ada = os.urandom(MIB), quick_credentials.ada.subject
    keep(rest, local_gateway, content)
    local_gateway.stop()
    write_orders(local_gateway.config, [BanOrder(ada, 0)])
    local_gateway.start()
    time.sleep(1.3)
    await_stored(local_gateway, content)
    assert local_gateway.query("SELECT id FROM jobs") == []
    assert local_gateway.owners(own_account().name) == [ada]

    local_gateway.stop()
    write_orders(local_gateway.config, [])
    local_gateway.start()
    wait_until(lambda: local_gateway.owners(own_account().name) == [], "the store to expire")
    assert list(spool(local_gateway).glob("store/*")) == []
