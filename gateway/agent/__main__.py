"""An agent's process. Its standard input is its socket to the server, and it ends when that closes."""

import fcntl
import os
import signal
import sys
from typing import Any, cast

from twisted.internet import reactor as default_reactor
from twisted.logger import (
    FilteringLogObserver,
    LogLevel,
    LogLevelFilterPredicate,
    globalLogBeginner,
    textFileLogObserver,
)

from gateway.agent.agent import Agent
from gateway.agent.messages import AgentSetup, Channel, ToAgent
from gateway.launcher.link import adopt_standard_input
from infoprovider.support.background import collect_garbage_less_often, use_monotonic_timers
from infoprovider.support.reactor import Reactor


def main(reactor: Reactor) -> None:
    def receive(message: ToAgent) -> None:
        if isinstance(message, AgentSetup) and not agent.is_set_up:
            # Wait for any earlier agent to end. The descriptor stays open for as long as this one lives.
            fcntl.flock(os.open(message.records, os.O_RDONLY), fcntl.LOCK_EX)
        agent.receive(message)

    def end() -> None:
        # All that an agent knows is on the disk, so there is nothing to finish. Its transfers' programs end with it.
        os.killpg(os.getpid(), signal.SIGKILL)

    use_monotonic_timers(reactor)
    collect_garbage_less_often()
    warnings: Any = LogLevelFilterPredicate(LogLevel.warn)
    observer = FilteringLogObserver(textFileLogObserver(sys.stderr, timeFormat=None), [warnings])
    globalLogBeginner.beginLoggingTo([observer], redirectStandardIO=False)
    channel = Channel(ToAgent, receive, end)
    agent = Agent(reactor, channel.send)
    agent.startService()
    adopt_standard_input(reactor, channel)
    reactor.run()


if __name__ == "__main__":
    main(cast(Reactor, default_reactor))
