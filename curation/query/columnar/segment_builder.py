"""Reads assets from PostgreSQL, and takes their documents apart into the columns of a segment."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from curation.assets.fields import format_key
from curation.assets.services import stream_documents
from curation.core.batching import in_batches_of_bytes
from curation.core.dates import is_date
from curation.query.columnar.arrays import starts_of_runs
from curation.query.columnar.encoding import KEY_TYPES, rank_keys
from curation.query.columnar.segments import LABELLED, Column, Rows, Segment, column_name
from curation.query.language.fields import ATTRIBUTE, BUILT_IN, METADATA
from curation.query.language.values import HUGE, Kind, to_key
from scenebox import jsontext

_ASSETS_PER_SEGMENT = 50_000
_BYTES_PER_SEGMENT = 128 * 2**20
_BYTES_PER_BATCH = 2**19
"""Parsed documents are walked once for each key, which is twice as fast while they fit the processor's cache."""
_Found = tuple[Sequence[int], Sequence[Any]]
"""Rows, and the value that each has. A row with a list comes once for each element."""
_Piece = tuple[Kind, np.ndarray, pa.Array]
"""Rows, and their keys of one kind."""


class AssetGone(Exception):
    """Segments can replace an asset, but not take one away."""


def read_segments(ids: np.ndarray) -> Iterator[Segment]:
    """Of ids that ascend, and may repeat."""
    ids = ids[starts_of_runs(ids)]
    for start in range(0, len(ids), _ASSETS_PER_SEGMENT):
        wanted = ids[start : start + _ASSETS_PER_SEGMENT].tolist()
        shredder, seen = _Shredder(), 0
        with closing(stream_documents(wanted)) as documents:
            for batch, size in in_batches_of_bytes(documents, _BYTES_PER_BATCH):
                shredder.add(batch, size)
                seen += len(batch)
                if shredder.size >= _BYTES_PER_SEGMENT or seen == len(wanted):
                    yield shredder.segment()
                    shredder = _Shredder()
        if seen < len(wanted):
            raise AssetGone


class _Shredder:
    def __init__(self) -> None:
        self.size = self._objects = 0
        self._ids: list[int] = []
        self._object_counts: list[int] = []
        self._pieces: dict[str, list[_Piece]] = defaultdict(list)

    def add(self, batch: list[tuple[Any, ...]], size: int) -> None:
        ids, metadata, labels = zip(*batch, strict=True)
        by_source = jsontext.loads(b"[%b]" % b",".join(labels))
        annotations = [annotation for of_asset in by_source for listed in of_asset.values() for annotation in listed]
        assets = range(len(self._ids), len(self._ids) + len(ids))
        found = _fields_of_objects(range(self._objects, self._objects + len(annotations)), annotations)
        found[LABELLED] = _flattened(assets, list(map(list, by_source)))
        _gather(found, column_name(METADATA, ""), assets, list(map(jsontext.loads, metadata)))
        for name, (rows, values) in found.items():
            self._pieces[name] += _by_kind(rows, values)
        self._ids += ids
        self._object_counts += [sum(map(len, of_asset.values())) for of_asset in by_source]
        self._objects += len(annotations)
        self.size += size

    def segment(self) -> Segment:
        table = Rows.of(np.array(self._ids), np.array(self._object_counts))
        pieces = {name: of_column for name, of_column in self._pieces.items() if of_column}

        def encoded(name: str) -> Column:
            dictionary, codes = rank_keys([(kind, keys) for kind, _, keys in pieces[name]])
            rows = np.concatenate([rows for _, rows, _ in pieces[name]])
            return table.column(name, dictionary, rows, np.concatenate(codes))

        return Segment(table, pieces, encoded)


def _fields_of_objects(rows: range, annotations: list[dict[str, Any]]) -> dict[str, _Found]:
    found: dict[str, _Found] = {}
    _gather(found, column_name(ATTRIBUTE, ""), rows, [each["attributes"] for each in annotations])
    for name in ("label", "type", "source", "confidence"):
        found[column_name(BUILT_IN, name)] = rows, [each[name] for each in annotations]
    boxes = {row: each["bbox"] for row, each in zip(rows, annotations, strict=True) if "bbox" in each}
    width, height = (np.array([box[side] for box in boxes.values()], float) for side in (2, 3))
    for name, sizes in {"width": width, "height": height, "area": width * height}.items():
        found[column_name(BUILT_IN, name)] = list(boxes), sizes.tolist()
    return found


def _gather(found: dict[str, _Found], prefix: str, rows: Sequence[int], documents: Sequence[dict]) -> None:
    """Documents with the same keys are turned into columns together, by `zip` and not value by value."""
    shapes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, keys in enumerate(map(tuple, documents)):
        shapes[keys].append(number)
    by_key: dict[str, tuple[array, list[Any]]] = defaultdict(lambda: (array("q"), []))
    for keys, numbers in shapes.items():
        of_shape = array("q", [rows[number] for number in numbers])
        for key, column in zip(keys, zip(*(documents[n].values() for n in numbers), strict=True), strict=True):
            by_key[key][0].extend(of_shape)
            by_key[key][1].extend(column)
    for key, (of_key, given) in by_key.items():
        name = prefix + format_key(key)
        owners, values = found[name] = _flattened(of_key, given)
        if dict in set(map(type, values)):
            inner = [number for number, value in enumerate(values) if type(value) is dict]
            _gather(found, name + ".", [owners[n] for n in inner], [values[n] for n in inner])


def _flattened(rows: Sequence[int], values: Sequence[Any]) -> _Found:
    while list in set(map(type, values)):
        lists = [value if type(value) is list else (value,) for value in values]
        rows = np.repeat(rows, list(map(len, lists))).tolist()
        values = list(itertools.chain.from_iterable(lists))
    return rows, values


def _by_kind(rows: Sequence[int], values: Sequence[Any]) -> list[_Piece]:
    """Most columns have one kind, and skip the loop."""
    types = set(map(type, values))
    by_kind: dict[Kind, tuple[Any, Any]] = defaultdict(lambda: ([], []))
    if types == {bool}:
        by_kind[Kind.BOOLEAN] = rows, np.array(values, np.int8)
    elif types == {dict}:
        by_kind[Kind.OBJECT] = rows, np.zeros(len(rows), np.int8)
    elif types == {str} and not any(map(is_date, set(values))):
        by_kind[Kind.TEXT] = rows, values
    elif values and types <= {int, float} and (abs(numbers := np.array(values, float)) < HUGE).all():
        by_kind[Kind.NUMBER] = rows, numbers + 0.0
    else:
        for row, value in zip(rows, values, strict=True):
            if value is not None:
                kind, key = to_key(value)
                by_kind[kind][0].append(row)
                by_kind[kind][1].append(key)
    return [(kind, np.array(of, np.int32), pa.array(keys, KEY_TYPES[kind])) for kind, (of, keys) in by_kind.items()]
