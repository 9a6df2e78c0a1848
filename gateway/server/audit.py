"""The log: one line of JSON for each event, on standard error."""

import sys
from collections import Counter
from datetime import UTC, datetime

from twisted.logger import ILogObserver, LogEvent, Logger, LogLevel, formatEvent, globalLogBeginner
from zope.interface import provider

from gateway.model.encoding import encode

log = Logger()
counts: Counter[tuple[str, str]] = Counter()  # of events, by their name and their cause or state


def audit(event: str, **facts: object) -> None:
    """Records a decision, or the end of a job."""
    counts[event, str(facts.get("cause") or facts.get("state") or "")] += 1
    log.info(audit={"event": event} | {name: fact for name, fact in facts.items() if fact not in (None, "")})


def begin_logging() -> None:
    globalLogBeginner.beginLoggingTo([_write], redirectStandardIO=False)


@provider(ILogObserver)
def _write(event: LogEvent) -> None:
    # Twisted's own remarks below a warning are about every port and connection.
    if "audit" not in event and event["log_level"] < LogLevel.warn and not _is_ours(event):
        return
    line = {"time": datetime.fromtimestamp(event["log_time"], UTC), "level": event["log_level"].name}
    line |= event.get("audit") or {"message": formatEvent(event)}
    if failure := event.get("log_failure"):
        line["traceback"] = failure.getTraceback()
    try:
        sys.stderr.buffer.write(encode(line) + b"\n")
        sys.stderr.buffer.flush()
    except OSError:
        # A log on a full disk must not stop jobs.
        return


def _is_ours(event: LogEvent) -> bool:
    return str(event.get("log_namespace")).startswith(("gateway", "jobmanagers", "infoprovider"))
