"""The table of back ends. Each name is also that of a queue, of a GRAM service and of a table in gridgate.toml."""

from infoprovider.model.source import DEFAULT_SCHEDD
from jobmanagers.condor.backend import CondorBackend
from jobmanagers.fork.backend import ForkBackend
from jobmanagers.slurm.backend import SlurmBackend

AnyBackend = CondorBackend | SlurmBackend | ForkBackend

# The first one that is enabled has the default queue.
BACKENDS: dict[str, type[AnyBackend]] = {"condor": CondorBackend, "slurm": SlurmBackend, "fork": ForkBackend}


def manager_name(backend: str, instance: str) -> str:
    """Name the job manager of one of a back end's instances: `condor` for the default, or else `condor.second`."""
    return backend if instance == DEFAULT_SCHEDD else f"{backend}.{instance}"


def instances_of(backends: dict[str, AnyBackend]) -> dict[str, AnyBackend]:
    """Return all instances of these back ends, by the names of their job managers."""
    return {
        manager_name(name, each): instance
        for name, backend in backends.items()
        for each, instance in backend.instances().items()
    }


def backend_of(manager: str) -> str:
    return manager.partition(".")[0]
