"""Our own JSON interface, with fork jobs."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.lab import Gateway, wait_until
from tests.lab.rest import Rest

TRUE = "&(executable=/bin/true)"


def waiting_job(rest, **fields):
    """One that stays as it is, since its file never comes."""
    return rest.submit(TRUE, uploads=["never"], **fields)


def test_a_job_gets_its_files_and_gives_back_its_results(rest):
    id = rest.script(
        'cat "data/in 1.txt" >result; ./tool; echo oops >&2; exit 3',
        files={"data/in 1.txt": "hello", "tool": "#!/bin/sh\necho from the tool\n"},
        executables=["tool"],
        outputs=["result"],
        name="first",
    )
    job = rest.wait(id)
    assert (job["state"], job["exit_code"], job["signal"], job["failure"]) == ("done", 3, None, None)
    assert (job["name"], job["queue"], job["stdout"], job["outputs"]) == ("first", "fork", "out", ["result"])
    assert job["host"]
    assert job["submitted_at"] <= job["ended_at"]
    assert None not in (job["wall_seconds"], job["cpu_seconds"], job["memory_mib"])
    assert [rest.file(id, name) for name in ("result", "out", "err")] == [b"hello", b"from the tool\n", b"oops\n"]


def test_a_job_waits_for_its_last_upload_and_says_so(rest):
    id = rest.submit("&(executable=/bin/cat)(arguments=a b)(stdout=logs/out)", uploads=["a", "b"])
    rest.request("PUT", f"/api/jobs/{id}/files/a", "1").expect(200)
    job = rest.job(id, "wait=0.2")
    assert (job["state"], job["awaited"], job["why"]) == ("accepted", ["b"], "it waits for b")
    rest.request("PUT", f"/api/jobs/{id}/files/b", "2").expect(200)
    assert rest.wait(id)["exit_code"] == 0
    assert rest.file(id, "logs/out") == b"12"


def test_a_signal_and_a_missing_output_are_each_reported(rest):
    killed, lacking = rest.script("kill -TERM $$"), rest.script("true", outputs=["result"])
    job = rest.wait(killed)
    assert (job["state"], job["signal"], job["exit_code"]) == ("failed", signal.SIGTERM, None)
    job = rest.wait(lacking)
    assert (job["state"], job["exit_code"]) == ("failed", 0)
    assert "result" in job["failure"]["message"]


def test_output_is_followed_while_the_job_runs(rest, gate):
    id = rest.script(f"echo one; {gate.wait}; echo two")
    first = rest.get(f"/api/jobs/{id}/output/stdout?wait=30").expect(200)
    assert (first.body, first.headers["Gridgate-Complete"]) == (b"one\n", "false")
    gate.open()
    seen = first.body
    while (reply := rest.get(f"/api/jobs/{id}/output/stdout?wait=30&offset={len(seen)}").expect(200)).body:
        seen += reply.body
    assert (seen, reply.headers["Gridgate-Complete"]) == (b"one\ntwo\n", "true")


def test_output_that_was_not_kept_is_not_passed_off_as_empty(rest):
    reply = rest.get(f"/api/jobs/{rest.submit(TRUE)}/output/stdout").expect(404)
    assert "keeps no stdout" in reply.message


def test_a_job_in_a_directory_of_the_users_own_keeps_its_cached_output_but_offers_no_files(rest, workdir):
    id = rest.submit(f"&(executable=/bin/pwd)(directory={workdir})(stdout=$(GLOBUS_CACHED_STDOUT))")
    rest.wait(id)
    rest.wait(rest.submit(TRUE))
    assert rest.get(f"/api/jobs/{id}/output/stdout").expect(200).body.decode() == f"{workdir}\n"
    rest.get(f"/api/jobs/{id}/files").expect(404)


def test_a_wait_is_for_any_job_or_for_all(rest, gate):
    slow, quick = rest.script(gate.wait), rest.submit(TRUE)

    def states(**query):
        results = rest.request("POST", "/api/status", {"ids": [slow, quick], "wait": 60, **query}).json["results"]
        return [result["job"]["state"] for result in results]

    rest.wait(slow, "running")
    assert states(until="any_ended") == ["running", "done"]
    assert states(wait=0.1) == ["running", "done"]
    gate.open()
    assert states() == ["done", "done"]


def test_a_job_is_held_released_suspended_resumed_and_cancelled(rest, gate):
    id = rest.script(gate.wait, hold=True)
    job = rest.wait(id, "ready")
    assert job["on_hold"]
    assert "on hold" in job["why"]
    for order, state in [("release", "running"), ("suspend", "suspended"), ("resume", "running")]:
        assert "job" in rest.order(order, id)[0]
        rest.wait(id, state)
    rest.order("cancel", id)
    assert rest.wait(id)["state"] == "cancelled"
    gate.await_empty()
    assert rest.order("suspend", id)[0]["error"]["cause"] == "wrong_state"


def test_a_failed_job_is_restarted_with_its_files(rest):
    id = rest.script("[ -e tried ] || { touch tried; kill -KILL $$; }; echo again")
    assert rest.wait(id)["state"] == "failed"
    rest.order("restart", id)
    assert rest.wait(id)["exit_code"] == 0
    assert rest.file(id, "out") == b"again\n"
    assert rest.order("restart", id)[0]["error"]["cause"] == "wrong_state"


def test_to_clean_a_running_job_ends_it_and_removes_its_files(rest, gate, workdir):
    id = rest.script(f"pwd >{workdir}/where; {gate.wait}")
    gate.await_job()
    directory = workdir / (workdir / "where").read_text().strip()
    assert directory.is_dir()
    rest.order("clean", id)
    rest.get(f"/api/jobs/{id}").expect(404)
    gate.await_empty()
    wait_until(lambda: not directory.parent.exists(), "its files to go")


def test_jobs_are_listed_by_prefix_and_newest_last(rest):
    done, waiting = rest.submit(TRUE), waiting_job(rest)
    rest.wait(done)

    def listed(query):
        return [job["id"] for job in rest.get(f"/api/jobs?{query}").expect(200).json["jobs"]]

    assert listed("limit=2") == [done, waiting]
    assert listed(f"prefix={done[:10]}") == [done]
    assert done not in listed("unfinished=true")
    assert waiting in listed("unfinished=true")


def test_a_long_description_is_read_like_a_short_one(rest):
    words = [str(number) for number in range(20_000)]
    id = rest.submit(f"&(executable=/bin/echo)(arguments={' '.join(words)})(stdout=out)")
    rest.wait(id)
    assert rest.file(id, "out").decode().split() == words
    assert "never closed" in rest.try_submit(f"&(arguments={' '.join(words)}")["error"]["message"]


def test_each_job_of_a_submission_has_its_own_result(rest):
    jobs = [TRUE, "&(executable=/bin/true)(colour=red)", "&(executable=", f"{TRUE}(queue=nowhere)(gpus=1)", TRUE]
    results = rest.request("POST", "/api/jobs", {"jobs": [{"description": each} for each in jobs]}).json["results"]
    assert ["job" in result for result in results] == [True, False, False, False, True]
    assert all(result["definite"] for result in results[1:4])
    assert "line 1, column 25" in results[1]["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"uploads": ["../proxy"]}, "leads out"),
        ({"outputs": ["/etc/passwd"]}, "leads out"),
        ({"uploads": ["."]}, "not the name of a file"),
        ({"executables": ["tool"]}, "not among the job's inputs"),
        ({"uploads": [str(number) for number in range(2001)]}, "more than 2000 files"),
        ({"delegation": "unknown"}, "no delegation"),
        ({"description": f"{TRUE}(directory=/tmp)", "uploads": ["a"]}, "names its directory"),
        ({"description": f"{TRUE}(two_phase=5)"}, "give the job a key"),
        ({"description": f"{TRUE}(dry_run=yes)"}, "dry run"),
        ({"description": f"+({TRUE})({TRUE})"}, "one job"),
    ],
)
def test_a_job_that_cannot_be_taken_is_refused_with_the_reason(rest, fields, complaint):
    assert complaint in rest.try_submit(**{"description": TRUE} | fields)["error"]["message"]


@pytest.mark.parametrize(
    "body", ["", "{", "[" * 100_000, b"\xff", '{"jobs": 1}', '{"jobs": [{"description": "", "upload": []}]}']
)
def test_a_malformed_document_is_refused_in_words(rest, body):
    assert "JSON" in rest.request("POST", "/api/jobs", body).expect(400).message


def test_a_key_gives_one_job_however_often_and_however_fast_it_is_sent(rest, fork_gateway, credentials, workdir):
    key, description = uuid4().hex, f"&(executable=/bin/sh)(arguments=-c 'echo ran >>{workdir}/runs')"

    def submit(user):
        with Rest(fork_gateway, user) as other:
            return other.submit(description, key=key)

    with ThreadPoolExecutor(8) as threads:
        (id,) = set(threads.map(submit, [rest.user] * 8))
    rest.wait(id)
    assert rest.submit(description, key=key) == id
    assert (workdir / "runs").read_text() == "ran\n"
    assert "another request" in rest.try_submit(TRUE, key=key)["error"]["message"]
    assert submit(credentials.carol) != id


def test_results_files_and_keys_outlive_a_crash_and_a_repeat_is_answered_while_draining(start, credentials, alice):
    gateway = start(Gateway(credentials))
    rest = start(Rest(gateway, alice))
    ended = [rest.script("echo kept; exit 3"), rest.script("kill -KILL $$"), rest.script("true", outputs=["absent"])]
    before = [rest.wait(id) for id in ended]
    half_sent = rest.submit("&(executable=/bin/cat)(arguments=a b)(stdout=out)", uploads=["a", "b"])
    rest.request("PUT", f"/api/jobs/{half_sent}/files/a", "1").expect(200)
    keyed, delegation = waiting_job(rest, key="k"), rest.delegate()

    gateway.kill()
    gateway.start()
    assert [rest.job(id) for id in ended] == before
    assert rest.file(ended[0], "out") == b"kept\n"
    rest.request("PUT", f"/api/jobs/{half_sent}/files/b", "2").expect(200)
    rest.wait(half_sent)
    assert rest.file(half_sent, "out") == b"12"
    rest.submit(TRUE, delegation=delegation)

    gateway.gridgate("admin", "drain")
    assert waiting_job(rest, key="k") == keyed
    refusal = rest.try_submit(TRUE, key="new")
    assert (refusal["error"]["cause"], refusal["definite"]) == ("unavailable", True)
    assert '"ServingState": "draining"' in json.dumps(rest.get("/arex/rest/1.0/info").json)


def test_usage_counts_each_job_once_even_after_it_is_cleaned_or_its_key_is_used_again(credentials, alice, start):
    gateway = start(Gateway(credentials))
    rest, wall_seconds = start(Rest(gateway, alice)), 0
    for _ in range(2):
        wait_until(lambda: "id" in rest.try_submit("&(executable=/bin/sleep)(arguments=0.1)(count=2)", key="same"))
        (job,) = rest.get("/api/jobs").json["jobs"]
        wall_seconds += rest.wait(job["id"])["wall_seconds"]
        rest.order("clean", job["id"])
    gateway.restart()
    (usage,) = json.loads(gateway.gridgate("admin", "usage", "--json").stdout)
    assert (usage["owner"], usage["jobs"], usage["unfinished"]) == (alice.subject, 2, 0)
    assert (usage["wall_seconds"], usage["core_seconds"]) == pytest.approx((wall_seconds, 2 * wall_seconds))


def test_an_upload_for_a_job_that_has_ended_is_refused(rest):
    job = rest.submit("&(executable=run)", uploads=["run"])
    rest.order("cancel", job)
    assert "takes no more files" in rest.request("PUT", f"/api/jobs/{job}/files/run", "late").expect(409).message
