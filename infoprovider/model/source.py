"""Where the pool monitor gets a cluster's slots from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from infoprovider.model.site import TargetOverrides

DEFAULT_SCHEDD = "default"  # the name of the one that the batch system's own configuration gives


@dataclass(frozen=True)
class SlotSource:
    """How to start the worker process that reads one batch system."""

    worker: str  # the module to run; it answers the requests in infoprovider.requests
    environment: Mapping[str, str]  # added to the worker's environment
    overrides: TargetOverrides = TargetOverrides()
    manager: str = "condor"  # a key of SYSTEM_KINDS
    schedds: Mapping[str, str] = field(default_factory=lambda: {DEFAULT_SCHEDD: ""})
    """Each one's address file, by its name. The default one needs none."""
