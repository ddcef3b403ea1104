"""Writes a WebDataset tar as a run of blocks that can each be fetched, checked and inflated alone."""

import hashlib
import tarfile
import zlib
from dataclasses import dataclass
from typing import IO

import numpy as np

from scenebox.shards.index import BLOCK

FORMAT_VERSION = 1
TAR_UNIT = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * TAR_UNIT)
_GZIP_LEVEL = 6
_GZIP_WINDOW_BITS = 31


@dataclass(frozen=True)
class WrittenShard:
    sha256: str
    size: int
    samples: int
    block_table: bytes


class ShardWriter:
    """Holds one block in memory at a time. The same samples always give the same bytes."""

    def __init__(self, file: IO[bytes], gzip: bool, block_bytes: int) -> None:
        self._file = file
        self._block_bytes = block_bytes
        self._compressor = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_WINDOW_BITS) if gzip else None
        self._digest = hashlib.sha256()
        self._offset = 0
        self._blocks: list[tuple[int, int, int, int, int, bytes]] = []
        self._block = bytearray()
        self._samples_in_block = 0
        if self._compressor:
            self._write(self._compressor.flush(zlib.Z_FULL_FLUSH))  # The gzip header belongs to no block.

    def add(self, key: str, extension: str, media: bytes, document: bytes) -> None:
        if "." in key:
            raise ValueError(f"WebDataset would cut the key {key!r} at its dot.")
        self._block += tar_member(f"{key}.{extension}", media)
        self._block += tar_member(f"{key}.json", document)
        self._samples_in_block += 1
        if len(self._block) >= self._block_bytes:
            self._end_block()

    def finish(self) -> WrittenShard:
        if self._samples_in_block:
            self._end_block()
        if self._compressor:
            self._write(self._compressor.compress(END_OF_TAR) + self._compressor.flush())
        else:
            self._write(END_OF_TAR)
        table = np.array(self._blocks, BLOCK)
        return WrittenShard(self._digest.hexdigest(), self._offset, int(table["samples"].sum()), table.tobytes())

    def _end_block(self) -> None:
        stored: bytes | bytearray = self._block
        if self._compressor:
            stored = self._compressor.compress(self._block) + self._compressor.flush(zlib.Z_FULL_FLUSH)
        digest = hashlib.sha256(stored).digest()
        self._blocks.append((0, self._samples_in_block, self._offset, len(stored), len(self._block), digest))
        self._write(stored)
        self._block = bytearray()
        self._samples_in_block = 0

    def _write(self, data: bytes | bytearray) -> None:
        self._file.write(data)
        self._digest.update(data)
        self._offset += len(data)


def tar_member(name: str, data: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return b"".join([header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % TAR_UNIT)])
