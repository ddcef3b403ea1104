"""Locks a file against other threads and processes, on any operating system."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

_POLL_SECONDS = 0.001
# Threads queue here, so that only one in each process polls a file. A forked child must not use its parent's locks.
_thread_locks: dict[tuple[int, str], threading.Lock] = {}


@contextmanager
def open_locked(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield the file for unbuffered reading and writing, once nobody else has it. It is made if it does not exist.

    On Unix the lock is `flock` on the file itself, as released clients take it. It ends when its holder is killed.
    """
    import filelock  # Importing it takes as long as a first batch, and most loaders lock nothing.

    with ExitStack() as stack:
        stack.enter_context(_thread_locks.setdefault((os.getpid(), os.fspath(path)), threading.Lock()))
        file = stack.enter_context(open(path, "r+b", buffering=0, opener=_open_or_create))
        try:
            filelock.lock_descriptor(file.fileno(), poll_interval=_POLL_SECONDS)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            # This system or file system has no locks, so a second file serves as one.
            stack.enter_context(filelock.SoftFileLock(f"{os.fspath(path)}.lock").acquire(poll_interval=_POLL_SECONDS))
        else:
            # Closing is not enough, because a process that was forked meanwhile would keep the lock.
            stack.callback(filelock.unlock_descriptor, file.fileno())
        yield file


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)
