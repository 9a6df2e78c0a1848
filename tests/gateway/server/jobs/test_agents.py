"""Starting, resting and replacing agents, with a launcher whose agents are made up."""

from types import SimpleNamespace

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock, deferLater
from twisted.logger import capturedLogs

from gateway.agent.messages import AgentState, Answer, Ask, Listed, Ping, SchedulerDown, ToAgent, TrimRecords
from gateway.config import Config
from gateway.model.encoding import pack, unpack
from gateway.server.jobs.agent_link import AgentLog
from gateway.server.jobs.agents import IDLE_SECONDS, Agents
from gateway.settings.gateway import LimitSettings
from infoprovider.support.background import in_background
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State
from tests.gateway.agent.test_backlog import advance

NEWS = Listed("condor", {})


class Site:
    """An agent is idle unless its account's name starts with "busy", "hung", "gone" or "homeless".

    It answers only pings. One that hangs does not end by itself.
    """

    def __init__(self, places):
        self.clock, self.starts, self.alive = Clock(), [], set()
        self.logs, self.recovered = set(), set()
        self.agents = Agents(self.clock, Config(limits=LimitSettings(agents=places)), self, {})
        self.agents.on_agent_lost = self.agents.on_troubles_changed = lambda *_: None
        self.agents.startService()

    async def start_agent(self, account, channel, log):
        def write(data):
            ask = unpack(data[4:], ToAgent)
            if isinstance(ask, Ask) and isinstance(ask.question, Ping) and not account.startswith("hung"):
                trouble = "no home" if account.startswith("homeless") and account not in self.recovered else ""
                state = AgentState(not (trouble or account.startswith("busy")), trouble)
                answer = {"type": Answer.__name__, "number": ask.number, "value": state}
                self.clock.callLater(0.01, channel.stringReceived, pack(answer))

        def disconnect():
            if not account.startswith("hung"):
                self.alive.discard(account)

        self.starts.append(account)
        await deferLater(self.clock, 0.01)
        if account.startswith("gone"):
            raise JobError(Cause.UNAVAILABLE, "there is no such account")
        self.alive.add(account)
        channel.makeConnection(SimpleNamespace(write=write, abortConnection=disconnect))
        if account.endswith("blocked"):
            channel.stringReceived(pack(SchedulerDown("fork", "no answer")))
        self.logs.add(log)
        log.makeConnection(SimpleNamespace(abortConnection=lambda: self.logs.discard(log)))

    async def end_agent(self, account):
        self.alive.discard(account)

    def wake(self, *accounts):
        for account in accounts:
            self.agents.tell(account, NEWS)

    def run(self, seconds):
        self.clock.pump([0.05] * int(20 * seconds))


def test_an_idle_agent_ends_and_a_busy_one_stays():
    site = Site(places=10)
    site.wake("ada", "busy")
    site.run(IDLE_SECONDS - 1)
    assert site.alive == {"ada", "busy"}
    site.run(5)
    assert site.alive == {"busy"}


def test_many_accounts_take_turns_and_one_that_a_caller_waits_for_goes_first():
    site, accounts = Site(places=5), [f"user{number}" for number in range(200)]
    site.wake(*accounts)
    in_background(site.agents.ask("caller", Ping(), AgentState))
    for _ in range(400):
        site.run(0.05)
        assert len(site.alive) <= 5
    assert site.starts.index("caller") <= 5
    assert [account for account in site.starts if account != "caller"] == accounts


def test_agents_that_hang_leave_places_for_the_others():
    site = Site(places=8)
    site.wake(*(f"hung{number}" for number in range(8)), "ada")
    site.run(15)
    assert "ada" in site.starts
    assert {problem.kind for problem in site.agents.problems()} == {"account"}


def test_agents_that_hang_keep_neither_a_process_nor_a_descriptor_once_they_lose_their_place():
    site = Site(places=8)
    site.wake(*(f"hung{number}" for number in range(40)))
    site.run(120)
    assert len(set(site.starts)) == 40
    assert len(site.alive) <= 8
    assert len(site.logs) <= 8


def test_a_home_that_stays_away_does_not_keep_another_account_from_recovering():
    site = Site(places=4)
    for account in ("homeless1", "homeless2"):
        site.agents.tell(account, advance(account, State.PREPARING))
    site.run(5)
    site.wake("busy1", "busy2", "busy3")
    site.run(5)
    (displaced,) = {"homeless1", "homeless2"} - site.alive
    site.recovered.add(displaced)
    site.run(120)
    assert set(site.agents.troubles) == {"homeless1", "homeless2"} - {displaced}


def test_agents_that_wait_for_a_scheduler_give_way_until_it_answers():
    site, resent = Site(places=2), []
    site.agents.on_agent_lost = resent.extend
    site.agents.note_outage("condor", "no answer")
    for account in ("busy1-blocked", "busy2-blocked"):
        site.agents.tell(account, advance(account, State.SUBMITTING))
    site.run(5)
    site.wake("busy3")
    site.run(60)
    assert (site.alive, resent) == ({"busy2-blocked", "busy3"}, [])
    site.agents.note_outage("condor", "")
    site.run(1)
    assert resent == ["busy1-blocked"]


def test_long_work_that_nobody_waits_for_any_more_goes_on_until_its_place_is_needed():
    site = Site(places=1)
    asked = Deferred.fromCoroutine(site.agents.call("ada", TrimRecords("/", 1)))
    asked.addErrback(lambda failure: failure.trap(JobError))
    site.run(200)
    assert site.alive == {"ada"}
    site.wake("bea")
    site.run(5)
    assert site.alive == {"bea"}


def test_an_account_that_is_gone_is_tried_ever_more_rarely():
    site = Site(places=10)
    site.agents.on_agent_lost = lambda _: site.wake("gone")
    site.wake("gone")
    site.run(300)
    earlier = len(site.starts)
    site.run(300)
    assert 4 <= len(site.starts) - earlier <= 5


def test_an_agent_that_floods_the_log_is_heard_again_in_the_next_minute():
    clock = Clock()
    agent_log = AgentLog(clock, "ada")
    with capturedLogs() as events:
        agent_log.dataReceived(b"flood\n" * 5000 + b"x" * 100_000)
        clock.advance(60)
        agent_log.dataReceived(b"news\n")
    assert len(events) == 201
    assert events[-1]["text"] == "news"
