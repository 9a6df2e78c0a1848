"""What `commands`, `routes` and `features` share: a site of each size, and the time of each piece of work on it."""

import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.figures import Figure
from benchmarks.pool_summary import fill
from benchmarks.server_load import await_quiet
from tests.lab import GRIDGATE, Credentials, Gateway, Pool, shared_folder, succeeded, wait_until
from tests.lab.pool import ACCEPT_SITES
from tests.lab.rest import ENDED, Rest

GIVE_UP_S = 300


@dataclass(frozen=True)
class Size:
    jobs: int
    running: int
    files: int
    file_bytes: int
    slots: int | None  # of generated ads, in place of the lab's seven machines


SMALL = Size(jobs=1, running=1, files=1, file_bytes=1024, slots=None)
LARGE = Size(jobs=1000, running=100, files=1000, file_bytes=100 << 20, slots=10_000)
"""Ten times the usual."""


class Stopwatch:
    """A subclass has the measurements, in the methods that `groups` names. Each fails unless the work was done."""

    groups = ()

    def __init__(self, size, site, folder):
        self.size, self.site, self.folder = size, site, folder
        self.user = site.credentials.alice
        self.rest = Rest(site, self.user)
        self.samples = defaultdict(list)

    @contextmanager
    def timing(self, row):
        start = time.perf_counter()
        yield
        self.samples[row].append(1000 * (time.perf_counter() - start))

    @property
    def environment(self):
        home = str(self.folder)
        return self.user.environment | {"GRIDGATE_CE": self.site.url, "HOME": home, "XDG_STATE_HOME": home}

    def program(self, row, *command, variables=None):
        """Time a program, and return its output. That goes to a file, because a pipe of 100 MiB is slow to read."""
        options = {"env": self.environment | (variables or {}), "cwd": self.folder, "timeout": GIVE_UP_S}
        with tempfile.TemporaryFile("w+") as output:
            with self.timing(row):
                succeeded(self.user.run(*command, stdout=output, **options))
            output.seek(0)
            return output.read()

    def gridgate(self, row, *words):
        return self.program(f"gridgate {row}", GRIDGATE, *words)

    def admin(self, row, *words):
        return self.gridgate(f"admin {row}", "admin", *words, "--config", self.site.config)

    def warm_up(self):
        """The gateway starts a process for a user at their first job. The rows are about the jobs after that."""
        self.rest.wait(self.rest.submit("&(executable=/bin/true)(queue=fork)"))
        self.remove_jobs()

    def submit(self, count, description, **fields):
        reply = self.rest.request("POST", "/api/jobs", {"jobs": [{"description": description, **fields}] * count})
        return [each["id"] for each in reply.json["results"]]

    def remove_jobs(self):
        ids = [each["id"] for each in self.rest.get("/api/jobs?limit=10000").json["jobs"]]
        self.rest.order("cancel", *ids)
        self.rest.request("POST", "/api/status", {"ids": ids, "wait": 60})
        self.rest.order("clean", *ids)

    def await_state(self, ids, state, *others):
        def states():
            query = {"ids": ids, "wait": 30 if state in ENDED else 0}
            return {each["job"]["state"] for each in self.rest.request("POST", "/api/status", query).json["results"]}

        wait_until(lambda: states() <= {state, *others}, f"the jobs to be {state}", GIVE_UP_S)

    @classmethod
    def figures(cls, runs, wanted):
        """A row for each piece of work, on the small site and then on the large one."""
        groups = list(filter(wanted, cls.groups))
        small, large = (cls._samples(size, groups * runs) for size in (SMALL, LARGE))
        for row in small:
            yield Figure(f"{row} (ms)", small[row])
            if row in large:
                yield Figure(f"{row}, large (ms)", large[row])

    @classmethod
    def _samples(cls, size, groups):
        pool = Pool([], ["COLLECTOR", "SCHEDD"], ACCEPT_SITES) if size.slots else Pool(settings=ACCEPT_SITES)
        with shared_folder("bench", mode=0o777) as folder, pool:
            if size.slots:
                fill(pool, size.slots, "mixed")
            settings = {
                "info": {"central_collectors": [pool.collector], "site_name": "LAB"},
                "condor": {"default_filesystem_domain": "*"},
                "accounting": {"apel_dir": folder / "apel"},
                "fork": {"max_running": size.running * 16 // 15},  # A sixteenth is kept from any one identity.
            }
            with Gateway(Credentials(folder), pool, settings) as site, (bench := cls(size, site, folder)).rest:
                bench.warm_up()
                wait_until(lambda: pool.ads("condor_status", "-subsystem", "GridCluster"), "the site's ads")
                await_quiet(site)
                for group in groups:
                    try:
                        getattr(bench, group)()
                    finally:
                        bench.remove_jobs()
                return bench.samples
