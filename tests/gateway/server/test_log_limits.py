import json
from collections import Counter

import pytest
from twisted.internet.task import Clock
from twisted.logger import Logger

from gateway.server import audit


@pytest.fixture
def minute(monkeypatch, capfd):
    """A function that ends a minute, and returns its lines."""
    clock = Clock()
    limits = audit.LogLimits(clock)
    limits.startService()
    clock.advance(60)
    monkeypatch.setattr(audit, "log", Logger("gateway", observer=audit._write))

    def end():
        clock.advance(60)
        return [json.loads(line) for line in capfd.readouterr().err.splitlines()]

    yield end
    limits.stopService()


def test_a_flood_is_counted_and_hides_neither_another_caller_nor_a_job(minute):
    for number in range(1000):
        audit.audit("access.refused", address=f"2001:db8::{number}", reason="x" * 5000)
        for event in ("job.accepted", "job.cancelled", "job.cancelled", "job.ended"):
            audit.audit(event, job=str(number), identity="ada")
    audit.audit("access.refused", address="192.0.2.1")
    lines = minute()
    events = Counter(line["event"] for line in lines)
    assert events == {
        "access.refused": 201,
        "job.accepted": 1000,
        "job.cancelled": 1200,
        "job.ended": 1000,
        "log.dropped": 2,
    }
    assert len({line["job"] for line in lines if line["event"] == "job.cancelled"}) == 1000
    dropped = {(line["of"], line.get("address") or line["identity"], line["count"]) for line in lines[-2:]}
    assert dropped == {("access.refused", "2001:db8::/64", 800), ("job.cancelled", "ada", 800)}
    assert len(lines[0]["reason"]) == 2000

    audit.audit("access.refused", address="2001:db8::1")
    assert len(minute()) == 1


def test_many_addresses_together_are_limited_too_and_hide_no_identity(minute):
    for number in range(3000):
        for _ in range(5):
            audit.audit("connection.lost", address=f"10.0.{number // 256}.{number % 256}")
    audit.audit("connection.lost", address="10.0.0.0", identity="ada")
    lines = minute()
    written = [line for line in lines if line["event"] == "connection.lost"]
    assert len(lines) < 4000
    assert written[-1]["identity"] == "ada"
    assert len(written) + sum(line.get("count", 0) for line in lines) == 15001


def test_a_traceback_that_every_request_causes_hides_no_other_warning(minute):
    for _ in range(300):
        with audit.log.failuresHandled("A request failed"):
            raise KeyError
    audit.log.warn("Something else")
    *tracebacks, other, dropped = minute()
    assert (len(tracebacks), other["message"], dropped["count"]) == (200, "Something else", 100)
