"""Reused memory for blocks and batches."""

import math
import mmap
import weakref
from collections import deque

import numpy as np

BLOCK_CAPACITY = 2 * 2**20


class Buffers:
    """With malloc, each thread would hoard the megabytes that it once used, and fault in new ones."""

    def __init__(self, smallest: int = 1, largest: float = math.inf, most_idle: int | None = None) -> None:
        """Sizes outside the bounds are left to malloc."""
        self._smallest, self._largest = smallest, largest
        self._idle: deque[mmap.mmap] = deque(maxlen=most_idle)

    def take(self, size: int) -> memoryview:
        """It comes back by itself when the last view of it is gone. Pages that are never written cost nothing."""
        if not self._smallest <= size <= self._largest:
            return np.empty(size, np.uint8).data
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < size:
            memory = mmap.mmap(-1, max(size, BLOCK_CAPACITY), access=mmap.ACCESS_COPY)
        owner = np.frombuffer(memory, np.uint8, size)
        weakref.finalize(owner, self._idle.append, memory).atexit = False
        return owner.data
