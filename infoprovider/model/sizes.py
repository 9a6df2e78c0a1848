"""Reducing a pool's many sizes to the few that matter."""

import math
from collections.abc import Iterable
from operator import attrgetter

from infoprovider.model.site import Queue
from infoprovider.model.summary import Size


def memory_step(memory_mib: int) -> int:
    """Equal machines report slightly different memory. Steps are 19% apart, centred on the powers of two."""
    return round(4 * math.log2(memory_mib + 1))


def maximal(sizes: Iterable[Size]) -> tuple[Size, ...]:
    """The sizes that no other holds, most cores first."""
    # Memory is what differs from machine to machine, so this leaves few to compare.
    most_memory = {(size.cores, size.gpus): size for size in sorted(set(sizes), key=attrgetter("memory_mib"))}
    kept: list[Size] = []
    for size in sorted(most_memory.values(), reverse=True):
        if size.cores and not any(larger.holds(size) for larger in kept):
            kept.append(size)
    return tuple(kept)


def largest_in_queue(sizes: Iterable[Size], queue: Queue) -> tuple[Size, ...]:
    """The maximal sizes that a job of the queue can get from slots of these sizes."""
    return maximal(size.limited_by(queue) for size in sizes)
