"""The client against a stand-in that answers as no gateway should."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.client import (
    Client,
    JobError,
    JobRecord,
    NoReply,
    Refused,
    Request,
    Token,
    Unreachable,
    collect,
    download_all,
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, missing = self.server.replies.pop(0)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + missing))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server(quick_credentials):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(quick_credentials.host_pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def answering(server, quick_credentials):
    def client(*replies, ca_dir=quick_credentials.ca_dir):
        server.replies = list(replies)
        return Client(f"localhost:{server.server_port}", Token("t"), ca_dir=ca_dir, patience=0)

    return client


def listing(name):
    file = {"path": name, "url": "/", "size": 4, "modified": 0, "executable": False}
    return 200, json.dumps({"files": [file]}).encode(), 0


def ended(job_id):
    return JobRecord(**dict.fromkeys(JobRecord.__struct_fields__) | {"id": job_id, "state": "done", "has_directory": 1})


WHOLE, CUT_SHORT = (200, b"data", 0), (200, b"da", 2)


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{top}/out", "", "a\0b"])
def test_no_name_leads_out_of_the_folder(answering, tmp_path, name):
    (folder := tmp_path / "to").mkdir()
    with pytest.raises(JobError, match="not a path inside"):
        download_all(answering(listing(name.format(top=tmp_path)), WHOLE), "1", folder)
    assert [each.name for each in tmp_path.iterdir()] == ["to"]


def test_no_link_here_is_followed(answering, tmp_path):
    (folder := tmp_path / "to").mkdir()
    (folder / "link").symlink_to(tmp_path)
    assert download_all(answering(listing("link/out"), WHOLE), "1", folder) == [folder / "job-1/link/out"]
    assert [each.name for each in tmp_path.iterdir()] == ["to"]


def test_a_file_that_was_not_asked_for_replaces_none_of_the_users(answering, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    collect(answering(listing("notes"), WHOLE), ended("../12345"), Request())
    collect(answering(listing(".profile"), WHOLE), ended("12345"), Request(new_files_to=tmp_path))
    assert {str(each.relative_to(tmp_path)) for each in tmp_path.rglob("*")} == {
        "job-12345",
        "job-12345/notes",
        "job-12345/.profile",
    }


def test_a_download_that_is_cut_short_is_repeated_and_never_taken_for_whole(answering, tmp_path):
    download_all(answering(listing("f"), CUT_SHORT, WHOLE), "1", tmp_path)
    with pytest.raises(NoReply):
        download_all(answering(listing("g"), CUT_SHORT, CUT_SHORT), "1", tmp_path)
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"f": b"data"}


def test_a_message_cannot_drive_the_terminal(answering):
    body = json.dumps({"error": {"cause": "syntax", "message": "\x1b]0;title\x07\x9b2J"}}).encode()
    with pytest.raises(Refused, match="title") as refusal:
        answering((400, body, 0)).jobs()
    assert str(refusal.value).isprintable()


def test_a_refusal_names_a_file_as_the_user_does(answering):
    problem = {"cause": "unusable_file", "message": "/spool/0123456789abcdef/session/data: Disk quota exceeded"}
    with pytest.raises(Refused, match=r"^data: Disk quota exceeded$"):
        answering((400, json.dumps({"error": problem}).encode(), 0)).jobs()


@pytest.mark.parametrize("reply", [(200, b"<html>", 0), (200, b'{"jobs": "\xff"}', 0), (302, b"", 0), (404, b"no", 0)])
def test_another_kind_of_server_is_named_as_such(answering, reply):
    with pytest.raises(NoReply, match="gridgate gateway"):
        answering(reply).jobs()


def test_nothing_is_sent_to_a_server_that_is_not_trusted(answering, tmp_path):
    with pytest.raises(Unreachable, match=f"not trusted.*X509_CERT_DIR is {tmp_path}"):
        answering(ca_dir=tmp_path).jobs()


def test_an_authority_in_the_systems_bundle_is_trusted(answering, quick_credentials, tmp_path, monkeypatch):
    (tmp_path / "bundle").write_text("".join(each.read_text() for each in quick_credentials.ca_dir.glob("*.0")))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "bundle"))
    assert answering((200, b'{"jobs": [], "total": 0}', 0), ca_dir=tmp_path).jobs().total == 0
