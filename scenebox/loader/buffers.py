"""Reuses the memory of blocks and batches."""

import math
import mmap
import weakref
from collections import deque

import numpy as np

BLOCK_CAPACITY = 2 * 2**20
"""Every pooled buffer has at least this many bytes, so that any ordinary block fits into any of them."""
_MIN_POOLED_BLOCK_BYTES = 2**18


class BufferPool:
    """Lends out memory, and takes it back when nothing refers to it any more.

    With malloc, each thread would hoard the megabytes that it once used, and would fault in new ones. Only sizes
    below `min_bytes` or above `max_bytes` are left to malloc.
    """

    def __init__(self, min_bytes: int = 1, max_bytes: float = math.inf, max_idle: int | None = None) -> None:
        self._min_bytes = min_bytes
        self._max_bytes = max_bytes
        self._idle: deque[mmap.mmap] = deque(maxlen=max_idle)

    def allocate(self, size: int) -> memoryview:
        """Return `size` uninitialized bytes, which go back to the pool when the last view of them is gone."""
        if not self._min_bytes <= size <= self._max_bytes:
            return np.empty(size, np.uint8).data
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < size:
            # Pages that are never written cost nothing, so the spare capacity is free.
            memory = mmap.mmap(-1, max(size, BLOCK_CAPACITY), access=mmap.ACCESS_COPY)
        owner = np.frombuffer(memory, np.uint8, size)
        weakref.finalize(owner, self._idle.append, memory).atexit = False
        return owner.data


def create_block_pool() -> BufferPool:
    """Return a pool for what is fetched. A single small sample would waste one of its buffers."""
    return BufferPool(min_bytes=_MIN_POOLED_BLOCK_BYTES, max_bytes=BLOCK_CAPACITY)
