"""Which scheduler the tracker lists after a reload, with made-up schedulers."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from twisted.internet.task import Clock

from gateway.server.jobs import tracker


def test_a_schedd_that_was_moved_while_it_had_no_jobs_is_listed_at_its_new_address(monkeypatch):
    old, new = AsyncMock(), AsyncMock()
    backend, lifecycle = Mock(create_lister=Mock(side_effect=[old, new])), Mock()
    monkeypatch.setattr(tracker, "instances_of", lambda _: {"condor": backend})
    monkeypatch.setattr(tracker, "RecordWatcher", lambda *_: Mock(paths={("ada", "condor")}))
    service = tracker.Tracker(Clock(), Mock(), Mock(live={}), lifecycle, Mock())
    service.startService()
    (changed,) = lifecycle.subscribe.call_args.args

    for is_in_scheduler, listers in ((True, 1), (False, 1), (True, 2)):
        changed(None, SimpleNamespace(id="job", account="ada", manager="condor", is_in_scheduler=is_in_scheduler))
        service.reconfigure()
        assert backend.create_lister.call_count == listers
    assert (old.stop.await_count, new.stop.await_count) == (1, 0)
