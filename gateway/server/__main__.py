"""The server's process. It is never root at a site, and the launcher starts it again if it dies."""

import gc
import os
import signal
import sys

from twisted.internet import task
from twisted.internet.defer import CancelledError, Deferred

from gateway.config import ConfigError
from gateway.launcher.link import LauncherLink, adopt_standard_input, on_sighup
from gateway.launcher.systemd import hung_seconds
from gateway.server.audit import audit, begin_logging
from gateway.server.services import Server
from infoprovider.support.background import collect_garbage_less_often, every, in_background, use_monotonic_timers
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import with_timeout

_FINISH_SECONDS = 5  # for the requests that are in progress at a stop
_STOP_SECONDS = 60


async def main(reactor: Reactor) -> None:
    """Get the settings from the launcher, and serve until the launcher's socket closes."""
    use_monotonic_timers(reactor)
    launcher = LauncherLink(reactor)
    adopt_standard_input(reactor, launcher)
    config = await launcher.config()
    every(reactor, hung_seconds() / 4, launcher.say_alive, now=True)

    async def stop(server: Server) -> None:
        signal.alarm(_STOP_SECONDS)  # This kills the process if its stop hangs, as on a disk that does.
        launcher.stop_accepting()
        await with_timeout(reactor, _FINISH_SECONDS, server.connections.finish())
        await server.stopService()

    gc.disable()  # The stored jobs are millions of objects, which each collection would visit again.
    try:
        server = Server(reactor, config, launcher)
        reactor.addSystemEventTrigger("before", "shutdown", lambda: Deferred.fromCoroutine(stop(server)))
        await server.startService()
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except CancelledError:
        return  # It was stopped while it started.
    # What the start has made lives for good, and the objects of one request seldom outlive it.
    gc.freeze()
    collect_garbage_less_often()
    gc.enable()
    on_sighup(reactor, lambda: in_background(server.reloader.reload_quietly()))
    settings = config.gateway
    audit("gateway.started", gram_port=settings.gram_port, https_port=settings.https_port, jobs=len(server.store.live))
    in_background(launcher.say_ready())
    await launcher.lost


if __name__ == "__main__":
    os.umask(0o077)
    begin_logging()
    task.react(main)
