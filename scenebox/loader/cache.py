"""A disk cache of blocks, named by their digests, so that any ranks and sets can share one folder."""

import fcntl
import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scenebox.errors import InvalidInput, SceneBoxWarning

_FOLDER = "scenebox-blocks-1"
_USAGE_DIGITS = 20
_FILL_AFTER_EVICTION = 0.9


class BlockCache:
    """Never trusted and never needed: each hit is checked, and a block that cannot be written is not kept.

    Writers take turns on the file `usage`, which holds the total size. It is raised before a block is written,
    so a writer that is killed leaves it too high, never too low, and the next eviction counts afresh.
    """

    def __init__(self, folder: str | os.PathLike[str], limit: int | None) -> None:
        self._folder = Path(folder).expanduser() / _FOLDER
        self._limit = limit
        self._has_warned = False
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._write(None, b"")  # The limit may be lower than the one that filled the folder.
        except (NotADirectoryError, FileExistsError):
            raise InvalidInput(f"cache_dir {folder} is not a folder.") from None
        except OSError as error:
            self._warn(error)

    def get(self, digest: bytes) -> bytes | None:
        path = self._path(digest)
        try:
            data = path.read_bytes()
        except OSError:
            return None
        is_sound = hashlib.sha256(data).digest() == digest
        with suppress(OSError):
            os.utime(path) if is_sound else path.unlink()
        return data if is_sound else None

    def put(self, digest: bytes, data: bytes | memoryview) -> None:
        if self._limit is None or len(data) + _USAGE_DIGITS <= self._limit:
            try:
                self._write(self._path(digest), data)
            except OSError as error:
                self._warn(error)

    def _write(self, path: Path | None, data: bytes | memoryview) -> None:
        with self._turn() as usage_file:
            if path and path.exists():
                return
            recorded = os.pread(usage_file, _USAGE_DIGITS, 0)
            usage = int(recorded) if recorded.isdigit() else self._evict_down_to(float("inf"))
            if self._limit is not None and usage + len(data) > self._limit:
                usage = self._evict_down_to(self._limit * _FILL_AFTER_EVICTION - len(data))
            os.pwrite(usage_file, b"%0*d" % (_USAGE_DIGITS, usage + len(data)), 0)
            partial = self._folder / "partial"
            try:
                if path:
                    path.parent.mkdir(exist_ok=True)
                    partial.write_bytes(data)
                    partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _evict_down_to(self, size: float) -> int:
        """Removes the blocks that were used longest ago, and returns the size of what is left."""
        files = []
        for path in self._folder.glob("??/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        usage = _USAGE_DIGITS + sum(length for _, length, _ in files)
        for _, length, path in sorted(files):
            if usage <= size:
                break
            path.unlink(missing_ok=True)
            usage -= length
        return usage

    @contextmanager
    def _turn(self) -> Iterator[int]:
        descriptor = os.open(self._folder / "usage", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            # Closing is not enough: a process forked meanwhile would keep the lock.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _path(self, digest: bytes) -> Path:
        return self._folder / digest[:1].hex() / digest.hex()

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"Cannot write to the cache in {self._folder} ({error.strerror}); streaming goes on without it."
            warnings.warn(message, SceneBoxWarning, stacklevel=1)
