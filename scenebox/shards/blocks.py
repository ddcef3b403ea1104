"""Reads the samples out of one block whose digest has been checked."""

import zlib
from typing import NamedTuple

from scenebox.shards.writer import TAR_UNIT

_SIZE = slice(124, 135)


class PackedSample(NamedTuple):
    """A sample as it is stored: the original file and its JSON document."""

    media: bytes
    document: bytes


def inflate(stored: bytes) -> bytes:
    return zlib.decompressobj(wbits=-zlib.MAX_WBITS).decompress(stored)


def split_block(tar: bytes) -> list[PackedSample]:
    """Reads only the size from each header: `tarfile` would cost half as much as decoding a small JPEG."""
    members = []
    offset = 0
    while offset < len(tar):
        size = int(tar[offset + _SIZE.start : offset + _SIZE.stop], 8)
        offset += TAR_UNIT
        members.append(tar[offset : offset + size])
        offset += size + -size % TAR_UNIT
    return list(map(PackedSample, members[::2], members[1::2]))
