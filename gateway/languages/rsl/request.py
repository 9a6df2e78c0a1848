"""Converts Globus RSL to a job request."""

import math
import os
import re
from collections.abc import Mapping, Sequence

from gateway.languages.rsl.attributes import Attributes, relations
from gateway.languages.rsl.files import RequestFiles
from gateway.languages.rsl.substitution import definitions, substitute
from gateway.languages.rsl.tree import Boolean, Specification
from gateway.model.context import JobContext
from gateway.model.ids import job_id_in
from gateway.model.request import DEFAULT_EXPIRATION, JobRequest, Staging, is_url
from jobmanagers.description import JobDescription, JobType, Pairs, Placement, Resources, Software
from jobmanagers.faults import Cause, JobError

# fmt: off
SUBMIT = (
    "executable", "arguments", "directory", "environment", "library_path", "stdin", "stdout", "stderr",
    "count", "host_count", "job_type", "max_time", "max_wall_time", "max_cpu_time", "min_memory", "max_memory",
    "xcount", "cores", "gpus", "disk", "whole_machine", "platform", "software", "condor_os", "condor_arch",
    "condor_submit", "file_stage_in", "file_stage_in_shared", "file_stage_out", "file_clean_up", "scratch_dir",
    "gass_cache", "remote_io_url", "queue", "username", "dry_run", "two_phase", "expiration", "rsl_substitution",
    "project",
    # These are checked, and change nothing.
    "gram_my_job", "proxy_timeout", "save_state", "save_job_description", "loglevel", "logpattern",
)
STDIO_UPDATE = ("stdout", "stderr", "stdout_position", "stderr_position", "remote_io_url")
RESTART = (*STDIO_UPDATE, "restart", "restart_contacts", "rsl_substitution", "proxy_timeout")
# fmt: on

_TWO_PHASE_WORDS = {"yes": 60, "no": 0}
_SOFTWARE = re.compile(r"([\w.+/-]+)\s*((?>(?:[<>!=]=|[<>=])\s*[\w.+-]+\s*,?\s*)*)")
_MAX_FOLDER_LENGTH = 1024  # characters; every file's name is joined to it


def read_request(
    trees: Sequence[Specification],
    context: JobContext,
    symbols: Mapping[str, str],
    submitted: JobDescription | None = None,
) -> JobRequest:
    """Read a job request. Raises `JobError`.

    The first tree is the original request. Any others amend a job that is already `submitted`, and override earlier
    values. Such a job keeps its description.
    """
    symbols = {
        **symbols,
        "HOME": context.home,
        "LOGNAME": context.environment["LOGNAME"],
        "GLOBUS_LOCATION": context.environment["GLOBUS_LOCATION"],
        "GLOBUS_CACHED_STDOUT": context.spool.file("stdout"),
        "GLOBUS_CACHED_STDERR": context.spool.file("stderr"),
    }
    scratch = _scratch(trees[0], context, symbols)
    if scratch:
        symbols["SCRATCH_DIRECTORY"] = scratch
    given = _attributes(trees, symbols)
    _check_ignored(given)
    executable = given.text("executable")
    if not executable:
        raise JobError(Cause.MISSING_ATTRIBUTE, "the request has no (executable=...)", "executable")

    directory = _folder(given, "directory", context.home)
    gass_cache = _folder(given, "gass_cache", context.home) if given.text("gass_cache") else None
    files = RequestFiles(given, directory, context.spool)
    if is_url(executable):
        executable = files.input("executable", executable)
    stdin = files.input("stdin", given.text("stdin") or os.devnull)
    streams = files.streams({"stdout": submitted.stdout, "stderr": submitted.stderr} if submitted else {})
    staging = files.staging(scratch, gass_cache)
    staged_out = [transfer.source for transfer in staging.deliver if transfer.attribute == "file_stage_out"]
    job_type, count, cores = _copies(given)
    description = JobDescription(
        executable=executable,
        directory=directory,
        spool=context.spool.folder,
        arguments=given.words("arguments", once=True),
        environment=_environment(given, symbols),
        head_node_environment=_head_node_environment(context, staging),
        stdin=stdin,
        stdout=streams["stdout"],
        stderr=streams["stderr"],
        inputs=tuple(transfer.destination for transfer in staging.fetch if transfer.attribute.startswith("file_")),
        outputs=tuple(source for source in staged_out if not is_url(source)),
        proxy=context.spool.proxy,
        job_type=job_type,
        count=count,
        ranks=_ranks(given, job_type),
        project=given.text("project"),
        resources=_resources(given, cores),
        placement=_placement(given),
    )
    return JobRequest(
        description=submitted or description,
        staging=staging,
        queue=given.text("queue"),
        username=given.text("username"),
        dry_run=given.flag("dry_run"),
        two_phase=_two_phase(given),
        expiration=given.number("expiration") or DEFAULT_EXPIRATION,
    )


def restart_target(tree: Specification) -> str | None:
    """Return the id of the job that the request restarts, or None if it is not a restart."""
    named = tuple(relation for relation in relations(tree) if relation.key == "restart")
    if not named:
        return None
    given = Attributes(Boolean("&", named, tree.place), ["restart"])
    if not (job_id := job_id_in(given.text("restart") or "")):
        raise given.bad_value("restart", "must be a job contact")
    return job_id


def _attributes(trees: Sequence[Specification], symbols: Mapping[str, str]) -> Attributes:
    """Substitute the variables, and merge the request with its amendments.

    A variable that an amendment defines has its new value in the earlier trees too.
    """
    original, *amendments = trees
    known = {**symbols, **definitions(original, symbols)} if amendments else {}
    pinned: dict[str, str] = {}
    for tree in amendments:
        pinned |= definitions(tree, known | pinned)
    given = Attributes(substitute(original, symbols, pinned), SUBMIT)
    for tree in amendments:
        given.override(Attributes(substitute(tree, known, pinned), RESTART))
    return given


def _scratch(tree: Specification, context: JobContext, symbols: Mapping[str, str]) -> str | None:
    """Return the job's scratch directory, if it asks for one. Read this first: other attributes may use its name."""
    if not any(relation.key == "scratchdir" for relation in relations(tree)):
        return None
    parent = _folder(_attributes([tree], {**symbols, "SCRATCH_DIRECTORY": ""}), "scratch_dir", context.home)
    return os.path.join(parent, f"gram_scratch_{context.job_id}")


def _folder(given: Attributes, name: str, home: str) -> str:
    """Return the absolute path of the folder that an attribute names. The default is `home`."""
    path = given.text(name) or ""
    if len(path) > _MAX_FOLDER_LENGTH:
        raise given.bad_value(name, f"is longer than {_MAX_FOLDER_LENGTH} characters")
    return os.path.join(home, path).removesuffix("/.").rstrip("/") or "/"


def _check_ignored(given: Attributes) -> None:
    """Check the values of the attributes that are accepted but have no effect."""
    given.choice("gram_my_job", ("collective", "independent"))
    given.number("proxy_timeout")
    for name in ("save_state", "save_job_description", "restart_contacts"):
        given.flag(name)
    for name in ("loglevel", "logpattern"):
        given.text(name)
    for name in ("stdout_position", "stderr_position"):
        given.choice(name, ("0",))


def _copies(given: Attributes) -> tuple[JobType, int, int]:
    """Return the job's type, how many copies of it run, and the cores of each."""
    job_type = JobType(given.choice("job_type", tuple(JobType)) or JobType.MULTIPLE)
    count, hosts = given.number("count", 1) or 1, given.number("host_count", 1)
    cores = given.number("cores", 1) or given.number("xcount", 1)
    if given.number("xcount", 1) not in (None, cores):
        raise given.bad_value("xcount", "is another name for cores, and has another value")
    if job_type is JobType.MPI and hosts:
        return job_type, hosts, cores or math.ceil(count / hosts)
    # Swift sends host_count with independent copies. As in GRAM5, the batch system places each one where it likes.
    if hosts and hosts > 1 and (job_type is JobType.SINGLE or hosts > count):
        raise given.bad_value("host_count", "is more than the copies that run; for MPI, add (job_type=mpi)")
    # A single job's count has always meant the processors that it is given.
    if job_type is JobType.SINGLE:
        return job_type, 1, cores or count
    return job_type, count, cores or 1


def _ranks(given: Attributes, job_type: JobType) -> int | None:
    hosts = given.number("host_count", 1)
    return max(given.number("count", 1) or 1, hosts) if job_type is JobType.MPI and hosts else None


def _resources(given: Attributes, cores: int) -> Resources:
    def seconds(*names: str) -> int | None:
        return min((60 * minutes for name in names if (minutes := given.number(name))), default=None)

    min_memory, max_memory = given.number("min_memory") or None, given.number("max_memory") or None
    if min_memory and max_memory and min_memory > max_memory:
        raise given.bad_value("min_memory", f"is more than max_memory, {max_memory}")
    return Resources(
        cores=cores,
        gpus=given.number("gpus") or 0,
        whole_machine=given.flag("whole_machine"),
        min_memory=min_memory,
        max_memory=max_memory,
        disk=given.number("disk") or None,
        wall_time=seconds("max_wall_time", "max_time"),
        cpu_time=seconds("max_cpu_time"),
    )


def _placement(given: Attributes) -> Placement:
    def software(text: str) -> Software:
        if not (wanted := _SOFTWARE.fullmatch(text.strip())):
            raise given.bad_value("software", f'must be a name, or text such as "matlab>=9.1,<10", not {text[:60]!r}')
        comparisons = re.findall(r"([<>!=]+)\s*([\w.+-]+)", wanted[2])
        return Software(wanted[1], tuple(("==" if test == "=" else test, version) for test, version in comparisons))

    return Placement(
        platforms=given.words("platform"),
        software=tuple(map(software, given.words("software"))),
        opsys=given.words("condor_os"),
        arch=given.words("condor_arch"),
        condor_submit=given.pairs("condor_submit", "(command value)"),
    )


def _environment(given: Attributes, symbols: Mapping[str, str]) -> Pairs:
    """Return the variables that the job gets on any machine."""
    requested = dict(given.pairs("environment", "(NAME value)", second_optional=True))
    for name in requested:
        if not re.fullmatch(r"[^=\s]+", name):
            raise given.wrong_shape("environment", f"(NAME value) pairs, and {name[:60]!r} is not a valid name")
    if libraries := given.words("library_path"):
        requested["LD_LIBRARY_PATH"] = ":".join(filter(None, [*libraries, requested.get("LD_LIBRARY_PATH")]))
    contact = symbols.get("GLOBUS_GRAM_JOB_CONTACT")
    defaults = {} if contact is None else {"GLOBUS_GRAM_JOB_CONTACT": contact}
    return tuple((defaults | requested).items())


def _head_node_environment(context: JobContext, staging: Staging) -> Pairs:
    """Return the variables that are valid only on the head node, such as paths into the spool."""
    environment = {
        "LD_LIBRARY_PATH": f"{context.environment['GLOBUS_LOCATION']}/lib",
        **context.environment,
        "X509_USER_PROXY": context.spool.proxy,
        "GLOBUS_GASS_CACHE_DEFAULT": staging.gass_cache or f"{context.home}/.globus/.gass_cache",
        "SCRATCH_DIRECTORY": staging.scratch,
        "GLOBUS_REMOTE_IO_URL": context.spool.remote_io_url if staging.remote_io_url else None,
    }
    return tuple((name, value) for name, value in environment.items() if value)


def _two_phase(given: Attributes) -> int:
    """Return the seconds to wait for each commit, or 0 for a job without two-phase commit."""
    word = (given.text("two_phase") or "no").lower()
    return _TWO_PHASE_WORDS[word] if word in _TWO_PHASE_WORDS else given.number("two_phase") or 0
