"""Arrays, retries and jobs that come after others, through the HTTPS interface and with fork jobs."""

import pytest

from tests.lab.rest import Rest
from tests.lab.waiting import wait_until


def array(rest, script, tasks, rsl="", files=None, *, spec=None, **fields):
    return rest.script(script, rsl, files, array={"tasks": tasks, **(spec or {})}, **fields)


def numbers(rest, id):
    found = rest.get(f"/api/jobs/{id}/tasks").expect(200).json["numbers"]
    return {state: text for state, text in found.items() if text}


def files_of(rest, id):
    return sorted(file["path"] for file in rest.get(f"/api/jobs/{id}/files").expect(200).json["files"])


def error_of(result):
    return result["error"]["message"]


def test_an_array_is_one_job_whose_tasks_have_their_own_states_and_files(rest, local_gateway):
    script = 'mkdir res; echo "$1 $GRIDGATE_TASK" > res/$1.txt; echo hello $1; exit $(($1 == 4 ? 3 : 0))'
    id = array(rest, script, "1-5,9", "(arguments={task})", outputs=["res/{task}.txt"])
    job = rest.wait(id)
    assert (job["state"], job["failure"]["message"]) == ("failed", "of its 6 tasks, 1 failed")
    assert numbers(rest, id) == {"succeeded": "1-3,5,9", "failed": "4"}
    assert [each["id"] for each in rest.get("/api/jobs").json["jobs"]] == [id]
    task = rest.job(f"{id}.4")
    assert (task["task"], task["exit_code"], task["outputs"], task["arguments"][-1]) == (4, 3, ["res/4.txt"], "4")
    assert task["expires_at"] == job["expires_at"] > job["ended_at"]
    assert rest.file(f"{id}.9", "res/9.txt") == b"9 9\n"
    assert rest.get(f"/api/jobs/{id}.2/output/stdout").body == b"hello 2\n"
    for missing in ("6", "04", "x", ""):
        rest.get(f"/api/jobs/{id}.{missing}").expect(404)
    usage = local_gateway.query("SELECT job FROM usage ORDER BY job")
    assert usage == [(f"{id}.{number}",) for number in (1, 2, 3, 4, 5, 9)]


def test_a_task_that_changes_its_input_harms_no_other(rest):
    files = {"shared": b"a\n", "in/1": b"one\n", "in/2": b"two\n", "same": b"same\n"}
    spec = {"throttle": 1, "inputs": ["job.sh", "shared", "same", "in/{task}"]}
    id = array(
        rest, "cat shared in/*; echo more >> shared; ln -s in/* link", "1-2", files=files, spec=spec, outputs=["same"]
    )
    assert rest.wait(id)["state"] == "done"
    assert rest.get(f"/api/jobs/{id}.2/output/stdout").body == b"a\ntwo\n"
    assert files_of(rest, f"{id}.2") == ["err", "in/2", "link", "out", "same", "shared"]
    assert rest.file(id, "shared") == b"a\n"


def test_variables_are_filled_in_and_other_braces_stay(rest):
    spec = {"variables": {"word": ["a b", "ü"]}}
    id = array(rest, 'echo "$1|$2|$V"', "7,3", "(arguments='{word}' '{print}')(environment=(V '{task}'))", spec=spec)
    rest.wait(id)
    assert rest.get(f"/api/jobs/{id}.3/output/stdout").body == b"a b|{print}|3\n"
    assert rest.get(f"/api/jobs/{id}.7/output/stdout").body == "ü|{print}|7\n".encode()


@pytest.mark.parametrize(
    ("spec", "rsl", "words"),
    [
        ({"tasks": "5-1"}, "", "rising range"),
        ({"tasks": "1-3,2"}, "", "task 2 twice"),
        ({"tasks": "1-999999999"}, "", "limit"),
        ({"tasks": "1-2", "variables": {"v": ["a"]}}, "", "1 values for 2 tasks"),
        ({"tasks": "1", "variables": {"v": ["$(x)"]}}, "", "needs an escape"),
        ({"tasks": "1", "variables": {"task": ["1"]}}, "", "is not task"),
        ({"tasks": "1", "variables": {"platform": ["macos"]}}, "", "cannot choose their platforms"),
        ({"tasks": "1"}, "(stdout='{platform}')", "cannot be used in"),
        ({"tasks": "1"}, "(file_stage_in=('https://localhost/{task}' in))", "fetched once"),
    ],
)
def test_a_bad_array_is_refused_with_the_reason(rest, spec, rsl, words):
    assert words in error_of(rest.try_submit(f"&(executable=/bin/true)(queue=fork){rsl}", array=spec))


def test_a_key_is_refused_for_other_tasks(rest):
    id = rest.submit("&(executable=/bin/true)", key="k", array={"tasks": "1-2"})
    assert rest.submit("&(executable=/bin/true)", key="k", array={"tasks": "1-2"}) == id
    assert "another request" in error_of(rest.try_submit("&(executable=/bin/true)", key="k", array={"tasks": "1-3"}))


def test_a_throttle_limits_the_tasks_that_run_at_once(rest, tmp_path):
    script = f"mkdir {tmp_path}/lock || exit 1; sleep 0.05; rmdir {tmp_path}/lock"
    assert rest.wait(array(rest, script, "1-6", spec={"throttle": 1}))["state"] == "done"


def test_a_restart_runs_only_the_failed_tasks_again_and_afresh(rest, tmp_path):
    script = f"echo $GRIDGATE_TASK >> {tmp_path}/runs; echo x >> mine; test -e {tmp_path}/ok -o $GRIDGATE_TASK = 1"
    id = array(rest, script, "1-4", spec={"throttle": 1})
    rest.wait(id)
    (tmp_path / "ok").touch()
    rest.order("restart", f"{id}.3")
    assert rest.wait(id)["failure"]["message"] == "of its 4 tasks, 2 failed"
    rest.order("restart", id)
    assert rest.wait(id)["state"] == "done"
    assert (tmp_path / "runs").read_text().split() == list("1234324")
    assert rest.file(f"{id}.2", "mine") == b"x\n"
    assert "no task has failed" in error_of(*rest.order("restart", id))


def test_one_task_can_be_cancelled_before_or_while_it_runs(rest):
    id = array(rest, "test $GRIDGATE_TASK != 1 || sleep 60", "1-4", spec={"throttle": 1})
    rest.wait(f"{id}.1", "running")
    assert "at most 1 may run at once" in rest.job(f"{id}.4")["why"]
    rest.order("cancel", f"{id}.3", f"{id}.1")
    assert rest.wait(id)["failure"]["message"] == "of its 4 tasks, 2 were cancelled"
    assert numbers(rest, id) == {"succeeded": "2,4", "cancelled": "1,3"}


def test_cancelling_a_large_array_ends_all_its_tasks(rest, local_gateway):
    id = array(rest, "sleep 60", "1-100000", spec={"throttle": 2})
    rest.wait(f"{id}.1", "running"), rest.wait(f"{id}.2", "running")
    assert numbers(rest, id) == {"running": "1-2", "waiting": "3-100000"}
    rest.order("cancel", id)
    assert rest.wait(f"{id}.77777")["state"] == rest.wait(id)["state"] == "cancelled"
    assert numbers(rest, id) == {"cancelled": "1-100000"}
    assert local_gateway.query("SELECT count(*) FROM tasks") == [(2,)]
    rest.order("clean", id)
    wait_until(lambda: local_gateway.query("SELECT id FROM tasks UNION SELECT id FROM arrays") == [], "the clean-up")


def test_a_held_array_starts_no_more_tasks_until_it_is_released(rest, tmp_path):
    id = array(rest, f"until test -e {tmp_path}/go; do sleep 0.02; done", "1-3", spec={"throttle": 1})
    rest.wait(f"{id}.1", "running")
    rest.order("hold", id)
    (tmp_path / "go").touch()
    rest.wait(f"{id}.1")
    assert (rest.job(id)["state"], numbers(rest, id)) == ("held", {"succeeded": "1", "held": "2-3"})
    rest.order("release", id)
    assert rest.wait(id)["state"] == "done"


def test_an_array_goes_when_its_last_task_is_cleaned(rest, local_gateway):
    id = array(rest, "true", "1-3")
    rest.wait(id)
    rest.order("clean", f"{id}.1", f"{id}.3")
    rest.get(f"/api/jobs/{id}.1").expect(404)
    assert rest.job(f"{id}.2")["state"] == rest.job(id)["state"] == "done"
    rest.order("clean", f"{id}.2")
    rest.get(f"/api/jobs/{id}").expect(404)
    wait_until(lambda: local_gateway.query("SELECT id FROM jobs UNION SELECT id FROM tasks") == [], "the clean-up")


def test_each_task_runs_once_through_restarts_of_the_gateway(rest, local_gateway, tmp_path):
    runs = tmp_path / "runs"
    runs.touch()
    id = array(rest, f"echo $GRIDGATE_TASK >> {runs}; sleep 0.05", "1-60", spec={"throttle": 4})
    for enough in (10, 30):
        wait_until(lambda: len(runs.read_text().split()) >= enough, "tasks to run")  # noqa: B023
        local_gateway.stop()
        local_gateway.start()
    assert rest.wait(id)["state"] == "done"
    assert sorted(map(int, runs.read_text().split())) == list(range(1, 61))
    assert local_gateway.query("SELECT count(*) FROM usage") == [(60,)]


def test_a_failed_job_or_task_is_retried_as_often_as_asked(rest, local_gateway, tmp_path):
    script = f"echo >> {tmp_path}/runs$GRIDGATE_TASK; test $(wc -l < {tmp_path}/runs$GRIDGATE_TASK) -gt $GRIDGATE_TASK"
    id = array(rest, script, "0-3", retries=2)
    rest.wait(id)
    assert numbers(rest, id) == {"succeeded": "0-2", "failed": "3"}
    assert [rest.job(f"{id}.{number}")["restarts"] for number in range(4)] == [0, 1, 2, 2]
    single = rest.wait(rest.script("exit 7", retries=1))
    assert (single["exit_code"], single["restarts"]) == (7, 1)
    assert local_gateway.query("SELECT count(*), sum(is_rerun) FROM usage") == [(11, 6)]


def test_retries_wait_while_their_array_is_held(rest, tmp_path):
    script = f"echo >> {tmp_path}/runs; until test -e {tmp_path}/go; do sleep 0.02; done; exit 1"
    id = array(rest, script, "1", retries=2)
    rest.wait(f"{id}.1", "running")
    rest.order("hold", id)
    (tmp_path / "go").touch()
    assert rest.wait(f"{id}.1", "ready")["on_hold"]
    assert (numbers(rest, id), (tmp_path / "runs").read_text()) == ({"held": "1"}, "\n")
    rest.order("release", id)
    assert (rest.wait(id)["state"], (tmp_path / "runs").read_text()) == ("failed", "\n\n\n")


def test_a_task_can_be_held_before_its_turn_while_the_others_go_on(rest):
    first = rest.script("true", hold=True)
    id = array(rest, "true", "1-3", spec={"throttle": 1}, after=[first])
    rest.order("hold", f"{id}.1")
    rest.order("release", first)
    rest.wait(f"{id}.3")
    assert numbers(rest, id) == {"held": "1", "succeeded": "2-3"}
    rest.order("release", f"{id}.1")
    assert rest.wait(id)["state"] == "done"


def test_a_gathering_job_keeps_every_tasks_results_or_is_refused(rest):
    parts, slow = array(rest, "mkdir part; echo 1 > part/$GRIDGATE_TASK", "1-3"), rest.script("true", hold=True)
    gather = {"earlier_results": [{"job": parts, "path": "part"}]}
    last = rest.script("ls part", after=[slow], **gather)
    rest.wait(parts)
    rest.order("clean", f"{parts}.2")
    assert "have been removed" in error_of(rest.try_submit("&(executable=/bin/true)", **gather))
    rest.order("release", slow)
    rest.wait(last)
    assert rest.get(f"/api/jobs/{last}/output/stdout").body == b"1\n2\n3\n"


def test_a_cancelled_job_is_not_retried(rest):
    id = rest.script("sleep 60", retries=3)
    rest.wait(id, "running")
    rest.order("cancel", id)
    job = rest.wait(id)
    assert (job["state"], job["restarts"]) == ("cancelled", 0)


def test_an_output_with_wildcards_needs_one_match(rest):
    assert rest.wait(rest.script("mkdir -p a/b; touch a/b/c.dat", outputs=["**/*.dat"]))["state"] == "done"
    assert "*.dat" in rest.wait(rest.script("true", outputs=["*.dat"]))["failure"]["message"]


def test_a_job_gets_the_results_of_an_earlier_array_even_if_that_is_cleaned(rest, local_gateway, tmp_path):
    first = array(rest, "mkdir part; echo $GRIDGATE_TASK > part/$GRIDGATE_TASK", "1-3", hold=True)
    other = rest.script("true", hold=True)
    last = rest.script("cat part/*", after=[other], earlier_results=[{"job": first, "path": "part"}])
    assert set(rest.job(last)["waits_for"]) == {first, other}
    rest.order("release", first)
    rest.wait(first)
    rest.order("clean", first)
    local_gateway.stop()
    local_gateway.start()
    assert rest.job(last)["why"] == f"it waits for the job {other} to succeed"
    rest.order("release", other)
    assert rest.wait(last)["state"] == "done"
    assert rest.get(f"/api/jobs/{last}/output/stdout").body == b"1\n2\n3\n"


def test_each_task_gets_its_own_result_of_an_earlier_array(rest):
    first = array(rest, "echo $((GRIDGATE_TASK * 2)) > n$GRIDGATE_TASK", "1-2")
    second = array(rest, "cat n*", "1-2", earlier_results=[{"job": first, "path": "n{task}"}])
    assert rest.wait(second)["state"] == "done"
    assert rest.get(f"/api/jobs/{second}.2/output/stdout").body == b"4\n"


def test_a_failure_cancels_all_that_depends_on_it(rest):
    first = array(rest, "exit $((GRIDGATE_TASK - 1))", "1-2", hold=True)
    after_good_task = rest.script("true", after=[f"{first}.1"])
    second = rest.script("true", after=[first])
    third = rest.script("true", after=[second])
    rest.order("release", first)
    assert f"the job {second}, which it comes after, was cancelled" in rest.wait(third)["failure"]["message"]
    assert f"the job {first}, which it comes after, failed" in rest.job(second)["failure"]["message"]
    assert rest.wait(after_good_task)["state"] == "done"
    assert "exited with code 1" in error_of(rest.try_submit("&(executable=/bin/true)", after=[f"{first}.2"]))
    assert "you have no job" in error_of(rest.try_submit("&(executable=/bin/true)", after=["0" * 16]))


def test_jobs_are_listed_by_name_and_state(rest):
    held, done = rest.script("true", name="sim-1", hold=True), rest.script("true", name="sim-2")
    rest.wait(done), rest.wait(rest.script("true", name="other"))

    def listed(query):
        return [job["id"] for job in rest.get(f"/api/jobs?{query}").expect(200).json["jobs"]]

    bracketed = rest.submit("&(executable=/bin/true)", name="run[1]")
    assert listed("name=run%5B1%5D") == [bracketed]
    assert listed("name=sim*") == [held, done]
    assert listed("name=sim*&state=Done,failed") == [done]
    assert "no state 'over'" in rest.get("/api/jobs?state=over").expect(400).message


def test_one_call_lists_many_tasks_and_sends_their_small_results(rest, local_gateway, quick_credentials):
    script = "case $GRIDGATE_TASK in 1) echo hi; head -c 70000 /dev/zero >big;; 2) seq 200 | xargs touch;; esac"
    id = array(rest, script, "1-2")
    rest.wait(id)
    query = {"ids": [f"{id}.{number}" for number in (1, 2, 3)], "contents": True}
    small, many, unknown = rest.request("POST", "/api/files", query).expect(200).json["results"]
    assert [file["path"] for file in small["listing"]["files"]] == ["big", "err", "out"]
    assert small["contents"] == {"out": "aGkK"}
    assert (many["job"]["state"], "listing" in many, unknown["error"]["cause"]) == ("done", False, "unknown_job")
    with Rest(local_gateway, quick_credentials.ben) as ben:
        assert [set(each) for each in ben.request("POST", "/api/files", query).json["results"]] == [{"id", "error"}] * 3


def test_one_call_sends_a_jobs_small_files_and_leaves_out_all_others(rest):
    id = rest.script("echo hi >a; mkdir d; : >d/empty; ln -s /etc/passwd away; head -c 2000000 /dev/zero >big")
    rest.wait(id)
    etags = {file["path"]: file["etag"] for file in rest.get(f"/api/jobs/{id}/files").json["files"]}

    def fetch(*paths):
        return rest.request("POST", f"/api/jobs/{id}/files", {"paths": paths})

    assert fetch("big", "./a", "missing", "d", "d/empty", "away").expect(200).json["files"] == {
        "./a": {"etag": etags["a"], "data": "aGkK"},
        "d/empty": {"etag": etags["d/empty"], "data": ""},
    }
    fetch("../proxy").expect(400)
    assert "1000" in fetch(*["a"] * 1001).expect(400).message
