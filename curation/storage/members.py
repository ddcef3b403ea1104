"""Reads the files that lie inside a tar or Parquet file, by byte range.

A member's key is its container's key, a slash and its name. Where it lies is kept as its version id, because that
already goes wherever an original is read: with the asset, into snapshots, and along when the file moves.
"""

import functools
import io
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple, NoReturn

from curation.storage.base import Entry, Listing, Skipped, Storage, check_size_limit
from curation.storage.buckets import RangeReader
from scenebox.errors import InvalidInput, PermissionDenied

MEMBER_PREFIX = "member/1:"
"""This begins a member's version id, and holds the version of its form."""
_COPY_BYTES = 8 * 2**20
_SMALL_PAGE_BYTES = 4 * 2**20
_CHANGED = "The file that holds it has changed since it was indexed."
_large_page_lock = threading.Lock()


class Member(NamedTuple):
    """Says where a file's bytes lie in its container."""

    start: int
    length: int
    size: int
    """This is the file's own size. Unless there is a codec, the stored range is the file."""
    codec: str = ""
    """This is Arrow's name for the range's compression. Snappy's range is a run of blocks, without their length."""
    unpacked_length: int = 0
    offset: int = 0
    """This is where the file starts in the unpacked range."""
    depth: int = 1
    """This many of the last parts of a key are the member's name."""
    object_version: str = ""

    def __str__(self) -> str:
        return MEMBER_PREFIX + ":".join(map(str, self))

    @classmethod
    def parse(cls, version_id: str) -> "Member | None":
        """Return the member that a version id describes, or None if it is that of a file of its own."""
        if not version_id.startswith(MEMBER_PREFIX):
            return None
        start, length, size, codec, unpacked, offset, depth, version = version_id.split(":", 8)[1:]
        return cls(int(start), int(length), int(size), codec, int(unpacked), int(offset), int(depth), version)

    def get_container(self, key: str) -> str:
        """Return the container's key or URI, given the member's."""
        return key.rsplit("/", self.depth)[0]


def locate(source: Storage, version_id: str) -> Storage:
    """Return the storage from which the original with this version id is read under its key."""
    member = Member.parse(version_id)
    return _MemberStorage(source, member) if member else source


def get_object_version(version_id: str) -> str:
    """Return the bucket's own part of an original's version id."""
    member = Member.parse(version_id)
    return member.object_version if member else version_id


def get_file_uri(uri: str, version_id: str) -> str:
    """Return the address of the file that holds an original, which is its own unless it is a member."""
    member = Member.parse(version_id)
    return member.get_container(uri) if member else uri


class _MemberStorage(Storage):
    """Gives one member's bytes. Its fingerprint is its container's, which only `stat` spends a request on."""

    def __init__(self, source: Storage, member: Member) -> None:
        super().__init__(source.root, ())
        self._source, self._member = source, member

    def stat(self, key: str) -> Entry:
        return self._describe(key)._replace(fingerprint=self._source.stat(self._member.get_container(key)).fingerprint)

    def read(self, key: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        check_size_limit(self._member.size, max_bytes)
        return self.read_range(key, 0, self._member.size), self._describe(key)

    def read_range(self, key: str, start: int, length: int) -> bytes:
        member = self._member
        length = max(0, min(length, member.size - start))
        if member.codec:
            return self._unpack(key)[member.offset + start : member.offset + start + length]
        data = self._source.read_range(member.get_container(key), member.start + start, length)
        if len(data) < length:
            raise InvalidInput(_CHANGED)
        return data

    def open(self, key: str) -> IO[bytes]:
        if self._member.codec:
            return io.BytesIO(self.read(key)[0])
        return io.BufferedReader(RangeReader(functools.partial(self.read_range, key), self._member.size), 2**20)

    def fetch(self, key: str, max_bytes: int | None = None) -> tuple[IO[bytes], Entry]:
        check_size_limit(self._member.size, max_bytes)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(self.open(key), file, _COPY_BYTES)
            file.seek(0)
            on_failure.pop_all()
            return file, self._describe(key)

    def at_version(self, version_id: str) -> Storage:
        return _MemberStorage(self._source.at_version(version_id), self._member)

    def check(self) -> None:
        self._source.check()

    def list(self, prefix: str = "", after: str = "", everything: bool = False) -> Iterator[Entry | Skipped]:
        return self._source.list(prefix, after, everything)

    def list_folder(self, prefix: str, cursor: str, limit: int) -> Listing:
        return self._source.list_folder(prefix, cursor, limit)

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise PermissionDenied("A file inside another cannot be changed.")

    write = delete = discard_unfinished = _refuse

    def _describe(self, key: str) -> Entry:
        return Entry(key, self._member.size, "", str(self._member))

    def _unpack(self, key: str) -> bytes:
        member = self._member
        page = _Page(self._source, member.get_container(key), member)
        if member.codec == "snappy" and member.unpacked_length - member.size <= _SMALL_PAGE_BYTES:
            return page.read()
        # Other codecs unpack only a whole page, which is kept for the members that follow.
        page.fingerprint = self.stat(key).fingerprint
        if member.unpacked_length <= _SMALL_PAGE_BYTES:
            return _read_small_page(page)
        with _large_page_lock:  # Otherwise each thread would hold a copy.
            return _read_large_page(page)


class _Page:
    """A compressed range. Two are equal if they are the same bytes of the same file."""

    def __init__(self, source: Storage, key: str, member: Member) -> None:
        self._source, self._key, self._member = source, key, member
        self.fingerprint = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Page) and self._identify() == other._identify()

    def __hash__(self) -> int:
        return hash(self._identify())

    def read(self) -> bytes:
        member = self._member
        data = self._source.read_range(self._key, member.start, member.length)
        try:
            return decompress(data, member.codec, member.unpacked_length)
        except (OSError, ValueError):
            raise InvalidInput(_CHANGED) from None

    def _identify(self) -> tuple[str, str, int, int]:
        return self._source.uri(self._key), self.fingerprint, self._member.start, self._member.length


_read_small_page = functools.lru_cache(maxsize=16)(_Page.read)
_read_large_page = functools.lru_cache(maxsize=1)(_Page.read)


def decompress(data: bytes, codec: str, size: int) -> bytes:
    """Unpack a member's range, or raise `OSError` or `ValueError`."""
    import pyarrow

    if codec == "snappy":
        digits = [size >> shift & 0x7F | 0x80 for shift in range(0, max(1, size.bit_length()), 7)]
        data = bytes([*digits[:-1], digits[-1] & 0x7F]) + data
    return pyarrow.decompress(data, size, codec, asbytes=True)
