"""The log: one line of JSON for each event, on standard error. What callers can repeat at will is limited."""

from collections import Counter, defaultdict
from collections.abc import Callable

from twisted.logger import ILogObserver, LogEvent, Logger, LogLevel, formatEvent, globalLogBeginner
from zope.interface import provider

from gateway.launcher.log import write_line
from gateway.model.url_secrets import hide_url_secrets
from gateway.net.addresses import origin
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic

# These limits hold for each minute.
LINES_FROM_ONE = 200  # of one event, from one source
LINES_FROM_ALL = 2000  # from one kind of source. After that, each source gets only its first line
MAX_SOURCES = 1000  # of one kind. Further ones count as one
_MAX_CHARACTERS = 2000

_REPEATABLE = (
    *("access.refused", "connection.refused", "connection.lost", "job.refused"),
    *("callback.refused", "contact.closed", "proxy.delegated", "token.delegated"),
)
_REPEATABLE_FOR_A_JOB = ("job.renewed", "job.cancelled")  # The first of each job in a minute is always logged.

log = Logger()
counts: Counter[tuple[str, str]] = Counter()  # of events, by their name and their cause or state
listeners: list[Callable[[str, dict[str, object]], None]] = []  # each is given every event and its facts


class _Budget:
    """Counts this minute's lines from one kind of source, such as addresses."""

    def __init__(self) -> None:
        self._total = 0
        self._written: Counter[tuple[str, str]] = Counter()  # by event and source
        self.dropped: Counter[tuple[str, str]] = Counter()

    def allows(self, event: str, source: str) -> bool:
        key = event, source
        if key not in self._written and len(self._written) >= MAX_SOURCES:
            key = event, "others"
        if self._written[key] >= (LINES_FROM_ONE if self._total < LINES_FROM_ALL else 1):
            self.dropped[key] += 1
            return False
        self._written[key] += 1
        self._total += 1
        return True


_budgets: defaultdict[str, _Budget] = defaultdict(_Budget)  # by kind of source
_job_lines: set[tuple[str, object]] = set()  # this minute's events and their jobs


class LogLimits(Periodic):
    """Begins a new minute, and logs how many lines were dropped in the last."""

    def __init__(self, clock: Clock) -> None:
        async def step() -> None:
            _report_dropped()

        super().__init__(clock, 60, step)

    def stopService(self) -> None:
        super().stopService()
        _report_dropped()


def _report_dropped() -> None:
    _job_lines.clear()
    while _budgets:
        kind, budget = _budgets.popitem()
        for (event, source), count in budget.dropped.items():
            counts["log.dropped", event] += count
            log.info(audit={"event": "log.dropped", "of": event, kind: source, "count": count})


def audit(event: str, **facts: object) -> None:
    """Log and count an event, such as a decision or the end of a job. Empty facts are left out."""
    counts[event, str(facts.get("cause") or facts.get("state") or "")] += 1
    facts = {name: fact for name, fact in facts.items() if fact not in (None, "")}
    if "reason" in facts:
        facts["reason"] = hide_url_secrets(str(facts["reason"]))[:_MAX_CHARACTERS]
    if _may_log(event, facts):
        log.info(audit={"event": event} | facts)
    for listener in listeners:
        listener(event, facts)


def _may_log(event: str, facts: dict[str, object]) -> bool:
    """Return whether an event is within its source's limit. The steps of a job's life always are."""
    if event in _REPEATABLE_FOR_A_JOB:
        if (event, facts["job"]) not in _job_lines:
            _job_lines.add((event, facts["job"]))
            return True
    elif event not in _REPEATABLE:
        return True
    if "identity" in facts:
        return _budgets["identity"].allows(event, str(facts["identity"]))
    return _budgets["address"].allows(event, origin(str(facts.get("address", ""))))


def begin_logging() -> None:
    """Send this process's log to standard error."""
    globalLogBeginner.beginLoggingTo([_write], redirectStandardIO=False)


@provider(ILogObserver)
def _write(event: LogEvent) -> None:
    # Below the level of a warning, Twisted logs every port and connection. Leave that out.
    is_ours = str(event.get("log_namespace")).startswith(("gateway", "jobmanagers", "infoprovider"))
    if event["log_level"] < LogLevel.warn and not is_ours:
        return
    failure = event.get("log_failure")
    # A request may cause a warning or a traceback each time that it is sent. Each account's agent has its own limit.
    if event["log_level"] >= LogLevel.warn and "account" not in event:
        source = f"{event.get('log_format')} {failure.type.__name__}" if failure else str(event.get("log_format"))
        if not _budgets["message"].allows(event["log_level"].name, source):
            return
    line = dict(event.get("audit") or {"message": formatEvent(event)})
    if failure:
        line["traceback"] = failure.getTraceback()
    write_line(event["log_level"].name, line)
