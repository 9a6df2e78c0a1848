"""An HTCondor pool as a source of slots."""

from collections.abc import Mapping
from pathlib import Path

from infoprovider.model.site import TargetOverrides
from infoprovider.model.source import SlotSource


def condor_source(config: Path, overrides: TargetOverrides, schedds: Mapping[str, str]) -> SlotSource:
    """Return the source for the pool that this HTCondor configuration file describes."""
    return SlotSource("infoprovider.condor.worker", {"CONDOR_CONFIG": str(config)}, overrides, schedds=schedds)
