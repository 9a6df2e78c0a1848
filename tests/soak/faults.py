"""What goes wrong in a round. Each fault is a context manager, and is over when it is left."""

import itertools
import os
import re
from contextlib import contextmanager, suppress

import psutil

CLOCK_STEP_SECONDS = 3000  # Under an hour, after which the lab's tokens and unfinished uploads expire.


@contextmanager
def frozen(processes):
    _call_each("suspend", processes)
    try:
        yield
    finally:
        _call_each("resume", processes)


def _call_each(method, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, method)()


class Faults:
    def __init__(self, site, choices):
        self._site, self._gateway, self._choices = site, site.gateway, choices
        self._first_slurm_ids = itertools.count(10_000, 10_000)
        self.forgotten = set()  # the ids of the jobs that a batch system had when it lost its queue

    def all(self):
        return [
            self.killed_server,
            self.killed_agent,
            self.killed_helper,
            self.killed_gateway,
            self.frozen_server,
            self.frozen_agent,
            self.frozen_schedd,
            self.frozen_controller,
            self.full_disk,
            self.hung_homes,
            self.clock_step,
            self.lost_schedd_queue,
            self.lost_slurm_queue,
        ]

    @contextmanager
    def killed_server(self):
        _call_each("kill", self._gateway.processes("gateway.server"))
        yield

    @contextmanager
    def killed_agent(self):
        _call_each("kill", self._one_of(self._gateway.processes("gateway.agent")))
        yield

    @contextmanager
    def killed_helper(self):
        """The agents' template, a worker, or a command such as sbatch."""
        main = [*self._gateway.processes("gateway.server"), *self._gateway.processes("gateway.agent")]
        _call_each("kill", self._one_of([each for each in self._descendants() if each not in main]))
        yield

    @contextmanager
    def killed_gateway(self):
        _call_each("kill", [psutil.Process(self._gateway.process.pid), *self._descendants()])
        self._gateway.process.wait()
        self._gateway.start()
        yield

    def frozen_server(self):
        return frozen(self._gateway.processes("gateway.server"))

    def frozen_agent(self):
        return frozen(self._one_of(self._gateway.processes("gateway.agent")))

    def frozen_schedd(self):
        return self._site.pool.hung("schedd")

    def frozen_controller(self):
        return self._site.slurm.hung()

    def hung_homes(self):
        return frozen([psutil.Process(self._site.home_server.process.pid)])

    @contextmanager
    def full_disk(self):
        """The disk of the state directory, which also has the batch jobs' event logs."""
        filler = self._site.disk / "filler"
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 22))
        try:
            yield
        finally:
            os.truncate(filler, 0)

    @contextmanager
    def clock_step(self):
        self._gateway.set_clock(self._choices.choice([-CLOCK_STEP_SECONDS, CLOCK_STEP_SECONDS]))
        try:
            yield
        finally:
            self._gateway.set_clock(0)

    @contextmanager
    def lost_schedd_queue(self):
        """The whole pool restarts, because a machine keeps its slots for a vanished schedd for 40 minutes."""
        pool = self._site.pool
        pool.stop()
        self._forget([pool.folder / "spool/job_queue.log"])
        pool.start()
        yield

    @contextmanager
    def lost_slurm_queue(self):
        """The ids go on from a higher number, because Slurm drains a node that sees one twice."""
        slurm = self._site.slurm
        slurm.controller.stop()
        self._forget((slurm.folder / "state").glob("job_state*"))
        with slurm.config.open("a") as config:
            print(f"FirstJobId={next(self._first_slurm_ids)}", file=config)
        slurm.controller.start()
        yield

    def _forget(self, files):
        for file in list(files):
            self.forgotten.update(found.decode() for found in re.findall(rb"\b[0-9a-f]{16}\b", file.read_bytes()))
            file.unlink()

    def _descendants(self):
        """All that the gateway runs. Jobs and their supervisors are not its children."""
        return psutil.Process(self._gateway.process.pid).children(recursive=True)

    def _one_of(self, processes):
        share = self._choices.random()  # One draw in any case, so that the seed decides the later faults.
        return processes[int(share * len(processes)) :][:1]
