"""What the object stores share: which keys are safe to use, and reading by ranges."""

import io
import os
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any

from curation.storage.base import Entry, OutOfBounds, Skipped, Storage, is_hidden
from curation.storage.credentials import Credentials
from curation.storage.uris import contains, has_dot_parts, resolve_dot_parts, tidied, unusable_because


class Bucket(Storage):
    """An object's *name* is its key with the root's prefix before it."""

    def __init__(self, root: str, excluded: Sequence[str], login: Credentials, version_id: str = "") -> None:
        super().__init__(root, excluded)
        self._login, self._version_id = login, version_id
        self._prefix = ""

    @abstractmethod
    def _objects(self, prefix: str, after: str) -> Iterable[Entry]:
        """By name, in byte order."""

    @abstractmethod
    def _download(self, key: str, max_bytes: int | None, write: Callable[[bytes], object]) -> Entry: ...

    @abstractmethod
    def _read_range(self, key: str, start: int, length: int) -> bytes: ...

    def list(self, prefix: str = "", after: str = "") -> Iterator[Entry | Skipped]:
        for entry in self._objects(self._prefix + prefix, after and self._prefix + after):
            key = entry.key[len(self._prefix) :]
            if reason := self._unusable_because(key):
                yield Skipped(key, f"Cannot use this object: {reason}.")
            elif self._is_data(key, prefix):
                yield entry._replace(key=key)

    def read(self, key: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        content = io.BytesIO()
        entry = self._download(key, max_bytes, content.write)
        return content.getvalue(), entry

    def fetch(self, key: str, max_bytes: int | None = None) -> tuple[IO[bytes], Entry]:
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            entry = self._download(key, max_bytes, file.write)
            file.seek(0)
            on_failure.pop_all()
            return file, entry

    def open(self, key: str) -> IO[bytes]:
        ranges = _Ranges(lambda start, length: self._read_range(key, start, length), self.stat(key).size)
        return io.BufferedReader(ranges, 2**20)

    def at_version(self, version_id: str) -> Storage:
        return type(self)(self.root, self._excluded, self._login, version_id)

    def _unusable_because(self, key: str) -> str | None:
        """A key with `..` is read only if it stays in the source even where a server or proxy resolves it."""
        if has_dot_parts(key.replace("\\", "/")):
            spellings = [self.uri(key), self.uri(key.replace("//", "/_/")), tidied(self.uri(key))]
            readings = map(resolve_dot_parts, spellings)
            if not all(contains(self.root, uri) and not self._is_excluded(uri) for uri in readings):
                return "its key has a '..' part that leads out of the source"
        return unusable_because(self.uri(key))

    def _is_excluded(self, uri: str) -> bool:
        return bool(self._excluded) and super()._is_excluded(tidied(uri))

    def _is_data(self, key: str, prefix: str) -> bool:
        parts = key[len(prefix) :].split("/")
        return parts[-1] != "" and not any(map(is_hidden, parts)) and not self._is_excluded(self.uri(key))

    def _name_of(self, key: str) -> str:
        if reason := self._unusable_because(key):
            raise OutOfBounds(f"{self.uri(key)} is not read: {reason}.")
        if self._is_excluded(self.uri(key)):
            raise OutOfBounds(f"{self.uri(key)} is among SceneBox's own files, so it is not read.")
        return self._prefix + key


def fingerprint(size: int, etag: str) -> str:
    return f"{size}-" + etag.strip('"')


class _Ranges(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        """The inherited one would make a request for every 8 KB."""
        return self._next(self._size)

    def _next(self, most: int) -> bytes:
        length = min(most, self._size - self._position)
        data = self._read(self._position, length) if length > 0 else b""
        self._position += len(data)
        return data
