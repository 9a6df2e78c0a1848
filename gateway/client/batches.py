"""Splitting what is to be sent into parts that each suit one call."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_batches(
    items: Iterable[T], limit: int, size_of: Callable[[T], int] = lambda _: 0, max_size: float = math.inf
) -> Iterator[list[T]]:
    """Yield the items in lists of at most `limit`, whose sizes add up to at most `max_size` unless one is alone."""
    batch: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and (len(batch) == limit or total + size > max_size):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
