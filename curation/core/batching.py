"""Cuts long streams into batches, so that memory does not grow with their length."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
Row = tuple[Any, ...]


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of `size` items. The last may be shorter."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def in_weighed_batches(
    items: Iterable[Item], size: int, weigh: Callable[[Item], int], target_weight: int
) -> Iterator[list[Item]]:
    """Yield lists of `size` items, which end sooner if they reach `target_weight`."""
    batch: list[Item] = []
    weight = 0
    for item in items:
        batch.append(item)
        weight += weigh(item)
        if len(batch) == size or weight >= target_weight:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def in_batches_of_bytes(rows: Iterable[Row], target_bytes: int) -> Iterator[tuple[list[Row], int]]:
    """Yield batches of database rows, each with its size, that end as soon as they reach `target_bytes`.

    A row's size is that of its last two columns, which hold its JSON documents.
    """
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[-1]) + len(row[-2])
        if size >= target_bytes:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size
