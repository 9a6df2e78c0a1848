"""Where the pool monitor gets a cluster's slots from."""

from collections.abc import Mapping
from dataclasses import dataclass

from infoprovider.model.site import TargetOverrides


@dataclass(frozen=True)
class SlotSource:
    """How to start the worker process that reads one batch system."""

    worker: str  # the module to run; it answers the requests in infoprovider.requests
    environment: Mapping[str, str]  # added to the worker's environment
    overrides: TargetOverrides = TargetOverrides()
    manager: str = "condor"  # a key of SYSTEM_KINDS
