"""Choose the memory to request for a job that names none.

HTCondor's own default is 128 MiB, and a pool with default settings ends a job that uses more.
"""

from collections.abc import Sequence

from infoprovider.model.summary import MachineClass
from jobmanagers.condor.placement.matching import full_size
from jobmanagers.description import Resources

MAX_MIB_PER_CORE = 2048
_MIB_PER_CORE_IN_UNKNOWN_POOL = 512
_STEP_MIB = 128  # a startd rounds each request up to a multiple of this


def default_memory(resources: Resources, suitable: Sequence[MachineClass]) -> int | None:
    """Return the MiB that every suitable machine has for the job's cores, or None if that is less than one step."""
    shares = [size.memory_mib // size.cores for size in map(full_size, suitable) if size.cores]
    per_core = min(MAX_MIB_PER_CORE, min(shares, default=_MIB_PER_CORE_IN_UNKNOWN_POOL))
    memory = per_core * resources.cores // _STEP_MIB * _STEP_MIB
    if resources.default_memory_limit:
        memory = min(memory, resources.default_memory_limit)
    return memory or None
