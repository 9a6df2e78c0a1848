"""Where the pool monitor gets a cluster's slots from."""

from collections.abc import Mapping
from dataclasses import dataclass

from infoprovider.model.site import TargetOverrides


@dataclass(frozen=True)
class SlotSource:
    """A batch system, as the monitor sees it."""

    worker: str  # the module of a child process that reads the batch system, and answers the monitor's requests
    environment: Mapping[str, str]  # further variables for that process
    overrides: TargetOverrides = TargetOverrides()
