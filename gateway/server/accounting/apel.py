"""Writes APEL's messages into SSM's outgoing queue.

One commit marks usage records as reported, adds them to their summaries, and saves their message with its file's name
in the outbox. So after a crash nothing is lost or counted again: at worst, the same file is written twice.
"""

import json
import sqlite3
import time
from collections import Counter
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from twisted.logger import Logger

from gateway.config import Config
from gateway.server.accounting import dirq
from gateway.server.accounting.apel_format import MAX_RECORDS, Record, job_record, message, month_fields, summary_key
from gateway.server.accounting.reports import month_of
from gateway.server.jobs.damage import decoding
from gateway.server.jobs.database import Database, Reader, Statement
from gateway.settings.accounting import MessageKind
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError, describe_error

log = Logger()

_FIRST_SECONDS = 60  # after the server's start
_NEW_USAGE = f"SELECT * FROM usage WHERE id > (SELECT last_usage FROM apel_progress) ORDER BY id LIMIT {MAX_RECORDS}"
_ADD_TO_SUMMARY = """
    INSERT INTO apel_summaries VALUES (?1, ?2, 1, ?3, ?4, ?5, ?5, true)
    ON CONFLICT (month, fields) DO UPDATE SET
        jobs = jobs + 1, wall_seconds = wall_seconds + ?3, cpu_seconds = cpu_seconds + ?4,
        earliest_end = min(earliest_end, ?5), latest_end = max(latest_end, ?5), is_pending = true
"""
_PENDING_SUMMARIES = """
    SELECT month, fields, jobs, wall_seconds, cpu_seconds, earliest_end, latest_end FROM apel_summaries
    WHERE month IN (SELECT month FROM apel_summaries WHERE is_pending) ORDER BY month, fields
"""


@dataclass
class _Batch:
    """Messages, and the changes to the store that must be committed with them."""

    messages: list[str] = field(default_factory=list)
    changes: list[Statement] = field(default_factory=list)
    counts: Counter[MessageKind] = field(default_factory=Counter)
    without_benchmark: int = 0

    def add(self, kind: MessageKind, records: list[Record], config: Config) -> None:
        if kind in config.accounting.apel_messages:
            self.counts[kind] += len(records)
            for start in range(0, len(records), MAX_RECORDS):
                self.messages.append(message(kind, records[start : start + MAX_RECORDS]))


class ApelPublisher(Periodic):
    def __init__(self, clock: Clock, config: Config, database: Database, reader: Reader) -> None:
        super().__init__(clock, 1, self._publish_if_due)
        self.config = config
        self.lock = Lock()
        """Held while messages are made. Hold it to delete records or summaries."""
        self._database = database
        self._reader = reader
        self._last_attempt = clock.seconds() - max(config.accounting.apel_seconds - _FIRST_SECONDS, 0)
        self._last_name = 0

    async def publish(self, resend: str | None = None) -> Counter[MessageKind]:
        """Write all that is pending, and return the number of records of each kind. Raises `JobError`.

        The summaries of the month `resend` are written even if they have not changed.
        """
        async with self.lock:
            config = copy(self.config)  # A reload changes the original in place.
            queue = config.accounting.apel_dir
            if queue is None:
                raise JobError(Cause.UNAVAILABLE, "set accounting.apel_dir to the outgoing queue of SSM")
            if resend:
                await self._mark_pending(resend)
            await self._empty_outbox(queue)
            counts: Counter[MessageKind] = Counter()
            while True:
                batch = await self._reader.run(partial(_new_jobs, config))
                counts += await self._send(batch, queue)
                if not batch.changes:
                    return counts + await self._send(await self._reader.run(partial(_new_summaries, config)), queue)

    async def _publish_if_due(self) -> None:
        settings, now = self.config.accounting, self._clock.seconds()
        if settings.apel_dir and now >= self._last_attempt + settings.apel_seconds:
            self._last_attempt = now
            try:
                await self.publish()
            except JobError as error:
                log.error("APEL's messages stay in the store for now: {error}", error=error)

    async def _mark_pending(self, month: str) -> None:
        if not await self._database.read("SELECT 1 FROM apel_summaries WHERE month = ? LIMIT 1", month):
            raise JobError(Cause.BAD_VALUE, f"the store has no summaries of {month}")
        self._database.write(object(), "UPDATE apel_summaries SET is_pending = true WHERE month = ?", month)

    async def _send(self, batch: _Batch, queue: Path) -> Counter[MessageKind]:
        for sql, parameters in batch.changes:
            self._database.write(object(), sql, *parameters)
        for text in batch.messages:
            self._last_name = max(self._last_name + 1, time.time_ns() // 1000)
            name = dirq.element_name(self._last_name)
            self._database.write(object(), "INSERT INTO apel_outbox VALUES (?, ?)", name, text)
        await self._empty_outbox(queue)
        if batch.without_benchmark:
            log.warn("APEL cannot normalise {jobs} jobs; set info.benchmark.per_core", jobs=batch.without_benchmark)
        return batch.counts

    async def _empty_outbox(self, queue: Path) -> None:
        await self._database.saved()
        try:
            names = await self._reader.run(partial(_write_outbox, queue))
        except OSError as error:
            problem = f"the gateway's account cannot write to accounting.apel_dir: {describe_error(error)}"
            raise JobError(Cause.UNAVAILABLE, problem) from None
        for name in names:
            self._database.write(object(), "DELETE FROM apel_outbox WHERE name = ?", name)
        await self._database.saved()


# These run on a thread of the reader.


def _write_outbox(queue: Path, store: sqlite3.Connection) -> list[str]:
    outbox = store.execute("SELECT name, message FROM apel_outbox ORDER BY name").fetchall()
    for name, text in outbox:
        dirq.add(queue, name, text)
    return [name for name, _ in outbox]


def _new_jobs(config: Config, store: sqlite3.Connection) -> _Batch:
    """Take the next usage records. One without figures, as of a job that never ran, is passed over."""
    ((first_whole_month,),) = store.execute("SELECT first_whole_month FROM apel_progress")
    cursor = store.execute(_NEW_USAGE)
    usages = [sqlite3.Row(cursor, row) for row in cursor]
    records = [job_record(usage, config) for usage in usages if usage["wall_seconds"] is not None]
    batch = _Batch()
    batch.add("jobs", [record for record in records if "ServiceLevel" in record], config)
    # APEL's parser takes a job without a benchmark, but its loader then drops the whole message. The summary counts.
    if unrated := [record for record in records if "ServiceLevel" not in record]:
        batch.add("jobs", unrated, config)
        batch.without_benchmark = len(unrated)
    for record in records:
        month = month_of(int(record["EndTime"]))
        # The earlier summaries are deleted, and a new one would replace the whole month in APEL's server.
        if month >= first_whole_month:
            figures = record["WallDuration"], record["CpuDuration"], record["EndTime"]
            batch.changes.append((_ADD_TO_SUMMARY, (month, json.dumps(summary_key(record)), *figures)))
    if usages:
        batch.changes.append(("UPDATE apel_progress SET last_usage = ?", [usages[-1]["id"]]))
    return batch


def _new_summaries(config: Config, store: sqlite3.Connection) -> _Batch:
    """Take all summaries of each month that has changed, and count its jobs for the sync records."""
    summaries: list[Record] = []
    counts: Counter[tuple[str, str, str]] = Counter()
    for month, fields, jobs, wall_seconds, cpu_seconds, earliest_end, latest_end in store.execute(_PENDING_SUMMARIES):
        with decoding("apel_summaries", "fields", fields):
            key = dict(json.loads(fields))
        ends = {"EarliestEndTime": earliest_end, "LatestEndTime": latest_end}
        figures = {"WallDuration": wall_seconds, "CpuDuration": cpu_seconds, "NumberOfJobs": jobs}
        summaries.append(key | month_fields(month) | ends | figures)
        counts[key["Site"], key["SubmitHost"], month] += jobs
    syncs: list[Record] = [
        {"Site": site, "SubmitHost": submit_host, **month_fields(month), "NumberOfJobs": jobs}
        for (site, submit_host, month), jobs in counts.items()
    ]
    batch = _Batch(changes=[("UPDATE apel_summaries SET is_pending = false WHERE is_pending", ())])
    batch.add("summaries", summaries, config)
    batch.add("sync", syncs, config)
    return batch
