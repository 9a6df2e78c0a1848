"""The ways in which a job or a request can fail. Each front end maps a fault to its own error codes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum, auto


class Cause(StrEnum):
    """The kind of a fault."""

    # The request
    SYNTAX = auto()
    SUBSTITUTION = auto()
    UNKNOWN_ATTRIBUTE = auto()
    MISSING_ATTRIBUTE = auto()
    WRONG_SHAPE = auto()
    BAD_VALUE = auto()
    UNSUPPORTED = auto()
    NO_MACHINE = auto()
    # The caller
    NOT_AUTHORISED = auto()
    PROXY_EXPIRED = auto()
    UNKNOWN_JOB = auto()
    WRONG_STATE = auto()
    # The job's files
    UNUSABLE_FILE = auto()
    NOT_EXECUTABLE = auto()
    TRANSFER = auto()
    # The job's end
    NEVER_STARTED = auto()
    CANCELLED = auto()
    REMOVED = auto()
    LIMIT = auto()
    SIGNAL = auto()
    LOST = auto()
    TASKS_FAILED = auto()
    # The site
    SCHEDULER = auto()
    UNAVAILABLE = auto()


@dataclass(frozen=True)
class Fault:
    """Why a request was refused, or why a job failed."""

    cause: Cause
    message: str
    attribute: str = ""  # the part of the request at fault, by its RSL name
    source: str = ""  # the two ends of a failed transfer
    destination: str = ""


class JobError(Exception):
    """The exception that carries a `Fault`."""

    def __init__(self, cause: Cause, message: str, attribute: str = "", source: str = "", destination: str = ""):
        super().__init__(message)
        self.fault = Fault(cause, message, attribute, source, destination)

    @classmethod
    def of(cls, fault: Fault) -> "JobError":
        return cls(fault.cause, fault.message, fault.attribute, fault.source, fault.destination)


@contextmanager
def using_file(attribute: str, path: object) -> Iterator[None]:
    """Turn an OSError on a file that the request names into a `JobError` with the path and the reason."""
    try:
        yield
    except OSError as error:
        raise JobError(Cause.UNUSABLE_FILE, f"{attribute} {path}: {error.strerror}", attribute) from error


def describe_error(error: Exception) -> str:
    """Return an error's message, without the "[Errno N]" that Python puts before a system error."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean X?" to end a message about an unknown name, or "" if no known name is similar."""
    spellings = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), spellings, n=1, cutoff=0.7)
    return f"; did you mean {spellings[matches[0]]}?" if matches else ""
