"""What ARC's clients ask before they submit: the versions of the interface, and the site."""

from twisted.internet.threads import deferToThread

from gateway.server.rest.arc import wire
from gateway.server.rest.pool import why_no_summary
from gateway.server.rest.router import Call
from infoprovider.formats.glue2_nested import NestedSite
from infoprovider.model.grid_jobs import GridJobs
from infoprovider.monitor import PoolMonitor
from jobmanagers.faults import Cause, JobError


async def versions(call: Call) -> None:
    await wire.send(call, "versions", {"version": ["1.0", "1.1"]})


async def info(monitor: PoolMonitor, call: Call) -> None:
    """Describe the site in ARC's nested GLUE2."""
    await monitor.wait_for_first_summary()
    summary = monitor.public_summary()
    if summary is None:
        raise JobError(Cause.UNAVAILABLE, why_no_summary(monitor))
    site = await deferToThread(NestedSite, summary)
    await wire.send(call, "InfoRoot", site.tree(GridJobs({}, {}), for_broker=True))
