"""A gateway in the test's own process, whose store is given ended jobs of any date."""

import itertools
import json
import tomllib

import pytest
import tomli_w

from gateway.config import load
from gateway.model.request import JobRequest
from gateway.server.jobs.job import Job
from jobmanagers.description import JobDescription
from jobmanagers.manager import Execution, Machine, Outcome, Status
from jobmanagers.states import State
from tests.lab.apel import queued_messages
from tests.lab.reactor_thread import in_reactor

LINUX = Machine("node1.example", "192.0.2.1", "debian12-x86_64")


class Books:
    def __init__(self, gateway):
        self.gateway = gateway
        self.queue = gateway.config_file.with_name("outgoing")
        self._numbers = itertools.count(1)

    def configure(self, **changes):
        """Restart the gateway with these tables changed."""
        tables = tomllib.loads(self.gateway.config_file.read_text())
        tables |= {name: tables.get(name, {}) | table for name, table in changes.items()}
        self.gateway.config_file.write_text(tomli_w.dumps(tables))
        self.gateway.stop()
        self.gateway.launcher.config = load(self.gateway.config_file)
        self.gateway.start()

    def job(self, end, seconds=100, machine=LINUX, executions=None, outcome=None, batch_id="7", **fields):
        """A job that ran on one machine with four cores, and ended at that time."""
        number = next(self._numbers)
        if executions is None:
            executions = [Execution(machine, end - seconds, end, 4 * seconds, 3 * seconds)]
        outcome = outcome or Outcome(0, None, None, seconds, 3 * seconds, 20, 4, 4 * seconds)
        defaults = {
            "id": f"{number:016x}",
            "owner": "/O=Lab/CN=Ada",
            "account": "ada",
            "queue": "condor",
            "manager": "condor",
            "request": JobRequest(JobDescription("/bin/true", "/", "/spool", run_id=f"run{number}")),
            "source": ("",),
            "submitted_at": end - seconds - 50,
            "state": State.DONE,
            "status": Status(State.FINISHING, batch_id=batch_id, outcome=outcome, executions=tuple(executions)),
            "ended_at": end,
        }
        return Job(**defaults | fields)

    def add(self, *jobs):
        store = self.gateway._server.store

        async def save():
            for job in jobs:
                store.put_usage(job)
            await store.saved()

        in_reactor(save)

    def run(self, *arguments):
        return self.gateway.admin(*arguments)

    def ask(self, *arguments):
        result = self.run(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def messages(self):
        return queued_messages(self.queue)


@pytest.fixture
def books(local_gateway):
    books = Books(local_gateway)
    books.configure(
        accounting={"apel_dir": "outgoing", "trace_days": 10_000, "usage_days": 10_000},
        info={"site_name": "LAB"},
    )
    return books
