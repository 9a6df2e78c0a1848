"""Parse a job's `condorsubmit` pairs into one checked value. Importing this loads HTCondor's bindings."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from jobmanagers.condor import expressions
from jobmanagers.condor.options.commands import Universe, is_expression, job_universe, refusal, submit_pairs
from jobmanagers.description import JobDescription, JobType

CHECKPOINT_EXIT_CODE = 85
_MAX_HINT_LENGTH = 200


class TransferMode(StrEnum):
    """The values of `should_transfer_files`."""

    NO = "NO"
    IF_NEEDED = "IF_NEEDED"
    YES = "YES"


_TRANSFER_WORDS = {"true": TransferMode.YES, "false": TransferMode.NO} | {mode.lower(): mode for mode in TransferMode}


@dataclass(frozen=True)
class CondorOptions:
    """What a job's `condorsubmit` pairs ask for."""

    universe: Universe
    requirements: str  # empty if the request has none
    transfer: TransferMode | None  # None leaves the choice to the site
    hold: bool  # the job is submitted on hold
    sends_executable: bool  # the executable is a file on the head node, and not one that only the machine has
    preserves_paths: bool | None  # None if the request does not set preserve_relative_paths
    passed_on: Mapping[str, str]  # the pairs that go into the submit description as they are


def parse_options(job: JobDescription) -> CondorOptions:
    """Parse the job's pairs. Raises `JobError` for a bad value. Which keys a site allows is for `check_allowed`."""
    pairs = {key: _parse_value(key, value) for key, value in submit_pairs(job).items()}
    if key := expressions.find_too_complex({key: value for key, value in pairs.items() if is_expression(key)}):
        limit = expressions.MAX_OPERATORS
        raise refusal(key, f"it uses itself, or has over {limit} operators with the attributes that it uses")
    chosen = job_universe(job)
    pairs.pop("universe", None)
    if job.job_type is JobType.CONDOR:
        pairs.setdefault("checkpoint_exit_code", str(CHECKPOINT_EXIT_CODE))
    sends_executable = _flag(pairs, "transfer_executable")
    if sends_executable is None:
        sends_executable = not (chosen.is_container or job.machine_has_executable)
    return CondorOptions(
        universe=chosen,
        requirements=pairs.pop("requirements", ""),
        transfer=_transfer_mode(pairs.pop("should_transfer_files", None)),
        hold=bool(_flag(pairs, "hold")),
        sends_executable=sends_executable,
        preserves_paths=_flag(pairs, "preserve_relative_paths"),
        passed_on=pairs,
    )


def _parse_value(key: str, value: str) -> str:
    """Return an expression as HTCondor prints it, and any other value unchanged."""
    if not is_expression(key):
        return value
    try:
        expression = expressions.parse(value)
    except ValueError as error:
        problem = str(error)
        if key.startswith("+") and expressions.is_plain(value) and len(value) < _MAX_HINT_LENGTH:
            problem += f"""; text needs double quotes of its own, as in ('{key}' '"{value}"')"""
        raise refusal(key, problem) from None
    return expressions.qualify_machine_names(expression) if key in ("requirements", "rank") else expression


def _flag(pairs: Mapping[str, str], key: str) -> bool | None:
    """Read `true` or `false`. HTCondor would accept an expression too, but the gateway must know the value."""
    if key not in pairs:
        return None
    if pairs[key].lower() not in ("true", "false"):
        raise refusal(key, f"{pairs[key]!r} is not true or false")
    return pairs[key].lower() == "true"


def _transfer_mode(word: str | None) -> TransferMode | None:
    if word is None:
        return None
    if word.lower() not in _TRANSFER_WORDS:
        raise refusal("should_transfer_files", f"{word!r} is not YES, NO or IF_NEEDED")
    return _TRANSFER_WORDS[word.lower()]
