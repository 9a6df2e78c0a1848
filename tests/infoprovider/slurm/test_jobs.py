from infoprovider.model.summary import Jobs
from infoprovider.slurm import jobs
from tests.infoprovider.nodes import SETTINGS, cluster_summary, node


def test_only_held_jobs_are_left_out_of_those_that_wait(monkeypatch):
    held = ["JobHeldUser", "JobHeldAdmin", "JobHoldMaxRequeue", "job requeued in held state"]
    waiting = ["Resources", "QOSUsageThreshold", "ReqNodeNotAvail, UnavailableNodes:sheldon"]
    monkeypatch.setattr(jobs, "run", lambda *_: "")
    monkeypatch.setattr(jobs, "read_table", lambda *_: [["PENDING", each, "main", "", ""] for each in held + waiting])
    assert jobs.with_jobs(cluster_summary(node("a")), SETTINGS).jobs == Jobs(0, len(waiting))
