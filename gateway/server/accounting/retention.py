"""Deletes traces, events and usage records when their time is up."""

import calendar
import time

from twisted.internet.task import deferLater

from gateway.config import Config
from gateway.server.accounting.apel import ApelPublisher
from gateway.server.accounting.reports import DAY, month_of
from gateway.server.jobs.database import Database
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic

_SWEEP_SECONDS = 3600
_AT_ONCE = 200  # rows in one commit, which submissions share
_PAUSE_SECONDS = 0.02
# A trace stays while its job does, and a ban keeps a job for as long as it stands.
_EXPIRED_TRACE = """
    submitted_at < ?1 AND ended_at < ?1
    AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = job AND jobs.submitted_at = traces.submitted_at)
"""
_CLOSE_MONTHS = "UPDATE apel_progress SET first_whole_month = ?1 WHERE first_whole_month < ?1"
_OLDEST_DAY_WITH_NAMES = "SELECT day FROM daily_usage WHERE day < ? AND owner != '' LIMIT 1"
_ADD_WITHOUT_NAMES = """
    REPLACE INTO daily_usage
    SELECT day, '', vo, queue, platform, sum(jobs), sum(failed),
        total(wall_seconds), total(cpu_seconds), total(core_seconds), max(memory_mib)
    FROM daily_usage WHERE day = ? GROUP BY vo, queue, platform
"""


class Retention(Periodic):
    """Usage records go by whole months, so that no summary is partial. Each day's totals stay, without identities."""

    def __init__(self, clock: Clock, config: Config, database: Database, apel: ApelPublisher) -> None:
        self.config = config
        super().__init__(clock, _SWEEP_SECONDS, self._sweep, now=True)
        self._database = database
        self._apel = apel

    async def _sweep(self) -> None:
        now, settings = time.time(), self.config.accounting
        await self._delete("traces", _EXPIRED_TRACE, now - settings.trace_days * DAY)
        await self._delete("events", "time < ?1", now - settings.trace_days * DAY)
        month = month_of(now - settings.usage_days * DAY)
        start = calendar.timegm((int(month[:4]), int(month[5:]), 1, 0, 0, 0))
        async with self._apel.lock:
            self._database.write(object(), _CLOSE_MONTHS, month)
            await self._delete("apel_summaries", "month < ?1", month)
        await self._delete("usage", "ended_at < ?1", start)
        while days := await self._database.read(_OLDEST_DAY_WITH_NAMES, start // DAY):
            self._database.write(object(), _ADD_WITHOUT_NAMES, *days[0])
            self._database.write(object(), "DELETE FROM daily_usage WHERE day = ? AND owner != ''", *days[0])
            await self._save()

    async def _delete(self, table: str, condition: str, limit: float | str) -> None:
        expired = f"SELECT rowid FROM {table} WHERE {condition} LIMIT {_AT_ONCE}"
        while await self._database.read(expired, limit):
            self._database.write(object(), f"DELETE FROM {table} WHERE rowid IN ({expired})", limit)
            await self._save()

    async def _save(self) -> None:
        """Commit, and leave the disk to the jobs for a moment. On a full disk, wait until there is room."""
        while not await self._database.try_saving():
            pass
        await deferLater(self._clock, _PAUSE_SECONDS)
