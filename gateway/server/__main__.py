"""The process that reads the network. It is never root at a site, and the launcher starts it again if it dies."""

import os
import resource
import sys

from twisted.internet import task
from twisted.internet.defer import Deferred

from gateway.config import ConfigError
from gateway.launcher.link import LauncherLink, adopt_standard_input
from gateway.server.admin_socket import open_admin_socket
from gateway.server.audit import audit, begin_logging
from gateway.server.gram.front_end import open_gram_front_end
from gateway.server.rest.front_end import open_rest_front_end
from gateway.server.services import start_core
from infoprovider.support.background import use_monotonic_timers
from infoprovider.support.reactor import Reactor


async def main(reactor: Reactor) -> None:
    use_monotonic_timers(reactor)
    launcher = LauncherLink(reactor)
    adopt_standard_input(reactor, launcher)
    config = await launcher.config()
    try:
        core = await start_core(reactor, config, launcher)
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    reactor.addSystemEventTrigger("before", "shutdown", core.monitor.stopService)
    reactor.addSystemEventTrigger("before", "shutdown", lambda: Deferred.fromCoroutine(core.database.try_saving()))
    await open_gram_front_end(reactor, core)
    await open_rest_front_end(reactor, core)
    open_admin_socket(reactor, core)
    core.recovery.start()
    settings = config.gateway
    audit("gateway.started", gram_port=settings.gram_port, https_port=settings.https_port, jobs=len(core.store.live))
    await launcher.lost


if __name__ == "__main__":
    os.umask(0o077)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    begin_logging()
    task.react(main)
