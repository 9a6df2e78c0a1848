"""A Slurm cluster as a source of slots."""

import os
import shutil
from pathlib import Path

import msgspec

from infoprovider.model.source import SlotSource
from infoprovider.slurm.settings import ClusterSettings

_VARIABLE = "GRIDGATE_SLURM_SETTINGS"
# The last is where slurmd and sackd keep a copy, in a cluster whose nodes have no configuration files.
_USUAL_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf")


def slurm_source(settings: ClusterSettings) -> SlotSource:
    keys = {key: getattr(settings, key) for key in ClusterSettings.__struct_fields__}
    environment = {_VARIABLE: msgspec.json.encode(keys, enc_hook=str).decode()}
    return SlotSource("infoprovider.slurm.worker", environment, manager="slurm")


def worker_settings() -> ClusterSettings:
    """Return, in the worker, the settings that `slurm_source` was given."""
    return msgspec.json.decode(os.environ[_VARIABLE], type=ClusterSettings, dec_hook=lambda _, text: Path(text))


def local_cluster() -> ClusterSettings | None:
    """Return the settings for the cluster that this machine's Slurm commands use, or None if there is none."""
    named = os.environ.get("SLURM_CONF")
    places = [named] if named else [f"{folder}/slurm.conf" for folder in _USUAL_FOLDERS]
    config, sbatch = next(filter(os.path.isfile, places), None), shutil.which("sbatch")
    if not (config and sbatch):
        return None
    return ClusterSettings(Path(config).absolute(), Path(sbatch).absolute().parent)
