"""Writes a WebDataset tar as a run of blocks that can each be fetched, checked and inflated alone."""

import hashlib
import struct
import tarfile
import zlib
from dataclasses import dataclass
from typing import IO

import numpy as np

from scenebox.shards.index import BLOCK

FORMAT_VERSION = 1
TAR_UNIT = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * TAR_UNIT)


@dataclass(frozen=True)
class WrittenShard:
    sha256: str
    size: int
    samples: int
    block_table: bytes


class ShardWriter:
    """Holds one block in memory at a time. The same samples always give the same bytes."""

    def __init__(self, file: IO[bytes], gzip: bool, block_bytes: int) -> None:
        self._file, self._gzip, self._block_bytes = file, gzip, block_bytes
        self._digest = hashlib.sha256()
        self._offset = self._tar_crc = self._tar_length = 0
        self._blocks: list[tuple[int, int, int, int, int, bytes]] = []
        self._start_block()
        if gzip:
            self._write(GZIP_HEADER)

    def add(self, key: str, extension: str, media: bytes, document: bytes) -> None:
        if "." in key:
            raise ValueError(f"WebDataset would cut the key {key!r} at its dot.")
        if dense := dense_part(media, extension):
            media_start = len(self._block) + TAR_UNIT
            self._dense_parts.append(range(media_start + dense.start, media_start + dense.stop))
        self._block += tar_member(f"{key}.{extension}", media)
        self._block += tar_member(f"{key}.json", document)
        self._samples_in_block += 1
        if len(self._block) >= self._block_bytes:
            self._end_block()

    def finish(self) -> WrittenShard:
        if self._samples_in_block:
            self._end_block()
        self._write(self._as_stored(END_OF_TAR))
        if self._gzip:
            self._write(gzip_trailer(self._tar_crc, self._tar_length))
        table = np.array(self._blocks, BLOCK)
        return WrittenShard(self._digest.hexdigest(), self._offset, int(table["samples"].sum()), table.tobytes())

    def _start_block(self) -> None:
        self._block = bytearray()
        self._dense_parts: list[range] = []
        self._samples_in_block = 0

    def _end_block(self) -> None:
        stored = self._as_stored(self._block)
        digest = hashlib.sha256(stored).digest()
        self._blocks.append((0, self._samples_in_block, self._offset, len(stored), len(self._block), digest))
        self._write(stored)
        self._start_block()

    def _as_stored(self, tar: bytes | bytearray) -> bytes | bytearray:
        if not self._gzip:
            return tar
        self._tar_crc = zlib.crc32(tar, self._tar_crc)
        self._tar_length += len(tar)
        return deflate_block(tar, self._dense_parts)

    def _write(self, data: bytes | bytearray) -> None:
        self._file.write(data)
        self._digest.update(data)
        self._offset += len(data)


def tar_member(name: str, data: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return b"".join([header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % TAR_UNIT)])


GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
LAST_DEFLATE_BLOCK = b"\x03\x00"
_HISTORY_BYTES = 2**zlib.MAX_WBITS
_LONGEST_STORED = 2**16 - 1
_SHORTEST_STORED = 1_024
_COMPRESSED = ("jpg", "png", "webp", "gif", "mp4", "mov", "mkv", "webm", "laz")
_START_OF_SCAN = b"\xff\xda"


def dense_part(media: bytes, extension: str) -> range:
    """The bytes that are compressed already. The tables before a JPEG's scan repeat from file to file."""
    start = max(0, media.find(_START_OF_SCAN)) if extension == "jpg" else 0
    is_dense = extension in _COMPRESSED and len(media) - start >= _SHORTEST_STORED
    return range(start, len(media)) if is_dense else range(0)


def deflate_block(tar: bytes | bytearray, dense_parts: list[range]) -> bytes:
    """Dense parts are stored as they are: that loses 1% and inflates three times as fast.

    zlib cannot be told to skip bytes, so each stretch between them gets a new compressor that knows the history.
    """
    view, pieces, done = memoryview(tar), [], 0
    for dense in [*dense_parts, range(len(tar), len(tar))]:
        compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=view[max(0, done - _HISTORY_BYTES) : done])
        pieces += [compressor.compress(view[done : dense.start]), compressor.flush(zlib.Z_SYNC_FLUSH)]
        for start in range(dense.start, dense.stop, _LONGEST_STORED):
            length = min(_LONGEST_STORED, dense.stop - start)
            pieces += [struct.pack("<BHH", 0, length, length ^ 0xFFFF), bytes(view[start : start + length])]
        done = dense.stop
    return b"".join(pieces)


def gzip_trailer(crc: int, length: int) -> bytes:
    return LAST_DEFLATE_BLOCK + struct.pack("<II", crc, length % 2**32)
