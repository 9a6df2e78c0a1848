"""A user of jobmanager-condor, with Globus's clients, and the admin's view of their jobs."""

import json
import socket
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from tests.lab.gateway import job_id
from tests.lab.gram_client import GramClient
from tests.lab.user import succeeded
from tests.lab.waiting import wait_until

WHERE = """sed -n 's/^Machine = "\\(.*\\).example"/\\1/p' "$_CONDOR_MACHINE_AD" """
"""A line of shell that prints the name of the lab's machine that it runs on."""


def quoted(text):
    """As an RSL value."""
    return '"' + str(text).replace('"', '""') + '"'


def write_script(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@dataclass(frozen=True)
class PoolJob:
    gram: GramClient
    contact: str
    folder: Path

    @property
    def id(self):
        return job_id(self.contact)

    def show(self):
        """What `gridgate admin show --json` prints, without the second that it takes to start."""
        with socket.socket(socket.AF_UNIX) as connection:
            address = str(self.gram.server.state_dir / "gateway/admin.socket")
            wait_until(lambda: connection.connect_ex(address) == 0, "the admin's socket to open")
            connection.sendall(json.dumps({"type": "ShowJob", "job_id": self.id}).encode() + b"\n")
            return json.loads(connection.makefile("rb").readline())["rows"][0]

    def reach(self, *states, why=""):
        """Waits for one of the states, with a reason that holds `why`. A job that ends otherwise fails the test."""

        def probe():
            job = self.show()
            reached = job["state"] in states and why in job["why"]
            assert reached or not job["ended_at"], f"the job is {job['state']}: {job['why']}"
            return reached and job

        try:
            return wait_until(probe, timeout=100)
        except TimeoutError:
            raise TimeoutError(f"the job did not become {states}: {self.show()}") from None

    def output(self):
        self.reach("done")
        return (self.folder / "out").read_text()

    def machine(self):
        """The one that the job says it ran on, which must be the one that the gateway names."""
        name = self.output().split()[0]
        assert self.show()["host"] == f"{name}.example"
        return name

    def ads(self, command="condor_q"):
        everyones = ["-allusers"] if command == "condor_q" else []
        return self.gram.server.pool.ads(command, *everyones, "-constraint", self.constraint)

    @property
    def constraint(self):
        return f'GridgateJobId == "{self.id}"'

    def cancel(self):
        succeeded(self.gram.user.run("globusrun", "-kill", self.contact))


@dataclass(frozen=True)
class PoolUser:
    gram: GramClient
    folder: Path

    def new_folder(self):
        folder = Path(mkdtemp(dir=self.folder))
        folder.chmod(0o777)
        return folder

    def request(self, relations, script, folder):
        """Runs `script` from the folder, with its output in the files out and err there."""
        write_script(folder / "job", script)
        executable = "" if "(executable=" in relations else "(executable=job)"
        return f"&{executable}(directory={quoted(folder)})(stdout=out)(stderr=err){relations}"

    def submit(self, relations="", script=WHERE, folder=None):
        folder = folder or self.new_folder()
        return self.submit_request(self.request(relations, script, folder), folder)

    def submit_request(self, request, folder):
        return PoolJob(self.gram, self.gram.submit(request, mode="-F", service="condor"), folder)

    def refusal(self, relations):
        """What globusrun prints of a request that must be refused at once."""
        request = self.request(relations, WHERE, self.new_folder())
        result = self.gram.globusrun("-F", request, service="condor")
        assert result.returncode != 0, "the job was accepted"
        return result.stdout + result.stderr
