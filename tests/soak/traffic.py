"""Jobs of every kind from every account, with a record of what the gateway acknowledged."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException

from tests.lab.gateway import job_id
from tests.lab.gram_wire import GramWire
from tests.lab.waiting import wait_until
from tests.soak.site import ACCOUNTS

NO_ANSWER = (OSError, HTTPException, ValueError, AssertionError)  # The last two: half a reply, and a refusal.
PATIENCE_SECONDS = 90
ON_THE_MAC = "(platform=macos)(condorsubmit=(transfer_executable false))"
PLACES = {"fork": "", "condor": "", "condor with transfers": ON_THE_MAC, "slurm": ""}
PLACE_WEIGHTS = 5, 2, 1, 2


@dataclass
class Job:
    """It notes that it has started, copies its input to its result and its stdout, and exits with its own code."""

    number: int
    account: str
    place: str
    front_end: str
    tasks: int  # 0 unless it is an array
    uses_storage: bool  # Otherwise its input is uploaded, and its result is fetched.
    is_cancelled: bool
    seconds: float
    id: str = ""
    failed_attempts: list = field(default_factory=list, repr=False)

    @property
    def exit_code(self):
        return self.number % 4

    @property
    def content(self):
        return f"input {self.number}\n".encode() * 4000

    @property
    def runs(self):
        """For the job or each of its tasks: its id, and the name under which it notes its start."""
        if self.tasks:
            return {f"{self.id}.{task}": f"{self.number}-{task}" for task in range(1, self.tasks + 1)}
        return {self.id: str(self.number)}


class Traffic:
    """A context manager that runs a thread for each account. `pause` is the seconds between one thread's jobs."""

    def __init__(self, site, seed, pause):
        self.site, self.seed, self.pause = site, seed, pause
        self.starts = site.folder / "starts"
        self.acknowledged = []
        self._is_over = threading.Event()

    def __enter__(self):
        self.starts.touch()
        self.starts.chmod(0o666)
        self._threads = ThreadPoolExecutor(len(ACCOUNTS))
        self._senders = [self._threads.submit(self._keep_sending, account) for account in ACCOUNTS]
        return self

    def __exit__(self, *exception):
        self._is_over.set()
        self._threads.shutdown()
        for sender in self._senders:
            sender.result()

    def _keep_sending(self, account):
        choices = random.Random(f"{self.seed} {account}")
        for number in itertools.count(ACCOUNTS.index(account) * 1_000_000):
            # Now and then an account is quiet until its agent has ended.
            if self._is_over.wait(15 if choices.random() < 0.01 else self.pause):
                return
            job = self._choose(number, account, choices)
            self.site.storage.files[f"/in/{number}"] = job.content
            if job.front_end == "gram":
                self._send_over_gram(job)
            else:
                self._repeat(self._send_over_https, job)
            if job.id:
                self.acknowledged.append(job)
                if job.is_cancelled:
                    time.sleep(choices.random() / 2)
                    self._repeat(lambda rest, job: rest.order("cancel", job.id), job)

    def _choose(self, number, account, choices):
        (place,) = choices.choices(list(PLACES), PLACE_WEIGHTS)
        is_gram = choices.random() < 0.3 and self.site.user(account) is not None
        is_array = choices.random() < 0.15 and not is_gram
        return Job(
            number,
            account,
            place,
            front_end="gram" if is_gram else "https",
            tasks=choices.randint(2, 5) if is_array else 0,
            uses_storage=is_gram or choices.random() < 0.4,
            is_cancelled=choices.random() < 0.08,
            seconds=round(choices.random() ** 3 * 3, 2),
        )

    def _rsl(self, job):
        name = f"{job.number}-{{task}}" if job.tasks else job.number
        script = f"echo {name} >>{self.starts}; sleep {job.seconds}; tee result <in; exit {job.exit_code}"
        rsl = f'&(executable=/bin/sh)(arguments=-c "{script}")(stdout=out)(min_memory=128){PLACES[job.place]}'
        if job.uses_storage:
            url = self.site.storage.url
            rsl += f'(file_stage_in=({url}/in/{job.number} in))(file_stage_out=(result "{url}/result/{name}"))'
        return rsl

    def _send_over_gram(self, job):
        """GRAM has no safe way to repeat a request, so the job has one chance."""
        folder = self.site.homes[job.account]
        rsl = f"{self._rsl(job)}(scratch_dir={folder})(directory=$(SCRATCH_DIRECTORY))".replace("(stdout=out)", "")
        with suppress(*NO_ANSWER):
            wire = GramWire(self.site.user(job.account), self.site.gateway)
            job.id = job_id(wire.submit(rsl, job.place.split()[0]))

    def _send_over_https(self, rest, job):
        fields = {"key": str(job.number)}
        if not job.uses_storage:
            fields["uploads"] = ["in"]
        if job.tasks:
            fields["array"] = {"tasks": f"1-{job.tasks}"}
        result = rest.try_submit(f"{self._rsl(job)}(queue={job.place.split()[0]})", **fields)
        assert "error" not in result, result
        assert job.id in ("", result["id"]), "one key made two jobs"
        job.id = result["id"]
        if result["job"]["awaited"]:
            rest.request("PUT", f"/api/jobs/{job.id}/files/in", job.content).expect(200)

    def _repeat(self, request, job):
        """Repeat a request until it succeeds, as a client would."""

        def attempt():
            try:
                with self.site.rest(job.account) as rest:
                    request(rest, job)
            except NO_ANSWER as error:
                job.failed_attempts.append(repr(error))
                return False
            return True

        try:
            wait_until(attempt, job, PATIENCE_SECONDS)
        except TimeoutError as error:
            error.add_note(job.failed_attempts[-1])
            raise
