"""Passes large values between two processes through one reused, nameless file in memory."""

import io
import itertools
import mmap
import os
import pickle
import select
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from scenebox.shards.reader import PackedSample

_MARK_BYTES = 8
_MOST_PARTS_A_CALL = 1_024


def new_memory_file() -> int:
    """Not in /dev/shm, so a container's 64 MB there is no limit, and nothing is left if all owners are killed."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("scenebox-batches")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _MARK_BYTES)
    return descriptor


class Mailbox:
    """Samples go one way and answers the other, in turns, so one file serves both. The reader owns what it gets."""

    def __init__(self, pipe: Connection, descriptor: int, reduce: Callable[[Any], Any]) -> None:
        self._pipe, self._descriptor = pipe, descriptor
        self._pickler = type("Pickler", (pickle.Pickler,), {"reducer_override": staticmethod(reduce)})
        self._mark = memoryview(mmap.mmap(descriptor, _MARK_BYTES)).cast("q")

    def fileno(self) -> int:
        return self._pipe.fileno()

    def send_samples(self, samples: list[PackedSample], note: Any) -> None:
        parts = list(itertools.chain.from_iterable(samples))
        _transfer(os.pwritev, self._descriptor, parts)
        self._pipe.send_bytes(pickle.dumps((list(itertools.accumulate(map(len, parts), initial=0)), note)))

    def receive_samples(self) -> tuple[list[PackedSample], Any]:
        edges, note = self._pipe.recv()
        data = np.empty(edges[-1], np.uint8).data
        _transfer(os.preadv, self._descriptor, [data])
        parts = [data[start:stop] for start, stop in itertools.pairwise(edges)]
        return list(zip(parts[::2], parts[1::2], strict=True)), note

    def send_answer(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        stream = io.BytesIO()
        self._pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
        parts = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
        _transfer(os.pwritev, self._descriptor, parts)
        self._pipe.send_bytes(pickle.dumps([len(part) for part in parts]))

    def receive_answer(self) -> Any:
        parts = [np.empty(length, np.uint8).data for length in self._pipe.recv()]
        _transfer(os.preadv, self._descriptor, parts)
        return pickle.loads(parts[0], buffers=parts[1:])

    def set_mark(self, number: int) -> None:
        """A number that the other side can still read after this one has died."""
        self._mark[0] = number

    def mark(self) -> int:
        return self._mark[0]

    def close(self) -> None:
        self._pipe.close()
        self._mark.release()
        os.close(self._descriptor)


def with_mail(mailboxes: Sequence[Mailbox], seconds: float | None = None) -> list[Mailbox]:
    """Waits for a message, or for the other side's end."""
    polling = select.poll()
    for mailbox in mailboxes:
        polling.register(mailbox, select.POLLIN)
    ready = dict(polling.poll(seconds and seconds * 1_000))
    return [mailbox for mailbox in mailboxes if mailbox.fileno() in ready]


def _transfer(call: Callable[..., int], descriptor: int, parts: list[memoryview]) -> None:
    """Many parts to a call, because each call gives up the GIL."""
    waiting, offset = deque(filter(len, parts)), _MARK_BYTES
    end = offset + sum(map(len, waiting))
    while waiting:
        moved = call(descriptor, list(itertools.islice(waiting, _MOST_PARTS_A_CALL)), offset)
        if not moved:
            raise EOFError
        if (offset := offset + moved) == end:
            return
        while len(waiting[0]) <= moved:
            moved -= len(waiting.popleft())
        waiting[0] = waiting[0][moved:]
