"""The public pages about the pool: the status page at `/`, and the other formats under `/info/`."""

import time

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThreadPool
from twisted.web import http
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Request

from infoprovider.formats.catalog import FORMATS, Format
from infoprovider.formats.status_page import CONTENT_SECURITY_POLICY
from infoprovider.model.status import PROBLEMS
from infoprovider.model.summary import Daemon, PoolSummary
from infoprovider.monitor import PoolMonitor
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock


def mount(root: Resource, reactor: Reactor, monitor: PoolMonitor) -> None:
    """Gives `root` the children "" and "info"."""
    folders = {"": root, "/info": Resource()}
    root.putChild(b"info", folders["/info"])
    for each in FORMATS.values():
        folder, _, name = each.path.rpartition("/")
        folders[folder].putChild(name.encode(), SummaryResource(reactor, monitor, each))


def why_no_summary(monitor: PoolMonitor) -> str:
    reason = PROBLEMS[Daemon.COLLECTOR] if monitor.problem else "the collector is being asked"
    return f"No summary of the pool yet: {reason}"


class SummaryResource(Resource):
    """One format of the monitor's summary. It is rendered when first asked for, in a thread, and then kept."""

    def __init__(self, reactor: Reactor, monitor: PoolMonitor, published_as: Format) -> None:
        super().__init__()
        self._reactor = reactor
        self._monitor = monitor
        self._format = published_as
        self._turn = Lock()
        self._rendered: tuple[PoolSummary | None, int | None] = None, None
        self._body = b""

    def render_GET(self, request: Request) -> bytes | int:
        request.setHeader("Cache-Control", "no-cache")
        request.setHeader("X-Content-Type-Options", "nosniff")
        request.setHeader("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        summary = self._monitor.public_summary()
        if summary is None:
            request.setResponseCode(http.SERVICE_UNAVAILABLE)
            request.setHeader("Content-Type", "text/plain; charset=utf-8")
            request.setHeader("Retry-After", "5")
            return f"{why_no_summary(self._monitor)}\n".encode()
        request.setHeader("Content-Type", self._format.media_type)
        gone: list[object] = []
        request.notifyFinish().addErrback(gone.append)
        body = Deferred.fromCoroutine(self._current_body(summary))
        body.addCallbacks(lambda text: None if gone else _send(request, text), request.processingFailed)
        return NOT_DONE_YET

    async def _current_body(self, summary: PoolSummary) -> bytes:
        async with self._turn:
            now = time.time()
            age = int(summary.age(now)) if self._format.states_age else None
            if self._rendered[0] is not summary or self._rendered[1] != age:
                threads = self._reactor.getThreadPool()
                self._body = await deferToThreadPool(self._reactor, threads, self._format.render, summary, now)
                self._rendered = summary, age
            return self._body


def _send(request: Request, body: bytes) -> None:
    request.setHeader("Content-Length", str(len(body)))
    request.write(body)
    request.finish()
