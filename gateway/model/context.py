"""The facts about a job's account and folders that are needed to read its request."""

from dataclasses import dataclass

from gateway.model.request import Spool


@dataclass(frozen=True)
class JobContext:
    """The id, home, spool and base environment that a job will have."""

    job_id: str
    home: str
    spool: Spool
    environment: dict[str, str]
    host: str = ""  # the gateway's
    https_port: int = 443
