"""What Slurm's rows and the wrapper's records say of a job: its state, its true end and its usage."""

import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

from infoprovider.model.cluster import Cluster
from infoprovider.model.node_lists import expand
from jobmanagers.batch.progress import QueueEntry
from jobmanagers.batch.usage import EntryUsage, Start
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, Fault
from jobmanagers.manager import Machine, Outcome, Status, exceeded, killed_by
from jobmanagers.slurm import folder
from jobmanagers.slurm.folder import Record
from jobmanagers.slurm.queue import Row
from jobmanagers.slurm.reasons import holder, in_words
from jobmanagers.states import State

_ACTIVE = dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING"), State.RUNNING)
_ACTIVE |= dict.fromkeys(("SUSPENDED", "STOPPED"), State.SUSPENDED)
_LEAVING = ("COMPLETING", "STAGE_OUT")
_FAULTS = {
    "CANCELLED": Fault(Cause.REMOVED, "the job was cancelled in Slurm"),
    "TIMEOUT": Fault(Cause.LIMIT, "Slurm ended the job at its time limit", "max_wall_time"),
    "OUT_OF_MEMORY": Fault(Cause.LIMIT, "Slurm ended the job for using more memory than it was given", "max_memory"),
    "NODE_FAIL": Fault(Cause.SCHEDULER, "the job's node failed"),
    "BOOT_FAIL": Fault(Cause.SCHEDULER, "the job's node failed to start"),
    "PREEMPTED": Fault(Cause.SCHEDULER, "Slurm ended the job to make room for one with a higher priority"),
    "DEADLINE": Fault(Cause.SCHEDULER, "the job could not end before its deadline in Slurm"),
    "REVOKED": Fault(Cause.SCHEDULER, "Slurm gave the job to another cluster"),
}
# slurmstepd writes these into the job's log, so they outlast Slurm's memory of the job. The first that matches counts.
_NOTICES = {
    "OUT_OF_MEMORY": re.compile(r"exceeded (job |virtual )?memory limit|oom.kill event", re.IGNORECASE),
    "TIMEOUT": re.compile(r"DUE TO TIME LIMIT"),
    "PREEMPTED": re.compile(r"DUE TO PREEMPTION"),
    "NODE_FAIL": re.compile(r"DUE TO NODE FAILURE"),
    "CANCELLED": re.compile(r"\*\*\* JOB .* CANCELLED AT"),
}
_UNKNOWN_END = Fault(Cause.LOST, "how the job ended cannot be known: Slurm has no record of its end")


def entries(job: JobDescription, rows: Sequence[Row], cluster: Cluster) -> Iterator[QueueEntry]:
    """Yield the entry of each copy of which anything is known. Blocks on the disk, and raises OSError."""
    by_copy: dict[int, list[Row]] = {}
    for row in rows:
        by_copy.setdefault(row.copy, []).append(row)
    for copy in range(folder.copies(job)):
        twins = by_copy.get(copy, [])
        # NFS remembers that a file was missing, so a record is not looked for before it is needed.
        is_under_way = len(twins) == 1 and not twins[0].is_over
        record = Record() if is_under_way else folder.read_record(job, copy)
        own = _own_row(twins, record)
        if own or rows or record.slurm_id:
            yield QueueEntry(copy, _status(job, own, record), _usage(job, own, record, cluster))


def _own_row(twins: Sequence[Row], record: Record) -> Row | None:
    """Choose among the jobs that repeated attempts have made. The one that wrote the record is the real one."""
    if record.slurm_id:
        return next((row for row in twins if row.arrayjobid == record.slurm_id), None)
    return min(twins, key=lambda row: row.is_over, default=None)


def state_of(row: Row) -> State | None:
    """Return None while the job's final state is hidden. A state that is not known counts as waiting."""
    if row.state in _LEAVING:
        return None
    if row.is_over:
        return State.FINISHING
    return _ACTIVE.get(row.state) or (State.HELD if holder(row) else State.QUEUED)


def _status(job: JobDescription, row: Row | None, record: Record) -> Status:
    # A job that is first seen on its way out needs a state too, or the server would never look for its end.
    state = (state_of(row) or State.RUNNING) if row else State.FINISHING
    host = next(iter(expand(record.nodes or (row.nodelist if row else ""))), "")
    status = Status(state, batch_id=row.arrayjobid if row else record.slurm_id, host=host)
    if row and state is State.HELD:
        return replace(status, reason=in_words(row), held_by=holder(row))
    return replace(status, outcome=_outcome(job, row, record)) if state is State.FINISHING else status


def _outcome(job: JobDescription, row: Row | None, record: Record) -> Outcome:
    """Slurm's state comes first, because a job that it has ended may still exit with 0."""
    noticed = next((state for state, notice in _NOTICES.items() if notice.search(record.notices)), "")
    if noticed == "OUT_OF_MEMORY":  # Without cgroups, Slurm's state for this is only FAILED.
        return Outcome(fault=_FAULTS[noticed])
    if fault := _FAULTS.get(row.state if row else noticed):
        return Outcome(fault=fault)
    if row is None and record.was_terminated:
        return Outcome(fault=Fault(Cause.SCHEDULER, "the job was told to end, and Slurm no longer says why"))
    if record.start_error:
        return Outcome(fault=_start_failure(job, record))
    if record.status is not None:
        # A shell gives the same status for `exit 137` as for signal 9, but only the signal has a message.
        is_signal = record.status > 128 and record.shell_message
        return _killed(job, record.status - 128) if is_signal else Outcome(record.status)
    if row is None:
        return Outcome(fault=_UNKNOWN_END)
    exit_code, signal_number = row.code_and_signal
    if not signal_number:
        return Outcome(exit_code) if exit_code or row.state == "COMPLETED" else Outcome(fault=_UNKNOWN_END)
    if record.slurm_id:
        return _killed(job, signal_number)
    message = f"the node {row.nodelist} cannot write in {job.spool}; please tell the site's admin"
    return Outcome(fault=Fault(Cause.UNUSABLE_FILE, message, "directory"))


def _killed(job: JobDescription, number: int) -> Outcome:
    if number == signal.SIGXCPU and job.resources.cpu_time:
        return Outcome(signal=number, fault=exceeded("max_cpu_time", job.resources))
    return Outcome(signal=number, fault=killed_by(number))


def _start_failure(job: JobDescription, record: Record) -> Fault:
    if record.shell_message:
        problem = re.sub(r"^.*?: line \d+: (cd: )?", "", record.shell_message)[:1000]
        return Fault(
            Cause.UNUSABLE_FILE, f"the job cannot use its files on the node {record.nodes}: {problem}", "directory"
        )
    problem = (
        "it, or the interpreter that it names, is missing" if record.start_error == 127 else "it cannot be run there"
    )
    return Fault(
        Cause.NOT_EXECUTABLE, f"executable {job.executable} did not start on {record.nodes}: {problem}", "executable"
    )


def _usage(job: JobDescription, row: Row | None, record: Record, cluster: Cluster) -> EntryUsage:
    """Take times from Slurm while it has them, so that they agree with its own accounts."""
    nodes, started_at, ended_at, cores = record.nodes, record.started_at, record.ended_at, 0
    if row and row.nodelist and row.starttime.isdecimal():
        nodes, started_at, cores = row.nodelist, int(row.starttime), int(row.numcpus)
        ended_at = int(row.endtime) if row.is_over and row.endtime.isdecimal() else 0
    if not nodes:
        return EntryUsage()
    # Slurm does not say how an MPI job's ranks are spread over its nodes, so they count as spread evenly.
    width = job.count // folder.copies(job)
    machines = tuple(islice(cycle(Machine(host, platform=_platform(host, cluster)) for host in expand(nodes)), width))
    wall_time = max(ended_at - started_at, 0)
    return EntryUsage(wall_time, record.cpu_time, cores // width, record.memory, (Start(started_at, machines),))


def _platform(host: str, cluster: Cluster) -> str:
    return next((group.platform.name for group in cluster.nodes if host in expand(group.names)), "")
