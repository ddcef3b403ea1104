import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def in_batches_of_bytes(rows: Iterable[tuple[Any, ...]], most: int) -> Iterator[tuple[list[tuple[Any, ...]], int]]:
    """Of rows that end in two documents, and with the size of those."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[-1]) + len(row[-2])
        if size >= most:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size
