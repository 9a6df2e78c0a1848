"""What ARC's clients ask before they submit: the versions of the interface, and the site."""

from twisted.internet.threads import deferToThread

from gateway.config import Config
from gateway.server.jobs.tally import JobTally
from gateway.server.rest.arc import wire
from gateway.server.rest.router import Call
from infoprovider.formats.glue2_nested import NestedSite
from infoprovider.monitor import PoolMonitor
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError


async def versions(call: Call) -> None:
    await wire.send(call, "versions", {"version": ["1.0", "1.1"]})


class SiteInfo:
    """Describes the site in ARC's nested GLUE2, with its jobs as they are at that moment."""

    def __init__(self, config: Config, monitor: PoolMonitor, tally: JobTally) -> None:
        self._monitor = monitor
        self._tally = tally
        self._config = config
        self._site: NestedSite | None = None
        self._building = Lock()

    async def serve(self, call: Call) -> None:
        site, caller = await self._current_site(), call.caller
        vos = [*site.summary.vos, *self._config.issuer_vos(), *self._tally.vos()]
        if caller.vo:
            vos.append(caller.vo)
        # A caller with no VO may work for any of them, and a factory that saw none of its jobs would never stop.
        jobs = self._tally.counts(vos, "" if caller.vo else caller.identity)
        # ARC's broker asks for XML. The pilot factories ask for JSON, and always name their queue.
        await wire.send(call, "InfoRoot", site.tree(jobs, for_broker=wire.wants_xml(call)))

    async def _current_site(self) -> NestedSite:
        await self._monitor.wait_for_first_summary()
        async with self._building:
            summary = self._monitor.public_summary()
            if summary is None:
                raise JobError(Cause.UNAVAILABLE, self._monitor.why_no_summary())
            if self._site is None or self._site.summary is not summary:
                self._site = await deferToThread(NestedSite, summary)
            return self._site
