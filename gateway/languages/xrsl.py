"""xRSL, NorduGrid's dialect of RSL, as its users write it. The syntax is Globus's; the attributes are not."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from gateway.languages.activity import Activity, File, cores, memory, platforms
from gateway.languages.arc_urls import is_remote, option, read_remote
from gateway.languages.notes import Notes
from gateway.languages.rsl.attributes import Attributes, relations
from gateway.languages.rsl.substitution import substitute
from gateway.languages.rsl.tree import Boolean, Relation, Specification, canonical
from infoprovider.model.versions import split_version
from jobmanagers.description import Resources, Software
from jobmanagers.faults import Cause, JobError

# fmt: off
# If one of these is given twice, ARC takes the last. DIRAC adds a site's own text after its own.
_LAST_COUNTS = (
    "count", "countpernode", "exclusiveexecution", "memory", "disk", "walltime", "cputime", "queue", "priority",
    "rerun", "delegationid",
)
_READ = (
    "executable", "arguments", "environment", "stdin", "stdout", "stderr", "join", "inputfiles", "executables",
    "outputfiles", "gmlog", "opsys", "architecture", "runtimeenvironment", "jobname", "dryrun", "rsl_substitution",
    *_LAST_COUNTS,
)
# These describe the job, or tune ARC or its broker.
_IGNORED = (
    "cache", "lifetime", "notify", "ftpthreads", "nodeaccess", "jobreport", "middleware", "credentialserver",
    "replicacollection", "gridtime", "benchmarks", "cluster", "action", "hostname", "jobid", "clientxrsl",
    "clientsoftware",
)
_UNSUPPORTED = ("starttime", "acl")
# Whoever writes one of these means gridgate's Globus RSL, and would get the wrong machine if it were ignored.
_GLOBUS_PLACEMENT = (
    "platform", "software", "cores", "xcount", "gpus", "wholemachine", "condoros", "condorarch", "condorsubmit",
)
# fmt: on
ATTRIBUTES = (*_READ, *_IGNORED, *_UNSUPPORTED)
_READ_KEYS = set(map(canonical, _READ))
_SECONDS = {"weeks": 604800, "days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_AMOUNT = re.compile(r"([0-9]{1,9})\s*+([a-z]*+)[\s,]*+")
_ISO_PERIOD = re.compile(r"p([0-9]+w)?([0-9]+d)?(t([0-9]+h)?([0-9]+m)?([0-9]+s)?)?")


def read_xrsl(tree: Specification) -> Activity:
    """Read one job. Raises `JobError` if it is faulty, or asks for something unsupported."""
    notes, written = Notes(), list(relations(substitute(tree, {})))
    effective = tuple(_effective(written, notes))
    given = Attributes(Boolean("&", effective, tree.place), _READ)
    if not (executable := given.text("executable")):
        raise JobError(Cause.MISSING_ATTRIBUTE, "the request has no (executable=...)", "executable")
    stdin, stdout = given.text("stdin"), given.text("stdout")
    environment = given.pairs("environment", "(NAME value)", second_optional=True)
    # People write minutes, which ARC's client converts. ARC's server reads seconds, and so DIRAC's sites write those.
    is_for_server = "DIRAC_PILOT_STAMP" in dict(environment) or any(each.key == "action" for each in written)
    inputs = {file.name: file for file in _files(given, "inputfiles", notes)}
    listed = {os.path.normpath(file.relative_name) for file in inputs.values()}
    # A relative executable and standard input are sent by the client, listed or not.
    implied = (name for name in (executable, stdin) if name and not os.path.isabs(name))
    inputs |= {name: File(name) for name in implied if os.path.normpath(name) not in listed}
    return Activity(
        executable=executable,
        arguments=given.words("arguments", once=True),
        environment=environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stdout if _flag(given, "join") else given.text("stderr"),
        inputs=tuple(inputs.values()),
        executables=given.words("executables"),
        outputs=tuple(_files(given, "outputfiles", notes)),
        log_folder=given.text("gmlog"),
        resources=_resources(given, "seconds" if is_for_server else "minutes", notes),
        platforms=platforms(given.text("opsys"), None, given.text("architecture")),
        software=tuple(_software(each) for each in effective if each.key == "runtimeenvironment" and each.values),
        name=given.text("jobname"),
        queue=given.text("queue"),
        priority=given.number("priority"),
        reruns=given.number("rerun"),
        delegation=given.text("delegationid"),
        dry_run=_flag(given, "dryrun"),
        notes=notes,
    )


def _effective(written: list[Relation], notes: Notes) -> Iterator[Relation]:
    """Yield the relations that have an effect, and note the others. Raises `JobError` for one that is refused."""
    last = {relation.key: relation for relation in written}
    for relation in written:
        key, name, line = relation.key, relation.attribute, f"line {relation.place.line}"
        if key in _UNSUPPORTED:
            raise relation.place.error(Cause.UNSUPPORTED, f"{key} cannot be honoured by this site", key)
        if key in _GLOBUS_PLACEMENT:
            raise relation.place.error(Cause.SYNTAX, f"{name} is Globus RSL and this job is xRSL; write it in just one")
        if key not in _READ_KEYS:
            notes.ignored(line, name, () if key in _IGNORED else _READ)
        elif key in _LAST_COUNTS and relation is not last[key]:
            notes.add(f"{line}: {name} is ignored, because it is given again later")
        elif key in ("memory", "disk"):
            yield _as_whole_amount(relation)
        else:
            yield relation


def _as_whole_amount(relation: Relation) -> Relation:
    """Read (memory>=2000.5) as ARC does, which is as (memory=2000)."""
    values = (
        re.sub(r"(?<=[0-9])\.[0-9]*\Z", "", value) if isinstance(value, str) else value for value in relation.values
    )
    operator = "=" if relation.operator.startswith(">") else relation.operator
    return replace(relation, operator=operator, values=tuple(values))


def _files(given: Attributes, attribute: str, notes: Notes) -> Iterator[File]:
    """Yield the files of a list. Each is written as a name, a location, and any options of that location."""
    for value in given.all_values(attribute):
        match value:
            case (str(name), str(location), *more) if name and all(isinstance(text, str) for text in more):
                options = [option(str(text)) for text in more]
                yield File(name, read_remote(location, options, notes) if is_remote(location) else None)
            case _:
                raise given.wrong_shape(attribute, '(name URL) pairs, with "" for a file that the client moves')


def _resources(given: Attributes, time_unit: str, notes: Notes) -> Resources:
    count = cores(given.number("count", 1), given.number("countpernode"), notes)
    return Resources(
        cores=count,
        whole_machine=_flag(given, "exclusiveexecution"),
        min_memory=memory(given.number("memory"), count),
        disk=given.number("disk") or None,
        wall_time=_seconds(given, "walltime", time_unit),
        cpu_time=_seconds(given, "cputime", time_unit),
    )


def _seconds(given: Attributes, name: str, default_unit: str) -> int | None:
    """Read a duration, such as "90", "1 hour, 30 minutes" or "PT1H30M". Return None if it is absent or zero."""
    text, seconds, offset = (given.text(name) or "").strip().lower(), 0, 0
    if _ISO_PERIOD.fullmatch(text):
        text = text[1:].replace("t", "")
    while offset < len(text):
        amount = _AMOUNT.match(text, offset)
        units = [size for unit, size in _SECONDS.items() if amount and unit.startswith(amount[2] or default_unit)]
        # A number with no unit must stand alone: "1 30" could be read in more ways than one.
        if not amount or not units or not (amount[2] or text.isdigit()):
            problem = f'must be {default_unit}, or text such as "1 hour, 30 minutes", not {text[:60]!r}'
            raise given.bad_value(name, problem)
        seconds, offset = seconds + int(amount[1]) * units[0], amount.end()
    return seconds or None


def _software(relation: Relation) -> Software:
    """Read a `runtimeenvironment`: a name that may end in a version, and then any options for its script."""
    words = [value for value in relation.values if isinstance(value, str)]
    if len(words) != len(relation.values):
        message = "runtimeenvironment takes a name and its options, with no brackets around them"
        raise relation.place.error(Cause.WRONG_SHAPE, message, "software")
    name, version = split_version(words[0])
    if not version and relation.operator not in ("=", ">", ">="):
        message = f"runtimeenvironment{relation.operator} needs a version, as in {name[:60]}-1.0"
        raise relation.place.error(Cause.BAD_VALUE, message, "software")
    test = "==" if relation.operator == "=" else relation.operator
    return Software(name, ((test, version),) if version else (), tuple(words[1:]))


def _flag(given: Attributes, name: str) -> bool:
    """Read a yes-or-no attribute. Its own name also means yes, as in `(dryrun=dryrun)`."""
    return given.choice(name, ("yes", "no", "true", "false", name)) not in (None, "no", "false")
