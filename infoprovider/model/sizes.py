"""Reduce a pool's many slot sizes to the few that matter."""

import math
from collections.abc import Iterable
from operator import attrgetter

from infoprovider.model.site import Queue
from infoprovider.model.summary import Size


def memory_step(memory_mib: int) -> int:
    """Return a number that is the same for similar amounts of memory.

    Equal machines report slightly different amounts. The steps are 19% apart, and centred on the powers of two.
    """
    return round(4 * math.log2(memory_mib + 1))


def maximal(sizes: Iterable[Size]) -> tuple[Size, ...]:
    """Return the sizes that do not fit inside any other, with the most cores first."""
    # Machines differ mostly in memory. Keeping only the largest for each (cores, GPUs) leaves few to compare.
    most_memory = {(size.cores, size.gpus): size for size in sorted(set(sizes), key=attrgetter("memory_mib"))}
    kept: list[Size] = []
    for size in sorted(most_memory.values(), reverse=True):
        if size.cores and not any(larger.holds(size) for larger in kept):
            kept.append(size)
    return tuple(kept)


def largest_in_queue(sizes: Iterable[Size], queue: Queue) -> tuple[Size, ...]:
    """Return the maximal sizes that a job in the queue can get from slots of these sizes."""
    return maximal(size.limited_by(queue) for size in sizes)
