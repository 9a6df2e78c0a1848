"""A job template: attributes that are checked as they are set."""

import re
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, Generic, Self, TypeVar

from gateway.drmaa import const, errors
from gateway.drmaa.const import JobSubmissionState, as_text
from gateway.drmaa.start_time import start_time
from jobmanagers.faults import did_you_mean

Value = TypeVar("Value")


class _Attribute(Generic[Value]):
    """One attribute of a template. `convert` checks a new value, and the type of its error chooses DRMAA's."""

    def __init__(self, drmaa_name: str, convert: Callable[[Any], Value], default: Value) -> None:
        self.drmaa_name = drmaa_name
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
        except ValueError as error:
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


def _seconds(value: object) -> int:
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
    """The description of a job, with the attributes of DRMAA 1.0. docs/python.md says how each is used.

    Args:
        attributes: Attributes to set at once. None gives an attribute its default.

    Raises:
        UnsupportedAttributeException: An attribute that is set is unknown or is not supported.
        InvalidAttributeFormatException: A time, a flag or `transferFiles` is malformed.
        InvalidAttributeValueException: A value has the wrong type, or is not one of those allowed.
    """

    HOME_DIRECTORY = const.PLACEHOLDER_HD
    WORKING_DIRECTORY = const.PLACEHOLDER_WD
    PARAMETRIC_INDEX = const.PLACEHOLDER_INCR

    remoteCommand = _Attribute("drmaa_remote_command", as_text, "")
    args: _Attribute[list[str]] = _Attribute("drmaa_v_argv", _words, [])
    jobEnvironment: _Attribute[dict[str, str]] = _Attribute("drmaa_v_env", _variables, {})
    jobName = _Attribute("drmaa_job_name", as_text, "")
    jobCategory = _Attribute("drmaa_job_category", as_text, "")
    jobSubmissionState = _Attribute("drmaa_js_state", _state, JobSubmissionState.ACTIVE_STATE)
    nativeSpecification = _Attribute("drmaa_native_specification", as_text, "")
    workingDirectory = _Attribute("drmaa_wd", as_text, "")
    inputPath = _Attribute("drmaa_input_path", as_text, "")
    outputPath = _Attribute("drmaa_output_path", as_text, "")
    errorPath = _Attribute("drmaa_error_path", as_text, "")
    joinFiles = _Attribute("drmaa_join_files", _flag, False)
    transferFiles = _Attribute("drmaa_transfer_files", _streams, "")
    startTime = _Attribute("drmaa_start_time", _timestamp, "")
    hardWallclockTimeLimit = _Attribute("drmaa_wct_hlimit", _seconds, 0)
    hardRunDurationLimit = _Attribute("drmaa_duration_hlimit", _seconds, 0)
    email: _Attribute[list[str]] = _Attribute("drmaa_v_email", _words, [])
    blockEmail = _Attribute("drmaa_block_email", _flag, False)
    deadlineTime = _Attribute("drmaa_deadline_time", _unsupported, None)
    softWallclockTimeLimit = _Attribute("drmaa_wct_slimit", _unsupported, None)
    softRunDurationLimit = _Attribute("drmaa_duration_slimit", _unsupported, None)

    def __init__(self, **attributes: Any) -> None:
        self.is_deleted = False
        for name, value in attributes.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse an unknown attribute. A misspelt one would otherwise be set, and then ignored."""
        if not (name == "is_deleted" or name.startswith("_") or hasattr(type(self), name)):
            known = [each for each, attribute in vars(JobTemplate).items() if isinstance(attribute, _Attribute)]
            raise errors.UnsupportedAttributeException(f"a template has no attribute {name}{did_you_mean(name, known)}")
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
