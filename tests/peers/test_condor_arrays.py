"""Arrays in a real pool: one cluster, tasks that stay apart, and placeholders that follow the machine."""

import pytest

from tests.lab import MACHINES, Gateway, Pool, wait_until
from tests.lab.rest import Rest

BUILDS = ("debian12-x86_64", "ubuntu24-arm64", "macos14-arm64")


@pytest.fixture
def rest(gateway, alice):
    with Rest(gateway, alice) as rest:
        yield rest


def numbers(rest, id):
    found = rest.get(f"/api/jobs/{id}/tasks").expect(200).json["numbers"]
    return {state: text for state, text in found.items() if text}


def stdout(rest, id):
    return rest.get(f"/api/jobs/{id}/output/stdout").expect(200).body.decode()


def files_of(rest, id):
    return sorted(file["path"] for file in rest.get(f"/api/jobs/{id}/files").expect(200).json["files"])


def in_queue(pool, id):
    return pool.ads("condor_q", "-allusers", "-constraint", f'GridgateArrayId == "{id}"')


@pytest.mark.parametrize("place", ["", "(platform=macos)"], ids=["shared files", "transfer"])
def test_an_array_is_one_cluster_and_each_task_has_its_own_inputs_results_and_usage(rest, gateway, place):
    script = 'cat shared in/* own; echo "$1|$W"; echo more >> shared; mkdir res; echo > res/$GRIDGATE_TASK; exit $2'
    files = {
        "shared": "all\n",
        **{f"in/{n}": f"in {n}\n" for n in (2, 4, 6)},
        **{f"t/{n}/own": f"{n}\n" for n in (2, 4, 6)},
    }
    array = {
        "tasks": "2-6:2",
        "inputs": ["job.sh", "shared", "in/{task}", "t/{task}/./own"],
        "variables": {"value_1": ["a b", "ü", "x=y"], "in": ["0", "5", "0"]},
    }
    rsl = place + "(arguments='<{value_1}>' '{in}')(environment=(W '$({value_1})'))"
    id = rest.script(script, rsl, files, array=array, outputs=["res/{task}"])
    job = rest.wait(id)
    tasks = [rest.job(f"{id}.{number}") for number in (2, 4, 6)]
    assert [task["exit_code"] for task in tasks] == [0, 5, 0], tasks
    assert [task["batch_id"] for task in tasks] == [f"{job['batch_id']}.{proc}" for proc in range(3)]
    assert stdout(rest, f"{id}.2") == "all\nin 2\n2\n<a b>|$(a b)\n"
    assert stdout(rest, f"{id}.4") == "all\nin 4\n4\n<ü>|$(ü)\n"
    assert files_of(rest, f"{id}.6") == ["err", "out", "res/6", "shared"]
    assert rest.file(id, "shared") == b"all\n"
    assert gateway.job(f"{id}.4")["executions"][0]["host"] == tasks[1]["host"]
    rest.order("restart", id)
    assert rest.wait(id)["state"] == "failed"
    rerun = rest.job(f"{id}.4")
    assert (rerun["exit_code"], rerun["batch_id"] != tasks[1]["batch_id"]) == (5, True), rerun
    assert stdout(rest, f"{id}.4") == "all\nin 4\n4\n<ü>|$(ü)\n", rerun
    assert rest.job(f"{id}.2") == tasks[0] | {"expires_at": rest.job(id)["expires_at"]}


def test_a_task_gets_the_build_for_its_machine_and_no_other(rest):
    builds = {f"sim.{name}": f'#!/bin/sh\necho {name} "$@"; ls sim.*; sleep 1; touch "made.$1"\n' for name in BUILDS}
    rsl = "&(executable='sim.{platform}')(arguments='{platform}' '{arch}')(stdout=out)"
    rsl += f"(platform={' '.join(BUILDS)})"
    array = {"tasks": "1-20", "inputs": ["sim.{platform}"]}
    id = rest.submit(rsl, builds, array=array, outputs=["made.{platform}"])
    assert rest.wait(id)["state"] == "done", rest.job(f"{id}.1")
    tasks = [rest.job(f"{id}.{number}") for number in range(1, 21)]
    assert len({task["platform"] for task in tasks}) > 1
    for task in tasks:
        name, arch = task["platform"], MACHINES[task["host"].partition(".")[0]].arch
        assert stdout(rest, task["id"]) == f"{name} {name} {arch}\nsim.{name}\n"
        assert (task["outputs"], files_of(rest, task["id"])) == ([f"made.{name}"], [f"made.{name}", "out"])


def test_a_variable_named_platform_sends_each_task_there(rest):
    array = {"tasks": "1-3", "variables": {"platform": BUILDS}}
    id = rest.script("echo $GRIDGATE_PLATFORM", array=array)
    assert rest.wait(id)["state"] == "done"
    for number, name in enumerate(BUILDS, 1):
        assert (rest.job(f"{id}.{number}")["platform"], stdout(rest, f"{id}.{number}")) == (name, f"{name}\n")


def test_a_task_of_a_cluster_is_retried_and_one_without_its_input_fails_alone(rest, workdir):
    script = f"mkdir {workdir}/$GRIDGATE_TASK && exit 1; cat in*"
    array = {"tasks": "1-2", "inputs": ["job.sh", "in{task}"]}
    id = rest.script(script, files={"in1": "one"}, array=array, retries=1)
    rest.wait(id)
    assert (numbers(rest, id), stdout(rest, f"{id}.1")) == ({"succeeded": "1", "failed": "2"}, "one")
    assert b"in2" in rest.file(f"{id}.2", "err")


def test_an_array_in_a_directory_of_the_site_runs_there(rest, workdir):
    rsl = f"&(executable=/bin/echo)(arguments='{{task}}')(directory={workdir})(stdout='out.{{task}}')"
    assert rest.wait(rest.submit(rsl, array={"tasks": "0-2"}))["state"] == "done"
    assert [(workdir / f"out.{number}").read_text() for number in range(3)] == ["0\n", "1\n", "2\n"]


def test_tasks_are_throttled_followed_live_and_cancelled_one_by_one(rest, pool):
    script = "echo started; test $GRIDGATE_TASK != 1 || sleep 300"
    id = rest.script(script, "(platform=macos)", array={"tasks": "1-4", "throttle": 1})
    rest.wait(f"{id}.1", "running")
    wait_until(lambda: stdout(rest, f"{id}.1") == "started\n", "the live output")
    assert (numbers(rest, id), len(in_queue(pool, id))) == ({"running": "1", "waiting": "2-4"}, 1)
    rest.order("cancel", f"{id}.3")
    assert rest.wait(f"{id}.3")["state"] == "cancelled"
    rest.order("cancel", f"{id}.1")
    assert rest.wait(id)["state"] == "failed"
    assert numbers(rest, id) == {"succeeded": "2,4", "cancelled": "1,3"}
    assert stdout(rest, f"{id}.1") == "started\n"


def test_a_large_array_is_held_released_and_cancelled_as_a_whole(rest, pool):
    never = "(condorsubmit=(requirements 'KeyboardIdle < -1'))"
    id = rest.script("true", never, array={"tasks": "1-100000", "throttle": 5})
    wait_until(lambda: len(in_queue(pool, id)) == 5, "the first tasks")
    assert "KeyboardIdle" in rest.job(id)["why"]
    rest.order("hold", id)
    wait_until(lambda: numbers(rest, id) == {"held": "1-100000"} and rest.job(f"{id}.5")["state"] == "held", "the hold")
    rest.order("release", id)
    wait_until(lambda: numbers(rest, id) == {"waiting": "1-100000"}, "the release")
    rest.order("cancel", id)
    assert rest.wait(id)["state"] == "cancelled"
    assert numbers(rest, id) == {"cancelled": "1-100000"}
    wait_until(lambda: not in_queue(pool, id), "an empty queue")


def test_each_task_runs_once_through_kills_of_the_gateway(start, credentials, pool, alice, workdir):
    gateway, runs = start(Gateway(credentials, pool)), workdir / "runs"
    with Rest(gateway, alice) as rest:
        id = rest.script(f"echo $GRIDGATE_TASK | tee -a {runs}", array={"tasks": "1-30", "throttle": 6})
    for enough in (0, 5, 15):
        wait_until(lambda: not enough or (runs.exists() and len(runs.read_text().split()) >= enough), "tasks")  # noqa: B023
        gateway.kill()
        gateway.start()
    with Rest(gateway, alice) as rest:
        assert rest.wait(id)["state"] == "done"
        assert [stdout(rest, f"{id}.{number}") for number in range(1, 31)] == [f"{n}\n" for n in range(1, 31)]
    assert sorted(map(int, runs.read_text().split())) == list(range(1, 31))


def test_a_cancelled_task_does_not_run_while_the_gateway_is_down(start, credentials, pool, alice, workdir):
    gateway = start(Gateway(credentials, pool))
    with Rest(gateway, alice) as rest:
        script = f"touch {workdir}/ran$GRIDGATE_TASK; until test -e {workdir}/go; do sleep 0.1; done"
        id = rest.script(script, array={"tasks": "1-4", "throttle": 2})
        rest.wait(f"{id}.2", "running")
        rest.order("cancel", f"{id}.3")
        rest.wait(f"{id}.3")
    gateway.kill()
    (workdir / "go").touch()
    wait_until((workdir / "ran4").exists, "the task after the cancelled one")
    gateway.start()
    with Rest(gateway, alice) as rest:
        rest.wait(id)
        assert numbers(rest, id) == {"succeeded": "1-2,4", "cancelled": "3"}
    assert not (workdir / "ran3").exists()
    wait_until(lambda: not in_queue(pool, id), "an empty queue")


def test_a_task_that_starts_again_finds_nothing_of_its_earlier_run(rest, workdir):
    id = rest.script(f"echo line >> r; mkdir {workdir}/first && sleep 300; cat r", array={"tasks": "1"})
    wait_until((workdir / "first").exists, "the first run")
    assert rest.order("hold", f"{id}.1")[0]["job"]["on_hold"]
    rest.wait(f"{id}.1", "held")
    rest.order("release", f"{id}.1")
    rest.wait(id)
    assert stdout(rest, f"{id}.1") == "line\n"


def test_retries_keep_to_the_throttle(rest, workdir):
    script = f"mkdir {workdir}/lock || touch {workdir}/overlap; sleep 1; rmdir {workdir}/lock; exit 1"
    rest.wait(rest.script(script, array={"tasks": "1-2", "throttle": 1}, retries=1))
    assert not (workdir / "overlap").exists()


def test_a_cap_applies_to_each_task(start, credentials, pool, alice, workdir):
    with Rest(start(Gateway(credentials, pool, {"queues": {"condor": {"max_running": 1}}})), alice) as rest:
        id = rest.script(f"mkdir {workdir}/lock || exit 1; sleep 0.3; rmdir {workdir}/lock", array={"tasks": "1-3"})
        assert rest.wait(id)["state"] == "done"


def test_tasks_fail_if_the_admin_removes_the_cluster_but_not_when_it_leaves_during_their_rerun(
    start, credentials, pool, alice, workdir
):
    gateway = start(Gateway(credentials, pool, {"condor": {"reconcile_seconds": 1}}))
    with Rest(gateway, alice) as rest:
        id = rest.script(f"mkdir {workdir}/first && exit 1; sleep 2", array={"tasks": "1"})
        rest.wait(id)
        rest.order("restart", id)
        assert rest.wait(id)["state"] == "done"

        id = rest.script("sleep 300", array={"tasks": "1-50", "throttle": 1})
        rest.wait(f"{id}.1", "running")
        pool.run("condor_rm", rest.job(id)["batch_id"])
        assert rest.wait(id)["failure"]["message"] == "of its 50 tasks, 50 failed"
        assert "left HTCondor's queue" in rest.job(f"{id}.50")["failure"]["message"]


@pytest.mark.parametrize(
    "settings",
    [
        {"SCHEDD_ALLOW_LATE_MATERIALIZE": False},
        {"SUBMIT_REQUIREMENT_NAMES": "Few", "SUBMIT_REQUIREMENT_Few": "GridgateArrayId is undefined || ProcId isnt 1"},
    ],
    ids=["from the start", "halfway"],
)
def test_the_tasks_come_one_by_one_where_the_schedd_refuses_the_cluster(start, credentials, alice, settings):
    pool = start(Pool([MACHINES["linux-a"]], settings=settings))
    with Rest(start(Gateway(credentials, pool, {"condor": {"reconcile_seconds": 1}})), alice) as rest:
        id = rest.script("echo $GRIDGATE_TASK", array={"tasks": "1-3", "throttle": 1})
        assert rest.wait(id)["state"] == "done"
        assert stdout(rest, f"{id}.3") == "3\n"
