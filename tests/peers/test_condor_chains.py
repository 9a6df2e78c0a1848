"""A chain of jobs does not wait for the negotiator, and gives its machine back."""

from tests.lab import MACHINES, Gateway, Pool, wait_until
from tests.lab.pool import STOCK_TIMING
from tests.lab.rest import Rest

# These shorten only the first job's wait.
TIMING = STOCK_TIMING | {"NEGOTIATOR_CYCLE_DELAY": 1, "NEGOTIATOR_MIN_INTERVAL": 1, "SCHEDD_MIN_INTERVAL": 1}


def test_each_job_of_a_chain_takes_over_the_machine_which_is_then_given_back(start, credentials, alice, gate):
    pool = start(Pool([MACHINES["linux-arm"]], settings=TIMING))
    with Rest(start(Gateway(credentials, pool)), alice) as rest:
        first = rest.script(gate.wait, "(platform=arm64)")
        second = rest.script("true", "(platform=arm64)", after=[first])
        rest.wait(first, "running")
        with pool.hung("negotiator"):
            gate.open()
            assert rest.wait(second)["state"] == "done"
            assert rest.wait(rest.script("true", "(platform=arm64)"))["state"] == "done"

    def states():
        return pool.run("condor_status", "-direct", "slot1@linux-arm@linux-arm.example", "-af", "State").split()

    assert "Claimed" in states()
    wait_until(lambda: set(states()) == {"Unclaimed"}, "the schedd to give up its claim")
