"""Putting a gateway's messages into the terms of the user's options or submit file. A gateway speaks only RSL."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gateway.client import Client, JobError, JobRecord
from gateway.client.own_names import with_own_names
from gateway.client.request import Wording
from infoprovider.support.quoting import printable

# For each RSL attribute, the option and the submit command that ask for the same. Some have only one of them.
_NAMES = {
    "platform": ("--platform", "requirements"),
    "software": ("--software", ""),
    "cores": ("--cores", "request_cpus"),
    "gpus": ("--gpus", "request_gpus"),
    "min_memory": ("--memory", "request_memory"),
    "disk": ("--disk", "request_disk"),
    "max_wall_time": ("--time", "allowed_job_duration"),
    "queue": ("--queue", "universe"),
    "environment": ("--env", "environment"),
    "stdin": ("--stdin", "input"),
    "executable": ("the program", "executable"),
    "arguments": ("the arguments", "arguments"),
    "file_stage_in": ("", "transfer_input_files"),
    "file_stage_out": ("", "output_destination"),
}
# The hints whose value differs too, as submit commands.
_COMMANDS = {
    "(queue=NAME)": "universe = vanilla",
    "(job_type=mpi)": "universe = parallel",
    "(condorsubmit=(transfer_executable false))": "transfer_executable = false",
}
_UNITS = {"max_wall_time": "minutes", "min_memory": "MiB", "disk": "MiB"}  # in which the gateway quotes a value
_HINT = r"(?:(?<=with )|(?<=add )|(?<=use )|(?<=\) or ))\((\w+)=([\w .+-]+|\([\w ]+\))\)"
_SUBJECT = r"(?:^|(?<=: ))(?:(line \d+, column \d+: )(\w*)|(\w+)(?= cannot be honoured))"
_JSON_FIELD = r"in the request's JSON: Expected `str` of length <= (\d+) - at `\$\.jobs\[\d+]\.(name|key)`"


def about(client: Client, job: JobRecord, message: str | None) -> str:
    """Return a gateway's message about a job, in the terms that the job was submitted in, and safe to print."""
    wording = client.receipts.wording(job)
    return printable(reword(with_own_names(message or "", wording.paths), wording, lambda: client))


@contextmanager
def rewording(wording: Wording, connect: Callable[[], Client | None]) -> Iterator[None]:
    """Reword the refusal of a request. `connect` returns its gateway's client, if the gateway is known."""
    try:
        yield
    except JobError as error:
        raise JobError.of(replace(error.fault, message=reword(str(error), wording, connect))) from None


def reword(message: str, wording: Wording, connect: Callable[[], Client | None]) -> str:
    message = re.sub(_JSON_FIELD, r"the job's \2 may have at most \1 characters", message)
    if wording.language is None:
        return message
    message = re.sub(r"send the job to jobmanager-\w+", "send the job to the pool, with (queue=NAME)", message)
    message = re.sub(_SUBJECT, lambda found: _subject(found[1] or "", found[2] or found[3] or "", wording), message)
    if _name("environment", wording) == "--env" or wording.language == "submit":
        message = message.replace("takes (NAME value) pairs", "takes NAME=VALUE", 1)
    if wording.language == "submit":
        message = message.removeprefix("condorsubmit ")
        message = re.sub(r"^(?=line \d+: )", lambda _: f"{wording.file}: ", message)
    return re.sub(_HINT, lambda found: _hint(found[1], found[2], wording, connect), message)


def _name(attribute: str, wording: Wording) -> str:
    """Return what the user calls an attribute. An option that was given wins over the file's language."""
    option, command = _NAMES.get(attribute, ("", ""))
    if wording.language == "options" or option in wording.options:
        return option or attribute
    if wording.language == "submit":
        return command or option or attribute
    return attribute


def _subject(place: str, attribute: str, wording: Wording) -> str:
    """Return the start of a message about an attribute. Its place is of use only in RSL that the user wrote."""
    name = _name(attribute, wording)
    if place and wording.language == "rsl" and name == attribute:
        return f"{wording.file}: {place}{name}"
    if place and attribute in _UNITS:
        return f"{name}, in {_UNITS[attribute]},"
    return name


def _hint(attribute: str, value: str, wording: Wording, connect: Callable[[], Client | None]) -> str:
    """Return what the user would write for `(attribute=value)`."""
    rsl, name = f"({attribute}={value})", _name(attribute, wording)
    if name == "requirements":
        with suppress(JobError):
            if (client := connect()) and (expression := client.site.requirements(value.split())):
                return f"`requirements = {expression}`"
        name = "--platform"
    if name.startswith("--"):
        return " ".join(f"{name} {word}" for word in value.split())
    if wording.language == "rsl":
        return rsl
    if rsl in _COMMANDS:
        return f"`{_COMMANDS[rsl]}`" + ("" if wording.language == "submit" else " in a submit file")
    return f"`{name} = {value}`" if attribute in _NAMES else f"{rsl} in RSL"
