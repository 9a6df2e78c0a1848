"""The table of back ends. Each name is also that of a queue, of a GRAM service and of a table in gridgate.toml."""

from jobmanagers.condor.backend import CondorBackend
from jobmanagers.fork.backend import ForkBackend
from jobmanagers.slurm.backend import SlurmBackend

AnyBackend = CondorBackend | SlurmBackend | ForkBackend

# The first one that is enabled has the default queue.
BACKENDS: dict[str, type[AnyBackend]] = {"condor": CondorBackend, "slurm": SlurmBackend, "fork": ForkBackend}
