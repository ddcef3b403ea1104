"""Caches media and blocks on disk under their digests, so that any ranks, sets and versions can share one folder.

An epoch reads each file once, so evicting the file that was used longest ago would remove just those that are needed
next. A set therefore evicts only files that were last used before its *horizon*, and once there are none, the cache
keeps what it has. The horizon starts as the time when the set first came, so a new set replaces an old one at once.
It moves on whenever the set has been refused two epochs' worth of bytes, so that files which have since fallen out
of use give way too.
"""

import hashlib
import math
import os
import random
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import BinaryIO

from scenebox.errors import InvalidInput, SceneBoxWarning
from scenebox.loader.file_locks import open_locked
from scenebox.shards.manifest import AnyManifest, Manifest

_SUBFOLDER = "scenebox-blocks-1"
_USAGE_DIGITS = 20
_SET_RECORD = struct.Struct("<8sqqd")
_MAX_SETS = 64
# In whichever order it is read, a set uses each of its cached files within two epochs.
_EPOCHS_BETWEEN_HORIZONS = 2
_PREFIXES = [f"{number:02x}" for number in range(256)]
# Digests spread files evenly over the subfolders, so an eviction lists only enough of those to see this many files.
_FILES_SAMPLED = 2_000
_SHARE_EVICTED = 0.1
_random = random.SystemRandom()  # The global generator belongs to the user, who may have seeded it.


@dataclass
class _SetRecord:
    """Says what one set may evict. Times are the file system's, in nanoseconds.

    Attributes:
        horizon: The set may evict the files that were last used before this time.
        next_horizon: The time of the first refusal that is being counted, or 0 if there has been none.
        epochs_refused: The bytes for which there was no room, as a multiple of the set's size.
    """

    horizon: int
    next_horizon: int = 0
    epochs_refused: float = 0


class _Usage:
    """The locked file `usage`, which has the cache's size as digits and then a record for each recent set.

    Released clients read and write only the digits.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        data = file.read()
        digits, records = data[:_USAGE_DIGITS], data[_USAGE_DIGITS:]
        self.is_sound = digits.isdigit() and len(digits) == _USAGE_DIGITS and not len(records) % _SET_RECORD.size
        self.size = int(digits) if self.is_sound else _USAGE_DIGITS
        entries = _SET_RECORD.iter_unpack(records) if self.is_sound else ()
        self.sets = {key: _SetRecord(*fields) for key, *fields in entries}

    @property
    def total(self) -> int:
        return self.size + len(self.sets) * _SET_RECORD.size

    def now(self) -> int:
        """Return the time by the clock that dates the cached files, which may be another machine's."""
        self.save()
        return os.fstat(self._file.fileno()).st_mtime_ns

    def save(self) -> None:
        records = b"".join(_SET_RECORD.pack(key, *astuple(record)) for key, record in self.sets.items())
        self._file.seek(0)
        self._file.write(b"%0*d" % (_USAGE_DIGITS, self.size) + records)


class BlockCache:
    """A cache that is neither trusted nor needed: each hit is verified, and a failed write costs only a warning.

    Writers lock the file `usage`, which holds the total size. That is raised before a block is written, so a writer
    that is killed leaves it too high and never too low, and an eviction that notices counts afresh. Many threads may
    use one cache, and it can be pickled and forked.

    Args:
        folder: The user's `cache_dir`.
        limit: The most bytes that the cache may take.
        manifest: The manifest of the set that is read. All who pass none count as one set, the size of the cache.
    """

    def __init__(self, folder: str | os.PathLike[str], limit: int | None, manifest: AnyManifest | None = None) -> None:
        self._folder = Path(folder).expanduser() / _SUBFOLDER
        self._limit = math.inf if limit is None else limit
        self._set_key, self._set_bytes = _identify_set(manifest) if manifest else (bytes(8), self._limit)
        # Looking for files from before this horizon has found none, so it is not tried again.
        self._exhausted_horizon: int | None = None
        self._has_warned = False
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._lock_usage() as usage:
                self._partial_path.unlink(missing_ok=True)
                self._get_record(usage)
                # The limit may be lower than the one under which the folder was filled.
                while usage.total > self._limit and self._evict(usage, math.inf, usage.total - self._limit):
                    pass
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
        """Store verified blocks under their digests, as far as there is room or room can be made."""
        entries = [(self._block_path(digest), data) for digest, data in blocks]
        try:
            with self._lock_usage() as usage:
                for path, data in entries:
                    if not path.exists() and self._make_room(usage, len(data)):
                        usage.size += len(data)
                        usage.save()
                        self._write(path, data)
        except OSError as error:
            self._warn_once(error)

    @property
    def _partial_path(self) -> Path:
        """Return the file into which the holder of the lock writes a block before renaming it."""
        return self._folder / "partial"

    def _block_path(self, digest: bytes) -> Path:
        return self._folder / digest[:1].hex() / digest.hex()

    def _write(self, path: Path, data: bytes | memoryview) -> None:
        partial = self._partial_path
        try:
            path.parent.mkdir(exist_ok=True)
            partial.write_bytes(data)
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def _get_record(self, usage: _Usage) -> _SetRecord:
        """Return this set's record, and make it the most recent one."""
        record = usage.sets.pop(self._set_key, None) or _SetRecord(horizon=usage.now())
        usage.sets[self._set_key] = record
        if len(usage.sets) > _MAX_SETS:
            del usage.sets[next(iter(usage.sets))]
        return record

    def _make_room(self, usage: _Usage, size: int) -> bool:
        """Evict what this set may until `size` more bytes fit, and return whether they do."""
        record = self._get_record(usage)
        if usage.total - usage.size + _USAGE_DIGITS + size > self._limit:
            return False
        while (excess := usage.total + size - self._limit) > 0:
            if record.horizon == self._exhausted_horizon or not self._evict(usage, record.horizon, excess):
                self._exhausted_horizon = record.horizon
                self._count_refusal(usage, record, size)
                return False
        return True

    def _count_refusal(self, usage: _Usage, record: _SetRecord, size: int) -> None:
        record.next_horizon = record.next_horizon or usage.now()
        record.epochs_refused += size / self._set_bytes
        if record.epochs_refused >= _EPOCHS_BETWEEN_HORIZONS:
            usage.sets[self._set_key] = _SetRecord(horizon=record.next_horizon)

    def _evict(self, usage: _Usage, horizon: float, min_bytes: float) -> bool:
        """Delete the oldest files of a sample that were last used before the horizon. Return whether room was made."""
        size_before = usage.size
        files, share_seen = self._list_files(_FILES_SAMPLED)
        sample_bytes = sum(size for _, size, _ in files)
        if share_seen == 1:
            usage.size = _USAGE_DIGITS + sample_bytes
        elif sample_bytes < usage.size * share_seen / 2:  # Somebody has deleted files by hand.
            usage.size = self._count_bytes()
        goal = size_before - max(min_bytes * share_seen, sample_bytes * _SHARE_EVICTED)
        size_counted = usage.size
        for used_at, size, path in sorted(files):
            if usage.size <= goal or used_at >= horizon:
                break
            with suppress(OSError):  # Windows deletes no file that is being read.
                os.unlink(path)
                usage.size -= size
        if usage.size < size_counted:
            # A set that has lost its files gets them back after one epoch of refusals, if nobody else uses the room.
            for key in usage.sets.keys() - {self._set_key}:
                usage.sets[key] = _SetRecord(usage.sets[key].horizon, epochs_refused=_EPOCHS_BETWEEN_HORIZONS - 1)
        return usage.size < size_before

    def _list_files(self, min_count: int) -> tuple[list[tuple[int, int, str]], float]:
        """Return the last use, size and path of the files in some subfolders, and which share of all those are."""
        files: list[tuple[int, int, str]] = []
        for seen, prefix in enumerate(_random.sample(_PREFIXES, len(_PREFIXES))):
            if len(files) >= min_count:
                return files, seen / len(_PREFIXES)
            files += self._scan(prefix)
        return files, 1

    def _count_bytes(self) -> int:
        return _USAGE_DIGITS + sum(size for prefix in _PREFIXES for _, size, _ in self._scan(prefix))

    def _scan(self, prefix: str) -> Iterator[tuple[int, int, str]]:
        with suppress(FileNotFoundError), os.scandir(self._folder / prefix) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield status.st_mtime_ns, status.st_size, entry.path

    @contextmanager
    def _lock_usage(self) -> Iterator[_Usage]:
        """Lock out all other writers, and yield the usage, which is saved afterwards."""
        with open_locked(self._folder / "usage") as file:
            usage = _Usage(file)
            if not usage.is_sound:
                file.truncate(0)
                usage.size = self._count_bytes()
            yield usage
            usage.save()

    def _warn_once(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"Cannot write to the cache in {self._folder} ({error.strerror}); streaming goes on without it."
            warnings.warn(message, SceneBoxWarning, stacklevel=1)


def _identify_set(manifest: AnyManifest) -> tuple[bytes, float]:
    """Return a key that follows from the set's content, and about how many bytes an epoch of it reads."""
    if isinstance(manifest, Manifest):
        names, size = [manifest.index.name], sum(shard.size for shard in manifest.shards)
    else:
        names, size = [part.name for part in manifest.parts], sum(part.bytes for part in manifest.parts)
    return hashlib.sha256(" ".join(names).encode()).digest()[:8], max(1, size)
