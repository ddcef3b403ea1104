"""Caches media and blocks on disk under their digests, so that any ranks, sets and versions can share one folder."""

import fcntl
import hashlib
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scenebox.errors import InvalidInput, SceneBoxWarning

_SUBFOLDER = "scenebox-blocks-1"
_USAGE_DIGITS = 20
_FILL_AFTER_EVICTION = 0.9


class BlockCache:
    """A cache that is neither trusted nor needed: each hit is verified, and a failed write costs only a warning.

    Writers lock the file `usage`, which holds the total size. That is raised before a block is written, so a writer
    that is killed leaves it too high and never too low, and the next eviction counts afresh.
    """

    def __init__(self, folder: str | os.PathLike[str], limit: int | None) -> None:
        self._folder = Path(folder).expanduser() / _SUBFOLDER
        self._limit = limit
        self._has_warned = False
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # The limit may be lower than the one under which the folder was filled.
            with self._lock_usage_file() as usage_file:
                self._reserve(usage_file, 0)
                self._partial_path.unlink(missing_ok=True)
        except (NotADirectoryError, FileExistsError):
            raise InvalidInput(f"cache_dir {folder} is not a folder.") from None
        except OSError as error:
            self._warn_once(error)

    def get(self, digest: bytes) -> bytes | None:
        """Return the block with this SHA-256, or None if it is absent. A damaged one is deleted."""
        path = self._block_path(digest)
        try:
            data = path.read_bytes()
        except OSError:
            return None
        if hashlib.sha256(data).digest() != digest:
            with suppress(OSError):
                path.unlink()
            return None
        with suppress(OSError):
            os.utime(path)  # Eviction goes by the modification time.
        return data

    def put(self, blocks: Iterable[tuple[bytes, bytes | memoryview]]) -> None:
        """Store verified blocks under their digests, and evict others if the limit requires it."""
        try:
            with self._lock_usage_file() as usage_file:
                for digest, data in blocks:
                    if self._limit is None or len(data) + _USAGE_DIGITS <= self._limit:
                        self._write(usage_file, self._block_path(digest), data)
        except OSError as error:
            self._warn_once(error)

    @property
    def _partial_path(self) -> Path:
        """Return the file into which the holder of the lock writes a block before renaming it."""
        return self._folder / "partial"

    def _block_path(self, digest: bytes) -> Path:
        return self._folder / digest[:1].hex() / digest.hex()

    def _write(self, usage_file: int, path: Path, data: bytes | memoryview) -> None:
        if path.exists():
            return
        self._reserve(usage_file, len(data))
        partial = self._partial_path
        try:
            path.parent.mkdir(exist_ok=True)
            partial.write_bytes(data)
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def _reserve(self, usage_file: int, size: int) -> None:
        """Make room for `size` more bytes, and add them to the recorded usage."""
        recorded = os.pread(usage_file, _USAGE_DIGITS, 0)
        # If the record is absent or damaged, an eviction without a limit counts the files.
        usage = int(recorded) if recorded.isdigit() else self._evict_down_to(math.inf)
        if self._limit is not None and usage + size > self._limit:
            usage = self._evict_down_to(self._limit * _FILL_AFTER_EVICTION - size)
        os.pwrite(usage_file, b"%0*d" % (_USAGE_DIGITS, usage + size), 0)

    def _evict_down_to(self, max_bytes: float) -> int:
        """Delete the least recently used blocks, and return the size of what is left."""
        files = []
        for path in self._folder.glob("??/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        usage = _USAGE_DIGITS + sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if usage <= max_bytes:
                break
            path.unlink(missing_ok=True)
            usage -= size
        return usage

    @contextmanager
    def _lock_usage_file(self) -> Iterator[int]:
        """Lock out all other writers, and yield the descriptor of the file `usage`."""
        descriptor = os.open(self._folder / "usage", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            # Closing is not enough, because a process that was forked meanwhile would keep the lock.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _warn_once(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"Cannot write to the cache in {self._folder} ({error.strerror}); streaming goes on without it."
            warnings.warn(message, SceneBoxWarning, stacklevel=1)
