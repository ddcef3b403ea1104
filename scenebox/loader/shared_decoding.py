"""Decodes images in forked workers, straight into memory that the training process shares.

Threads would wait for each other's GIL at every image. The workers make only pixels. JSON is parsed in the process
that uses it, because unpickling it costs more than parsing it.
"""

import math
import mmap
import os
import weakref
from collections import deque

import numpy as np

from scenebox.loader.batching import BatchBuilder, ProgressFn
from scenebox.loader.workers import Worker
from scenebox.shards.documents import as_stored, decode_asset_info
from scenebox.shards.reader import RawSample

_fork_count = 0


class SharedMemoryDecoder:
    """Owns slots of shared memory that each hold a batch of images, and is the function with which workers fill them.

    A filled slot is lent to the user as the batch itself. If `max_lent` slots are out already, because the user keeps
    many batches, the batch is copied instead. Slots are nameless, so /dev/shm is no limit and nothing is left behind.
    """

    def __init__(self, builder: BatchBuilder, batch_size: int, max_in_flight: int, max_lent: int) -> None:
        self._builder = builder
        slot_bytes = math.prod(builder.batch_shape(batch_size))
        self._slots = [mmap.mmap(-1, slot_bytes) for _ in range(max_in_flight + max_lent)]
        # This is used as a stack, because a slot that is never written costs no memory.
        self._free_slots = deque(range(len(self._slots)))
        # This has an entry for each slot that may still be lent. Unlike a semaphore, it needs no lock.
        self._loan_permits = deque([True] * max_lent)
        self._has_seen_non_images = False

    def __call__(self, samples: list[RawSample], slot: int, on_sample: ProgressFn) -> bool:
        """Decode the samples into the slot, in a worker. Return False, and do nothing, unless all are images."""
        assets = [as_stored(decode_asset_info(document)) for _, document, _ in samples]
        if not all(asset["type"] == "image" for asset in assets):
            return False
        batch = np.ndarray(self._builder.batch_shape(len(samples)), np.uint8, self._slots[slot])
        self._builder.decode_images_into(batch, samples, assets, on_sample)
        return True

    def decode_in(self, worker: Worker, samples: list[RawSample]) -> np.ndarray | None:
        """Have the worker decode the samples' images, and return them as one array.

        From the first batch that has other media on, return None, because those are too large to send in vain.
        """
        if self._has_seen_non_images:
            return None
        slot = self._free_slots.pop()
        shape = self._builder.batch_shape(len(samples))
        is_lent = False
        try:
            if not worker.run(samples, slot):
                self._has_seen_non_images = True
                return None
            owner = np.frombuffer(self._slots[slot], np.uint8, math.prod(shape))
            is_lent = self._acquire_loan_permit()
            if not is_lent:
                return owner.copy().reshape(shape)
            finalizer = weakref.finalize(owner, _return_slot, self._free_slots, self._loan_permits, slot, _fork_count)
            finalizer.atexit = False
            return owner.reshape(shape)
        finally:
            if not is_lent:
                self._free_slots.append(slot)

    def _acquire_loan_permit(self) -> bool:
        try:
            return self._loan_permits.pop()
        except IndexError:
            return False


def _return_slot(free_slots: deque[int], loan_permits: deque[bool], slot: int, fork_count_when_lent: int) -> None:
    """Free a slot whose last view is gone. This takes no lock, because the garbage collector may call it anywhere."""
    # A child that was forked meanwhile may still read the slot, so then it is never reused.
    if fork_count_when_lent == _fork_count:
        free_slots.append(slot)
        loan_permits.append(True)


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)
