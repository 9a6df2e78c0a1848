"""What ARC's clients ask before they submit: the versions of the interface, and the site."""

from twisted.internet.threads import deferToThread

from gateway.server.rest.arc import wire
from gateway.server.rest.pool import why_no_summary
from gateway.server.rest.router import Call
from infoprovider.formats import glue2_nested
from infoprovider.monitor import PoolMonitor
from jobmanagers.faults import Cause, JobError


class SiteCalls:
    """The handlers of ARC's routes for the versions and the site."""

    def __init__(self, monitor: PoolMonitor) -> None:
        self._monitor = monitor

    async def versions(self, call: Call) -> None:
        await wire.send(call, "versions", {"version": ["1.0", "1.1"]})

    async def info(self, call: Call) -> None:
        await self._monitor.wait_for_first_summary()
        summary = self._monitor.public_summary()
        if summary is None:
            raise JobError(Cause.UNAVAILABLE, why_no_summary(self._monitor))
        site = await deferToThread(glue2_nested.tree, summary)
        await wire.send(call, "InfoRoot", site)
