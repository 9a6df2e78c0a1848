"""The child process in which the information provider talks to Slurm."""

import os
from importlib.util import find_spec

from msgspec.structs import replace

from infoprovider.errors import PoolError
from infoprovider.model.summary import PoolSummary
from infoprovider.requests import Advertise, CountWaiting, PoolRequest, Survey, serve_requests
from infoprovider.slurm.commands import run
from infoprovider.slurm.jobs import with_jobs
from infoprovider.slurm.source import worker_settings
from infoprovider.slurm.summary import survey

_SHARE_OF_DEADLINE = 0.9  # The command must be killed before this process is, or it would be left behind.


def handle(request: PoolRequest) -> PoolSummary | None:
    """Answer one of the monitor's requests."""
    if isinstance(request, Advertise):
        return _advertise(request)
    settings = worker_settings()
    deadline = request.setup.settings.timeout_seconds if isinstance(request, Survey) else request.timeout_seconds
    settings = replace(settings, timeout_seconds=min(settings.timeout_seconds, _SHARE_OF_DEADLINE * deadline))
    if isinstance(request, Survey):
        return survey(settings, request.setup)
    if isinstance(request, CountWaiting):
        return with_jobs(request.summary, settings)
    # It ends with 0 even if no controller answers.
    if " is UP" not in (answer := run(settings, "scontrol", "ping")):
        raise PoolError(answer.partition("\n")[0])
    return None


def _advertise(request: Advertise) -> PoolSummary | None:
    if not find_spec("htcondor2"):
        raise PoolError("info.central_collectors needs the Python package htcondor")
    if not os.path.exists("/etc/condor/condor_config"):
        os.environ.setdefault("CONDOR_CONFIG", os.devnull)
    from infoprovider.condor import worker

    return worker.handle(request)


if __name__ == "__main__":
    serve_requests(handle)
