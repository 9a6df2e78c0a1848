"""Steady traffic through both front ends and to fork and a batch system, with a record of what was acknowledged."""

import itertools
import random
import threading
from dataclasses import dataclass, field
from http.client import HTTPException

from tests.lab import shell
from tests.lab.gram_wire import GramWire, State
from tests.lab.rest import Rest

BROKEN_OFF = (OSError, HTTPException, ValueError)  # the last is half a certificate request


@dataclass(frozen=True)
class Sent:
    number: int
    user: object
    front_end: str
    handle: str  # a job contact, or an id

    @property
    def exit_code(self):
        return self.number % 200


@dataclass
class Load:
    """A context manager that runs a thread for each user and front end. Each job adds its number to `runs`."""

    gateway: object
    users: list
    runs: object
    pause: float  # seconds between one thread's jobs
    batch_system: str = "condor"
    batch_share: float = 0.2
    acknowledged: list = field(default_factory=list)
    _numbers: itertools.count = field(default_factory=itertools.count)
    _over: threading.Event = field(default_factory=threading.Event)

    def __enter__(self):
        self.runs.touch()
        self.runs.chmod(0o666)
        lines = itertools.product(self.users, ["gram", "https"])
        self._threads = [threading.Thread(target=self._keep_submitting, args=line) for line in lines]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._over.set()
        for thread in self._threads:
            thread.join()

    def result(self, sent):
        """The exit code, or the reason why there is none."""
        if sent.front_end == "gram":
            fields = GramWire(sent.user, self.gateway).await_state(sent.handle, State.DONE, State.FAILED, 0).fields
            return int(fields["exit-code"]) if "exit-code" in fields else str(fields)
        with Rest(self.gateway, sent.user) as rest:
            job = rest.wait(sent.handle)
            return job["failure"] or job["exit_code"]

    def _keep_submitting(self, user, front_end):
        while not self._over.wait(self.pause):
            number = next(self._numbers)
            service = self.batch_system if random.random() < self.batch_share else "fork"
            rsl = shell(f"echo {number} >>{self.runs}; echo out; sleep {random.random():.2f}; exit {number % 200}")
            try:
                if front_end == "gram":
                    handle = GramWire(user, self.gateway).request(rsl, service).fields.get("job-manager-url")
                else:
                    with Rest(self.gateway, user) as rest:
                        handle = rest.try_submit(f"{rsl}(queue={service})(stdout=out)").get("id")
            except BROKEN_OFF:
                continue
            if handle:
                self.acknowledged.append(Sent(number, user, front_end, handle))
