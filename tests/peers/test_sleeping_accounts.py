"""An account whose jobs are all in a scheduler has no process. The site has room for one agent, so they end at once."""

import pytest

from tests.lab import MACHINES, Gate, Gateway, Pool, shared_folder, wait_until
from tests.lab.rest import Rest


@pytest.fixture(scope="module")
def site(credentials, slurm):
    settings = slurm.gateway_settings() | {"limits": {"agents": 1}}
    with Pool([MACHINES["linux-a"]]) as pool, Gateway(credentials, pool, settings) as gateway:
        yield gateway


@pytest.fixture
def rest(site, alice):
    with Rest(site, alice) as rest:
        yield rest


def put_to_sleep(site):
    """Have Bob's agent take the place of Alice's."""
    with Rest(site, site.credentials.bob) as other:
        other.wait(other.submit("&(executable=/bin/true)(queue=fork)"))
    assert [agent.username() for agent in site.processes("gateway.agent")] == ["gridbob"]


@pytest.mark.parametrize("queue", ["condor", "slurm"])
def test_a_job_without_an_agent_is_controlled_cancelled_and_seen_to_end(site, rest, gate, queue):
    ending, cancelled = (rest.script(f"{gate.wait}; echo out; exit 3", f"(queue={queue})") for _ in range(2))
    held = rest.script("exit 4", f"(queue={queue})(condorsubmit=(hold true))")
    for id, state in ((ending, "running"), (cancelled, "running"), (held, "held")):
        rest.wait(id, state)
    for order, id in (("release", held), ("cancel", cancelled)):
        put_to_sleep(site)
        assert "error" not in rest.order(order, id)[0]
    assert (rest.wait(held)["exit_code"], rest.wait(cancelled)["state"]) == (4, "cancelled")
    put_to_sleep(site)
    gate.open()
    assert (rest.wait(ending)["exit_code"], rest.file(ending, "out")) == (3, b"out\n")


def test_the_tasks_of_an_array_without_an_agent_all_end(site, rest, gate):
    array = rest.script(f"{gate.wait}; exit $((GRIDGATE_TASK == 12))", array={"tasks": "1-12"})
    wait_until(lambda: rest.job(array)["tasks"]["running"] == 8)
    put_to_sleep(site)
    rest.order("cancel", f"{array}.11")
    assert rest.wait(f"{array}.11")["state"] == "cancelled"
    put_to_sleep(site)
    gate.open()
    counts = {state: count for state, count in rest.wait(array)["tasks"].items() if count}
    assert counts == {"succeeded": 10, "cancelled": 1, "failed": 1}


def test_a_restart_starts_agents_only_for_the_jobs_that_have_changed(site, rest, bob, gate):
    with shared_folder("gate", mode=0o777) as folder, Rest(site, bob) as other:
        bobs_gate = Gate(folder)
        changing = [rest.script(f"{gate.wait}; exit 3", f"(queue={queue})") for queue in ("condor", "slurm")]
        steady = [other.script(bobs_gate.wait, f"(queue={queue})") for queue in ("condor", "slurm")]
        for client, id in zip((rest, rest, other, other), changing + steady, strict=True):
            client.wait(id, "running")
        site.stop()
        gate.open()
        gate.await_empty()
        site.start()
        assert [rest.wait(id)["exit_code"] for id in changing] == [3, 3]
        assert [agent.username() for agent in site.processes("gateway.agent")] == ["gridalice"]
        bobs_gate.open()
        assert [other.wait(id)["exit_code"] for id in steady] == [0, 0]
