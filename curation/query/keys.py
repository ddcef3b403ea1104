"""Keys, which name assets and objects by one integer each, so that millions of them fit into arrays.

An asset's key is its id. An object's key is a hash of its asset's id and its own, and so lasts through every edit.
The ids by which a `ResultSet` pages through objects are positions, which shift when an earlier object is deleted.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from curation.assets.services import is_valid_id
from scenebox.errors import InvalidInput

_HASH_BITS = 52
"""The query cache stores numbers as floats, which hold this many bits exactly."""
_ASSET_MASK = 2 ** (63 - _HASH_BITS) - 1
"""The low bits of the asset's id fill the rest of a key, which makes two equal keys that much less likely."""
OBJECT_KEY_SQL = f"""(
    (asset_id & {_ASSET_MASK}) << {_HASH_BITS} | (
        'x' || left(encode(sha256(convert_to(asset_id || ':' || (annotation ->> 'id'), 'UTF8')), 'hex'), 13)
    )::bit({_HASH_BITS})::bigint
)"""


class Members(NamedTuple):
    """Lists some assets or some objects by their keys, with the id of each one's asset beside it."""

    keys: np.ndarray
    asset_ids: np.ndarray

    @classmethod
    def of_assets(cls, ids: Iterable[int] | np.ndarray) -> Self:
        array = np.asarray(ids if isinstance(ids, np.ndarray) else list(ids), np.int64)
        return cls(array, array)

    @classmethod
    def of_objects(cls, pairs: Iterable[tuple[int, str]]) -> Self:
        """Return the objects with these asset ids and annotation ids, whether they exist or not."""
        rows = [(object_key(asset_id, annotation_id), asset_id) for asset_id, annotation_id in pairs]
        return cls(*np.array(rows, np.int64).reshape(-1, 2).T)

    @classmethod
    def join(cls, parts: Iterable["Members"]) -> Self:
        empty = np.zeros(0, np.int64)
        return cls(*map(np.concatenate, zip((empty, empty), *parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray | slice) -> "Members":
        return Members(self.keys[rows], self.asset_ids[rows])

    def without(self, keys: np.ndarray) -> "Members":
        return self.take(~np.isin(self.keys, keys)) if len(keys) else self

    def in_batches(self, size: int) -> Iterator[dict[str, list[int]]]:
        """Yield payloads for chunks, of about `size` members. The asset ids must ascend, and no asset is split."""
        start = 0
        while start < self.size:
            last_asset = self.asset_ids[min(start + size, self.size) - 1]
            batch = self.take(slice(start, int(np.searchsorted(self.asset_ids, last_asset, "right"))))
            yield {"keys": batch.keys.tolist(), "assets": np.unique(batch.asset_ids).tolist()}
            start += batch.size


def hash_object(asset_id: int, annotation_id: str) -> int:
    """Return the part of an object's key that the query cache stores."""
    return int.from_bytes(hashlib.sha256(f"{asset_id}:{annotation_id}".encode()).digest()[:7]) >> (56 - _HASH_BITS)


def complete_keys(asset_ids: Any, hashes: Any) -> Any:
    """Return the key for a result of `hash_object`, or the keys for an array of them."""
    return (asset_ids & _ASSET_MASK) << _HASH_BITS | hashes


def object_key(asset_id: int, annotation_id: str) -> int:
    return complete_keys(asset_id, hash_object(asset_id, annotation_id))


def parse_object_id(text: Any) -> tuple[int, str]:
    """Return the asset's id and the annotation's id from `ASSET:ANNOTATION`, as addresses and the API write them."""
    asset_id, _, annotation_id = text.partition(":") if isinstance(text, str) else ("", "", "")
    if not (is_valid_id(asset_id) and annotation_id and annotation_id.isascii() and annotation_id.isprintable()):
        raise InvalidInput(f"Name an object by its asset's id and its own, as in '12:9f3a', not {str(text)[:60]!r}.")
    return int(asset_id), annotation_id
