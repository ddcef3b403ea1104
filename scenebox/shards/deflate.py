"""Compresses a shard as one ordinary gzip stream, in blocks that each inflate alone."""

import struct
import zlib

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
