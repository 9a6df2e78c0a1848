"""What a caller leaves behind goes in time, and what is still in use stays."""

from datetime import timedelta
from pathlib import Path

from tests.lab import Gateway, wait_until
from tests.lab.rest import ARC, Rest


def test_ended_jobs_and_expired_delegations_go_and_live_ones_stay(start, credentials, alice, workdir):
    rest = start(Rest(start(Gateway(credentials, None, {"gateway": {"retention_seconds": 1}})), alice))
    lasting, brief = rest.delegate(), rest.delegate(lifetime=timedelta(seconds=5))
    waiting = rest.submit("&(executable=/bin/true)", uploads=["in", "never"], delegation=lasting)
    rest.request("PUT", f"/api/jobs/{waiting}/files/in", "kept").expect(200)
    ended = rest.script(f"pwd >{workdir}/where", delegation=lasting)

    wait_until(lambda: rest.get(f"/api/jobs/{ended}").status == 404, "the ended job to be forgotten")
    spool = Path((workdir / "where").read_text().strip()).parent
    assert [each.name for each in spool.parent.iterdir() if each.name in (ended, waiting)] == [waiting]

    wait_until(lambda: {"id": brief} not in rest.get(f"{ARC}/delegations").json["delegation"], "the delegation to go")
    assert rest.get(f"{ARC}/delegations").json["delegation"] == [{"id": lasting}]
    assert rest.file(waiting, "in") == b"kept"
