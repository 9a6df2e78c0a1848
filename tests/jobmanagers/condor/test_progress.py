"""Reading an event log as HTCondor writes it, and as accidents leave it."""

import pytest

from jobmanagers.condor.tracking.events import queue_entry
from jobmanagers.condor.tracking.holds import BY_OWNER
from jobmanagers.condor.tracking.progress import LogProgress
from jobmanagers.description import JobDescription
from jobmanagers.manager import Holder
from jobmanagers.states import State


def event(number, text, proc=0):
    return f"{number:03} (007.{proc:03}.000) 2027-01-02 03:04:05 {text}\n...\n"


def terminated(code, proc=0):
    kinds = ("Run Remote", "Run Local", "Total Remote", "Total Local")
    usage = "".join(f"\n\t\tUsr 0 00:01:00, Sys 0 00:00:01  -  {kind} Usage" for kind in kinds)
    return event(5, f"Job terminated.\n\t(1) Normal termination (return value {code}){usage}", proc)


SUBMIT = event(0, "Job submitted from host: <127.0.0.1:1>")
EXECUTE = event(1, "Job executing on host: <127.0.0.1:2>")


class Log:
    def __init__(self, path, count=1):
        self.path = path
        self.job = JobDescription("job", "/", "/", count=count)
        self.progress = LogProgress(path, self.job)

    def add(self, text):
        with self.path.open("a") as file:
            file.write(text)
        self.progress.refresh()
        return self.progress.status

    def hear(self, job_status):
        entry = queue_entry({"ClusterId": 7, "ProcId": 0, "JobStatus": job_status}, self.job, left_queue=False)
        self.progress.update([entry], left_queue=False)
        return self.progress.status.state


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def test_events_of_the_same_second_are_all_seen(log):
    assert [log.add(text).state for text in (SUBMIT, EXECUTE)] == [State.QUEUED, State.RUNNING]
    outcome = log.add(terminated(3)).outcome
    assert (outcome.exit_code, outcome.cpu_time) == (3, 61)


def test_a_job_that_shares_its_cluster_has_an_id_of_its_own_and_is_one_copy(log):
    assert log.add(event(0, "Job submitted from host: <127.0.0.1:1>", proc=5)).batch_id == "7.5"
    entry = queue_entry({"ClusterId": 7, "ProcId": 5, "JobStatus": 1}, log.job, left_queue=False)
    assert (entry.number, entry.status.batch_id) == (0, "7.5")
    log.progress.update([entry], left_queue=False)
    assert log.add(terminated(3, proc=5)).outcome.exit_code == 3


def test_a_half_written_event_counts_only_once_it_is_whole(log):
    log.add(SUBMIT + EXECUTE)
    *pieces, last = terminated(13)
    assert {log.add(piece).state for piece in pieces[:-1]} == {State.RUNNING}
    assert log.add(pieces[-1] + last).outcome.exit_code == 13


@pytest.mark.parametrize("rubbish", ["rubbish\n...\n", event(5, "Job term"), terminated(0).removesuffix("...\n")])
def test_an_event_that_cannot_be_read_does_not_hide_later_ones(log, rubbish):
    assert log.add(SUBMIT + rubbish + EXECUTE).state is State.RUNNING
    assert log.add(terminated(3)).outcome.exit_code == 3


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text(SUBMIT)])
def test_a_log_that_is_lost_or_cut_short_changes_nothing_and_is_read_again_as_it_grows(log, damage):
    log.add(SUBMIT + EXECUTE)
    damage(log.path)
    log.progress.refresh()
    assert log.progress.status.state is State.RUNNING
    assert log.add(terminated(3)).outcome.exit_code == 3


def test_the_queue_corrects_the_log_but_says_running_only_for_a_damaged_one(log):
    log.add(SUBMIT)
    assert [log.hear(status) for status in (2, 5, 1)] == [State.QUEUED, State.HELD, State.QUEUED]
    log.path.unlink()
    log.progress.refresh()
    assert log.hear(2) is State.RUNNING


EVICTED = (
    "Job was evicted.\n\t(0) CPU times\n\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Remote Usage"
    "\n\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage"
    "\n\t0  -  Run Bytes Sent By Job\n\t0  -  Run Bytes Received By Job"
)


def test_an_evicted_job_is_queued_until_it_starts_again(log):
    status = log.add(SUBMIT + EXECUTE + event(4, EVICTED))
    assert (status.state, "evicted" in status.reason) == (State.QUEUED, True)
    assert log.hear(2) is State.QUEUED  # The queue still calls it running for a while.
    status = log.add(EXECUTE)
    assert (status.state, status.reason) == (State.RUNNING, "")


@pytest.mark.parametrize(("job_status", "state"), [(1, State.QUEUED), (5, State.HELD), (7, State.SUSPENDED)])
def test_the_queue_shows_that_a_job_has_stopped_even_if_its_log_does_not(log, job_status, state):
    log.add(SUBMIT + EXECUTE)
    assert log.hear(job_status) is state


@pytest.mark.parametrize(
    ("code", "reason", "holder"),
    [
        (1, f"{BY_OWNER} (by user ada)", Holder.OWNER),
        (15, "submitted on hold at user's request", Holder.OWNER),
        (1, "via condor_hold (by user root)", Holder.ADMIN),
        (26, "a policy of the pool", Holder.SYSTEM),
    ],
)
def test_a_hold_says_who_made_it(log, code, reason, holder):
    status = log.add(SUBMIT + event(12, f"Job was held.\n\t{reason}\n\tCode {code} Subcode 0"))
    assert (status.state, status.held_by) == (State.HELD, holder)


def test_a_log_without_figures_gives_the_time_from_start_to_end_as_wall_time(log):
    assert log.add(SUBMIT + EXECUTE + terminated(0).replace("03:04:05", "03:06:05")).outcome.wall_time == 120


def test_the_history_gives_the_wall_time_of_a_job_whose_log_is_lost(log):
    ad = {"ClusterId": 7, "ProcId": 0, "JobStatus": 4, "ExitCode": 0, "RemoteWallClockTime": 90}
    log.progress.update([queue_entry(ad, log.job, left_queue=True)], left_queue=True)
    assert log.progress.status.outcome.wall_time == 90


def test_a_job_of_several_copies_ends_with_the_last_and_as_badly_as_the_worst(tmp_path):
    log = Log(tmp_path / "log", count=2)
    assert log.add(SUBMIT) is None
    assert log.add(SUBMIT.replace("007.000", "007.001") + terminated(4, proc=1)).state is State.QUEUED
    assert log.add(terminated(0)).outcome.exit_code == 4


@pytest.mark.parametrize(("code", "subcode", "doomed"), [(6, 8, True), (6, 2, True), (13, 2, True), (13, 28, False)])
def test_only_a_hold_that_no_release_can_mend_ends_the_job(log, code, subcode, doomed):
    status = log.add(SUBMIT + event(12, f"Job was held.\n\tits own words\n\tCode {code} Subcode {subcode}"))
    assert (status.reason, log.progress.must_be_removed) == ("HTCondor holds it: its own words", doomed)


@pytest.mark.parametrize(
    ("code", "subcode", "advice"),
    [
        (34, 102, "more memory than was set aside; ask for more, with (min_memory=SIZE)"),
        (34, 0, "more memory than was set aside"),
        (34, 104, "more disk than was set aside"),
        (32, 0, "max_transfer_input_mb"),
        (33, 0, "max_transfer_output_mb"),
        (46, 0, "longer than the pool allows"),
    ],
)
def test_a_hold_for_passing_one_of_the_pools_limits_ends_the_job_with_advice(log, code, subcode, advice):
    log.add(SUBMIT + EXECUTE + event(12, f"Job was held.\n\tits own words\n\tCode {code} Subcode {subcode}"))
    assert log.progress.must_be_removed
    fault = log.add(event(9, "Job was aborted.\n\tit is held for good")).outcome.fault
    assert (fault.cause, advice in fault.message, fault.message.endswith("its own words")) == ("limit", True, True)


def figures(proc=0, **values):
    lines = "".join(f"\n{name} = {value}" for name, value in values.items())
    return event(28, f"Job ad information event triggered.{lines}", proc)


def test_a_jobs_end_waits_for_its_last_figures_and_adds_up_its_copies(tmp_path):
    log = Log(tmp_path / "log", count=2)
    log.add(SUBMIT + figures(RemoteUserCpu=0) + SUBMIT.replace("007.000", "007.001"))
    log.add(terminated(0) + figures(GridgateWallTime=100, CumulativeRemoteUserCpu=70, CpusProvisioned=4, MemoryUsage=9))
    assert log.add(terminated(0, proc=1)) is None
    outcome = log.add(figures(1, GridgateWallTime=80, CpusProvisioned=2, MemoryUsage=30)).outcome
    assert (outcome.wall_time, outcome.cpu_time, outcome.memory) == (100, 70 + 61, 30)
    assert (outcome.cores, outcome.core_time) == (6, 4 * 100 + 2 * 80)


def test_a_log_is_read_by_a_python_that_lacks_memfd_create(log, monkeypatch):
    monkeypatch.delattr("os.memfd_create")
    assert log.add(SUBMIT + EXECUTE).state is State.RUNNING
