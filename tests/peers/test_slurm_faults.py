"""Slurm's failures and the gateway's own. Every job runs once, and its end is true."""

import shutil
import signal
import time
from copy import copy

import pytest

from tests.lab import Gateway, wait_until
from tests.lab.pool_user import write_script
from tests.lab.rest import Rest
from tests.lab.slurm import NODES, QUICK, Slurm

# It succeeds when it is told to end, so only Slurm knows that it failed.
POLITE = "trap 'exit 0' TERM; echo started; sleep 100 & wait"


class Site:
    """A cluster and a gateway. While the file `fault` exists, sbatch runs that script in its place."""

    def __init__(self, start, credentials, folder, **slurm_keys):
        keys = QUICK | {"MessageTimeout": 2, "MinJobAge": 2} | slurm_keys
        self.slurm = start(Slurm([NODES["a1"], NODES["a2"]], keys))
        self.folder, self.runs = folder, folder / "runs"
        self.runs.touch()
        self.runs.chmod(0o666)
        for command in ("scontrol", "scancel", "sinfo", "srun", "sstat"):
            (folder / command).symlink_to(shutil.which(command))
        write_script(folder / "sbatch", f'[ -e {folder}/fault ] && exec {folder}/fault "$@"; exec /usr/bin/sbatch "$@"')
        write_script(folder / "squeue", f'touch {folder}/listed-by-$(id -un); exec /usr/bin/squeue "$@"')
        self.gateway = start(
            Gateway(credentials, settings=self.slurm.gateway_settings(bin_dir=folder, timeout_seconds=4))
        )
        self.rest = start(Rest(self.gateway, credentials.alice))

    def submit(self, script, relations=""):
        return self.rest.script(f"echo run >>{self.runs}; {script}", relations)

    def running(self, script, relations=""):
        job = self.rest.wait(self.submit(script, relations), "running")
        assert self.rest.get(f"/api/jobs/{job['id']}/output/stdout?wait=60").body == b"started\n"
        return job

    def fail_once(self, script):
        write_script(self.folder / "fault", f"rm {self.folder}/fault; {script}")

    def run_count(self):
        return self.runs.read_text().count("run")

    def await_empty_queue(self):
        wait_until(
            lambda: all(state not in ("PENDING", "RUNNING", "COMPLETING") for (state,) in self.slurm.jobs("State"))
        )

    def wipe_controller(self):
        """Kill the controller, and start it with no memory of any job."""
        self.slurm.controller.kill()
        for path in (self.slurm.folder / "state").glob("job_state*"):
            path.unlink()
        self.slurm.controller.start()


@pytest.fixture
def new_site(start, credentials, workdir):
    return lambda **keys: Site(start, credentials, workdir, **keys)


def test_a_job_runs_once_whatever_becomes_of_its_sbatch(new_site):
    site, timed_out = new_site(), "echo 'Socket timed out on send/recv operation' >&2; exit 1"
    faults = [
        timed_out,
        f'/usr/bin/sbatch "$@"; {timed_out}',
        # The first attempt arrives after the second.
        f'(sleep 2; /usr/bin/sbatch "$@"; touch {site.folder}/twin) >/dev/null 2>&1 & {timed_out}',
    ]
    for number, fault in enumerate(faults, 1):
        site.fail_once(fault)
        assert site.rest.wait(site.submit(f"exit {number}"))["exit_code"] == number
    wait_until((site.folder / "twin").exists)
    site.await_empty_queue()
    assert site.run_count() == len(faults)

    site.fail_once("echo 'Please read the new rules'")
    assert site.rest.wait(site.submit("true"))["failure"]["message"].startswith("Slurm refused the job: Please read")


def test_a_job_that_is_first_seen_on_its_way_out_is_followed_to_its_end(new_site, workdir, gate):
    site = new_site(Epilog=write_script(workdir / "epilog", f"PATH=/usr/bin:/bin; {gate.wait}"))
    completing = "until /usr/bin/squeue -ht COMPLETING | grep -q .; do sleep 0.1; done"
    site.fail_once(f"/usr/bin/sbatch \"$@\"; {completing}; echo 'Socket timed out' >&2; exit 1")
    id = site.submit("exit 3")
    wait_until(lambda: site.rest.job(id)["state"] == "running", "the job to be found", 20)
    gate.open()
    assert (site.rest.wait(id)["exit_code"], site.run_count()) == (3, 1)


def test_a_job_that_the_controller_forgets_is_submitted_again_and_its_id_is_not_confused(new_site):
    site = new_site()
    forgotten = site.rest.wait(site.submit("exit 3", "(condorsubmit=(hold true))"), "held")
    site.gateway.stop()
    site.wipe_controller()
    assert site.slurm.run("sbatch", "--parsable", "-o/dev/null", "--wrap=exit 9").strip() == forgotten["batch_id"]
    site.gateway.start()
    wait_until(lambda: site.rest.job(forgotten["id"])["batch_id"] != forgotten["batch_id"])
    site.rest.order("release", forgotten["id"])
    assert (site.rest.wait(forgotten["id"])["exit_code"], site.run_count()) == (3, 1)


def test_a_job_that_slurm_ends_has_failed_even_if_it_exits_with_0_and_slurm_has_forgotten_it(new_site, start, gate):
    """One gateway watches. Another is down until Slurm has forgotten its jobs."""
    site = new_site()
    away = copy(site)
    away.gateway = start(Gateway(site.gateway.credentials, settings=site.gateway.settings))
    away.rest = start(Rest(away.gateway, site.rest.user))
    preempted = [each.running(POLITE, "(cores=4)") for each in (site, away)]
    late, cancelled = ([each.running(POLITE) for each in (site, away)] for _ in range(2))
    plain = away.running(f"echo started; {gate.wait}; exit 3")
    assert {job["host"] for job in preempted}.isdisjoint(job["host"] for job in (*late, *cancelled, plain))
    away.gateway.stop()

    gate.open()
    for number in range(2):
        site.slurm.run("scancel", cancelled[number]["batch_id"])
        site.slurm.run("scontrol", "update", f"JobId={late[number]['batch_id']}", "EndTime=now")
    whole_node = ["--partition=short", f"--nodelist={preempted[0]['host']}", "--cpus-per-task=8"]
    site.slurm.run("srun", *whole_node, "true", account="gridalice")
    messages = {"to make room": preempted, "at its time limit": late, "cancelled in Slurm": cancelled}
    for message, (job, _) in messages.items():
        assert message in site.rest.wait(job["id"])["failure"]["message"]

    site.await_empty_queue()
    site.wipe_controller()
    away.gateway.start()
    for message, (_, job) in messages.items():
        assert message in away.rest.wait(job["id"])["failure"]["message"]
    job = away.rest.wait(plain["id"])
    assert (job["exit_code"], job["host"], site.run_count()) == (3, plain["host"], 7)


def test_a_job_on_a_lost_node_has_failed_and_does_not_run_again(new_site):
    site = new_site()
    job = site.running(POLITE)
    site.slurm.slurmds[job["host"]].process.send_signal(signal.SIGKILL)
    site.slurm.run("scontrol", "update", f"NodeName={job['host']}", "State=DOWN", "Reason=fire")
    assert (site.rest.wait(job["id"])["failure"]["message"], site.run_count()) == ("the job's node failed", 1)


def test_an_outage_makes_jobs_stale_and_not_lost(new_site, gate):
    site = new_site()
    running = site.running(f"echo started; {gate.wait}; exit 3")
    with site.slurm.hung():
        later = site.submit("exit 4")
        assert "does not answer" in wait_until(lambda: site.rest.job(running["id"])["stale"])
        gate.open()
        gate.await_empty()
    assert [site.rest.wait(id)["exit_code"] for id in (running["id"], later)] == [3, 4]
    site.await_empty_queue()
    assert site.run_count() == 2


@pytest.mark.parametrize("private", [False, True], ids=["stock", "PrivateData"])
def test_one_query_serves_all_accounts_unless_slurm_hides_their_jobs(new_site, bob, gate, private):
    site = new_site(**({"PrivateData": "jobs"} if private else {}))

    def next_listers():
        for mark in site.folder.glob("listed-by-*"):
            mark.unlink()
        wait_until((site.folder / "listed-by-gridgate").exists, "the next listing")
        time.sleep(1)
        return {mark.name.removeprefix("listed-by-") for mark in site.folder.glob("listed-by-*")}

    with Rest(site.gateway, bob) as other:
        jobs = [(rest, rest.wait(rest.script(f"{gate.wait}; exit 3"), "running")["id"]) for rest in (site.rest, other)]
        if private:
            wait_until(lambda: {"gridalice", "gridbob"} < next_listers(), "each account's own listing")
        else:
            assert next_listers() == {"gridgate"}
        gate.open()
        assert [rest.wait(id)["exit_code"] for rest, id in jobs] == [3, 3]
