"""A gateway whose disk takes 8 ms for each sync, beside one on this machine's disk. The schedd's disk stays fast."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.many_jobs import BULK, PLAIN, await_state, idle_pool, submit
from benchmarks.server_load import await_quiet
from gateway.client import Client, Proxy, command
from tests.lab import Credentials, Gateway, shared_folder
from tests.lab.preloaded import PreloadedGateway
from tests.lab.rest import Rest

JOBS, SINGLES, FILES, CLIENTS = 5000, 320, 1000, 32
CONDOR = "&(executable=/bin/true)(queue=condor)"
CANCELS = f"{JOBS:,} cancels"
SERIAL = "one at a time"


class SlowGateway(PreloadedGateway):
    source = Path(__file__).with_name("slow_sync.c")


class Work:
    def __init__(self, gateway, folder):
        self.gateway, self.folder = gateway, folder
        self.alice, self.bob = gateway.credentials.alice, gateway.credentials.bob
        self.seconds = {}

    @contextmanager
    def timing(self, row):
        start = time.perf_counter()
        yield
        self.seconds[row] = time.perf_counter() - start

    def by_clients(self, clients, call, items):
        """Share the items among so many connections, each of which waits for one answer before its next request."""

        def share(first):
            with Rest(self.gateway, self.alice) as rest:
                return [call(rest, item) for item in items[first::clients]]

        with ThreadPoolExecutor(clients) as threads:
            return [result for part in threads.map(share, range(clients)) for result in part]

    def one_job(self, user):
        with Rest(self.gateway, user) as rest:
            rest.wait(rest.submit(CONDOR), "queued")

    def single_requests(self, rest, clients, how):
        with self.timing(f"{SINGLES} submissions until all are queued, {how}"):
            ids = self.by_clients(clients, lambda rest, _: rest.submit(CONDOR), range(SINGLES))
            await_state(rest, ids, "QUEUING")
        with self.timing(f"{SINGLES} cancels until all have ended, {how}"):
            self.by_clients(clients, lambda rest, id: rest.order("cancel", id), ids)
            await_state(rest, ids, "KILLED")
        names = [f"in{number}" for number in range(SINGLES)]
        files = f"/api/jobs/{rest.try_submit(CONDOR, uploads=names, hold=True)['id']}/files"
        with self.timing(f"{SINGLES} uploads with PUT, {how}"):
            self.by_clients(clients, lambda rest, name: rest.request("PUT", f"{files}/{name}", name).expect(200), names)

    def bulk_requests(self, rest):
        with self.timing(f"{JOBS:,} submissions until all are queued, {BULK} in a request"):
            ids = [id for first in range(0, JOBS, BULK) for id in submit(rest, PLAIN, range(first, first + BULK), "")]
            await_state(rest, ids, "QUEUING")

        def next_job(user, whose):
            with self.timing(f"{whose} next job is queued, during {CANCELS}"):
                self.one_job(user)

        with self.timing(f"{CANCELS} until all have ended, in one request"), ThreadPoolExecutor() as threads:
            cancels = threads.submit(rest.action, "kill", *ids)
            time.sleep(0.1)
            other = threads.submit(next_job, self.bob, "Another identity's")
            cancels.result()
            next_job(self.alice, "The same identity's")
            other.result()
            await_state(rest, ids, "KILLED")

    def client_uploads(self):
        inputs = self.folder / "inputs"
        inputs.mkdir(exist_ok=True)
        for number in range(FILES):
            (inputs / str(number)).write_text(f"{number}\n" * 200)
        ca_dir = self.gateway.credentials.ca_dir
        with Client(self.gateway.url, Proxy(self.alice.proxy), ca_dir=ca_dir) as client:
            with self.timing(f"A job with {FILES:,} small inputs, from gridgate's client"):
                job = client.submit(command(["true"], folder=self.folder).having(inputs=["inputs"], folder=self.folder))
            assert not client.status(job.id).awaited

    def measure(self):
        for user in (self.alice, self.bob):  # The first job starts the agent and its worker.
            self.one_job(user)
        await_quiet(self.gateway)
        with self.timing("One job is queued, on a quiet gateway"):
            self.one_job(self.bob)
        with Rest(self.gateway, self.alice) as rest:
            self.single_requests(rest, 1, SERIAL)
            self.single_requests(rest, CLIENTS, f"{CLIENTS} at a time")
            self.client_uploads()
            self.bulk_requests(rest)
        return self.seconds


def figures(runs, _wanted):
    samples = {SlowGateway: defaultdict(list), Gateway: defaultdict(list)}
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        for kind in [*samples] * runs:
            with (
                idle_pool() as pool,
                shared_folder("spools", mode=0o777) as spools,
                kind(credentials, pool, {"gateway": {"spool_dir": spools / "{account}"}}) as gateway,
            ):
                for row, seconds in Work(gateway, folder).measure().items():
                    samples[kind][row].append(seconds)
    for row, slow in samples[SlowGateway].items():
        yield Figure(f"Slow disk: {row} (s)", slow, "fast disk", samples[Gateway][row], goal=1 / 2)
