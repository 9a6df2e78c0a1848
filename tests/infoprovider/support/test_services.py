"""A tree of services that is stopped before it has finished starting."""

import pytest
from twisted.internet.defer import CancelledError, Deferred, fail, succeed

from infoprovider.support.services import AsyncService, ServiceTree


class Part(AsyncService):
    def __init__(self, name, stopped, started=None):
        self.label, self.stopped, self.started = name, stopped, started or succeed(None)

    async def start(self):
        await self.started

    async def stop(self):
        self.stopped.append(self.label)


@pytest.mark.parametrize(("start", "error"), [(Deferred, CancelledError), (lambda: fail(OSError()), OSError)])
def test_only_the_parts_that_have_started_are_stopped_and_in_reverse_order(start, error):
    stopped, failures = [], []
    branch = ServiceTree(Part("second", stopped), Part("stuck", stopped, start()), Part("later", stopped))
    tree = ServiceTree(Part("first", stopped), branch, Part("last", stopped))
    tree.startService().addErrback(failures.append)
    assert tree.stopService().called
    assert stopped == ["second", "first"]
    assert [failure.type for failure in failures] == [error]
