"""A made-up scheduler, and the smallest `BatchSystem` for it: one that has only the abstract methods."""

import os
import signal
import subprocess
import time

from jobmanagers.batch.progress import QueueEntry
from jobmanagers.batch.system import BatchSystem, Submitted
from jobmanagers.batch.usage import EntryUsage
from jobmanagers.faults import Cause, Fault
from jobmanagers.files import check_executable
from jobmanagers.manager import Action, Outcome, Status, killed_by
from jobmanagers.states import State


class ToyJob:
    """A job in the scheduler, which starts it at once."""

    def __init__(self, name, program):
        self.name = name
        self.state = State.RUNNING
        self._was_removed = False
        self._started = time.monotonic()
        self._process = subprocess.Popen([program], process_group=0)

    @property
    def is_in_queue(self):
        return self._process.poll() is None

    def change(self, state, signal_number):
        self.state = state
        os.killpg(self._process.pid, signal_number)

    def remove(self):
        self._was_removed = True
        self.change(State.FINISHING, signal.SIGKILL)
        self._process.wait()

    def history_entry(self):
        code = self._process.returncode
        if self._was_removed:
            outcome = Outcome(fault=Fault(Cause.REMOVED, "the job was removed"))
        elif code < 0:
            outcome = Outcome(signal=-code, fault=killed_by(-code))
        else:
            outcome = Outcome(code)
        return QueueEntry(0, Status(State.FINISHING, outcome=outcome), EntryUsage(time.monotonic() - self._started))


class ToySystem(BatchSystem):
    title = "Toy"

    def __init__(self, scheduler):
        """`scheduler` is the list of every `ToyJob` so far. It outlives the manager."""
        super().__init__()
        self._scheduler = scheduler

    def check(self, job, *, files_ready):
        if files_ready:
            check_executable(job.executable_path)

    async def render(self, job):
        self.check(job.description, files_ready=True)
        return job.description.executable_path

    async def submit(self, job, text):
        self._scheduler.append(ToyJob(_name(job), text))
        return Submitted()

    async def find(self, job):
        return Submitted() if self._all(job) else None

    async def list_queue(self, jobs):
        return {job.id: [QueueEntry(0, Status(toy.state))] for job in jobs.values() for toy in self._queued(job)}

    async def read_history(self, jobs):
        return {job.id: [toy.history_entry() for toy in self._all(job) if not toy.is_in_queue] for job in jobs.values()}

    async def remove(self, job, reason):
        queued = self._queued(job)
        for toy in queued:
            toy.remove()
        return bool(queued)

    async def act(self, job, action):
        for toy in self._queued(job):
            if (action, toy.state) == (Action.SUSPEND, State.RUNNING):
                toy.change(State.SUSPENDED, signal.SIGSTOP)
                return True
            if (action, toy.state) == (Action.RESUME, State.SUSPENDED):
                toy.change(State.RUNNING, signal.SIGCONT)
                return True
        return False

    async def explain(self, job):
        return "no job waits here"

    def _all(self, job):
        return [toy for toy in self._scheduler if toy.name == _name(job)]

    def _queued(self, job):
        return [toy for toy in self._all(job) if toy.is_in_queue]


def _name(job):
    return job.id, job.description.run_id
