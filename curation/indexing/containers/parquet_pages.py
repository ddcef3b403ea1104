"""Finds where the values of a Parquet column lie in the file, which pyarrow does not tell.

pyarrow decodes the values. This module only walks the column's pages and looks for each value's bytes in them, so it
needs to know nothing of encodings, levels or nesting.
"""

import bisect
import hashlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from curation.storage.members import Member, decompress
from scenebox.errors import InvalidInput

MAX_PAGE_BYTES = 2**30
REWRITE_HINT = 'Write it again with pyarrow, with compression="none" and row_group_size=100.'
_CODECS = {"UNCOMPRESSED": "", "SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4_raw"}
_SNAPPY_BLOCK = 2**16
# These are the numbers of fields in Thrift's PageHeader and DataPageHeaderV2.
_UNPACKED_SIZE, _STORED_SIZE, _V2_HEADER = 2, 3, 8
_LEVEL_SIZES, _IS_COMPRESSED = (5, 6), 7


class _Page(NamedTuple):
    content: bytes
    codec: str
    cuts: list[tuple[int, int]]
    """Unpacking can start or stop at these pairs of a position in the content and one in the file."""


class ValueLocator:
    """Finds the values of one column of one row group. They must be asked for in the order of their rows."""

    def __init__(self, file: IO[bytes], column: Any) -> None:
        if column.compression not in _CODECS or "DELTA_BYTE_ARRAY" in column.encodings:
            raise InvalidInput(f"Its images are stored in a way that cannot be read by byte range. {REWRITE_HINT}")
        self._pages = _read_pages(file, column)
        self._page, self._position = _Page(b"", "", []), 0
        self._known: dict[bytes, Member] = {}

    def locate(self, value: bytes) -> Member:
        digest = hashlib.sha256(value).digest()
        if digest not in self._known:  # A dictionary holds a repeated value once, on a page that may be passed.
            self._known[digest] = self._search(value) if value else Member(0, 0, 0)
        return self._known[digest]

    def _search(self, value: bytes) -> Member:
        while (start := self._find_on_page(value)) < 0:
            self._page, self._position = _Page(b"", "", []), 0  # This frees the page before the next is read.
            page = next(self._pages, None)
            if page is None:
                raise InvalidInput(f"Its images cannot be found in its pages. {REWRITE_HINT}")
            self._page = page
        self._position = start + len(value)
        _, codec, cuts = self._page
        if not codec:
            return Member(cuts[0][1] + start, len(value), len(value))
        first = cuts[bisect.bisect_right(cuts, start, key=lambda cut: cut[0]) - 1]
        last = cuts[bisect.bisect_left(cuts, self._position, key=lambda cut: cut[0])]
        return Member(first[1], last[1] - first[1], len(value), codec, last[0] - first[0], start - first[0])

    def _find_on_page(self, value: bytes) -> int:
        content = self._page.content
        # The next value nearly always follows its four bytes of length, and a search for a long text is slow to start.
        if content.startswith(value, self._position + 4):
            return self._position + 4
        start = content.find(value, self._position)
        return start if start >= 0 else content.find(value)


def _read_pages(file: IO[bytes], column: Any) -> Iterator[_Page]:
    position = min(offset for offset in (column.dictionary_page_offset, column.data_page_offset) if offset)
    end = position + column.total_compressed_size
    while position < end:
        file.seek(position)
        header = _read_struct(file)
        if not all(0 <= header[size] <= MAX_PAGE_BYTES for size in (_UNPACKED_SIZE, _STORED_SIZE)):
            raise InvalidInput(f"A page of images may have at most {MAX_PAGE_BYTES:,} bytes. {REWRITE_HINT}")
        position = file.tell() + header[_STORED_SIZE]
        # In the second kind of page, the levels come first, and are not compressed.
        details = header.get(_V2_HEADER, {})
        levels = sum(details.get(size, 0) for size in _LEVEL_SIZES)
        codec = _CODECS[column.compression] if details.get(_IS_COMPRESSED, True) else ""
        if size := header[_UNPACKED_SIZE] - levels:
            file.seek(file.tell() + levels)
            yield _read_page(file, position, codec, size)


def _read_page(file: IO[bytes], end: int, codec: str, size: int) -> _Page:
    if codec == "snappy":
        _read_varint(file)
    start = file.tell()
    stored = file.read(max(0, end - start))
    content = decompress(stored, codec, size) if codec else stored
    cuts = _find_snappy_blocks(stored) if codec == "snappy" else [(0, 0)]
    return _Page(content, codec, [*((unpacked, start + offset) for unpacked, offset in cuts), (size, end)])


def _find_snappy_blocks(data: bytes) -> list[tuple[int, int]]:
    """Return the unpacked and the stored position of each block that refers to nothing before it.

    Snappy packs every 64 KB on their own, so one image can be had from a page that holds a hundred.
    """
    cuts = [(0, 0)]
    position = unpacked = 0
    while position < len(data):
        if unpacked and not unpacked % _SNAPPY_BLOCK:
            cuts.append((unpacked, position))
        kind, length = data[position] & 3, (data[position] >> 2) + 1
        if kind == 0:  # A literal, whose length takes further bytes if it is long.
            extra = max(0, length - 60)
            length = int.from_bytes(data[position + 1 : position + 1 + extra], "little") + 1 if extra else length
            position += 1 + extra + length
        else:  # A copy of earlier bytes.
            if kind == 1:
                length, distance, width = (length - 1 & 7) + 4, data[position] >> 5 << 8 | data[position + 1], 1
            else:
                width = 2 * kind - 2
                distance = int.from_bytes(data[position + 1 : position + 1 + width], "little")
            position += 1 + width
            while cuts[-1][0] > unpacked - distance:
                cuts.pop()
        unpacked += length
    return cuts


def _read_struct(file: IO[bytes]) -> dict[int, Any]:
    """Read a struct in Thrift's compact form, as far as page headers use it. Text is passed over."""
    fields: dict[int, Any] = {}
    number = 0
    while head := file.read(1)[0]:
        number = number + (head >> 4) if head >> 4 else _read_varint(file) >> 1
        match head & 15:
            case 1 | 2:
                fields[number] = head & 15 == 1
            case 4 | 5 | 6:
                zigzag = _read_varint(file)
                fields[number] = zigzag >> 1 ^ -(zigzag & 1)
            case 8:
                length = _read_varint(file)
                file.seek(file.tell() + length)
            case 12:
                fields[number] = _read_struct(file)
            case _:
                raise ValueError("a page's header has an unknown kind of field")
    return fields


def _read_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number in a page's header is too long")
