"""The time of arrays, submit files, storage and the admin's tools, through each program and library that has them.

The jobs that end run on the head node, so that the time is the gateway's and not the pool's.
"""

import json
import os
import re
import shutil
from unittest.mock import patch

from benchmarks.stopwatch import Stopwatch
from gateway import drmaa
from gateway.cli import COMPLETE_VARIABLE
from gateway.client import Client, Needs, Order, collect, command
from tests.lab import GRIDGATE
from tests.lab.xrootd import XRootD

FORK = "--queue", "fork"


class Features(Stopwatch):
    groups = "arrays", "waiting_arrays", "submit_files", "python", "drmaa", "arc_clients", "storage", "admins"

    def new_files(self, folder, count, parent=None):
        """Make small files that the site has never seen, named from 1 up."""
        folder = (parent or self.folder) / folder
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number in range(1, count + 1):
            (folder / str(number)).write_text(os.urandom(512).hex())

    def count_files(self, folder):
        """Return how many files a folder has, and remove it."""
        count = len(os.listdir(self.folder / folder))
        shutil.rmtree(self.folder / folder)
        return count

    def arrays(self):
        count = self.size.jobs
        self.new_files("in", count)
        copy = [*FORK, "--array", f"1-{count}", "-i", "in/{task}", "-o", "out/{task}", "cp", "in/{task}", "out/{task}"]
        self.gridgate("run --array, a file in and out for each", "run", *copy)
        assert self.count_files("out") == count
        job = self.gridgate("submit --array, the same again", "submit", *copy).strip()
        self.await_state([job], "done")
        self.gridgate("get, of an array", "get", job)
        self.gridgate("get, of that array again", "get", job)
        gather = [*FORK, "--input-from", f"{job}:out", "ls", "out"]
        assert len(self.gridgate("run --input-from, an array", "run", *gather).split()) == count
        self.gridgate("attach, to that array", "attach", job)
        assert self.count_files("out") == count

        job = self.gridgate("submit --array", "submit", *FORK, "--array", f"1-{count}", "false").strip()
        self.await_state([job], "failed")
        assert "failed" in self.gridgate("why, of a failed array", "why", job)
        assert self.gridgate("jobs, its tasks", "jobs", "--limit", count, job).count("\n") >= count
        self.gridgate("rerun, of that array", "rerun", job)
        self.await_state([job], "failed")
        self.gridgate("cancel --remove, of that array", "cancel", "--remove", job)

    def waiting_arrays(self):
        assert self.gridgate("submit --each-platform", "submit", "--each-platform", "true")
        tasks = f"1-{self.size.jobs * 50}"
        job = self.gridgate("submit --array, to the pool", "submit", "--array", tasks, "sleep", "900").strip()
        self.await_state([job], "queued", "running")
        for verb in ("status", "why", "hold", "release", "cancel"):
            self.gridgate(f"{verb}, of that waiting array", verb, job)
        self.await_state([job], "cancelled")

    def submit_files(self):
        count = self.size.jobs
        start = "executable = /bin/echo\nrequest_memory = 100\noutput = out.$(Process)\nlog = jobs.log\n"
        texts = {
            "one queue statement with items": f"{start}arguments = $(a) $(b)\nqueue a, b from items\n",
            "a queue statement for each job": start + "".join(f"arguments = {n}\nqueue\n" for n in range(count)),
            "a file for each job": f"{start}transfer_input_files = $(name)\nqueue name matching files in/*\n",
        }
        (self.folder / "items").write_text("".join(f"item{number} {number}\n" for number in range(count * 10)))
        self.new_files("in", count)
        for row, text in texts.items():
            (self.folder / "jobs.sub").write_text(text)
            assert self.gridgate(f"submit --file, {row}", "submit", "--file", "jobs.sub")
            self.remove_jobs()

    def python(self):
        count, needs = self.size.jobs, Needs(queue="fork")
        self.new_files("in", count)
        requests = [
            command(["cp", f"in/{number}", f"out.{number}"], needs, self.folder).having(
                inputs=[f"in/{number}"], outputs=[f"out.{number}"], folder=self.folder
            )
            for number in range(1, count + 1)
        ]
        with patch.dict(os.environ, self.environment), Client() as client:
            for row, submit in {
                "submit_all": client.submit_all,
                "submit, one by one": lambda requests: list(map(client.submit, requests)),
            }.items():
                with self.timing(f"Python: {row}, and wait_all"):
                    ids = [job.id for job in submit(requests)]
                    assert {job.exit_code for job in client.wait_all(ids)} == {0}
                with self.timing(f"Python: collect each job of {row}"):
                    saved = [collect(client, id, request).asked for id, request in zip(ids, requests, strict=True)]
                for (path,) in saved:
                    path.unlink()
                with self.timing(f"Python: clean the jobs of {row}"):
                    client.control(Order.CLEAN, *ids)

    def drmaa(self):
        count = self.size.jobs
        template = drmaa.JobTemplate(remoteCommand="/bin/true", jobCategory="fork")
        with patch.dict(os.environ, self.environment), drmaa.Session() as session:
            with self.timing("DRMAA: runJob, one by one"):
                ids = [session.runJob(template) for _ in range(count)]
            with self.timing("DRMAA: wait for any, until all are reaped"):
                assert {session.wait(session.JOB_IDS_SESSION_ANY).jobId for _ in ids} == set(ids)
            with self.timing("DRMAA: runBulkJobs, and synchronize"):
                ids = session.runBulkJobs(template, 1, count, 1)
                session.synchronize(ids)
            with self.timing("DRMAA: jobStatus of each"):
                assert set(map(session.jobStatus, ids)) == {drmaa.JobState.DONE}
            with self.timing("DRMAA: wait for each"):
                assert all(session.wait(id).hasExited for id in ids)

    def arc_clients(self):
        count, files = self.size.running, self.size.files
        arcsub = ["arcsub", "-C", f"{self.site.url}/arex", "-T", "arcrest", "-Q", "NONE", "jobs.xrsl"]

        def submit_and_get(what, xrsl, jobs=1):
            """arcsub cannot send several jobs at once, so each has a command of its own."""
            (self.folder / "jobs.xrsl").write_text(xrsl)
            ids = [re.search(r"jobid: \S+/(\w+)", self.program(f"arcsub ({what})", *arcsub))[1] for _ in range(jobs)]
            self.await_state(ids, "done")
            assert self.program(f"arcstat ({what})", "arcstat", "-a").count("State: Finished") == jobs
            self.program(f"arcget ({what})", "arcget", "-a")
            return sum(map(self.count_files, ids))

        job = "&(executable=/bin/true)(queue=fork)"
        assert submit_and_get("jobs", f"{job}(stdout=out)", count) == count
        self.new_files("in", files)
        inputs = "".join(f'("{number}" "in/{number}")' for number in range(1, files + 1))
        assert submit_and_get("files", f'{job}(inputfiles={inputs})(outputfiles=("/" ""))') >= files

    def storage(self):
        count, delegation = self.size.files, self.rest.delegate()

        def stage(row, attribute, pairs):
            listed = "".join(f'("{name}" "{url}")' for name, url in pairs)
            make = f"seq {count} | xargs touch" if attribute == "outputfiles" else "true"
            xrsl = f'&(executable=/bin/sh)(arguments=-c "{make}")(queue=fork)({attribute}={listed})'
            with self.timing(f"WebDAV: {row}"):
                self.await_state(self.submit(1, xrsl, language="xrsl", delegation=delegation), "done")

        with XRootD(self.site.credentials) as server:
            self.new_files("in", count, server.store)
            (server.store / "one").write_bytes(os.urandom(self.size.file_bytes))
            numbers = range(1, count + 1)
            for turn in ("", " again"):
                stage(f"stage in{turn} (files)", "inputfiles", [(n, f"{server.davs}/in/{n}") for n in numbers])
                stage(f"stage in{turn} (bytes)", "inputfiles", [("one", f"{server.davs}/one")])
            stage("stage out (files)", "outputfiles", [(n, f"{server.davs}/out/{n}") for n in numbers])
            assert len(os.listdir(server.store / "out")) == count

    def admins(self):
        count, subject = self.size.jobs, self.user.subject
        self.await_state(self.submit(count, "&(executable=/bin/true)(queue=fork)"), "done")
        waiting = self.submit(count, "&(executable=/bin/sleep)(arguments=900)")
        self.await_state(waiting, "queued", "running")
        words = {COMPLETE_VARIABLE: "bash_complete", "COMP_WORDS": "gridgate status ", "COMP_CWORD": "2"}
        assert waiting[-1][:4] in self.program("Tab, for a job's id", GRIDGATE, variables=words)
        assert len(json.loads(self.admin("trace", "trace", "--json", "--limit", count))) == count
        for words in (["events"], ["health"], ["apel"], ["reload"], ["backup", self.folder / "backup"]):
            self.admin(words[0], *words)
        (self.folder / "backup").unlink()
        with self.timing("gridgate admin ban, until the waiting jobs have ended"):
            self.admin("ban", "ban", subject)
            while self.admin("jobs, meanwhile", "jobs", "--json").strip() != "[]":
                pass
        self.admin("ban --undo", "ban", "--undo", subject)


def figures(runs, wanted):
    return Features.figures(runs, wanted)
