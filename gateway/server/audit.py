"""The log: one line of JSON for each event, on standard error."""

from collections import Counter
from collections.abc import Callable

from twisted.logger import ILogObserver, LogEvent, Logger, LogLevel, formatEvent, globalLogBeginner
from zope.interface import provider

from gateway.launcher.log import write_line
from gateway.model.url_secrets import hide_url_secrets

log = Logger()
counts: Counter[tuple[str, str]] = Counter()  # of events, by their name and their cause or state
listeners: list[Callable[[str, dict[str, object]], None]] = []  # each is given every event and its facts


def audit(event: str, **facts: object) -> None:
    """Log and count an event, such as a decision or the end of a job. Empty facts are left out."""
    counts[event, str(facts.get("cause") or facts.get("state") or "")] += 1
    facts = {name: fact for name, fact in facts.items() if fact not in (None, "")}
    if "reason" in facts:
        facts["reason"] = hide_url_secrets(str(facts["reason"]))
    log.info(audit={"event": event} | facts)
    for listener in listeners:
        listener(event, facts)


def begin_logging() -> None:
    """Send this process's log to standard error."""
    globalLogBeginner.beginLoggingTo([_write], redirectStandardIO=False)


@provider(ILogObserver)
def _write(event: LogEvent) -> None:
    # Below the level of a warning, Twisted logs every port and connection. Leave that out.
    is_ours = str(event.get("log_namespace")).startswith(("gateway", "jobmanagers", "infoprovider"))
    if event["log_level"] < LogLevel.warn and not is_ours:
        return
    line = dict(event.get("audit") or {"message": formatEvent(event)})
    if failure := event.get("log_failure"):
        line["traceback"] = failure.getTraceback()
    write_line(event["log_level"].name, line)
