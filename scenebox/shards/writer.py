"""Writes a shard: a WebDataset tar made of blocks that can each be fetched, checked and inflated alone.

A compressed shard is still one ordinary gzip stream, which stock tools can read.
"""

import hashlib
import struct
import tarfile
import zlib
from dataclasses import dataclass
from typing import IO

import numpy as np

from scenebox.shards.index import BLOCK_DTYPE

FORMAT_VERSION = 1
TAR_UNIT = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * TAR_UNIT)
LAST_DEFLATE_BLOCK = b"\x03\x00"

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_DEFLATE_HISTORY_BYTES = 2**zlib.MAX_WBITS
# Deflate can hold bytes uncompressed, in "stored" blocks of a limited size.
_MAX_STORED_BYTES = 2**16 - 1
_MIN_STORED_BYTES = 1_024
_COMPRESSED_FORMATS = ("jpg", "png", "webp", "gif", "heic", "avif", "jp2", "mp4", "mov", "mkv", "webm", "laz")
_JPEG_START_OF_SCAN = b"\xff\xda"


@dataclass(frozen=True)
class WrittenShard:
    """Describes a finished shard. `block_table` is its part of the block index."""

    sha256: str
    size: int
    samples: int
    block_table: bytes


class ShardWriter:
    """Writes one shard with one block in memory at a time. The same samples always give the same bytes."""

    def __init__(self, file: IO[bytes], gzip: bool, block_bytes: int) -> None:
        self._file = file
        self._gzip = gzip
        self._block_bytes = block_bytes
        self._digest = hashlib.sha256()
        self._offset = 0
        self._tar_crc = 0
        self._tar_length = 0
        self._block_records: list[tuple[int, int, int, int, int, bytes]] = []
        self._start_block()
        if gzip:
            self._write(_GZIP_HEADER)

    def add(self, key: str, extension: str, media: bytes, document: bytes) -> None:
        """Append one sample, as the tar members `KEY.EXTENSION` and `KEY.json`."""
        if "." in key:
            raise ValueError(f"WebDataset would cut the key {key!r} at its dot.")
        if span := _incompressible_span(media, extension):
            media_start = len(self._block) + TAR_UNIT
            self._incompressible_spans.append(range(media_start + span.start, media_start + span.stop))
        self._block += tar_member(f"{key}.{extension}", media)
        self._block += tar_member(f"{key}.json", document)
        self._samples_in_block += 1
        if len(self._block) >= self._block_bytes:
            self._end_block()

    def finish(self) -> WrittenShard:
        """Write the last block and the end of the tar. The file is left open."""
        if self._samples_in_block:
            self._end_block()
        self._write(self._encode(END_OF_TAR))
        if self._gzip:
            self._write(LAST_DEFLATE_BLOCK + struct.pack("<II", self._tar_crc, self._tar_length % 2**32))
        table = np.array(self._block_records, BLOCK_DTYPE)
        return WrittenShard(self._digest.hexdigest(), self._offset, int(table["samples"].sum()), table.tobytes())

    def _start_block(self) -> None:
        self._block = bytearray()
        self._incompressible_spans: list[range] = []
        self._samples_in_block = 0

    def _end_block(self) -> None:
        encoded = self._encode(self._block)
        digest = hashlib.sha256(encoded).digest()
        # The shard's number is left at 0 here, and is filled in by `encode_index`.
        self._block_records.append((0, self._samples_in_block, self._offset, len(encoded), len(self._block), digest))
        self._write(encoded)
        self._start_block()

    def _encode(self, tar: bytes | bytearray) -> bytes | bytearray:
        """Return the next part of the tar as it goes into the file, and count it for the gzip trailer."""
        if not self._gzip:
            return tar
        self._tar_crc = zlib.crc32(tar, self._tar_crc)
        self._tar_length += len(tar)
        return _deflate_block(tar, self._incompressible_spans)

    def _write(self, data: bytes | bytearray) -> None:
        self._file.write(data)
        self._digest.update(data)
        self._offset += len(data)


def tar_member(name: str, data: bytes) -> bytes:
    """Return a tar member's header, data and padding. The header holds no time or owner."""
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return b"".join([header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % TAR_UNIT)])


def _incompressible_span(media: bytes, extension: str) -> range:
    """Return the offsets of the media's bytes that are compressed already. The range may be empty."""
    # The tables before a JPEG's scan repeat from file to file, so they are worth compressing.
    start = max(0, media.find(_JPEG_START_OF_SCAN)) if extension == "jpg" else 0
    if extension in _COMPRESSED_FORMATS and len(media) - start >= _MIN_STORED_BYTES:
        return range(start, len(media))
    return range(0)


def _deflate_block(tar: bytes | bytearray, incompressible_spans: list[range]) -> bytes:
    """Deflate a block, but store the given spans as they are, which loses 1% and inflates three times as fast."""
    view = memoryview(tar)
    parts = []
    offset = 0
    empty_span_at_end = range(len(tar), len(tar))
    for span in [*incompressible_spans, empty_span_at_end]:
        # zlib cannot be told to skip bytes, so each gap between spans gets a new compressor that knows the history.
        history = view[max(0, offset - _DEFLATE_HISTORY_BYTES) : offset]
        compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=history)
        parts += [compressor.compress(view[offset : span.start]), compressor.flush(zlib.Z_SYNC_FLUSH)]
        for start in range(span.start, span.stop, _MAX_STORED_BYTES):
            length = min(_MAX_STORED_BYTES, span.stop - start)
            stored_header = struct.pack("<BHH", 0, length, length ^ 0xFFFF)
            parts += [stored_header, bytes(view[start : start + length])]
        offset = span.stop
    return b"".join(parts)
