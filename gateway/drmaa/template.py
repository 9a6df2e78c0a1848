"""A job template: attributes that are checked as they are set."""

import re
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, Generic, Self, TypeVar

from gateway.drmaa import const, errors
from gateway.drmaa.const import JobSubmissionState
from gateway.drmaa.start_time import start_time
from gateway.drmaa.text import as_text, warn
from jobmanagers.faults import did_you_mean

Value = TypeVar("Value")


class _Attribute(Generic[Value]):
    """One attribute of a template. `convert` checks a new value, and the type of its error chooses DRMAA's."""

    def __init__(self, drmaa_name: bytes, convert: Callable[[Any], Value], default: Value) -> None:
        self.drmaa_name = drmaa_name.decode()
        self.convert = convert
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, template: "JobTemplate | None", owner: type) -> Value:
        value: Value = vars(template).get(self._name, self.default) if template else self.default
        return copy(value)

    def __set__(self, template: "JobTemplate", value: Any) -> None:
        try:
            vars(template)[self._name] = self.default if value is None else self.convert(value)
        except NotImplementedError:
            raise errors.UnsupportedAttributeException(f"{self._name} is not supported") from None
        except (ValueError, OverflowError) as error:
            raise errors.InvalidAttributeFormatException(f"{self._name}: {error}") from None
        except (TypeError, LookupError) as error:
            raise errors.InvalidAttributeValueException(f"{self._name}: {error}") from None


def _words(values: Iterable[Any]) -> list[str]:
    if isinstance(values, str | bytes):
        raise TypeError("expected a list, not one string")
    return list(map(as_text, values))


def _variables(values: Mapping[Any, Any]) -> dict[str, str]:
    return {as_text(name): as_text(value) for name, value in dict(values).items()}


def _flag(value: object) -> bool:
    """Read a boolean. DRMAA's own spellings are y and n, and 1 and 0."""
    word = as_text(value).lower()
    if word not in ("y", "yes", "true", "1", "n", "no", "false", "0", ""):
        raise ValueError(f"expected true or false, not {word!r}")
    return word in ("y", "yes", "true", "1")


def _state(value: object) -> str:
    if (state := as_text(value)) not in (JobSubmissionState.ACTIVE_STATE, JobSubmissionState.HOLD_STATE):
        raise LookupError(f"{state!r} is not a JobSubmissionState")
    return state


def read_seconds(value: object) -> int:
    """Read a duration, given as a number or as [[h:]m:]s."""
    text = as_text(round(value) if isinstance(value, float) else value)
    if not re.fullmatch(r"[0-9]+(:[0-9]+){0,2}", text):
        raise ValueError(f"expected [[h:]m:]s, not {text!r}")
    return sum(int(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def _streams(value: object) -> str:
    if set(letters := as_text(value)) - set("ioe"):
        raise ValueError(f"expected any of the letters i, o and e, not {letters!r}")
    return letters


def _timestamp(value: object) -> str:
    start_time(as_text(value))  # only to check it
    return as_text(value)


def _unsupported(_value: object) -> None:
    raise NotImplementedError


class JobTemplate:
    """The description of a job, with the attributes of DRMAA 1.0. docs/drmaa.md says how each is used.

    Args:
        attributes: Attributes to set at once. None gives an attribute its default.

    Raises:
        UnsupportedAttributeException: `deadlineTime` is set.
        InvalidAttributeFormatException: A time, a flag or `transferFiles` is malformed.
        InvalidAttributeValueException: A value has the wrong type, or is not one of those allowed.
    """

    HOME_DIRECTORY = const.PLACEHOLDER_HD.decode()
    WORKING_DIRECTORY = const.PLACEHOLDER_WD.decode()
    PARAMETRIC_INDEX = const.PLACEHOLDER_INCR.decode()

    remoteCommand = _Attribute(const.REMOTE_COMMAND, as_text, "")
    args: _Attribute[list[str]] = _Attribute(const.V_ARGV, _words, [])
    jobEnvironment: _Attribute[dict[str, str]] = _Attribute(const.V_ENV, _variables, {})
    jobName = _Attribute(const.JOB_NAME, as_text, "")
    jobCategory = _Attribute(const.JOB_CATEGORY, as_text, "")
    jobSubmissionState = _Attribute(const.JS_STATE, _state, JobSubmissionState.ACTIVE_STATE)
    nativeSpecification = _Attribute(const.NATIVE_SPECIFICATION, as_text, "")
    workingDirectory = _Attribute(const.WD, as_text, "")
    inputPath = _Attribute(const.INPUT_PATH, as_text, "")
    outputPath = _Attribute(const.OUTPUT_PATH, as_text, "")
    errorPath = _Attribute(const.ERROR_PATH, as_text, "")
    joinFiles = _Attribute(const.JOIN_FILES, _flag, False)
    transferFiles = _Attribute(const.TRANSFER_FILES, _streams, "")
    startTime = _Attribute(const.START_TIME, _timestamp, "")
    hardWallclockTimeLimit = _Attribute(const.WCT_HLIMIT, read_seconds, 0)
    hardRunDurationLimit = _Attribute(const.DURATION_HLIMIT, read_seconds, 0)
    email: _Attribute[list[str]] = _Attribute(const.V_EMAIL, _words, [])
    blockEmail = _Attribute(const.BLOCK_EMAIL, _flag, False)
    deadlineTime = _Attribute(const.DEADLINE_TIME, _unsupported, None)
    softWallclockTimeLimit = _Attribute(const.WCT_SLIMIT, read_seconds, 0)
    softRunDurationLimit = _Attribute(const.DURATION_SLIMIT, read_seconds, 0)

    def __init__(self, **attributes: Any) -> None:
        self.is_deleted = False
        for name, value in attributes.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        """Warn of an unknown attribute. PyPI's drmaa takes any name, and its own examples rely on that."""
        if not (name == "is_deleted" or name.startswith("_") or hasattr(type(self), name)):
            known = [each for each, attribute in vars(JobTemplate).items() if isinstance(attribute, _Attribute)]
            warn(f"a job template has no attribute {name}, so it is ignored{did_you_mean(name, known)}")
        super().__setattr__(name, value)

    @property
    def attributeNames(self) -> list[str]:
        """The supported attributes that hold one value, by their names in DRMAA's C binding."""
        attributes = (each for each in vars(JobTemplate).values() if isinstance(each, _Attribute))
        return [each.drmaa_name for each in attributes if isinstance(each.default, str | int)]

    def delete(self) -> None:
        """Delete the template, so that it can no longer be run."""
        self.is_deleted = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.delete()
