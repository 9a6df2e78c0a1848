"""What a security team asks, and the filters that `jobs`, `trace` and `cancel` share."""

import time

import pytest

from gateway.model.request import JobRequest, Staging, Transfer
from gateway.security.principal import TokenClaims
from gateway.security.trust import CertificateId
from gateway.server.accounting.events import MAX_FROM_ONE, MAX_SOURCES
from gateway.server.audit import audit
from jobmanagers.description import JobDescription
from jobmanagers.manager import Execution, Machine, Outcome
from jobmanagers.states import State
from tests.lab import wait_until
from tests.lab.reactor_thread import in_reactor
from tests.lab.rest import Rest

NOON = 1767268800  # on 2026-01-01
FIRST, SECOND = Machine("node1.example", "192.0.2.1"), Machine("Node10.example", "192.0.2.10")


def test_each_question_finds_just_its_jobs(books):
    jobs = {
        "evicted": books.job(
            NOON + 600,
            executions=[Execution(FIRST, NOON, NOON + 100), Execution(SECOND, NOON + 500, NOON + 600)],
            submitted_at=NOON - 60,
            batch_id="7",
            vo="lab",
            fqans=("/lab/Role=pilot/Capability=NULL", "/lab/Role=NULL/Capability=NULL"),
            certificates=(CertificateId("/CN=CA", "A1B"),),
            address="2001:db8::1",
        ),
        "token": books.job(
            NOON + 300,
            machine=FIRST,
            batch_id="70.1",
            owner="https://issuer.example,ben",
            account="pool001",
            queue="long",
            token=TokenClaims("https://issuer.example", "ben", ("/other",), id="jti-1"),
        ),
        "waited": books.job(NOON + 400, executions=[], outcome=Outcome(), batch_id="70.2", state=State.CANCELLED),
    }
    books.add(*jobs.values())
    answers = {
        "--identity /O=Lab/CN=Ada": "evicted waited",
        "--identity /O=Lab/CN=Ad": "",
        "--identity CN=Ada,O=Lab": "evicted waited",
        "--identity /o=lab/cn=ada": "evicted waited",
        r'--identity "/O=Lab/CN=\x41da"': "evicted waited",
        "--identity /O=Lab/*": "evicted waited",
        "--identity https://ISSUER.example/,ben": "token",
        "--identity /lab/*": "",
        "--vo lab": "evicted",
        "--vo LAB": "evicted",
        "--fqan /lab/*": "evicted",
        "--fqan /*/Role=pil?t": "evicted",
        "--fqan /other/*": "token",
        "--fqan /la/*": "",
        "--issuer https://Issuer.example/": "token",
        "--issuer cn=ca": "evicted",
        "--fqan /lab": "evicted",
        "--fqan /lab/Role=pilot": "evicted",
        "--fqan /other": "token",
        "--issuer https://issuer.example": "token",
        "--issuer /CN=CA": "evicted",
        "--credential jti-1": "token",
        "--credential 0a:1b": "evicted",
        "--address 2001:DB8:0::1": "evicted",
        "--queue long": "token",
        "--state cancelled": "waited",
        "--machine node1": "evicted token",
        "--machine slot1_2@node10.example": "evicted",
        "--machine 192.0.2.1 --at 2026-01-01T12:04": "token",
        "--machine node1.example --at 2026-01-01T13:01:40+01:00": "evicted",
        "--machine node1.example --at 2026-01-01T12:01:41": "",
        "--machine node10 --until 2026-01-01T12:05": "",
        "--account ada --at 2026-01-01T12:09": "evicted",
        "--account ada --at 2026-01-01T12:05": "",
        "--account ada --since 2026-01-01T12:05 --until 2026-01-01T12:05": "evicted waited",
        "--since 2026-01-01T12:07": "evicted",
        "7": "evicted",
        "7.3": "evicted",
        "70": "token waited",
        "70.1": "token",
        "schedd.example#70.2#1767268000": "waited",
        jobs["token"].id: "token",
    }
    names = {job.id: name for name, job in jobs.items()}
    found = {
        question: " ".join(names[each["id"]] for each in books.ask("trace", *question.split())) for question in answers
    }
    assert found == answers
    assert "no trace of a job 8" in books.run("trace", "8").stderr
    assert (
        "node1.example (192.0.2.1) from 2026-01-01T12:00:00Z to 2026-01-01T12:01:40Z" in books.run("trace", "7").stdout
    )


def test_a_name_finds_each_stored_spelling_of_a_subject_but_only_its_own_token(books):
    owners = "/O=Lab/CN=Émile Z", "/O=LAB/CN=Émile Z", "https://i.example,a", "https://i.example,A"
    authority = (CertificateId("/O=Lab/CN=CA/emailAddress=a@b", "1"),)
    books.add(*(books.job(NOON + n, owner=owner, certificates=authority) for n, owner in enumerate(owners)))
    in_reactor(lambda: audit("access.refused", identity=owners[0]))

    def found(*options):
        return tuple(trace["identity"] for trace in books.ask("trace", *options))

    for name in (r"/O=Lab/CN=\xC3\x89mile Z", r"subject=CN=\C3\89mile Z,O=Lab", "O = Lab, CN = Émile Z"):
        assert found("--identity", name) == owners[:2]
        assert len(books.ask("events", "--identity", name)) == 1
    assert found("--identity", owners[3]) == owners[3:]
    assert found("--issuer", "E=a@b,CN=CA,O=Lab") == owners


def test_a_trace_has_what_ran_and_its_files_within_bounds_and_no_secrets(books):
    arguments = ("a b\nAccount\troot\x1b[2J", "x" * 100_000)
    description = JobDescription("run", "/", "/spool", arguments, environment=(("KEY", "secret"),))
    staging = Staging(
        (Transfer("in", "https://a.example/in", "/in"),), (Transfer("out", "/out", "https://b.example/o"),)
    )
    books.add(books.job(NOON, request=JobRequest(description, staging), proxy="secret"))
    (trace,) = books.ask("trace")
    assert (trace["inputs"], trace["outputs"]) == (["https://a.example/in"], ["https://b.example/o"])
    assert (trace["executable"], trace["arguments"][0]) == ("run", arguments[0])
    assert len(str(trace)) < 10_000
    assert "secret" not in str(trace)
    assert not {"\x1b", "Account\troot"} & {*(text := books.run("trace").stdout), *text.splitlines()}


def test_a_job_is_traced_while_it_runs_and_after_it_is_cleaned(books, rest, gate):
    job = rest.script(gate.wait)
    rest.wait(job, "running")
    (running,) = books.ask("trace", "--at", "now")
    assert (running["id"], running["identity"], running["address"]) == (job, rest.user.subject, "127.0.0.1")
    assert running["executions"][0]["ended_at"] is None
    gate.open()
    rest.wait(job)
    assert [each["id"] for each in books.ask("jobs", "--state", "done")] == [job]
    rest.order("clean", job)
    wait_until(lambda: not books.ask("jobs", "--all"), "the job to be cleaned")
    books.configure()

    (trace,) = books.ask("trace", "--machine", running["executions"][0]["host"])
    assert (trace["id"], trace["state"], trace["certificates"]) == (job, "done", running["certificates"])
    assert trace["submitted_at"] - 1 <= trace["executions"][0]["started_at"] <= trace["executions"][0]["ended_at"]


def test_cancel_ends_the_jobs_that_the_list_shows_and_no_others(books, rest, quick_credentials):
    own = rest.submit("&(executable=/bin/true)", hold=True)
    with Rest(books.gateway, quick_credentials.ben) as ben:
        entries = [{"description": "&(executable=/bin/true)", "hold": True}] * 230
        others = {result["id"] for result in ben.request("POST", "/api/jobs", {"jobs": entries}).json["results"]}
    options = ["--identity", quick_credentials.ben.subject, "--queue", "fork"]
    assert "only the newest 200" in books.run("jobs", *options).stderr
    assert {job["id"] for job in books.ask("jobs", *options, "--limit", 300)} == others

    assert books.run("cancel").exit_code == books.run("cancel", own, *options).exit_code == 2
    assert books.run("cancel", "--identity", "").stdout == "No jobs.\n"
    assert set(books.run("cancel", *options).stdout.splitlines()) == {f"{job}: failed" for job in others}
    assert [job["id"] for job in books.ask("jobs")] == [own]


def test_a_refused_attempt_is_kept_with_its_time_and_address(books, rest):
    before = time.time()
    with Rest(books.gateway, token="forged") as stranger:
        stranger.get("/api/jobs").expect(401)
    assert "error" in rest.try_submit("&(executable=/no/such)(count=none)")
    books.configure()
    (refusal, *_) = books.ask("events", "--address", "127.0.0.1")
    assert (refusal["event"], before <= refusal["happened_at"] <= time.time()) == ("access.refused", True)
    assert [event["event"] for event in books.ask("events", "--identity", rest.user.subject)] == ["job.refused"]
    assert "access.refused" in books.run("events").stdout
    assert books.ask("events", "--until", "2026-01") == []


@pytest.mark.parametrize("addresses", [1, 3000])
def test_a_flood_of_refusals_is_counted_in_bounded_room_and_hides_no_known_identity(books, monkeypatch, addresses):
    monkeypatch.setattr("gateway.server.accounting.events._HOUR", 10**9)

    def flood():
        for number in range(3000):
            audit("access.refused", address=f"2001:db8::{number % addresses:x}", reason="x" * 10_000)
        audit("access.refused", address="2001:db8::0", identity="/CN=Eve")

    in_reactor(flood)
    events = books.ask("events", "--limit", 10_000)
    assert sum(event.get("count", 1) for event in events) == 3001
    assert len(events) <= MAX_FROM_ONE + MAX_SOURCES + 2
    assert len(books.ask("events", "--identity", "/CN=Eve")) == 1
