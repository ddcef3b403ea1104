"""The base of the object stores, which decides what keys are safe to use and reads objects by ranges."""

import functools
import io
import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO, Any, TypeVar

from curation.storage.base import Entry, Listing, OutOfBounds, Skipped, Storage, is_hidden
from curation.storage.credentials import Credentials
from curation.storage.uris import collapse_slashes, contains, get_unusable_reason, has_dot_parts, resolve_dot_parts
from scenebox.errors import InvalidInput, Unavailable

_Result = TypeVar("_Result")
_MAX_TRANSFERS = 3


class BrokenTransfer(Unavailable):
    """An answer broke off in its body, where the SDKs' own retries do not reach."""


class Bucket(Storage):
    """Stores files as objects under a prefix. An object's *name* is that prefix followed by the file's key."""

    def __init__(self, root: str, excluded: Sequence[str], credentials: Credentials, version_id: str = "") -> None:
        super().__init__(root, excluded)
        self._credentials, self._version_id = credentials, version_id
        self._prefix = ""

    @abstractmethod
    def _list_objects(self, prefix: str, after: str) -> Iterable[Entry]:
        """Yield the objects in the byte order of their names, from `after` or from earlier.

        Arguments and entries hold names, not keys.
        """

    @abstractmethod
    def _list_page(self, prefix: str, cursor: str, limit: int) -> tuple[Sequence[Entry], str]:
        """Return a page of the objects and common prefixes up to the next slash, by name, and the next cursor."""

    @abstractmethod
    def _download(self, key: str, max_bytes: int | None, write: Callable[[bytes], object]) -> Entry:
        """Pass an object's content to `write` piece by piece, and return its entry."""

    @abstractmethod
    def _read_range(self, key: str, start: int, length: int) -> bytes: ...

    def list(self, prefix: str = "", after: str = "", everything: bool = False) -> Iterator[Entry | Skipped]:
        for entry in self._list_in_order(self._prefix + prefix, self._prefix + after if after else ""):
            key = entry.key[len(self._prefix) :]
            if reason := self._get_unusable_reason(key):
                yield Skipped(key, f"Cannot use this object: {reason}.")
            elif key.endswith("/") or not key or self._is_excluded(self.uri(key)):
                continue
            elif not any(map(is_hidden, key[len(prefix) :].split("/"))):
                yield entry._replace(key=key)
            elif everything:
                yield Skipped(key, "It is hidden.", is_hidden=True)

    def list_folder(self, prefix: str, cursor: str, limit: int) -> Listing:
        entries, cursor = self._list_page(self._prefix + prefix, cursor, limit)
        listing = Listing([], cursor)
        for entry in sorted(entries):
            key = entry.key[len(self._prefix) :]
            name = key[len(prefix) :].rstrip("/")
            if reason := self._get_unusable_reason(key):
                listing.items.append(Skipped(key, f"Cannot use this object: {reason}."))
            elif name and not is_hidden(name) and not self._is_excluded(self.uri(key)):
                listing.items.append(entry._replace(key=key))
        return listing

    def read(self, key: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        content = io.BytesIO()
        entry = self._download_into(content, key, max_bytes)
        return content.getvalue(), entry

    def fetch(self, key: str, max_bytes: int | None = None) -> tuple[IO[bytes], Entry]:
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            entry = self._download_into(file, key, max_bytes)
            file.seek(0)
            on_failure.pop_all()
            return file, entry

    def read_range(self, key: str, start: int, length: int) -> bytes:
        try:
            return _repeat_if_broken(self._read_range, key, start, length) if length else b""
        except (Unavailable, InvalidInput):
            if start >= self.stat(key).size:  # Services refuse a range that lies past the end.
                return b""
            raise

    def open(self, key: str) -> IO[bytes]:
        ranges = RangeReader(functools.partial(_repeat_if_broken, self._read_range, key), self.stat(key).size)
        return io.BufferedReader(ranges, 2**20)

    def at_version(self, version_id: str) -> Storage:
        return type(self)(self.root, self._excluded, self._credentials, version_id)

    def without_public_endpoint(self) -> Storage:
        return type(self)(self.root, self._excluded, replace(self._credentials, public_endpoint=""), self._version_id)

    def _list_in_order(self, prefix: str, after: str) -> Iterator[Entry]:
        """Yield the objects after `after`. Raise if they are out of order, since jobs would then pass over files."""
        previous = ""
        for entry in self._list_objects(prefix, after):
            if entry.key < previous:
                raise InvalidInput(
                    f"{self.root} is not listed in the order of its keys: {entry.key!r} came after {previous!r}. "
                    "Files could be passed over, so use a service or a kind of bucket that sorts its listings."
                )
            if entry.key > max(previous, after):
                yield entry
            previous = entry.key

    def _download_into(self, file: IO[bytes], key: str, max_bytes: int | None) -> Entry:
        def download() -> Entry:
            file.seek(0)
            file.truncate()
            return self._download(key, max_bytes, file.write)

        return _repeat_if_broken(download)

    def _get_unusable_reason(self, key: str) -> str | None:
        """Return why a key must not be used, or None if it may.

        A key with `..` is read only if it stays in the source, however a server or a proxy resolves it.
        """
        if has_dot_parts(key.replace("\\", "/")):
            spellings = [self.uri(key), self.uri(key.replace("//", "/_/")), collapse_slashes(self.uri(key))]
            resolved = map(resolve_dot_parts, spellings)
            if not all(contains(self.root, uri) and not self._is_excluded(uri) for uri in resolved):
                return "its key has a '..' part that leads out of the source"
        return get_unusable_reason(self.uri(key))

    def _is_excluded(self, uri: str) -> bool:
        return bool(self._excluded) and super()._is_excluded(collapse_slashes(uri))

    def _get_object_name(self, key: str) -> str:
        """Return the object's name for a key, or raise `OutOfBounds` if the key must not be used."""
        if reason := self._get_unusable_reason(key):
            raise OutOfBounds(f"{self.uri(key)} is not read: {reason}.")
        if self._is_excluded(self.uri(key)):
            raise OutOfBounds(f"{self.uri(key)} is among SceneBox's own files, so it is not read.")
        return self._prefix + key


def _repeat_if_broken(transfer: Callable[..., _Result], *arguments: Any) -> _Result:
    for _ in range(_MAX_TRANSFERS - 1):
        with suppress(BrokenTransfer):
            return transfer(*arguments)
    return transfer(*arguments)


def get_start_in_folder(folder: str, after: str) -> str:
    """Return a name from which a listing of one folder's own entries has all that lead past `after`, or "".

    That holds whether the service sorts folders with their slash or without it, and by UTF-8 or by UTF-16.
    """
    start = re.split(r"[^0-\ud7ff]", after[len(folder) :], maxsplit=1)[0] if after.startswith(folder) else ""
    return folder + start if start else ""


def make_fingerprint(size: int, etag: str) -> str:
    return f"{size}-" + etag.strip('"')


class RangeReader(io.RawIOBase):
    """Presents an object as a seekable file, with one ranged request for each read."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read_next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        """Read the rest with one request. The inherited method would make one for every 8 KB."""
        return self._read_next(self._size)

    def _read_next(self, max_bytes: int) -> bytes:
        length = min(max_bytes, self._size - self._position)
        data = self._read(self._position, length) if length > 0 else b""
        self._position += len(data)
        return data
