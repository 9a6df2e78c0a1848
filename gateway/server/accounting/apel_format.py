"""APEL's job, summary and sync records, and the text of its messages.

APEL's server makes summaries of the job records, and replaces any summary that has the same key. So a site may send
both kinds, provided that its summaries have exactly the keys that the server would make.
"""

import re
import sqlite3
from collections.abc import Iterable, Mapping

from gateway.config import Config
from gateway.model.encoding import decode
from gateway.server.accounting.benchmarks import run_benchmark
from gateway.server.jobs.damage import decoding
from gateway.server.jobs.usage import Share
from gateway.settings.accounting import MessageKind

Record = dict[str, str | int]

MAX_RECORDS = 1000  # in one message
_HEADERS: dict[MessageKind, str] = {
    "jobs": "APEL-individual-job-message: v0.3",
    "summaries": "APEL-summary-job-message: v0.2",
    "sync": "APEL-sync-message: v0.1",
}
_SUMMARY_KEY = (
    *("Site", "SubmitHost", "GlobalUserName", "VO", "VOGroup", "VORole", "InfrastructureType"),
    *("ServiceLevelType", "ServiceLevel", "NodeCount", "Processors"),
)
_NO_BENCHMARK: Record = {"ServiceLevelType": "custom", "ServiceLevel": "1.000"}  # as the server files such a job
_MAX_LEVEL = 9_999_999  # that the server's column can hold
_MAX_CHARACTERS = 255
# The format has no escapes. Any kind of line break starts a field, and %% ends a record wherever it is.
_UNSAFE = re.compile(r"[^ -~]|(?<=%)%")


def job_record(usage: sqlite3.Row, config: Config) -> Record:
    """Return the record of a run. APEL multiplies wall time by cores, so with several copies it is their mean."""
    settings, ended_at = config.gateway, int(usage["ended_at"])
    record: Record = {
        "Site": str(config.info.site_name),
        "SubmitHost": f"{settings.hostname}:{settings.https_port}/gridgate-{usage['queue']}",
        "MachineName": settings.hostname,
        "Queue": usage["queue"],
        # The batch system's id alone may also be that of another schedd's job, which this record would replace.
        "LocalJobId": "_".join(filter(None, [usage["batch_id"], usage["job"], usage["run"]])),
        "LocalUserId": usage["account"],
        "GlobalUserName": usage["owner"],
        **_membership(usage["vo"], usage["fqan"]),
        "WallDuration": round(usage["core_seconds"] / usage["cores"]),
        "CpuDuration": round(usage["cpu_seconds"] or 0),
        "Processors": usage["cores"],
        "NodeCount": usage["nodes"] or 1,
        "StartTime": min(int(usage["started_at"] or ended_at - usage["wall_seconds"]), ended_at),
        "EndTime": ended_at,
        "InfrastructureType": "grid",
        "InfrastructureDescription": f"APEL-gridgate-{usage['manager'] or 'unknown'}",
    }
    if usage["memory_mib"]:
        record["MemoryReal"] = usage["memory_mib"] * 1024
    with decoding("usage", "id", usage["id"]):
        shares = decode(usage["shares"], list[Share])
    benchmark = run_benchmark(shares, config.info.benchmark)
    if benchmark and benchmark.per_core <= _MAX_LEVEL:
        record |= {"ServiceLevelType": benchmark.name, "ServiceLevel": f"{benchmark.per_core:.3f}"}
    return {name: _cleaned(value) if isinstance(value, str) else value for name, value in record.items()}


def summary_key(job: Record) -> Record:
    """Return the fields that a job's record shares with all others in its summary, apart from the month."""
    fields = _NO_BENCHMARK | job
    return {name: fields[name] for name in _SUMMARY_KEY if name in fields}


def month_fields(month: str) -> Record:
    """Return the fields for a month that is written YYYY-MM."""
    return {"Month": int(month[5:]), "Year": int(month[:4])}


def message(kind: MessageKind, records: Iterable[Mapping[str, object]]) -> str:
    bodies = ("".join(f"{name}: {value}\n" for name, value in record.items()) + "%%\n" for record in records)
    return f"{_HEADERS[kind]}\n{''.join(bodies)}"


def _membership(vo: str, fqan: str) -> Record:
    """Return the VO's fields. An FQAN has its long form, so that its two forms do not make two summaries."""
    found = re.match(r"(/([^/;=]+)(?:/[^/;=]+)*)(?:/Role=([^/;]+))?(?:/Capability=[^/;]*)?$", fqan)
    if not found:
        return {"VO": vo} if vo else {}
    group, role = found[1], f"Role={found[3] or 'NULL'}"
    return {"FQAN": f"{group}/{role}/Capability=NULL", "VO": found[2], "VOGroup": group, "VORole": role}


def _cleaned(text: str) -> str:
    r"""Return the text as one value. An unsafe character becomes \xNN, as OpenSSL writes it in a subject."""
    escaped = _UNSAFE.sub(lambda found: "".join(f"\\x{byte:02X}" for byte in found[0].encode()), text)
    return escaped[:_MAX_CHARACTERS].strip()
