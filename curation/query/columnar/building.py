"""Converts frozen content for the cache in parts, a few seconds' worth in each request."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from curation.core.slots import pause_between_polls

Part = TypeVar("Part")
_BUILD_SECONDS = 4.0
_LOCK_POLL_SECONDS = 0.05


def build_parts(
    folder: Path, load_parts: Callable[[], list[Part]], build_next: Callable[[list[Part]], Part | None]
) -> list[Part]:
    """Add to a folder's parts until the time is up, and return all that it has then.

    `build_next` runs under the folder's lock. It stores the part that follows the given ones, or returns None if they
    are complete. Unless another process holds the lock, at least one part is built, so that retries get there.
    """
    deadline = time.monotonic() + _BUILD_SECONDS
    with _try_lock(folder, deadline) as is_locked:
        parts = load_parts()
        while is_locked and (part := build_next(parts)) is not None:
            parts.append(part)
            if time.monotonic() > deadline:
                break
    return parts


@contextmanager
def _try_lock(folder: Path, deadline: float) -> Iterator[bool]:
    """Create the folder and wait for its lock until the deadline. Yield whether the lock was taken."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.utime(folder)
    descriptor = os.open(folder, os.O_RDONLY)

    def lock() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    try:
        while not (is_locked := lock()) and time.monotonic() < deadline:
            pause_between_polls(_LOCK_POLL_SECONDS)
        yield is_locked
    finally:
        os.close(descriptor)
