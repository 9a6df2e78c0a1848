"""What the manager makes of a record, whichever release's supervisor wrote it."""

import json
import signal

import pytest

from jobmanagers.description import JobDescription, Resources
from jobmanagers.faults import Cause
from jobmanagers.fork import supervisor
from jobmanagers.fork.manager import ForkManager


def outcome_of(records, record):
    figures = {"wall_time": 70.5, "cpu_time": 59.9, "memory": 12}
    (records / "job.record").write_text(json.dumps(record | figures).ljust(supervisor.RECORD_SIZE))
    reports = []
    limits = Resources(wall_time=70, cpu_time=60, max_memory=10)
    job = JobDescription("/bin/true", directory="/", spool="/", resources=limits)
    manager = ForkManager(None, records, lambda _, status: reports.append(status))
    manager.startService()
    manager.follow("job", job)
    (report,) = reports
    assert (report.outcome.wall_time, report.outcome.cpu_time, report.outcome.memory) == (70.5, 59.9, 12)
    return report.outcome


@pytest.mark.parametrize(
    ("record", "cause", "words"),
    [
        ({"status": -signal.SIGTERM, "ended_by": "cancel"}, Cause.CANCELLED, "cancelled"),
        ({"status": 0, "ended_by": "wall_time"}, Cause.LIMIT, "70 s of wall time"),
        ({"status": 0, "ended_by": "cpu_time"}, Cause.LIMIT, "60 s of CPU time"),
        ({"status": -signal.SIGKILL, "ended_by": "memory"}, Cause.LIMIT, "10 MiB of memory"),
        ({"status": 0, "ended_by": "SIGHUP"}, Cause.SIGNAL, "got SIGHUP"),
        ({"status": -signal.SIGKILL, "ended_by": None}, Cause.SIGNAL, "SIGKILL"),
        # Only an earlier release leaves ended_by out.
        ({"status": -signal.SIGXCPU}, Cause.LIMIT, "60 s of CPU time"),
        ({"status": -signal.SIGSEGV}, Cause.SIGNAL, "SIGSEGV"),
    ],
)
def test_a_job_that_was_ended_has_the_reason_and_its_usage(tmp_path, record, cause, words):
    outcome = outcome_of(tmp_path, record)
    assert (outcome.exit_code, outcome.fault.cause) == (None, cause)
    assert words in outcome.fault.message


@pytest.mark.parametrize("record", [{"status": 3}, {"status": 3, "ended_by": None}])
def test_a_job_that_exited_has_its_exit_code(tmp_path, record):
    outcome = outcome_of(tmp_path, record)
    assert (outcome.exit_code, outcome.fault) == (3, None)
