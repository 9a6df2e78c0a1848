"""The time of each `gridgate` command, from its start to its exit."""

import json
import os
import tempfile

from benchmarks.stopwatch import SMALL, Stopwatch
from gateway.cli import COMMANDS
from infoprovider.formats.catalog import FORMATS
from tests.lab import wait_until


class Commands(Stopwatch):
    groups = "start_up", "pool", "jobs", "files"

    def start_up(self):
        if self.size is not SMALL:
            return
        for words in [["--help"], *([name, "--help"] for name in COMMANDS)]:
            assert "Usage:" in self.gridgate(" ".join(words), *words)
        own = ["--cert", self.user.cert, "--key", self.user.key]
        assert self.user.subject in self.gridgate("proxy", "proxy", *own, "--out", "proxy.pem")
        assert "Wrote" in self.gridgate("init", "init", tempfile.mkdtemp(dir=self.folder))
        assert "DONE, exit code 0" in self.gridgate("demo", "demo")
        for row, options in {
            "on the head node": ["--queue", "fork"],
            "in the pool": [],
            "by a collector": ["--collector", self.site.pool.collector, "--platform", "macos"],
        }.items():
            assert self.gridgate(f"run, {row}", "run", *options, "echo", "ran") == "ran\n"
        self.site.stop()
        with self.timing("gridgate serve, until it has the pool's summary"):
            self.site.start()
            wait_until(lambda: self.rest.get("/").status == 200, "the summary")
        self.warm_up()

    def pool(self):
        pool, config = self.site.pool, ["--config", self.site.config]
        for name in FORMATS:
            assert "macos" in self.gridgate(f"info --ce --format {name}", "info", "--format", name)
        if not (dump := self.folder / "ads").exists():
            dump.write_text(pool.run("condor_status", "-long"))
        assert "macos" in self.gridgate("info --ads", "info", "--ads", dump)
        assert "macos" in self.gridgate("info --config", "info", *config)
        assert "NEGOTIATOR_PRE_JOB_RANK" in self.gridgate("rank", "rank", *config)
        assert "macos" in self.gridgate("sites", "sites", "--collector", pool.collector)
        assert "macos" in self.gridgate("routes", "routes", "--ce", self.site.url)
        assert "Schedd" in self.gridgate("check", "check", *config)
        arguments = " x" * self.size.jobs
        (self.folder / "rsl").write_text(f"&(executable=/bin/true)(platform=macos)(arguments={arguments})")
        assert json.loads(self.gridgate("rsl --json", "rsl", "--json", "rsl"))
        assert self.gridgate("rsl", "rsl", "rsl") == "rsl: ok\n"
        assert "macOS" in self.gridgate("rsl --submit --config", "rsl", "--submit", "rsl", *config)

    def jobs(self):
        count = self.size.jobs
        self.await_state([self.gridgate("submit", "submit", "--queue", "fork", "true").strip()], "done")
        self.remove_jobs()
        ids = self.submit(count, "&(executable=/bin/true)(queue=fork)")
        self.await_state(ids, "done")
        for row, words in {"wait": ids, "status": ids, "jobs": ["--limit", count]}.items():
            assert self.gridgate(f"{row} (jobs)", row, *words).count("\tdone") == count
        assert len(json.loads(self.gridgate("status --json (jobs)", "status", "--json", *ids))) == count
        assert self.gridgate("why, by a short id", "why", ids[0][:8]).startswith("done")
        assert self.admin("jobs", "jobs", "--all", "--limit", count).count("\tdone") == count
        assert "/bin/true" in self.admin("show", "show", ids[0])
        assert self.user.subject in self.admin("usage", "usage")
        self.gridgate("cancel --remove (jobs)", "cancel", "--remove", *ids)
        assert not self.rest.get("/api/jobs").json["total"]

        ids = self.submit(count, "&(executable=/bin/true)(queue=fork)", hold=True)
        assert f"draining. Unfinished jobs: {count}." in self.admin("drain", "drain")
        assert "open" in self.admin("drain --undo", "drain", "--undo")
        assert self.admin("cancel (jobs)", "cancel", *ids).count(": failed") == count

    def files(self):
        count, size = self.size.files, self.size.file_bytes
        (self.folder / "many").mkdir(exist_ok=True)
        for number in range(count):
            (self.folder / "many" / str(number)).write_bytes(os.urandom(1024))
        job = self.gridgate("submit --input (files)", "submit", "--queue", "fork", "-i", "many", "true").strip()
        self.rest.wait(job)
        assert len(self.gridgate("get (files)", "get", "--remove", "--to", "got", job, "many").split()) == count

        (self.folder / "one").write_text(os.urandom(size // 2).hex())
        job = self.gridgate("submit --input (bytes)", "submit", "--queue", "fork", "-i", "one", "cat", "one").strip()
        self.rest.wait(job)
        assert len(self.gridgate("output (bytes)", "output", job)) == size
        self.gridgate("get (bytes)", "get", "--remove", "--discard", "--to", "got", job, "one")
        assert (self.folder / "got/one").stat().st_size == size


def figures(runs, wanted):
    return Commands.figures(runs, wanted)
