"""Stores many ids as rows of bits, in a table that has the columns `block` and `bits`."""

from collections.abc import Iterable, Iterator

import numpy as np

# Stored rows depend on this number, so it never changes. A row of 1 KB is small enough to stay in its table's page.
_BLOCK_BITS = 13
_IDS_PER_BLOCK = 2**_BLOCK_BITS


def to_blocks(ids: np.ndarray) -> Iterator[tuple[int, bytes]]:
    """Yield the `block` and `bits` of each row that the ascending ids need."""
    blocks, starts = np.unique(ids >> _BLOCK_BITS, return_index=True)
    for block, block_ids in zip(blocks.tolist(), np.split(ids, starts)[1:], strict=True):
        flags = np.zeros(_IDS_PER_BLOCK, bool)
        flags[block_ids % _IDS_PER_BLOCK] = True
        yield block, np.packbits(flags, bitorder="little").tobytes()


def from_blocks(rows: Iterable[tuple[int, bytes | memoryview]]) -> np.ndarray:
    """Return the ids in the rows, in ascending order."""
    parts = [
        np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")) + block * _IDS_PER_BLOCK
        for block, bits in sorted(rows, key=lambda row: row[0])
    ]
    return np.concatenate([np.empty(0, np.int64), *parts])


def get_block(id_: int) -> int:
    """Return the number of the block that would hold the id."""
    return id_ >> _BLOCK_BITS


def holds_sql(id_column: str) -> str:
    """Return the SQL condition under which a row holds the id in this column."""
    return f"block = {id_column} >> {_BLOCK_BITS} AND get_bit(bits, {id_column} & {_IDS_PER_BLOCK - 1}) = 1"
