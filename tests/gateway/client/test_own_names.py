"""Python and DRMAA programs are told of their files by their own names, as the command line's users are."""

from pathlib import Path

import pytest

import gateway.drmaa as drmaa
from gateway.client import Client, Refused, collect, command, from_submit_file
from gateway.client.own_names import with_own_names

SESSION = "/home/ada/.gridgate/0123456789abcdef/session"
URL = "https://ce.test:8443/arex/rest/1.0/jobs/0123456789abcdef/session/out"


@pytest.fixture
def client(local_gateway, quick_credentials, tmp_path, monkeypatch):
    """A client in a folder that has a program beside it, which no machine can start."""
    (tmp_path / "work").mkdir()
    (tmp_path / "junk").write_bytes(b"\0junk")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.delenv("BEARER_TOKEN", raising=False)
    monkeypatch.delenv("BEARER_TOKEN_FILE", raising=False)
    monkeypatch.setenv("X509_USER_PROXY", str(quick_credentials.ada.proxy))
    monkeypatch.setenv("X509_CERT_DIR", str(quick_credentials.ca_dir))
    with Client(f"localhost:{local_gateway.https_port}") as client:
        yield client


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        (f"{SESSION}/out/r.txt: missing", "out/r.txt: missing"),
        (f"cannot run '{SESSION}/sim'", "cannot run '../bin/sim'"),
        ("output /spool/0123456789abcdef/tasks/17/session/r", "output r"),
        (f"cannot fetch {URL} to {SESSION}/in", f"cannot fetch {URL} to in"),
    ],
)
def test_only_the_sites_paths_are_replaced(said, meant):
    assert with_own_names(said, {"sim": "../bin/sim"}) == meant


def test_a_failure_is_explained_with_the_users_names(client):
    requests = [command(["../junk"]), command(["true"]).having(outputs=["out/r.txt"])]
    program, output = client.wait_all([job.id for job in client.submit_all(requests)])
    assert "started: ../junk was not built" in client.explain(program)
    assert "the declared output out/r.txt: No such file" in client.explain(output)
    assert "/session/out/r.txt" in output.failure.message


def test_a_submit_files_log_has_the_users_names(client):
    (request,) = from_submit_file("executable = ../junk\nlog = log\nqueue")
    collect(client, client.wait(client.submit(request).id))
    assert "started: ../junk was not built" in Path("log").read_text()


def test_a_refusal_names_the_line_of_the_submit_file(client):
    with pytest.raises(Refused, match=r"^line 2: rank: this cannot be honoured"):
        client.submit_all(from_submit_file("shell = true\nrank = Memory\nqueue"))


def test_a_drmaa_program_is_told_why_its_job_was_aborted(client, caplog):
    with drmaa.Session(client.address.url) as session:
        job = session.runJob(drmaa.JobTemplate(remoteCommand="../junk"))
        assert session.wait(job).wasAborted
    assert f"job {job} failed: the job could not be started: ../junk was not built" in caplog.text
