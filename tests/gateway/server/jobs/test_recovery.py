"""Taking up many jobs, with agents that are slow to start or cannot be started."""

from types import SimpleNamespace

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock, deferLater

from gateway.agent.messages import Ping
from gateway.config import Config
from gateway.server.jobs.agents import ANSWER_SECONDS, Agents
from gateway.server.jobs.recovery import Recovery
from jobmanagers.faults import Cause, JobError

JOBS = {str(number): SimpleNamespace(id=str(number), account="ada", needs_agent=True) for number in range(250)}


class Site:
    """Its launcher never answers, or refuses, and its disk takes a moment."""

    def __init__(self, refuses):
        self.clock, self.refuses, self.starts, self.ordered = Clock(), refuses, 0, []
        self.agents = Agents(self.clock, Config(), self)
        self.agents.startService()
        self.recovery = Recovery(self, SimpleNamespace(live=JOBS), self, self.agents)
        self.agents.on_agent_lost = self.recovery.resume

    async def start_agent(self, *_):
        self.starts += 1
        await (deferLater(self.clock, 0.01) if self.refuses else Deferred())
        raise JobError(Cause.UNAVAILABLE, "there is no such account")

    def resend(self, job):
        self.ordered.append(job.id)
        self.clock.callLater(0.01, self.agents.tell, job.account, Ping())

    async def settled(self):
        await deferLater(self.clock, 0.01)


def test_an_agent_that_is_slow_to_start_still_hears_of_every_job():
    site = Site(refuses=False)
    site.recovery.resume("ada")
    finished = Deferred.fromCoroutine(site.recovery.finished("ada"))
    assert (len(site.ordered), finished.called) == (100, False)
    site.clock.pump([0.01, ANSWER_SECONDS] * 3)
    assert (site.ordered, site.starts, finished.called) == (list(JOBS), 1, True)


@pytest.mark.parametrize("losses_at_once", [1, 5])
def test_an_account_that_is_gone_is_tried_ever_more_rarely(losses_at_once):
    site = Site(refuses=True)
    for _ in range(losses_at_once):
        site.recovery.resume("ada")
    site.clock.pump([0.1] * 3000)
    earlier = site.starts
    site.clock.pump([0.1] * 3000)
    assert 4 <= site.starts - earlier <= 5
