"""The charts' file, across restarts."""

from types import SimpleNamespace

import pytest
from twisted.internet.task import deferLater

from infoprovider import history_file
from infoprovider.history_file import HistoryFile
from infoprovider.model.history import UseHistory

DAY = {"condor": UseHistory().with_reading(1e9, {"mac": 1}, {"mac": 4}).with_reading(1e9 + 900, {"mac": 3}, {"mac": 4})}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.json"


async def started(reactor, path):
    monitor = SimpleNamespace(use_history={})
    service = HistoryFile(reactor, monitor, path)
    await service.startService()
    return monitor, service


async def found_and_replaced(reactor, path):
    """One life of a gateway: returns what it loaded, and stops with `DAY`."""
    monitor, service = await started(reactor, path)
    found, monitor.use_history = monitor.use_history, DAY
    await service.stopService()
    return found


async def two_lives(reactor, path):
    return [await found_and_replaced(reactor, path) for _ in range(2)]


def test_the_next_start_has_the_readings(reactor, run, path):
    assert run(two_lives(reactor, path)) == [{}, DAY]


def test_the_readings_are_saved_while_the_gateway_runs(reactor, run, path, monkeypatch):
    monkeypatch.setattr(history_file, "_SAVE_SECONDS", 0.01)

    async def after_a_crash():
        monitor, _ = await started(reactor, path)
        monitor.use_history = DAY
        while not path.exists():
            await deferLater(reactor, 0.01)
        return (await started(reactor, path))[0].use_history

    assert run(after_a_crash()) == DAY


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"\xff": {}}',
        b'{"condor": {"periods": {"1": {"readi',
        b'{"condor": []}',
        b'{"condor": {"periods": {"1": {}}}}',
        b'{"condor": {"periods": {"1": {"readings": 0, "busy": {}, "total": {}}}}}',
        b'{"condor": {"periods": {"1": {"readings": 1, "busy": {"mac": -1}, "total": {}}}}}',
        b'{"condor": {"periods": {"1": {"readings": 1, "busy": {}, "total": {"mac": 1%s}}}}}' % (b"0" * 400),
    ],
    ids=lambda content: str(len(content)),
)
def test_a_damaged_file_is_an_empty_chart_and_is_replaced(reactor, run, path, content):
    path.write_bytes(content)
    assert run(two_lives(reactor, path)) == [{}, DAY]


def test_a_file_that_can_be_neither_read_nor_written_stops_nothing(reactor, run, path):
    path.mkdir()
    assert run(two_lives(reactor, path)) == [{}, {}]
