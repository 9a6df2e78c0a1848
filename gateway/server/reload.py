"""Applies changed settings to the running server, for `gridgate admin reload` and for SIGHUP."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.config import Config, ConfigError
from gateway.launcher.launcher import FIXED_SETTINGS
from gateway.launcher.link import Launcher
from gateway.security.access import Access
from gateway.server.audit import audit
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.schedds import Schedds
from gateway.server.jobs.tracker import Tracker
from infoprovider.monitor import PoolMonitor
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError

# These are in the ports, the addresses of existing jobs, or processes and timers that are already running.
_NEED_RESTART = {
    "gateway": (*FIXED_SETTINGS, "hostname"),
    "security": ("host_cert", "host_key"),
    "limits": ("connections", "connections_per_address", "request_seconds", "request_mib", "bulk_ids"),
}


@dataclass(frozen=True)
class Reloader:
    """Either applies all of the new settings, or none. No connection is closed and no job is disturbed."""

    config: Config
    launcher: Launcher
    access: Access
    agents: Agents
    lifecycle: Lifecycle
    schedds: Schedds
    tracker: Tracker
    monitor: PoolMonitor
    _lock: Lock = field(default_factory=Lock)

    async def reload(self) -> list[str]:
        """Read the settings again, and return the names of the changed tables. Raises `JobError` to refuse them."""
        async with self._lock:
            try:
                new = await self.launcher.read_settings()
                if fixed := ", ".join(_changes_that_need_restart(self.config, new)):
                    raise ConfigError(f"a change of {fixed} needs a restart")
                sources, site = new.slot_sources(), new.site()
                # The launcher's step is the last that can fail, and the first that changes anything.
                with self.schedds.changing_to(new):
                    await self.access.reconfigure(new, self.launcher.keep_settings)
            except (ConfigError, JobError) as error:
                audit("settings.refused", reason=str(error))
                raise JobError(Cause.BAD_VALUE, f"{error}; the gateway keeps its old settings") from None
            changed = self.config.update(new)
            self.agents.reconfigure()
            self.tracker.reconfigure()
            self.lifecycle.start_waiting_jobs()
            await self.monitor.reconfigure(new.info, sources, site)
            audit("settings.reloaded", changed=changed)
            return changed

    async def reload_quietly(self) -> None:
        """Reload for a signal, whose sender gets no answer. A refusal is in the log."""
        with suppress(JobError):
            await self.reload()


def _changes_that_need_restart(old: Config, new: Config) -> Iterator[str]:
    fixed = _NEED_RESTART | {name: backend.fixed_settings for name, backend in old.all_backends().items()}
    for table, keys in fixed.items():
        for key in keys:
            if getattr(getattr(old, table), key) != getattr(getattr(new, table), key):
                yield f"{table}.{key}"
