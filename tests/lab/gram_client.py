"""The stock Globus tools, as one user would point them at one server."""

from dataclasses import dataclass

import pytest

from tests.lab.gatekeeper import Gatekeeper
from tests.lab.gram5 import Gram5
from tests.lab.gram_wire import GramWire
from tests.lab.user import User, succeeded
from tests.lab.waiting import wait_until

only_gridgate = pytest.mark.parametrize("gram", ["gridgate"], indirect=True)
_ON_GRIDGATE = [("gridgate", "fork"), ("gridgate", "condor"), ("slurm", "slurm")]
all_services = pytest.mark.parametrize(
    ("gram", "service"), [*_ON_GRIDGATE, ("gram5", "fork"), ("gram5", "condor")], indirect=["gram"]
)
# A condor job takes GRAM5 15 s, so most scenarios spare it that service.
all_services_on_gridgate = pytest.mark.parametrize(
    ("gram", "service"), [*_ON_GRIDGATE, ("gram5", "fork")], indirect=["gram"]
)


def shell(script):
    """The start of a request that runs a shell script. Append further relations to it."""
    quoted = script.replace('"', '""')
    return f'&(executable=/bin/sh)(arguments=-c "{quoted}")'


@dataclass(frozen=True)
class GramClient:
    user: User
    server: Gatekeeper

    @property
    def wire(self):
        return GramWire(self.user, self.server)

    def differs(self, *, gridgate, gram5):
        """What to expect of this server, where the two differ on purpose."""
        return gram5 if isinstance(self.server, Gram5) else gridgate

    def globusrun(self, *arguments, service="fork", **options):
        return self.user.run("globusrun", "-r", self.server.contact(service), *arguments, **options)

    def job_run(self, *arguments, service="fork", **options):
        return self.user.run("globus-job-run", self.server.contact(service), *arguments, **options)

    def output(self, rsl, *flags, service="fork"):
        """Run a request that must succeed, with the client's GASS server open to it, and return its stdout."""
        return succeeded(self.globusrun("-w", *flags, rsl, service=service)).stdout

    def submit(self, rsl, mode="-b", service="fork"):
        """Submit a request and return its job contact."""
        return succeeded(self.globusrun("-q", mode, rsl, service=service)).stdout.strip()

    def job_submit(self, *arguments, service="fork"):
        return succeeded(self.user.run("globus-job-submit", self.server.contact(service), *arguments)).stdout.strip()

    def status(self, job):
        """The state alone, without the exit code that may follow it."""
        return self.user.run("globusrun", "-status", job).stdout.partition("\n")[0]

    def await_state(self, job, state):
        wait_until(lambda: self.status(job) == state, f"{job} to be {state}")
