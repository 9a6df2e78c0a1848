"""Finds the traces that match a filter. `gridgate admin` lists, traces and cancels jobs through this one search."""

import re
import sqlite3
from collections.abc import Iterator, Sequence

from gateway.model.encoding import decode, encode
from gateway.security.names import attributes, with_usual_labels
from gateway.server.accounting.identities import identities_named, tidied, traced_identities
from gateway.server.admin_messages import Extent, JobFilter
from gateway.server.jobs.damage import decoding
from gateway.server.jobs.job import Job
from gateway.server.jobs.traces import Trace, trace_of
from infoprovider.model.source import DEFAULT_SCHEDD

_AT_ONCE = 200


def _field(name: str) -> str:
    return f"json_extract(record, '$.{name}')"


def _any(name: str, condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each(record, '$.{name}') WHERE {condition})"


def _any_credential(condition: str) -> str:
    """Try a condition on the trace itself, and on each of its `credentials`, which have the same fields."""
    on_other = condition.replace("(record,", "(other.value,")
    return f"{condition} OR EXISTS (SELECT 1 FROM json_each(record, '$.credentials') AS other WHERE {on_other})"


def _short_fqan(text: str) -> str:
    return f"replace(replace({text}, '/Capability=NULL', ''), '/Role=NULL', '')"


_HOST, _ADDRESS, _ISSUER, _SERIAL, _STARTED, _ENDED = (
    f"json_extract(value, '$.{name}')" for name in ("host", "address", "issuer", "serial", "started_at", "ended_at")
)
# The forms of `fqans.matches`. The last lets /vo/* match a token's group /vo, as it matches that FQAN.
_FQAN_FORMS = "value", "replace(value, '/Capability=NULL', '')", _short_fqan("value"), f"{_short_fqan('value')} || '/'"
_HAS_FQAN = " OR ".join(
    [f"{_short_fqan('value')} = {_short_fqan(':fqan')}", *(f"{form} GLOB :fqan" for form in _FQAN_FORMS)]
)
_IS_TOKEN_ISSUER = f"rtrim({_field('token.issuer')}, '/') = rtrim(:issuer, '/') COLLATE NOCASE"
_IS_AUTHORITY = f"{_ISSUER} COLLATE NOCASE IN (:issuer, :reversed_issuer)"
_HAS_SERIAL = f"{_SERIAL} = ltrim(replace(upper(:credential), ':', ''), '0X')"
# Either name may lack the other's domain.
_IS_MACHINE = f"""(
    instr(lower({_HOST}) || '.', lower(:machine) || '.') = 1 OR instr(lower(:machine), lower({_HOST}) || '.') = 1
    OR {_ADDRESS} = :machine
)"""
# A batch system gives whole seconds, so an end may be up to a second later than it says.
_IS_IN_PERIOD = f"{_STARTED} < :until AND coalesce({_ENDED} + 1 > :since, true)"
_CONDITIONS = {
    **{name: f"{_field(name)} = :{name}" for name in ("account", "queue", "state")},
    "vo": f"{_field('vo')} = :vo COLLATE NOCASE",
    "job_id": "job = :job_id",
    "address": _any_credential(f"{_field('address')} = :address"),
    "fqan": _any_credential(f"{_any('fqans', _HAS_FQAN)} OR {_any('token.groups', _HAS_FQAN)}"),
    "issuer": _any_credential(f"{_IS_TOKEN_ISSUER} OR {_any('certificates', _IS_AUTHORITY)}"),
    "credential": _any_credential(f"{_field('token.id')} = :credential OR {_any('certificates', _HAS_SERIAL)}"),
    # 7.1 may be a job of its own, or one copy of the job 7. And 7 stands for all of 7.0, 7.1 and so on.
    "batch_id": f"""
        {_field("batch_id")} BETWEEN :cluster AND :cluster || '/'
        AND ({_field("batch_id")} IN (:batch_id, :cluster) OR instr({_field("batch_id")}, :batch_id || '.') = 1)
    """,
}
_IS_IN_STORE = """
    submitted_at >= (SELECT min(submitted_at) FROM jobs) AND EXISTS (
        SELECT 1 FROM jobs
        WHERE id = job AND coalesce(json_extract(jobs.record, '$.request.description.run_id'), '') = run
        UNION ALL SELECT 1 FROM tasks WHERE id = job
            AND CASE WHEN json_valid(tasks.record) THEN json_extract(tasks.record, '$.run_id') = run END
    )
"""
_GIVEN_TRACES = f"""(
    SELECT record, {_field("id")} AS job, {_field("submitted_at")} AS submitted_at, {_field("ended_at")} AS ended_at
    FROM (SELECT value AS record FROM json_each(:traces))
)"""


def find_traces(
    store: sqlite3.Connection, wanted: JobFilter, extent: Extent, live: Sequence[Job], limit: int
) -> list[Trace]:
    """Return the newest traces that match, oldest first. Those of `live` jobs are made as they are needed."""
    condition, parameters = _condition(wanted)
    if wanted.identity is not None:
        identities = identities_named(wanted.identity, [*traced_identities(store), *(job.owner for job in live)])
        # With one name, the index also gives the order.
        test = "= :identity" if len(identities) == 1 else "IN (SELECT value FROM json_each(:identities))"
        condition += f" AND {_field('identity')} {test}"
        parameters |= {"identity": identities[0], "identities": encode(identities).decode()}
    unfinished = sorted((job for job in live if not job.has_ended), key=lambda job: job.submitted_at, reverse=True)
    found: list[Trace] = []
    for start in range(0, len(unfinished), _AT_ONCE):
        traces = encode([trace_of(job) for job in unfinished[start : start + _AT_ONCE]]).decode()
        found += _select(store, f"{_GIVEN_TRACES} WHERE {condition}", parameters | {"traces": traces})
        if len(found) >= limit:
            break
    if extent is not Extent.UNFINISHED:
        if extent is Extent.IN_STORE:
            condition += f" AND {_IS_IN_STORE}"
        # A job that delivers its output again has a trace from its first end.
        current = {(job.id, job.request.description.run_id) for job in unfinished if job.restarts}
        seen = {(trace.id, trace.run) for trace in found} | current
        newest = f"traces WHERE {condition} ORDER BY submitted_at DESC LIMIT {limit + len(current)}"
        found += (trace for trace in _select(store, newest, parameters) if (trace.id, trace.run) not in seen)
    return sorted(found, key=lambda trace: (trace.submitted_at, trace.ended_at is None, trace.ended_at))[-limit:]


def _select(store: sqlite3.Connection, source: str, parameters: dict[str, object]) -> Iterator[Trace]:
    for (record,) in store.execute(f"SELECT record FROM {source}", parameters):
        with decoding("traces", "record", record):
            trace = decode(record, Trace)
        yield trace


def _condition(wanted: JobFilter) -> tuple[str, dict[str, object]]:
    parameters: dict[str, object] = {"since": wanted.since, "until": wanted.until}
    conditions = ["submitted_at < :until + 1 AND coalesce(ended_at + 1 > :since, true)"]
    for name, condition in _CONDITIONS.items():
        if (value := getattr(wanted, name)) is not None:
            conditions.append(condition)
            parameters[name] = value
    if wanted.fqan is not None:
        parameters["fqan"] = tidied(wanted.fqan)
    if wanted.issuer is not None:
        issuer = with_usual_labels(tidied(wanted.issuer))
        backwards = "".join(f"/{attribute}" for attribute in reversed(attributes(issuer)))
        parameters |= {"issuer": issuer, "reversed_issuer": backwards}
    if wanted.batch_id is not None:
        batch_id = wanted.batch_id
        if global_id := re.fullmatch(r"[^#]*#([0-9.]+)#[0-9]+", batch_id):
            batch_id = global_id[1]
        elif "#" in batch_id:
            parameters["schedd"], _, batch_id = batch_id.partition("#")
            conditions.append(f"coalesce({_field('schedd')}, '{DEFAULT_SCHEDD}') = :schedd COLLATE NOCASE")
        parameters |= {"batch_id": batch_id, "cluster": batch_id.partition(".")[0]}
    if wanted.machine is not None:
        parameters["machine"] = wanted.machine.rpartition("@")[2]
        conditions.append(_any("executions", f"{_IS_MACHINE} AND {_IS_IN_PERIOD}"))
    elif wanted.only_running:
        conditions.append(_any("executions", _IS_IN_PERIOD))
    else:
        conditions.append("submitted_at < :until AND coalesce(ended_at >= :since, true)")
    return " AND ".join(f"({condition})" for condition in conditions), parameters
