"""The time of each client command, from its start to its exit, and of each route that it uses.

Each row is measured on the smallest input, and on ten times the usual: 1,000 jobs, 1,000 files, 100 MiB.
"""

import os
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from benchmarks.figures import Figure
from gateway.cli import SECTIONS
from gateway.client import Client, Needs, Order, Proxy, command
from tests.lab import GRIDGATE, Credentials, Gateway, Pool, shared_folder, succeeded, wait_until

GIVE_UP_S = 900


@dataclass(frozen=True)
class Size:
    title: str
    jobs: int
    files: int
    file_bytes: int


SMALL = Size("1 job, 1 file, 1 KiB", 1, 1, 1024)
LARGE = Size("1,000 jobs, 1,000 files, 100 MiB", 1000, 1000, 100 << 20)


class Bench:
    """The measurements. Each fails unless the work was really done."""

    def __init__(self, user, site, folder):
        self.user, self.site, self.folder = user, site, folder
        self.client = Client(site.url, Proxy(user.proxy), ca_dir=user.ca_dir)
        self.samples = defaultdict(lambda: defaultdict(list))
        self.size = SMALL

    @contextmanager
    def timing(self, row):
        start = time.perf_counter()
        yield
        self.samples[row][self.size].append(time.perf_counter() - start)

    def gridgate(self, row, *words):
        environment = self.user.environment | {"GRIDGATE_CE": self.site.url}
        with self.timing(f"gridgate {row}"):
            return succeeded(
                self.user.run(GRIDGATE, *words, env=environment, cwd=self.folder, timeout=GIVE_UP_S)
            ).stdout

    def start_up(self):
        self.gridgate("--help", "--help")
        for name in [*SECTIONS["Jobs"], "sites", "proxy"]:
            self.gridgate(f"{name} --help", name, "--help")
        self.gridgate("proxy", "proxy", "--cert", self.user.cert, "--key", self.user.key, "--out", "proxy.pem")
        self.gridgate("run, on the head node", "run", "--queue", "fork", "true")

    def pool(self, collector):
        assert "macos" in self.gridgate("sites", "sites", "--collector", collector)
        self.gridgate("run, in the pool", "run", "true")
        self.gridgate("run --collector", "run", "--collector", collector, "--platform", "macos", "true")

    def jobs(self):
        count = self.size.jobs
        (self.folder / "jobs.sub").write_text(f"executable = /bin/true\nqueue {count}\n")
        ids = self.gridgate("submit (jobs)", "submit", "--queue", "fork", "--file", "jobs.sub").split()
        self.client.wait_all(ids)
        assert self.gridgate("wait (jobs, ended)", "wait", *ids).count("\tdone\t") == count
        assert self.gridgate("jobs (jobs)", "jobs", "--limit", count).count("\tdone\t") == count
        self.gridgate("status (jobs)", "status", *ids)
        self.gridgate("why, by a short id (jobs)", "why", ids[0][:8])
        self.gridgate("cancel --remove (jobs)", "cancel", "--remove", *ids)

        with self.timing("POST /api/jobs (jobs, held)"):
            held = replace(command(["true"], Needs(queue="fork")), hold=True)
            ids = [job.id for job in self.client.submit_all([held] * count)]
        with self.timing("GET /api/jobs (jobs)"):
            assert len(self.client.jobs(limit=count).jobs) == count
        with self.timing("GET /api/jobs/ID (jobs)"):
            self.client.status(ids[0])
        with self.timing("POST /api/status (jobs)"):
            self.client.statuses(ids)
        for order in (Order.CANCEL, Order.CLEAN):
            with self.timing(f"POST /api/actions/{order} (jobs)"):
                self.client.control(order, *ids)

    def files(self):
        count, size = self.size.files, self.size.file_bytes
        (many := self.folder / f"many-{count}").mkdir(exist_ok=True)
        for number in range(count):
            (many / str(number)).write_bytes(os.urandom(1024))
        (self.folder / "one").write_bytes(b"0123456789abcde\n" * (size // 16))
        job = self.gridgate("submit --input (files)", "submit", "--queue", "fork", "-i", many.name, "true").strip()
        self.client.wait(job)
        with self.timing("GET /api/jobs/ID/files (files)"):
            self.client.files(job)
        assert len(self.gridgate("get (files)", "get", "--remove", "--to", "got", job, many.name).split()) == count

        job = self.gridgate("submit --input (bytes)", "submit", "--queue", "fork", "-i", "one", "cat", "one").strip()
        self.client.wait(job)
        assert len(self.gridgate("output (bytes)", "output", job)) == size
        self.gridgate("get (bytes)", "get", "--remove", "--to", "got", job, "one")
        assert (self.folder / "got/one").stat().st_size == size


def figures(runs, _wanted):
    with ExitStack() as stack:
        folder = stack.enter_context(shared_folder("bench"))
        credentials = Credentials(folder)
        pool = stack.enter_context(Pool())
        settings = {"info": {"central_collectors": [pool.collector]}}
        bench = Bench(credentials.alice, stack.enter_context(Gateway(credentials, pool, settings)), folder)
        # The gateway starts a process for a user at their first job. The rows are about the jobs after that.
        bench.client.withdraw([bench.client.submit(command(["true"], Needs(queue="fork"))).id])
        wait_until(lambda: pool.ads("condor_status", "-subsystem", "GridCluster"), "the site's ads")
        for _ in range(runs):
            bench.size = SMALL
            bench.start_up()
            bench.pool(pool.collector)
            for bench.size in (SMALL, LARGE):
                bench.jobs()
                bench.files()
    for row, by_size in bench.samples.items():
        for size, seconds in by_size.items():
            title = f"{row}: {size.title}" if len(by_size) > 1 else row
            yield Figure(f"{title} (ms)", [1000 * each for each in seconds])
