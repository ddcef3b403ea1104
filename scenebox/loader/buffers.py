"""Reused memory for blocks."""

import mmap
import weakref

import numpy as np

_CAPACITY = 2 * 2**20


class Buffers:
    """With malloc, each fetching thread would hoard the megabytes that it once used, and fault in new ones."""

    def __init__(self) -> None:
        self._free: list[mmap.mmap] = []

    def take(self, size: int) -> memoryview:
        """It comes back by itself when the last view of it is gone. Pages that are never written cost nothing."""
        if size > _CAPACITY:
            return memoryview(bytearray(size))
        try:
            memory = self._free.pop()
        except IndexError:
            memory = mmap.mmap(-1, _CAPACITY, access=mmap.ACCESS_COPY)
        owner = np.frombuffer(memory, np.uint8, size)
        weakref.finalize(owner, self._free.append, memory).atexit = False
        return owner.data
