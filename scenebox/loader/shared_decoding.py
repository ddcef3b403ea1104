"""Decoding in forked workers, straight into memory that the caller's process shares.

Threads wait for each other's GIL at every image. Only pixels are made here: JSON is parsed where it is used, because
unpickling it costs more than parsing it.
"""

import math
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from scenebox.loader.batching import BatchMaker
from scenebox.loader.workers import Worker
from scenebox.shards.documents import decode_asset_info
from scenebox.shards.reader import PackedSample

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


class SharedDecoding:
    """A worker's job, and the slots that it fills. They are nameless, so /dev/shm is no limit and nothing is left."""

    def __init__(self, maker: BatchMaker, batch_size: int, at_once: int, most_lent: int) -> None:
        self._maker = maker
        size = math.prod(maker.batch_shape(batch_size))
        self._slots = [mmap.mmap(-1, size) for _ in range(at_once + most_lent)]
        self._free = deque(range(len(self._slots)))  # Used as a stack: a slot that is never written costs nothing.
        self._loans = deque([True] * most_lent)
        self._has_other_media = False

    def __call__(self, samples: list[PackedSample], slot: int, on_sample: Callable[[int], Any]) -> bool:
        files = [(media, decode_asset_info(document)) for media, document in samples]
        if are_images := all(facts["type"] == "image" for _, facts in files):
            batch = np.ndarray(self._maker.batch_shape(len(files)), np.uint8, self._slots[slot])
            self._maker.fill(batch, files, on_sample)
        return are_images

    def images(self, worker: Worker, samples: list[PackedSample]) -> np.ndarray | None:
        """The slot itself, until the last view of it is gone, or a copy for a caller who keeps many batches.

        None once a batch has had other media, which are too large to send in vain.
        """
        if self._has_other_media:
            return None
        slot, shape = self._free.pop(), self._maker.batch_shape(len(samples))
        is_lent = False
        try:
            if not worker.run(samples, slot):
                self._has_other_media = True
                return None
            owner = np.frombuffer(self._slots[slot], np.uint8, math.prod(shape))
            if is_lent := self._take_loan():
                weakref.finalize(owner, _take_back, self._free, self._loans, slot, _forks).atexit = False
            return (owner if is_lent else owner.copy()).reshape(shape)
        finally:
            if not is_lent:
                self._free.append(slot)

    def _take_loan(self) -> bool:
        try:
            return self._loans.pop()
        except IndexError:
            return False


def _take_back(free: deque[int], loans: deque[bool], slot: int, forks_when_lent: int) -> None:
    """Takes no lock, as the garbage collector may call it anywhere. A child forked meanwhile may still read it."""
    if forks_when_lent == _forks:
        free.append(slot)
        loans.append(True)
