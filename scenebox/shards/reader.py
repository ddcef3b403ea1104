"""Reads the samples out of one block of a shard, after its digest has been checked."""

from collections.abc import Iterator

from zlib_ng import zlib_ng

from scenebox.errors import IntegrityError
from scenebox.shards.writer import LAST_DEFLATE_BLOCK, TAR_UNIT

SampleRef = tuple[int, int, int]
"""This has the index of a sample's version in its stream, the index of its annotation, and the number of its draw."""
WHOLE_ASSET = -1
"""A sample that is no crop has this in place of an annotation's index."""
PADDING = -2
"""A file that fills a window past the end of its run of steps has this there."""
NOT_DRAWN = -1
"""A stream that yields each sample once has this in place of a draw's number."""
RawSample = tuple[memoryview, memoryview, SampleRef]
"""A sample that is not yet decoded has the original file and its JSON document."""

# A tar header holds the member's size between these offsets, as octal digits.
_SIZE_START = 124
_SIZE_STOP = 135
_INFLATE_CHUNK_BYTES = 2**20


class Block:
    """Gives access to the samples of one uncompressed block by their index.

    It keeps only offsets, because an object for each waiting sample would keep the garbage collector busy.
    """

    def __init__(self, tar: memoryview) -> None:
        self._tar = tar
        self._member_bounds: list[int] = []
        offset = 0
        # Only the size is read from each header, since `tarfile` would cost half as much as decoding a small JPEG.
        while offset < len(tar):
            size = int(tar[offset + _SIZE_START : offset + _SIZE_STOP].tobytes(), 8)
            offset += TAR_UNIT
            self._member_bounds += (offset, offset + size)
            padding = -size % TAR_UNIT
            offset += size + padding

    def sample(self, index: int) -> tuple[memoryview, memoryview]:
        """Return views of the sample's media and document. Nothing is copied."""
        media_start, media_stop, document_start, document_stop = self._member_bounds[4 * index : 4 * index + 4]
        return self._tar[media_start:media_stop], self._tar[document_start:document_stop]


def inflate_into(tar: memoryview, compressed: memoryview) -> None:
    """Inflate a block into `tar`, which it must fill exactly. This uses zlib-ng, which takes half the time of zlib."""
    filled = 0
    for chunk in _inflate_chunks(compressed, len(tar)):
        tar[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    if filled != len(tar):
        raise IntegrityError(f"A block inflates to {filled:,} bytes, and the index promises {len(tar):,}.")


def _inflate_chunks(compressed: memoryview, size: int) -> Iterator[bytes]:
    # An output buffer that has to grow waits for the GIL each time, so only a huge sample is inflated in chunks.
    if len(compressed) <= _INFLATE_CHUNK_BYTES:
        yield zlib_ng.decompress(b"".join([compressed, LAST_DEFLATE_BLOCK]), -zlib_ng.MAX_WBITS, size + 1)
        return
    inflater = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
    for start in range(0, len(compressed), _INFLATE_CHUNK_BYTES):
        yield inflater.decompress(compressed[start : start + _INFLATE_CHUNK_BYTES], size + 1)
