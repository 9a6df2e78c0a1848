"""The requests that the monitor sends to a worker process. The worker of each batch system answers all of them."""

import gc
from collections.abc import Callable

import msgspec

from infoprovider.aggregate.counting import Setup
from infoprovider.errors import PoolError
from infoprovider.model.summary import PoolSummary, Value
from infoprovider.support.worker import WorkerError, serve


class Survey(msgspec.Struct, frozen=True, tag=True):
    """Read the batch system's slots and summarise them. The reply is a PoolSummary."""

    setup: Setup


class CountWaiting(msgspec.Struct, frozen=True, tag=True):
    """Add the numbers of waiting jobs to a summary. The reply is a PoolSummary."""

    summary: PoolSummary
    timeout_seconds: float
    address_files: tuple[str, ...]  # of the schedds to ask


class PingSchedd(msgspec.Struct, frozen=True, tag=True):
    """Check that the daemon which holds the job queue (HTCondor's schedd, or slurmctld) answers. The reply is null."""

    timeout_seconds: float
    address_file: str


class Advertise(msgspec.Struct, frozen=True, tag=True):
    """Send ads to a central collector, and remove the ads named in `withdraw`. The reply is null."""

    collector: str
    ads: list[dict[str, Value]]
    withdraw: list[str]


PoolRequest = Survey | CountWaiting | PingSchedd | Advertise


def serve_requests(handle: Callable[[PoolRequest], PoolSummary | None]) -> None:
    """Answer the monitor's requests, in a worker process. A `PoolError` is sent back as the request's failure."""

    def answer(request: PoolRequest) -> PoolSummary | None:
        try:
            return handle(request)
        except PoolError as error:
            raise WorkerError(str(error)) from error
        finally:
            gc.collect(0)

    # Collect garbage once after each request. Collecting while a large pool's ads pile up costs more than linear time.
    gc.disable()
    serve(answer, PoolRequest)
