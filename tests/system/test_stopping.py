"""A gateway that is told to stop finishes the requests that it has begun."""

import json
import socket

import pytest

from tests.lab import Gateway, wait_until
from tests.lab.rest import Rest


def test_requests_in_progress_are_answered_and_a_silent_caller_does_not_prevent_the_stop(
    start, credentials, alice, gate
):
    gateway = start(Gateway(credentials))
    silent = start(socket.create_connection(("127.0.0.1", gateway.gram_port)))
    idle, polling, sending, new = (start(Rest(gateway, alice)) for _ in range(4))
    job = idle.script(gate.wait)
    idle.wait(job, "running")
    polling.connection.request("GET", f"/api/jobs/{job}?wait=60&seen=running")
    body = json.dumps({"jobs": [{"description": "&(executable=/bin/true)"}]}).encode()
    sending.connection.request("POST", "/api/jobs", body[:10], {"Content-Length": str(len(body))})
    new.connection.connect()
    idle.job(job)

    gateway.process.terminate()

    assert json.load(polling.connection.getresponse())["state"] == "running"
    assert idle.connection.sock.recv(1) == b""
    sending.connection.send(body[10:])
    (submitted,) = json.load(sending.connection.getresponse())["results"]
    assert new.get("/health").expect(200).headers["Connection"] == "close"
    assert gateway.process.wait(30) == 0
    with pytest.raises(ConnectionResetError):
        silent.recv(1)
    assert "Traceback" not in gateway.log()
    gateway.start()
    wait_until(lambda: gateway.job(submitted["id"])["state"] == "done", "the job that came during the stop")
