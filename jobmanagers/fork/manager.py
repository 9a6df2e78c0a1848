"""The fork job manager. It has a supervisor started for each job, and sees the job end when that one's FIFO closes."""

import errno
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from twisted.internet.abstract import FileDescriptor
from twisted.internet.interfaces import IDelayedCall
from twisted.internet.main import CONNECTION_DONE
from twisted.internet.protocol import ProcessProtocol
from twisted.internet.threads import deferToThreadPool
from twisted.logger import Logger
from twisted.python.failure import Failure

from infoprovider.support.background import in_background
from infoprovider.support.reactor import Reactor
from jobmanagers.description import JobDescription, Resources
from jobmanagers.faults import Cause, Fault, JobError
from jobmanagers.files import check_executable, check_streams
from jobmanagers.fork import marks, supervisor
from jobmanagers.manager import CANCELLED, Action, JobManager, Outcome, Reporter, Status, exceeded, killed_by
from jobmanagers.start_script import start_command
from jobmanagers.states import State

LOST = Fault(
    Cause.LOST,
    "how the job ended cannot be known: the head node restarted, or the job's supervisor was killed",
)
_RETRY_SECONDS = 1
_MUST_WAIT = "The fork job {job} must wait: {error}"

log = Logger()


class ForkManager(JobManager):
    def __init__(self, reactor: Reactor, records: Path, report: Reporter) -> None:
        super().__init__()
        self._reactor = reactor
        self._records = records
        self._report = report
        self._spawner: _Spawner | None = None
        self._starting: dict[str, JobDescription] = {}
        self._cancelled_early: set[str] = set()
        self._running: dict[str, _Control] = {}
        self._lost: set[str] = set()  # jobs whose processes are being killed
        self._retries: dict[str, IDelayedCall] = {}  # by job

    async def stop(self) -> None:
        """Stop watching the jobs. They run on."""
        while self._retries:
            self._retries.popitem()[1].cancel()
        for control in self._running.values():
            control.connectionLost(Failure(CONNECTION_DONE))
        if self._spawner:
            self._spawner.close()

    @property
    def is_idle(self) -> bool:
        return not (self._starting or self._running or self._lost or self._retries)

    def check(self, job: JobDescription, *, files_ready: bool) -> None:
        if files_ready:
            check_streams(job)
            check_executable(job.executable_path)

    def was_given(self, job_id: str) -> bool:
        return job_id in self._starting or self._control(job_id).exists()

    def submit(self, job_id: str, job: JobDescription) -> None:
        if any(job_id in jobs for jobs in (self._starting, self._running, self._lost, self._retries)):
            return
        if not self.was_given(job_id):
            self.check(job, files_ready=True)
        self._try(job_id, partial(self._start, job_id, job))

    def follow(self, job_id: str, job: JobDescription) -> None:
        if job_id not in self._retries:
            self._try(job_id, partial(self._attach, job_id, job, LOST))

    def cancel(self, job_id: str, job: JobDescription) -> None:
        def send_cancel() -> None:
            if self._attach(job_id, job, CANCELLED):
                self._running[job_id].send(supervisor.CANCEL)

        if job_id in self._starting:
            self._cancelled_early.add(job_id)
        else:
            self._try(job_id, send_cancel)

    async def control(self, job_id: str, action: Action) -> None:
        if action is Action.BLOCK_STARTS:
            return  # All copies start together, and only once.
        if job_id not in self._running or action not in (Action.SUSPEND, Action.RESUME):
            raise JobError(Cause.WRONG_STATE, "a fork job that has started can be suspended, but not held")
        suspend = action is Action.SUSPEND
        self._running[job_id].send(supervisor.SUSPEND if suspend else supervisor.RESUME)
        self._report(job_id, Status(State.SUSPENDED if suspend else State.RUNNING, host=socket.gethostname()))

    def forget(self, job_id: str) -> None:
        self._control(job_id).unlink(missing_ok=True)
        self._record(job_id).unlink(missing_ok=True)

    def _try(self, job_id: str, step: Callable[[], object]) -> None:
        """Do a step, in place of any that the job waits for. Repeat it while it fails, as for lack of a descriptor."""
        earlier = self._retries.pop(job_id, None)
        if earlier and earlier.active():
            earlier.cancel()
        try:
            step()
        except OSError as error:
            if not earlier:
                log.warn(_MUST_WAIT, job=job_id, error=error)
            self._retries[job_id] = self._reactor.callLater(_RETRY_SECONDS, self._try, job_id, step)

    def _start(self, job_id: str, job: JobDescription) -> None:
        try:
            spec = self._spec(job_id, job)
        except JobError as error:
            self._attach(job_id, job, error.fault)
            return
        if self._spawner is None:
            spawner = _Spawner(self._spawned, self._spawner_ended)
            command = [sys.executable, "-I", "-S", "-X", "utf8", supervisor.__file__]
            self._reactor.spawnProcess(spawner, command[0], command, env=os.environ, childFDs={0: "w", 1: "r", 2: 2})
            self._spawner = spawner
        self._starting[job_id] = job
        self._spawner.send(spec)

    def _spec(self, job_id: str, job: JobDescription) -> supervisor.JobSpec:
        return supervisor.JobSpec(
            id=job_id,
            control=str(self._control(job_id)),
            record=str(self._record(job_id)),
            argv=[*start_command(job), job.executable_path, *job.arguments],
            environment=dict(job.head_node_environment + job.environment),
            directory=job.directory,
            stdin=job.stdin,
            stdout=job.stdout,
            stderr=job.stderr,
            count=job.count,
            wall_time=job.resources.wall_time,
            cpu_time=job.resources.cpu_time,
            memory=job.resources.max_memory,
        )

    def _spawned(self, job_id: str, problem: str) -> None:
        job = self._starting.pop(job_id)
        is_cancelled = job_id in self._cancelled_early
        self._cancelled_early.discard(job_id)
        if problem and not is_cancelled:
            log.warn(_MUST_WAIT, job=job_id, error=problem)
            start = partial(self._start, job_id, job)
            self._retries[job_id] = self._reactor.callLater(_RETRY_SECONDS, self._try, job_id, start)
            return

        def watch() -> None:
            if self._attach(job_id, job, CANCELLED if problem else LOST):
                self._report(job_id, Status(State.RUNNING, host=socket.gethostname()))
                if is_cancelled:
                    self.cancel(job_id, job)

        self._try(job_id, watch)

    def _spawner_ended(self) -> None:
        self._spawner = None
        if not self.running:
            return
        unanswered, self._starting = self._starting, {}
        for job_id, job in unanswered.items():
            self._try(job_id, partial(self._start, job_id, job))

    def _attach(self, job_id: str, job: JobDescription, if_no_record: Fault) -> bool:
        """Watch the job's supervisor and return True if it is alive. Otherwise report the job's end."""

        def ended() -> None:
            if not self.running:
                return
            self._running.pop(job_id, None)
            try:
                outcome = _outcome(self._record(job_id).read_bytes(), job)
            except FileNotFoundError:
                outcome = Outcome(fault=if_no_record)
            if outcome.fault is LOST:
                self._lost.add(job_id)
                in_background(self._end_lost_job(job_id))
            else:
                self._report_end(job_id, outcome)

        if job_id in self._lost:
            return False
        if job_id not in self._running:
            try:
                # This fails at once unless a supervisor has the other end open.
                descriptor = os.open(self._control(job_id), os.O_WRONLY | os.O_NONBLOCK)
            except OSError as error:
                if error.errno not in (errno.ENXIO, errno.ENOENT):
                    raise  # The supervisor may be alive, so its job must not be killed as lost.
                ended()
                return False
            self._running[job_id] = _Control(self._reactor, descriptor, partial(self._try, job_id, ended))
        return True

    async def _end_lost_job(self, job_id: str) -> None:
        """Kill what a dead supervisor left running, and only then give up the job's slot."""
        job_number = marks.job_number(str(self._record(job_id)))
        try:
            await deferToThreadPool(self._reactor, self._reactor.getThreadPool(), marks.kill_marked, job_number)
        finally:
            self._lost.remove(job_id)
            self._report_end(job_id, Outcome(fault=LOST))

    def _report_end(self, job_id: str, outcome: Outcome) -> None:
        self._report(job_id, Status(State.FINISHING, host=socket.gethostname(), outcome=outcome))

    def _control(self, job_id: str) -> Path:
        return self._records / f"{job_id}.control"

    def _record(self, job_id: str) -> Path:
        return self._records / f"{job_id}.record"


def _outcome(content: bytes, job: JobDescription) -> Outcome:
    try:
        record: supervisor.Record = json.loads(content)
    except ValueError:
        return Outcome(fault=LOST)
    if "error" in record:
        return Outcome(fault=Fault(Cause.SCHEDULER, f"the job could not be started: {record['error']}"))
    status = record["status"]
    fault = _fault(record, job.resources)
    return Outcome(
        exit_code=None if fault else status,
        signal=-status if status < 0 else None,
        fault=fault,
        wall_time=record["wall_time"],
        cpu_time=record["cpu_time"],
        memory=record["memory"],
    )


def _fault(record: supervisor.Record, limits: Resources) -> Fault | None:
    status, ended_by = record["status"], record.get("ended_by")
    if ended_by == "cancel":
        return CANCELLED
    if ended_by in ("wall_time", "cpu_time", "memory"):
        return exceeded(f"max_{ended_by}", limits)
    if ended_by:
        return Fault(Cause.SIGNAL, f"the job was ended because its supervisor on the head node got {ended_by}")
    # An earlier release's supervisor leaves the CPU limit to the kernel, and does not record that it was passed.
    if "ended_by" not in record and limits.cpu_time:
        near_limit = record["cpu_time"] > limits.cpu_time - 1
        if near_limit and status in (-signal.SIGXCPU, -signal.SIGKILL):
            return exceeded("max_cpu_time", limits)
    if status < 0:
        return killed_by(-status)
    return None


class _Spawner(ProcessProtocol):
    """The agent's end of the supervisor program."""

    def __init__(self, spawned: Callable[[str, str], None], ended: Callable[[], None]) -> None:
        self._spawned = spawned
        self._ended = ended
        self._partial = b""

    def send(self, spec: supervisor.JobSpec) -> None:
        assert self.transport is not None
        self.transport.write(json.dumps(spec).encode() + b"\n")

    def close(self) -> None:
        assert self.transport is not None
        self.transport.loseConnection()

    def outReceived(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            job_id, _, problem = line.decode().partition(" ")
            self._spawned(job_id, problem)

    def processEnded(self, reason: Failure) -> None:
        self._ended()


class _Control(FileDescriptor):
    """The writing end of a job's FIFO. The only event that it can have is the loss of its reader."""

    def __init__(self, reactor: Reactor, descriptor: int, ended: Callable[[], None]) -> None:
        super().__init__(reactor)
        self._descriptor = descriptor
        self._ended = ended
        self.startReading()

    def fileno(self) -> int:
        return self._descriptor

    def send(self, command: bytes) -> None:
        with suppress(BrokenPipeError):
            os.write(self._descriptor, command)

    def doRead(self) -> Exception:
        return CONNECTION_DONE

    def connectionLost(self, reason: Failure) -> None:
        super().connectionLost(reason)
        os.close(self._descriptor)
        # A reactor that stops disconnects everything, which says nothing about the job.
        if self.reactor.running:  # type: ignore[attr-defined]
            self._ended()
