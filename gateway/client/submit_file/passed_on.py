"""The commands of a submit file that go to the gateway, in the form that it takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gateway.client.submit_file.expressions import evaluate, number
from gateway.client.submit_file.sources import Command
from gateway.client.submit_file.vocabulary import LEFT_OUT, NO_EFFECT, NO_GROWTH, REFUSED
from jobmanagers.condor.options import commands as gateway
from jobmanagers.faults import Cause, JobError

_AMOUNTS = ("request_cpus", "request_gpus", "request_memory", "machine_count")
_UNIVERSE_NUMBERS = {"5": "vanilla", "7": "scheduler", "10": "java", "11": "parallel", "12": "local"}
_MACHINE_SIZE = "for all of a machine, use RSL with (whole_machine=yes)"


def passed_on(left: Mapping[str, Command], requirements: Sequence[str], warn: Callable[[str], None]) -> dict[str, str]:
    """Return the pairs for `condor_submit`, with the extra `requirements`. A `+Attribute` keeps its spelling."""
    for key in left.keys() & REFUSED.keys():
        raise left[key].error(REFUSED[key], Cause.UNSUPPORTED)
    values = {key: command.value.strip() for key, command in left.items() if key not in NO_EFFECT}
    universe = _universe(left)
    values.pop("universe", None)
    if "universe" in left and universe != "vanilla":
        values["universe"] = universe
    for key in _AMOUNTS:
        if key in values:
            values[key] = _amount(key, left, warn)
    pairs = {}
    for key, value in values.items():
        command = left[key]
        if reason := LEFT_OUT.get(key) or _why_unused(key, universe):
            warn(command.says(f"this is left out: {reason}"))
        elif value and not (key.startswith("request_") and key not in gateway.ALLOWED and value == "0"):
            pairs[f"+{command.name[1 - len(key) :]}" if key[0] == "+" else key] = value
            _check(key, command)
    if project := pairs.pop("project_name", "").strip('"'):
        pairs["+ProjectName"] = f'"{project}"'
    if requirements:
        clauses = [*filter(None, [pairs.get("requirements")]), *dict.fromkeys(requirements)]
        pairs["requirements"] = " && ".join(f"({clause})" for clause in clauses)
    return pairs


def take_idle_gpu_choices(left: dict[str, Command], warn: Callable[[str], None]) -> dict[str, str]:
    """Remove and return the commands that choose among GPUs, if the file asks for none. An option may still ask."""
    keys = list(filter(gateway.GPU_PROPERTY.fullmatch, left))
    if not keys or ("request_gpus" in left and _amount("request_gpus", left, warn) not in ("0", "")):
        return {}
    warn(left[keys[0]].says("this has no effect unless the job asks for a GPU, with request_gpus or --gpus"))
    return {key: left.pop(key).value.strip() for key in keys}


def _check(key: str, command: Command) -> None:
    """Refuse here, where the line is known, what every gateway would refuse."""
    try:
        gateway.check_possible(key)
    except JobError as error:
        raise command.error(str(error).partition(": ")[2], error.fault.cause) from None


def _universe(left: Mapping[str, Command]) -> gateway.Universe:
    name = left["universe"].value.strip().lower() if "universe" in left else "vanilla"
    name = _UNIVERSE_NUMBERS.get(name, name)
    if name not in tuple(gateway.Universe):
        instead = f"use one of {', '.join(gateway.Universe)}"
        raise left["universe"].error(f"{name[:60]!r} is not offered; {instead}", Cause.UNSUPPORTED)
    if name == "vanilla" and left.keys() & {"container_image", "docker_image"}:
        return gateway.Universe.DOCKER if "docker_image" in left else gateway.Universe.CONTAINER
    return gateway.Universe(name)


def _why_unused(key: str, universe: gateway.Universe) -> str:
    """Say why HTCondor would ignore the command for this job. The gateway would refuse it."""
    needed = (gateway.Universe.PARALLEL,) if key == "machine_count" else gateway.ONLY_IN_UNIVERSES.get(key)
    return f"it is for the {needed[0]} universe" if needed and universe not in needed else ""


def _amount(key: str, left: Mapping[str, Command], warn: Callable[[str], None]) -> str:
    """Return a request as a plain amount, which the site can check against its limits, or "" to ask for none."""
    command = left[key]
    text = command.value.strip()
    first = text.partition(",")[0].strip()  # The rest of a list is for later tries.
    is_size = key == "request_memory" and gateway.mebibytes(first) is not None
    if text.lower() == "undefined" or (text == "0" and key != "request_gpus"):
        return ""
    if text.isdecimal() or (is_size and first == text):
        return text
    known: dict[str, Any] = {}
    for name, other in left.items():
        if name[0] == "+" or name in ("request_cpus", "request_gpus"):
            with suppress(ValueError):
                known[name[1:] if name[0] == "+" else name.replace("_", "")] = evaluate(other.value, known.get)
    unknown = set()

    def attribute(name: str) -> Any:
        if name not in known:
            unknown.add(name)
        return known.get(name, 0 if name in ("numjobstarts", "numjobcompletions", "numrestarts") else None)

    try:
        amount = first if is_size else str(math.ceil(number(text, attribute)))
    except ValueError as error:
        raise command.error(f"{error}; give the amount that the job needs, or {_MACHINE_SIZE}") from None
    if is_size or unknown:
        warn(command.says(f"the job asks for {amount}: {NO_GROWTH}"))
    return amount
