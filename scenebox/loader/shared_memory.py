"""Passes windows and batches between processes without copying them.

Each worker writes into a nameless file of its own, which all processes of the loader map. It is not in /dev/shm, so a
container's 64 MB there is no limit, and nothing is left if all its owners are killed.
"""

import io
import mmap
import os
import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import reduction
from typing import IO, Any, NamedTuple

import numpy as np

from scenebox.loader.buffers import BufferPool

_FIRST_FILE_BYTES = 64 * 2**20
# Anything smaller goes through the pipe, so that keeping a batch's labels does not keep its shared memory.
_MIN_SHARED_BYTES = 2**16
_HEADER_BYTES = _MIN_SHARED_BYTES

_fork_count = 0


class Region(NamedTuple):
    """A run of bytes in one worker's file."""

    worker_id: int
    offset: int
    size: int


class SharedValue(NamedTuple):
    """A pickled value, whose large arrays lie in regions. So does the pickle itself if it is large."""

    pickled: bytes | Region
    buffers: list[Region]


class SharedFile:
    """A file in memory that only grows. It can be handed to a process as that starts."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file or _create_file()
        self._mapping: mmap.mmap | None = None
        if file is None:
            self.grow(_FIRST_FILE_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        # Only on Windows does a temporary file have a name, and there a descriptor cannot be handed over.
        name = self._file.name
        return _reopen, (name if isinstance(name, str) else reduction.DupFd(self._file.fileno()),)

    @property
    def header(self) -> memoryview:
        """Return some integers that are no region's, and that can be read even after their writer has died."""
        return self.view(0, _HEADER_BYTES).cast("q")

    def view(self, offset: int, size: int) -> memoryview:
        mapping = self._mapping
        if mapping is None or len(mapping) < offset + size:
            mapping = self._mapping = mmap.mmap(self._file.fileno(), 0)
        return memoryview(mapping)[offset : offset + size]

    def grow(self, size: int) -> None:
        if self._file.seek(0, os.SEEK_END) < size:
            self._file.seek(2 * size)
            self._file.write(b"\0")

    def free_pages(self, offset: int, size: int) -> None:
        """Give the memory of these bytes back, where the system allows that. They then read as zeros."""
        if hasattr(mmap, "MADV_REMOVE"):
            with suppress(OSError), mmap.mmap(self._file.fileno(), 0) as mapping:
                mapping.madvise(mmap.MADV_REMOVE, offset, size)

    def close(self, in_use: list[Region]) -> None:
        """Close the file, and free all but these regions. Views, and children that were forked meanwhile, keep it."""
        start = 0
        for _, offset, size in [*sorted(in_use), (0, self._file.seek(0, os.SEEK_END), 0)]:
            self.free_pages(start, offset - start)
            start = offset + size + -size % mmap.PAGESIZE
        self._mapping = None
        self._file.close()


class SharedPool(BufferPool):
    """Allocates in a worker's own file, and lends regions to the training process until that returns them."""

    def __init__(self, file: SharedFile, worker_id: int, reduce: Callable[[Any], Any]) -> None:
        super().__init__()
        self._file = file
        self._worker_id = worker_id
        self._pickler_class = type("Pickler", (pickle.Pickler,), {"reducer_override": staticmethod(reduce)})
        self._end = _HEADER_BYTES
        self._lock = threading.Lock()
        self._offsets_by_address: dict[int, int] = {}
        self._lent: dict[int, tuple[np.ndarray, bool]] = {}

    def lend(self, data: np.ndarray, frees_pages: bool = False) -> Region:
        """Return a region with these bytes. They are copied, unless they came from `allocate`.

        With `frees_pages`, the region's memory goes back to the system when the region is returned.
        """
        offset = self._offsets_by_address.get(_get_address(data))
        if offset is None or offset in self._lent:
            copy = self.allocate(max(len(data), _MIN_SHARED_BYTES))[: len(data)]
            copy[:] = data
            return self.lend(copy, frees_pages)
        self._lent[offset] = data, frees_pages
        return Region(self._worker_id, offset, len(data))

    def take_back(self, offsets: list[int]) -> None:
        for offset in offsets:
            data, frees_pages = self._lent.pop(offset)
            if frees_pages:  # Nothing can allocate the region for as long as `data` refers to it.
                self._file.free_pages(offset, len(data))

    def share(self, value: Any) -> SharedValue:
        """Pickle a value for `Borrower.load`."""
        buffers: list[Region] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if is_large := len(raw := buffer.raw()) >= _MIN_SHARED_BYTES:
                buffers.append(self.lend(np.frombuffer(raw, np.uint8)))
            return not is_large

        stream = io.BytesIO()
        self._pickler_class(stream, protocol=5, buffer_callback=stays_in_pickle).dump(value)
        if stream.tell() < _MIN_SHARED_BYTES:
            return SharedValue(stream.getvalue(), buffers)
        return SharedValue(self.lend(np.frombuffer(stream.getbuffer(), np.uint8)), buffers)

    def _is_pooled(self, size: int) -> bool:
        return size >= _MIN_SHARED_BYTES

    def _create(self, capacity: int) -> memoryview:
        with self._lock:
            offset = self._end
            self._end += capacity
            self._file.grow(self._end)
            memory = self._file.view(offset, capacity)
        self._offsets_by_address[_get_address(np.frombuffer(memory, np.uint8))] = offset
        return memory


class _Loan:
    """Stands for one batch whose arrays are views of a worker's file."""

    def __init__(self) -> None:
        self.fork_count = _fork_count


class Borrower:
    """Reads what workers lend to the training process, and notes which regions they can have back.

    A batch's arrays are views of the regions. If `max_loans` batches are out already, because the user keeps many,
    the next are copied instead.
    """

    def __init__(self, files: list[SharedFile], max_loans: int) -> None:
        self._files = files
        self._max_loans = max_loans
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._in_use: dict[Region, _Loan] = {}
        self._returned: list[deque[int]] = [deque() for _ in files]

    def load(self, value: SharedValue) -> Any:
        loan = _Loan() if len(self._loans) < self._max_loans else None
        buffers = [self._borrow(region, loan) if loan else self._copy(region) for region in value.buffers]
        pickled = self._copy(value.pickled).data if isinstance(value.pickled, Region) else value.pickled
        return pickle.loads(pickled, buffers=buffers)

    def give_back(self, region: Region) -> None:
        """Note that a region is free. This takes no lock, because the garbage collector may call it anywhere."""
        self._returned[region.worker_id].append(region.offset)

    def take_returned(self, worker_id: int) -> list[int]:
        """Return the offsets of the worker's regions that have been given back since the last call."""
        returned = self._returned[worker_id]
        return [returned.popleft() for _ in range(len(returned))]

    def close(self) -> None:
        in_use = list(self._in_use)
        for worker_id, file in enumerate(self._files):
            file.close([region for region in in_use if region.worker_id == worker_id])
        self._files.clear()

    def _borrow(self, region: Region, loan: _Loan) -> np.ndarray:
        owner = view_region(self._files, region)
        self._loans.add(loan)
        self._in_use[region] = loan
        weakref.finalize(owner, self._end_loan, region).atexit = False
        return owner

    def _end_loan(self, region: Region) -> None:
        # A child that was forked meanwhile may still read the region, so then it is never reused.
        if self._in_use[region].fork_count == _fork_count:
            del self._in_use[region]
            self.give_back(region)

    def _copy(self, region: Region) -> np.ndarray:
        copy = view_region(self._files, region).copy()
        self.give_back(region)
        return copy


def view_region(files: list[SharedFile], region: Region) -> np.ndarray:
    return np.frombuffer(files[region.worker_id].view(region.offset, region.size), np.uint8)


def _get_address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _create_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("scenebox"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0, prefix="scenebox-")


def _reopen(name_or_descriptor: Any) -> SharedFile:
    if isinstance(name_or_descriptor, str):
        descriptor = os.open(name_or_descriptor, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
    else:
        descriptor = name_or_descriptor.detach()
    return SharedFile(open(descriptor, "r+b", buffering=0))


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)
