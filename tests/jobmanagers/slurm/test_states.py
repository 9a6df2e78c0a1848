"""The end of a job whose wrapper could not record it, so that only Slurm's row tells."""

import pytest

from infoprovider.model.cluster import Cluster
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause
from jobmanagers.slurm.folder import folder_of
from jobmanagers.slurm.queue import Row
from jobmanagers.slurm.states import entries


@pytest.mark.parametrize(
    ("until_22_05", "since_23_02", "has_started", "end"),
    [
        ("768", "3:0", True, (3, None, None)),
        ("9", "0:9", True, (None, 9, Cause.SIGNAL)),
        ("139", "0:11", True, (None, 11, Cause.SIGNAL)),
        ("4021", "0:53", False, (None, None, Cause.UNUSABLE_FILE)),
        ("-2", "", True, (None, None, Cause.LOST)),
    ],
)
def test_both_forms_of_the_exit_code_are_read(tmp_path, until_22_05, since_23_02, has_started, end):
    job = JobDescription("/bin/true", "/", str(tmp_path))
    folder_of(job).mkdir()
    if has_started:
        (folder_of(job) / "record.0").write_text("start 7 100 a1\n")
    for text in (until_22_05, since_23_02):
        (entry,) = entries(job, [Row("name", "7", "N/A", "FAILED", exit_code=text)], Cluster((), ()))
        outcome = entry.status.outcome
        assert (outcome.exit_code, outcome.signal, outcome.fault and outcome.fault.cause) == end
