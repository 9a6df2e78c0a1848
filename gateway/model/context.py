"""Where a job is to run, as far as reading its request depends on that."""

from dataclasses import dataclass

from gateway.model.request import Spool


@dataclass(frozen=True)
class JobContext:
    """All that reading a request needs to know of where it is to run."""

    job_id: str
    home: str
    spool: Spool
    environment: dict[str, str]
