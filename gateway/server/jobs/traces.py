"""The trace of a job's run: who ran what, from where, with which credential, and on which machines."""

import math
from collections.abc import Iterable
from functools import cache

import msgspec
from msgspec.structs import replace

from gateway.model.encoding import decode, encode
from gateway.model.url_secrets import hide_url_secrets
from gateway.security.principal import TokenClaims
from gateway.security.trust import CertificateId
from gateway.server.jobs.job import CredentialUse, Job
from infoprovider.model.platforms import local_head_node
from jobmanagers.backends import BACKENDS
from jobmanagers.manager import Execution, Machine
from jobmanagers.states import State

_MAX_CHARACTERS = 8192  # of each text or list, because a trace is kept long after its job
_CUT = "[the rest was not kept]"


class TracedExecution(msgspec.Struct, frozen=True):
    host: str
    started_at: float
    ended_at: float | None
    address: str = ""
    platform: str = ""


class Trace(msgspec.Struct, frozen=True):
    """What is kept of one run. It has neither the job's proxy nor its environment. A new field needs a default."""

    id: str
    run: str
    identity: str
    account: str
    queue: str
    state: State
    submitted_at: float
    ended_at: float | None
    vo: str | None = None
    fqans: tuple[str, ...] = ()
    address: str = ""  # these three are of the request that started the run
    certificates: tuple[CertificateId, ...] = ()
    token: TokenClaims | None = None
    credentials: tuple[CredentialUse, ...] = ()  # all that have acted on the job, if there is more than one
    batch_id: str | None = None
    schedd: str | None = None  # unless it is the default one
    executions: tuple[TracedExecution, ...] = ()
    exit_code: int | None = None
    reason: str = ""
    executable: str = ""
    arguments: tuple[str, ...] = ()
    directory: str = ""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


def trace_of(job: Job) -> Trace:
    description, staging = job.request.description, job.request.staging
    fetched = (url for transfer in staging.fetch for url in (transfer.source, *transfer.mirrors))
    delivered = (transfer.destination for transfer in staging.deliver)
    starter = job.rerun_by or job.submission
    return Trace(
        id=job.id,
        run=description.run_id,
        identity=job.owner,
        account=job.account,
        queue=job.queue,
        state=job.state,
        submitted_at=job.submitted_at,
        ended_at=job.ended_at,
        vo=job.vo,
        fqans=job.fqans,
        address=starter.address,
        certificates=starter.certificates,
        token=starter.token,
        credentials=job.credentials,
        batch_id=job.status.batch_id[:_MAX_CHARACTERS] or None,
        schedd=job.schedd,
        executions=tuple(
            TracedExecution(
                each.machine.host, each.started_at, each.ended_at, each.machine.address, each.machine.platform
            )
            for each in executions_of(job)
        ),
        exit_code=job.outcome.exit_code,
        reason=hide_url_secrets(job.fault.message[:_MAX_CHARACTERS]) if job.fault else "",
        executable=description.executable[:_MAX_CHARACTERS],
        arguments=_shortened(description.arguments),
        directory=description.directory[:_MAX_CHARACTERS],
        inputs=_files([*fetched, *staging.uploads, description.stdin]),
        outputs=_files([*delivered, *staging.results, description.stdout, description.stderr]),
    )


def trace_of_record(record: str) -> str | None:
    """Return the trace of a stored job as JSON, or None if its record is damaged."""
    try:
        return encode(trace_of(decode(record, Job))).decode()
    except msgspec.DecodeError:
        return None


def executions_of(job: Job) -> list[Execution]:
    """Return the job's times on machines.

    A user can control their agent, so no reported time may lie outside the job's life.
    """
    earliest, latest = math.floor(job.submitted_at), job.ended_at or math.inf
    executions = []
    for execution in job.status.executions or _only_execution(job):
        started_at = min(max(execution.started_at, earliest), latest)
        ended_at = job.ended_at
        if execution.ended_at is not None:
            ended_at = min(max(execution.ended_at, started_at), latest)
        executions.append(replace(execution, started_at=started_at, ended_at=ended_at))
    return executions


def _only_execution(job: Job) -> list[Execution]:
    """Return what the server itself saw of a job whose manager lists no executions."""
    wall_time, started_at, ended_at = job.outcome.wall_time, job.started_at, job.ended_at
    on_head_node = job.backend in BACKENDS and job.runs_on_head_node
    if wall_time is not None and 0 <= wall_time < math.inf:
        # The server learns late of a start or an end that happened while it was stopped.
        if on_head_node and started_at is not None:
            ended_at = min(started_at + wall_time, ended_at or math.inf)
        if ended_at is not None:
            started_at = min(ended_at - wall_time, started_at or math.inf)
    if started_at is None:
        return []
    machine = Machine(job.status.host[:255], platform=head_node_platform() if on_head_node else "")
    return [Execution(machine, started_at, ended_at)]


@cache
def head_node_platform() -> str:
    return local_head_node().platform.name


def _files(locations: Iterable[str]) -> tuple[str, ...]:
    return _shortened(hide_url_secrets(location) for location in dict.fromkeys(locations) if location != "/dev/null")


def _shortened(texts: Iterable[str]) -> tuple[str, ...]:
    kept: list[str] = []
    room = _MAX_CHARACTERS
    for text in texts:
        if len(text) >= room:
            return (*kept, text[:room], _CUT)
        kept.append(text)
        room -= len(text) + 1
    return tuple(kept)
