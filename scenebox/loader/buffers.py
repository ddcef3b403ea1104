"""Reuses the memory of blocks, windows and batches."""

import mmap
import weakref
from collections import defaultdict
from collections.abc import Callable

import numpy as np

Allocate = Callable[[int], np.ndarray]
"""This returns so many uninitialized bytes."""

_MIN_POOLED_BYTES = 2**18
_MAX_POOLED_BYTES = 2**26


class BufferPool:
    """Lends out memory, and takes it back when nothing refers to it any more.

    With malloc, each thread would hoard the megabytes that it once used, and would fault in new ones.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[int, list[memoryview]] = defaultdict(list)

    def allocate(self, size: int) -> np.ndarray:
        """Return `size` uninitialized bytes, which go back to the pool when the last view of them is gone."""
        if not self._is_pooled(size):
            return np.empty(size, np.uint8)
        # Pages that are never written cost nothing, so the spare capacity is free.
        capacity = 1 << (size - 1).bit_length()
        idle = self._idle[capacity]
        try:
            memory = idle.pop()
        except IndexError:
            memory = self._create(capacity)
        owner = np.frombuffer(memory, np.uint8, size)
        weakref.finalize(owner, idle.append, memory).atexit = False
        return owner

    def forget(self) -> None:
        """Give all memory so far back to the system, once none of it is in use."""
        self._idle = defaultdict(list)

    def _is_pooled(self, size: int) -> bool:
        return _MIN_POOLED_BYTES <= size <= _MAX_POOLED_BYTES

    def _create(self, capacity: int) -> memoryview:
        return memoryview(mmap.mmap(-1, capacity, access=mmap.ACCESS_COPY))
