"""xRSL, NorduGrid's dialect of RSL, as its users write it. The syntax is Globus's; the attributes are not."""

import os
import re
from collections.abc import Iterator

from gateway.languages.activity import Activity, memory, platforms, software
from gateway.languages.rsl.attributes import Attributes, relations
from gateway.languages.rsl.substitution import substitute
from gateway.languages.rsl.tree import Relation, Specification
from gateway.model.request import is_url
from jobmanagers.description import Pairs, Resources, Software
from jobmanagers.faults import Cause, JobError

# fmt: off
_UNSUPPORTED = ("starttime", "gridtime", "benchmarks", "acl")
ATTRIBUTES = (
    "executable", "arguments", "environment", "stdin", "stdout", "stderr", "join", "inputfiles", "executables",
    "outputfiles", "gmlog", "count", "countpernode", "exclusiveexecution", "memory", "walltime", "cputime", "opsys",
    "architecture", "runtimeenvironment", "jobname", "queue", "delegationid", "dryrun", "rsl_substitution",
    # These are ignored. They describe the job, or tune ARC or its broker.
    "cache", "disk", "lifetime", "notify", "rerun", "priority", "ftpthreads", "nodeaccess", "jobreport", "middleware",
    "credentialserver", "replicacollection",
    *_UNSUPPORTED,
)
# fmt: on
_SECONDS = {"weeks": 604800, "days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_AMOUNT = re.compile(r"([0-9]{1,9})\s*+([a-z]*+)[\s,]*+")


def read_xrsl(tree: Specification) -> Activity:
    """Read one job. Raises `JobError` if it is faulty, or asks for something unsupported."""
    tree = substitute(tree, {})
    given = Attributes(tree, ATTRIBUTES)
    for name in _UNSUPPORTED:
        if name in given:
            raise given.error(name, Cause.UNSUPPORTED, "cannot be honoured by this site")
    if not (executable := given.text("executable")):
        raise JobError(Cause.MISSING_ATTRIBUTE, "the request has no (executable=...)", "executable")
    stdin, stdout = given.text("stdin"), given.text("stdout")
    inputs = dict(_files(given, "inputfiles"))
    listed = set(map(os.path.normpath, inputs))
    # A relative executable and standard input are sent by the client, listed or not.
    implied = (name for name in (executable, stdin) if name and not os.path.isabs(name))
    inputs |= {name: "" for name in implied if os.path.normpath(name) not in listed}
    return Activity(
        executable=executable,
        arguments=given.words("arguments", once=True),
        environment=given.pairs("environment", "(NAME value)", second_optional=True),
        stdin=stdin,
        stdout=stdout,
        stderr=stdout if _flag(given, "join") else given.text("stderr"),
        inputs=tuple(inputs.items()),
        executables=given.words("executables"),
        outputs=_files(given, "outputfiles"),
        log_folder=given.text("gmlog"),
        resources=_resources(given),
        platforms=platforms(given.text("opsys"), None, given.text("architecture")),
        software=tuple(wanted for relation in relations(tree) for wanted in _software(relation)),
        name=given.text("jobname"),
        queue=given.text("queue"),
        delegation=given.text("delegationid"),
        dry_run=_flag(given, "dryrun"),
    )


def _files(given: Attributes, attribute: str) -> Pairs:
    """Return each file's name and remote URL. The URL is "" for a file on the client. Options after it are ignored."""
    files = []
    for value in given.all_values(attribute):
        match value:
            case (str(name), str(location), *_) if name:
                files.append((name, location if is_url(location) and not location.startswith("file:") else ""))
            case _:
                raise given.wrong_shape(attribute, '(name URL) pairs, with "" for a file that the client moves')
    return tuple(files)


def _resources(given: Attributes) -> Resources:
    per_node = given.number("countpernode", 1)
    cores = given.number("count", 1) or per_node or 1
    if per_node and per_node < cores:
        raise given.error("countpernode", Cause.UNSUPPORTED, "must equal count: a job runs on one machine")
    return Resources(
        cores=cores,
        whole_machine=_flag(given, "exclusiveexecution"),
        min_memory=cores * (memory(given.number("memory")) or 0) or None,
        wall_time=_seconds(given, "walltime"),
        cpu_time=_seconds(given, "cputime"),
    )


def _seconds(given: Attributes, name: str) -> int | None:
    """Read a duration, such as "90" (minutes) or "1 hour, 30 minutes". Return None if it is absent or zero."""
    text, seconds, offset = (given.text(name) or "").strip().lower(), 0, 0
    while offset < len(text):
        amount = _AMOUNT.match(text, offset)
        units = [size for unit, size in _SECONDS.items() if amount and unit.startswith(amount[2] or "minutes")]
        # A number with no unit must stand alone: "1 30" could be read in more ways than one.
        if not amount or not units or not (amount[2] or text.isdigit()):
            raise given.bad_value(name, f'must be minutes, or text such as "1 hour, 30 minutes", not {text[:60]!r}')
        seconds, offset = seconds + int(amount[1]) * units[0], amount.end()
    return seconds or None


def _software(relation: Relation) -> Iterator[Software]:
    """Yield the software that a relation asks for, if it is a `runtimeenvironment`."""
    if relation.key != "runtimeenvironment":
        return
    if len(relation.values) != 1 or not isinstance(name := relation.values[0], str):
        problem = "takes one name here, where it only picks the machines; give it again for another"
        raise relation.place.error(Cause.WRONG_SHAPE, f"runtimeenvironment {problem}", "software")
    for wanted in software(name, test="==" if relation.operator == "=" else relation.operator):
        if relation.operator != "=" and not wanted.versions:
            message = f"runtimeenvironment{relation.operator} needs a version, as in {name[:60]}-1.0"
            raise relation.place.error(Cause.BAD_VALUE, message, "software")
        yield wanted


def _flag(given: Attributes, name: str) -> bool:
    """Read a yes-or-no attribute. Its own name also means yes, as in `(dryrun=dryrun)`."""
    return given.choice(name, ("yes", "no", "true", "false", name)) not in (None, "no", "false")
