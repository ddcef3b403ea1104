"""Passes large values between two processes through one reused, nameless file in memory."""

import io
import os
import pickle
import struct
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

_MARK = struct.Struct("<q")


def new_memory_file() -> int:
    """Not in /dev/shm, so a container's 64 MB there is no limit, and nothing is left if all owners are killed."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("scenebox-batches")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Mailbox:
    """The two sides take turns, so one file serves both. The reader copies out, and owns what it gets."""

    def __init__(self, pipe: Connection, descriptor: int, reduce: Callable[[Any], Any]) -> None:
        self.pipe, self._descriptor = pipe, descriptor
        self._pickler = type("Pickler", (pickle.Pickler,), {"reducer_override": staticmethod(reduce)})

    def send(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        stream = io.BytesIO()
        self._pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
        parts = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
        offset = _MARK.size
        for part in parts:
            offset = _transfer(os.pwritev, self._descriptor, part, offset)
        self.pipe.send([len(part) for part in parts])

    def receive(self) -> Any:
        parts = [np.empty(length, np.uint8).data for length in self.pipe.recv()]
        offset = _MARK.size
        for part in parts:
            offset = _transfer(os.preadv, self._descriptor, part, offset)
        return pickle.loads(parts[0], buffers=parts[1:])

    def set_mark(self, number: int) -> None:
        """A number that the other side can still read after this one has died."""
        os.pwrite(self._descriptor, _MARK.pack(number), 0)

    def mark(self) -> int:
        return _MARK.unpack(os.pread(self._descriptor, _MARK.size, 0))[0]

    def close(self) -> None:
        self.pipe.close()
        os.close(self._descriptor)


def _transfer(call: Callable[..., int], descriptor: int, part: memoryview, offset: int) -> int:
    while len(part):
        moved = call(descriptor, [part], offset)
        if not moved:
            raise EOFError
        part, offset = part[moved:], offset + moved
    return offset
