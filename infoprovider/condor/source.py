"""An HTCondor pool as a source of slots."""

from pathlib import Path

from infoprovider.model.site import TargetOverrides
from infoprovider.model.source import SlotSource


def condor_source(config: Path, overrides: TargetOverrides) -> SlotSource:
    """Describe the pool that this configuration file of HTCondor's names."""
    return SlotSource("infoprovider.condor.worker", {"CONDOR_CONFIG": str(config)}, overrides)
