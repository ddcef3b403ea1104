"""Where a snapshot is cut into shards. Nothing here depends on labels, so editing one moves no boundary."""

from collections.abc import Iterator

import numpy as np

from curation.sets.snapshots import SORT_KEY_BITS

MAX_SHARD_BYTES = 128 * 2**20
MAX_SHARD_SAMPLES = 20_000
# Even a small set is halved three times, so that readers which split by shard can keep eight workers busy.
_LEAST_HALVINGS = 3
_FEWEST_SAMPLES_TO_HALVE = 16
_SAMPLE_OVERHEAD = 2_500
_BLOCKS_PER_SHARD = 8
_SMALLEST_BLOCK, _LARGEST_BLOCK = 32 * 2**10, 768 * 2**10


def cut_shards(places: np.ndarray, media_bytes: np.ndarray) -> list[range]:
    """Halves the hash space until each part is small enough, so a new asset only ever affects its own part."""
    weights = np.concatenate([[0], np.cumsum(media_bytes + _SAMPLE_OVERHEAD)])

    def cut(rows: range, low: int, halvings: int) -> Iterator[range]:
        too_large = weights[rows.stop] - weights[rows.start] > MAX_SHARD_BYTES or len(rows) > MAX_SHARD_SAMPLES
        too_few = halvings < _LEAST_HALVINGS and len(rows) >= _FEWEST_SAMPLES_TO_HALVE
        if len(rows) > 1 and halvings < SORT_KEY_BITS and (too_large or too_few):
            middle = low + 2 ** (SORT_KEY_BITS - halvings - 1)
            split = int(np.searchsorted(places, middle))
            yield from cut(range(rows.start, split), low, halvings + 1)
            yield from cut(range(split, rows.stop), middle, halvings + 1)
        elif rows:
            yield rows

    return list(cut(range(len(places)), 0, 0))


def block_size(media_bytes: np.ndarray) -> int:
    """Small shards get small blocks, so that many connections and many ranks can share a small set."""
    weight = int(media_bytes.sum()) + _SAMPLE_OVERHEAD * len(media_bytes)
    return min(max(weight // _BLOCKS_PER_SHARD, _SMALLEST_BLOCK), _LARGEST_BLOCK)
