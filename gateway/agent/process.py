"""An agent's process. Its standard input is its socket to the server, and it ends when that closes."""

import fcntl
import os
import signal
import sys
from typing import Any, cast

from twisted.internet.epollreactor import EPollReactor
from twisted.internet.main import installReactor
from twisted.logger import (
    FilteringLogObserver,
    LogEvent,
    LogLevel,
    LogLevelFilterPredicate,
    globalLogBeginner,
    textFileLogObserver,
)

from gateway.agent.agent import Agent
from gateway.agent.channel import Channel
from gateway.agent.messages import AgentSetup, ToAgent
from gateway.launcher.link import adopt_standard_input
from infoprovider.support.background import collect_garbage_less_often, use_monotonic_timers
from infoprovider.support.reactor import Reactor

_SECONDS_AFTER_AN_ERROR = 5  # in which the account's other jobs go on


def run_agent() -> None:
    def receive(message: ToAgent) -> None:
        if isinstance(message, AgentSetup) and not agent.is_set_up:
            # Wait for any earlier agent to end. The descriptor stays open for as long as this one lives.
            fcntl.flock(os.open(message.records, os.O_RDONLY), fcntl.LOCK_EX)
        agent.receive(message)

    def end() -> None:
        # All that an agent knows is on the disk, so there is nothing to finish. Its transfers' programs end with it.
        os.killpg(os.getpid(), signal.SIGKILL)

    def end_after_an_error(event: LogEvent) -> None:
        """Some work has stopped halfway. The next agent takes it up again."""
        if event.get("log_level") is LogLevel.critical:
            agent.has_failed = True
            reactor.callFromThread(reactor.callLater, _SECONDS_AFTER_AN_ERROR, end)

    installReactor(epoll := EPollReactor())
    reactor = cast(Reactor, epoll)
    use_monotonic_timers(reactor)
    collect_garbage_less_often()
    warnings: Any = LogLevelFilterPredicate(LogLevel.warn)
    observers: Any = [
        FilteringLogObserver(textFileLogObserver(sys.stderr, timeFormat=None), [warnings]),
        end_after_an_error,
    ]
    globalLogBeginner.beginLoggingTo(observers, redirectStandardIO=False)
    channel = Channel(ToAgent, receive, end)
    agent = Agent(reactor, channel.send)
    agent.startService()
    adopt_standard_input(reactor, channel)
    reactor.run()
