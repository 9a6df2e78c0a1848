"""A job's small results come home in a few calls."""

import pytest

from gateway.client import Client, Proxy, collect, command, download_all
from gateway.client.connection import Connection
from gateway.client.errors import Refused
from gateway.model.documents import Problem
from jobmanagers.faults import Cause

FILES = 1200


@pytest.fixture
def client(local_gateway, quick_credentials):
    url = f"localhost:{local_gateway.https_port}"
    with Client(url, Proxy(quick_credentials.ada.proxy), ca_dir=quick_credentials.ca_dir) as client:
        yield client


@pytest.fixture
def calls(monkeypatch):
    made, send = [], Connection.send
    monkeypatch.setattr(Connection, "send", lambda self, call, read: (made.append(call), send(self, call, read))[1])
    return made


def ended(client, script, folder, **files):
    return client.wait(client.submit(command(["sh", "-c", script], folder=folder).having(folder=folder, **files)).id)


def test_many_small_results_take_few_calls_and_none_the_second_time(client, calls, tmp_path):
    script = f"mkdir out; for n in $(seq {FILES}); do echo $n >out/$n; done; head -c 300000 /dev/zero >out/large"
    job = ended(client, script, tmp_path, outputs=["out"])
    calls.clear()
    assert len(collect(client, job).asked) == FILES + 1
    assert all((tmp_path / f"out/{number}").read_text() == f"{number}\n" for number in range(1, FILES + 1))
    assert (tmp_path / "out/large").read_bytes() == bytes(300_000)
    assert len(calls) < 10
    calls.clear()
    assert len(collect(client, job).unchanged) >= FILES + 1
    assert [call for call in calls if call.method == "POST" and call.path.endswith(f"{job.id}/files")] == []


def test_results_that_went_to_the_jobs_own_folder_are_not_fetched_again(client, calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = ended(client, "mkdir out; echo 1 >out/a; echo 2 >out/b", tmp_path, outputs=["out/a", "out/b"])
    (tmp_path / "out").mkdir()
    for name in "ab":
        (tmp_path / "out" / name).write_text("mine")
    collect(client, job)
    calls.clear()
    assert {path.read_text() for path in collect(client, job).unchanged} >= {"1\n", "2\n"}
    assert [call for call in calls if call.method == "POST" and call.path.endswith(f"{job.id}/files")] == []


def test_a_gateway_that_stays_unavailable_is_waited_for_only_once(client, tmp_path, monkeypatch):
    job = ended(client, "echo 1 >a; echo 2 >b", tmp_path)
    given_up, send = [], Connection.send

    def refuse_files(self, call, read):
        if "/files" in call.path and "?" not in call.path:
            given_up.append(call)
            raise Refused(Problem(Cause.UNAVAILABLE, "busy"))
        return send(self, call, read)

    monkeypatch.setattr(Connection, "send", refuse_files)
    with pytest.raises(Refused, match="busy"):
        download_all(client, job.id, tmp_path / "got")
    assert len(given_up) == 1


def test_a_name_that_is_not_utf_8_never_gets_the_content_of_its_lookalike(client, tmp_path):
    job = ended(client, r"printf one >$(printf 'a\377'); printf two >'a\xff'; printf 3 >b; printf 4 >c", tmp_path)
    download_all(client, job.id, tmp_path / "got")
    found = {path.name: path.read_text() for path in (tmp_path / "got").iterdir()}
    assert {name: text for name, text in found.items() if text} == {
        "a\udcff": "one",
        r"a\xff": "two",
        "b": "3",
        "c": "4",
    }
