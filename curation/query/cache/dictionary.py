"""A column's distinct values, in order. A value's code is its rank, and 0 stands for none."""

import bisect
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.values import INSTANT_DIGITS, Key, Kind

KEY_TYPES = dict.fromkeys(Kind, pa.string()) | {
    Kind.BOOLEAN: pa.int8(),
    Kind.NUMBER: pa.float64(),
    Kind.OBJECT: pa.int8(),
}


class Dictionary:
    def __init__(self, keys: dict[Kind, pa.Array]) -> None:
        self.keys = keys
        self._starts = list(itertools.accumulate((len(keys.get(kind, ())) for kind in Kind), initial=1))

    def __len__(self) -> int:
        """The number of codes, 0 included."""
        return self._starts[-1]

    def span(self, *kinds: Kind) -> slice:
        """The codes of kinds that follow each other."""
        return slice(self._starts[kinds[0]], self._starts[kinds[-1] + 1]) if kinds else slice(1, 1)

    def codes_below(self, key: Key, inclusive: bool = False) -> int:
        kind, inner = key
        search = bisect.bisect_right if inclusive else bisect.bisect_left
        return self._starts[kind] + search(self.keys.get(kind, ()), inner, key=lambda scalar: scalar.as_py())

    def equal_to(self, key: Key) -> slice:
        """One code or, where it would stand, none."""
        code = self.codes_below(key)
        return slice(code, code + (code < len(self) and self.key_at(code) == key))

    def key_at(self, code: int) -> Key:
        kind = Kind(bisect.bisect_right(self._starts, code) - 1)
        return kind, self.keys[kind][code - self._starts[kind]].as_py()

    def texts_where(self, test: Callable[[pa.Array], pa.Array], prefix: str = "") -> np.ndarray:
        """A mask of the codes whose strings pass, dates included. Only texts that start with `prefix` can."""
        passes = np.zeros(len(self), bool)
        if Kind.DATE in self.keys:
            as_written = pc.binary_replace_slice(self.keys[Kind.DATE], 0, INSTANT_DIGITS, "")
            passes[self.span(Kind.DATE)] = as_mask(test(as_written))
        if (texts := self.keys.get(Kind.TEXT)) is not None:
            start, stop = (
                search(texts, prefix, key=lambda text: text.as_py()[: len(prefix)])
                for search in (bisect.bisect_left, bisect.bisect_right)
            )
            passes[self.span(Kind.TEXT)][start:stop] = as_mask(test(texts[start:stop]))
        return passes


def as_mask(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def rank_keys(pieces: Sequence[tuple[Kind, pa.Array]]) -> tuple[Dictionary, list[np.ndarray]]:
    """The dictionary of several arrays of keys, and each array's codes in it."""
    keys, start = {}, 1
    codes = [np.zeros(0, np.uint32)] * len(pieces)
    for kind in sorted({kind for kind, piece in pieces if len(piece)}):
        arrays = {n: piece for n, (of, piece) in enumerate(pieces) if of == kind}
        keys[kind], ranks = _ranked(pa.concat_arrays(arrays.values()))
        parts = np.split((ranks + start).astype(np.uint32), np.cumsum([len(array) for array in arrays.values()]))
        for number, part in zip(arrays, parts, strict=False):
            codes[number] = part
        start += len(keys[kind])
    return Dictionary(keys), codes


def _ranked(keys: pa.Array) -> tuple[pa.Array, np.ndarray]:
    if keys.type != pa.string():
        distinct, ranks = np.unique(keys.to_numpy(), return_inverse=True)
        return pa.array(distinct), ranks
    encoded = keys.dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return encoded.dictionary.take(order), ranks.take(encoded.indices.to_numpy())
