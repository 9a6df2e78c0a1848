"""What is too large, too many or too slow is refused quickly, and costs the gateway little."""

import socket
from contextlib import suppress

import pytest

from tests.lab import Gateway, wait_until
from tests.lab.rest import ARC, Rest

MIB = 1 << 20
TRUE = "&(executable=/bin/true)"
LIMITS = {"request_mib": 1, "upload_mib": 2, "bulk_submissions": 3, "bulk_ids": 4, "request_seconds": 4}


@pytest.fixture(scope="module")
def fork_gateway(credentials):
    with Gateway(credentials, None, {"limits": LIMITS}) as gateway:
        yield gateway


@pytest.fixture
def job(rest):
    return rest.submit(TRUE, uploads=["in"])


def raw(rest, head):
    """A connection on which just this has been sent."""
    rest.connection.close()
    rest.connection.connect()
    rest.connection.sock.sendall(head.replace("\n", "\r\n").encode())
    return rest.connection.sock


def until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while more := connection.recv(MIB):
            received += more
    return received


@pytest.mark.parametrize("expectation", ["", "Expect: 100-continue\n"])
def test_a_stranger_is_refused_before_sending_any_body(fork_gateway, job, expectation):
    with Rest(fork_gateway) as nobody:
        head = f"PUT /api/jobs/{job}/files/in HTTP/1.1\nContent-Length: 1000\n{expectation}\n"
        assert until_closed(raw(nobody, head)).startswith(b"HTTP/1.1 401 ")


def test_a_declared_length_past_a_limit_is_refused_before_the_body(rest, job):
    for line, limit in [("POST /api/jobs", b"1048576 bytes"), (f"PUT /api/jobs/{job}/files/in", b"2 MiB")]:
        reply = until_closed(raw(rest, f"{line} HTTP/1.1\nContent-Length: {2 * MIB + 1}\nExpect: 100-continue\n\n"))
        assert reply.startswith(b"HTTP/1.1 413 ")
        assert limit in reply


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_too_much_all_the_same_still_hears_why(rest, job, chunked):
    for method, path in [("POST", f"{ARC}/jobs?action=new"), ("PUT", f"/api/jobs/{job}/files/in")]:
        body = iter([b"x" * MIB] * 12) if chunked else b"x" * 12 * MIB
        assert "limit" in rest.request(method, path, body).expect(413).message
    assert rest.job(job)["awaited"] == ["in"]
    assert rest.get(f"/api/jobs/{job}/files").json["files"] == []


def test_an_upload_at_the_limit_is_taken(rest, job):
    rest.request("PUT", f"/api/jobs/{job}/files/in", b"x" * 2 * MIB).expect(200)


def test_an_upload_that_would_fill_the_disk_is_refused(start, credentials, alice):
    rest = start(Rest(start(Gateway(credentials, None, {"limits": {"upload_mib": 1 << 40}})), alice))
    url = f"/api/jobs/{rest.submit(TRUE, uploads=['in'])}/files/in"
    assert "no room" in rest.request("PUT", url, b"x" * MIB, {"Content-Length": str(1 << 59)}).expect(503).message


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/jobs", {"jobs": [{"description": TRUE}] * 4}),
        (f"{ARC}/jobs?action=new", "+" + f"({TRUE})" * 4),
        (f"{ARC}/jobs?action=new&instances=4", TRUE),
        (f"{ARC}/jobs?action=new&instances=3", f"{TRUE}(arguments={'x' * (MIB // 2)})"),
        ("/api/status", {"ids": ["0"] * 5}),
        ("/api/actions/cancel", {"ids": ["0"] * 5}),
        (f"{ARC}/jobs?action=info", {"job": [{"id": "0"}] * 5}),
        (f"{ARC}/jobs?action=kill", {"job": [{"id": "0"}] * 5}),
    ],
    ids=range(8),
)
def test_a_bulk_request_past_its_limit_does_nothing(rest, path, body):
    before = rest.get("/api/jobs").json["total"]
    assert "limit" in rest.request("POST", path, body).expect(413).message
    assert rest.get("/api/jobs").json["total"] == before


def test_a_listing_past_its_limit_is_refused_rather_than_cut_short(rest):
    id = rest.script("touch a b c")
    rest.wait(id)
    assert "more than 4 entries" in rest.get(f"/api/jobs/{id}/files").expect(413).message


def test_a_refused_body_is_never_taken_for_a_request(rest):
    inner = "GET /health HTTP/1.1\n\n"
    connection = raw(rest, f"POST /nowhere HTTP/1.1\nContent-Length: {len(inner) + 2}\n\n")
    assert connection.recv(MIB).startswith(b"HTTP/1.1 404 ")
    connection.sendall(inner.replace("\n", "\r\n").encode())
    assert b"200 OK" not in until_closed(connection)


def test_one_connection_serves_many_requests_even_when_they_are_sent_together(rest):
    requests = "GET /health HTTP/1.1\n\n" + 'POST /api/status HTTP/1.1\nContent-Length: 10\n\n{"ids":[]}' * 2
    replies = until_closed(
        raw(rest, f"{requests}GET /api/jobs/0 HTTP/1.1\n\nGET /rest HTTP/1.1\nConnection: close\n\n")
    )
    assert [reply[:3] for reply in replies.split(b"HTTP/1.1 ")[1:]] == [b"200", b"200", b"200", b"404", b"200"]


@pytest.mark.parametrize(
    "sent", [b"GET /api/openapi.json HTTP/1.1\r\n\r\n", b"GET /rest HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"]
)
def test_a_client_that_asks_and_never_reads_is_no_longer_read(fork_gateway, sent):
    with Rest(fork_gateway) as nobody:
        connection = raw(nobody, "")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        connection.settimeout(0.5)
        taken = 0
        with suppress(OSError):
            while taken < 40 * MIB:
                taken += connection.send(sent * 400)
        assert taken < 40 * MIB  # which is more than the kernel's buffers hold


def test_a_thousand_requests_that_are_sent_ahead_are_all_answered(rest):
    requests = f"GET /rest HTTP/1.1\nX: {'x' * 300}\nContent-Length: 1\n\nx" * 1000
    replies = until_closed(raw(rest, f"{requests}GET /rest HTTP/1.1\nConnection: close\n\n"))
    assert replies.count(b"HTTP/1.1 200 ") == 1001


def test_a_wait_outlasts_the_limit_on_silence(rest, job):
    assert rest.job(job, "wait=4.5")["state"] == "accepted"


def test_clients_that_stall_or_trickle_are_dropped(rest, fork_gateway, job, start):
    large = rest.script("head -c 30000000 /dev/zero")
    rest.wait(large)
    rest.connection.close()
    (network,) = fork_gateway.processes("gateway.server")
    start(socket.create_connection(("127.0.0.1", fork_gateway.https_port)))
    heads = [
        "",
        f"PUT /api/jobs/{job}/files/in HTTP/1.1\nContent-Length: 9\n\nhalf",
        f"GET /api/jobs/{large}/files/out HTTP/1.1\n\n",
        "GET /health HTTP/1.1\nX: ",
    ]
    *_, trickling = [raw(start(Rest(fork_gateway, rest.user)), head) for head in heads]

    def all_are_gone():
        with suppress(OSError):
            trickling.sendall(b"x")
        return not [each for each in network.net_connections() if each.raddr]

    wait_until(all_are_gone, "the connections to be dropped")
    assert rest.job(job)["awaited"] == ["in"]


@pytest.mark.parametrize(
    "request_text",
    [
        "nonsense\n\n",
        "GET /health HTTP/1.1\nno colon\n\n",
        f"GET /health HTTP/1.1\nX: {'x' * 9000}\nY: {'x' * 9000}\n\n",
        "POST /api/status HTTP/1.1\nContent-Length: 2\nTransfer-Encoding: chunked\n\n{}",
        "POST /api/status HTTP/1.1\nTransfer-Encoding: chunked\n\nzz\n",
        f"POST /api/status HTTP/1.1\nContent-Length: {'9' * 5000}\n\n",
        "GET /api/jobs?limit=-1 HTTP/1.1\nConnection: close\n\n",
        "GET /api/jobs/0?wait=nan HTTP/1.1\nConnection: close\n\n",
    ],
    ids=range(8),
)
def test_a_malformed_request_is_refused_without_a_traceback(rest, fork_gateway, request_text):
    assert until_closed(raw(rest, request_text)).startswith(b"HTTP/1.1 400 ")
    rest.connection.close()
    rest.get("/health").expect(200)
    assert "traceback" not in fork_gateway.log()
