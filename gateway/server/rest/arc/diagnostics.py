"""A job's diagnostic files. ARC keeps these on its disk; here each is made from the job's record when it is read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from gateway.model.request import Transfer
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Job
from gateway.server.rest.arc import wire
from gateway.server.rest.arc.job_info import ACTIVITY, activity, arc_state, failure, slots
from infoprovider.formats.wording import timestamp
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State


@dataclass(frozen=True)
class Diagnostics:
    job_control: JobControl
    database: Database

    async def read(self, job: Job, name: str) -> bytes:
        """Return one of the job's diagnostic files. Raises `JobError` for an unknown name."""
        if name not in NAMES:
            raise JobError(Cause.UNUSABLE_FILE, f"a job's diagnostic files are {', '.join(NAMES)}")
        await self.database.settled()
        if name == "errors":
            return _log(job, await self.job_control.explainer.why(job)).encode()
        return _FILES[name](job).encode()


def _log(job: Job, why: str) -> str:
    """Return the `errors` file: the times of the job's steps, what its description had in vain, and its state."""
    steps = [(job.submitted_at, "accepted"), *((job.submitted_at, note) for note in job.request.notes)]
    times = (*steps, (job.started_at, "started"), (job.ended_at, "ended"))
    return _lines([*(f"{timestamp(time)} {step}" for time, step in times if time), f"{arc_state(job)}: {why}"])


def _diag(job: Job) -> str:
    """Return where the job ran, how it ended, and what it used."""
    outcome = job.outcome
    return _assignments(
        {
            "runtimeenvironments": "".join(f"{name};" for name in job.request.description.runtimes) or None,
            "nodename": job.status.host or None,
            "Processors": slots(job),
            "exitcode": outcome.exit_code,
            "signal": outcome.signal,
            "WallTime": None if outcome.wall_time is None else f"{outcome.wall_time:.2f}s",
            "CPUTime": None if outcome.cpu_time is None else f"{outcome.cpu_time:.2f}s",
            "MaxResidentMemory": None if outcome.memory is None else f"{outcome.memory * 1024}kB",
        }
    )


def _local(job: Job) -> str:
    """Return who submitted the job, and where it went."""
    return _assignments(
        {
            "globalid": job.id,
            "jobname": job.request.name,
            "subject": job.owner,
            "queue": job.queue,
            "lrms": job.backend,
            "localid": job.status.batch_id or None,
            "delegationid": job.delegation,
        }
    )


def _inputs_to_come(job: Job) -> str:
    fetch = job.request.staging.fetch if job.state in (State.ACCEPTED, State.PREPARING) else ()
    to_fetch = (f"{_name(job, each.destination)} {each.source}" for each in fetch)
    return _lines([*(_name(job, path) for path in sorted(job.awaited)), *to_fetch])


def _outputs_to_come(job: Job) -> str:
    staging = job.request.staging
    to_deliver = (f"{_name(job, each.source)} {each.destination}" for each in staging.deliver if not _sent(job, each))
    return _lines([*(_name(job, path) for path in staging.results), *to_deliver])


def _outputs_delivered(job: Job) -> str:
    sent = (each for each in job.request.staging.deliver if _sent(job, each))
    return _lines(f"{_name(job, each.source)} {each.destination}" for each in sent)


def _sent(job: Job, transfer: Transfer) -> bool:
    """Tell whether an output is certain to have been delivered."""
    return (
        job.state is State.DONE and not job.outcome.exit_code and job.ending in transfer.when and not transfer.optional
    )


def _name(job: Job, path: str) -> str:
    return f"/{job.request.relative_name(path)}"


def _assignments(facts: Mapping[str, object]) -> str:
    return _lines(f"{name}={fact}" for name, fact in facts.items() if fact is not None)


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


_FILES: dict[str, Callable[[Job], str]] = {
    "description": lambda job: job.source[0],
    "diag": _diag,
    "failed": lambda job: failure(job) or "",
    "status": lambda job: f"{arc_state(job)}\n",
    "local": _local,
    "comment": lambda job: _lines(filter(None, [job.status.reason])),
    "xml": lambda job: wire.as_xml(ACTIVITY, activity(job)).decode(),
    "input": _inputs_to_come,
    "output": _outputs_to_come,
    "input_status": lambda job: _lines(_name(job, path) for path in job.uploaded),
    "output_status": _outputs_delivered,
    # A job has no access list here, and transfers are not timed. pyarcrest reports an error for each missing file.
    "acl": lambda _: "",
    "statistics": lambda _: "",
}
NAMES = ("errors", *_FILES)
