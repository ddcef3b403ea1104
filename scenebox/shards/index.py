"""Encodes and decodes the block index, which says where each block lies and what its bytes must hash to."""

import struct
from collections.abc import Iterable

import numpy as np

from scenebox.errors import IntegrityError

FORMAT_VERSION = 1
_MAGIC = b"SBXINDEX"
_HEADER = struct.Struct("<8sII")

BLOCK_DTYPE = np.dtype(
    [
        ("shard", "<u4"),
        ("samples", "<u4"),
        ("offset", "<u8"),
        ("length", "<u8"),
        ("tar_length", "<u8"),
        ("sha256", "V32"),
    ]
)


def encode_index(tables: Iterable[bytes]) -> bytes:
    """Join the block tables of a version's shards, which must come in the manifest's order."""
    numbered = []
    for shard, table in enumerate(tables):
        blocks = np.frombuffer(table, BLOCK_DTYPE).copy()
        blocks["shard"] = shard
        numbered.append(blocks.tobytes())
    body = b"".join(numbered)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, len(body) // BLOCK_DTYPE.itemsize) + body


def decode_index(data: bytes) -> np.ndarray:
    """Return a record for each block, or raise `IntegrityError` if the data is not an index of a known format."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise IntegrityError("This is not a SceneBox block index.")
    _, version, count = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise IntegrityError(f"The block index has format {version}. Upgrade the SceneBox client to read it.")
    if len(data) != _HEADER.size + count * BLOCK_DTYPE.itemsize:
        raise IntegrityError(f"The block index does not hold the {count} blocks that it announces.")
    return np.frombuffer(data, BLOCK_DTYPE, offset=_HEADER.size)
