"""Reads assets from PostgreSQL, and takes their JSON documents apart into the columns of a segment."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from curation.assets.fields import MATRIX_PATHS, format_key
from curation.assets.services import stream_documents
from curation.core.batching import in_batches_of_bytes
from curation.core.dates import is_date
from curation.query.columnar.arrays import mark_run_starts
from curation.query.columnar.encoding import PAYLOAD_TYPES, build_dictionary
from curation.query.columnar.segments import HASH_COLUMN, LABELLED_COLUMN, Column, Rows, Segment, get_column_name
from curation.query.keys import hash_object
from curation.query.language.fields import ATTRIBUTE, BUILT_IN, CUBOID_FIELDS, METADATA, TINY_LENGTH
from curation.query.language.values import HUGE, Kind, to_key
from scenebox import jsontext

_ASSETS_PER_SEGMENT = 50_000
_BYTES_PER_SEGMENT = 128 * 2**20
_BYTES_PER_BATCH = 2**19
"""Parsed documents are walked once for each key, which is twice as fast while they fit the processor's cache."""
_MATRIX_COLUMNS = {get_column_name(METADATA, path) for path in MATRIX_PATHS}


class _RawColumn(NamedTuple):
    """Rows, and the JSON value that each has. A row with a list appears once for each element."""

    rows: Sequence[int]
    values: Sequence[Any]


class _Chunk(NamedTuple):
    """The part of a column that one batch of assets has in one kind of value."""

    kind: Kind
    rows: np.ndarray
    payloads: pa.Array


def read_segments(ids: np.ndarray) -> Iterator[Segment]:
    """Yield in-memory segments that hold these assets, except the deleted ones. The ids ascend, and may repeat."""
    ids = ids[mark_run_starts(ids)]
    for start in range(0, len(ids), _ASSETS_PER_SEGMENT):
        wanted = ids[start : start + _ASSETS_PER_SEGMENT].tolist()
        builder = SegmentBuilder()
        with closing(stream_documents(wanted)) as documents:
            for batch, byte_count in in_batches_of_bytes(documents, _BYTES_PER_BATCH):
                builder.add(batch, byte_count)
                if builder.byte_count >= _BYTES_PER_SEGMENT:
                    yield builder.build()
                    builder = SegmentBuilder()
        if builder.byte_count:
            yield builder.build()


class SegmentBuilder:
    """Gathers assets, in the order of their ids, into one segment. `further_fields` are keys that objects may have."""

    def __init__(self, further_fields: Sequence[str] = ()) -> None:
        self._object_fields = ("label", "type", "source", "confidence", *further_fields)
        self.byte_count = 0
        self._object_total = 0
        self._ids: list[int] = []
        self._object_counts: list[int] = []
        self._chunks: dict[str, list[_Chunk]] = defaultdict(list)

    def add(self, batch: list[tuple[Any, ...]], byte_count: int) -> None:
        """Add assets, each given as its id, the JSON of its metadata, and the JSON of its annotations by source."""
        ids, metadata_texts, labels_texts = zip(*batch, strict=True)
        labels = jsontext.loads(b"[%b]" % b",".join(labels_texts))
        annotations = [list(itertools.chain.from_iterable(by_source.values())) for by_source in labels]
        self.add_parsed(ids, list(map(jsontext.loads, metadata_texts)), annotations, list(map(list, labels)))
        self.byte_count += byte_count

    def add_parsed(
        self, ids: Sequence[int], metadata: Sequence[dict], annotations: Sequence[list], sources: Sequence[list[str]]
    ) -> None:
        """Add assets, each with its metadata, its annotations, and the label sources that have looked at it."""
        objects = list(itertools.chain.from_iterable(annotations))
        asset_rows = range(len(self._ids), len(self._ids) + len(ids))
        object_rows = range(self._object_total, self._object_total + len(objects))

        columns = _collect_object_columns(object_rows, objects, self._object_fields)
        hashes = [hash_object(id_, each["id"]) for id_, own in zip(ids, annotations, strict=True) for each in own]
        columns[HASH_COLUMN] = _RawColumn(object_rows, hashes)
        columns[LABELLED_COLUMN] = _flatten_lists(asset_rows, sources)
        _collect_columns(columns, get_column_name(METADATA, ""), asset_rows, metadata)
        for name, column in columns.items():
            self._chunks[name] += _split_by_kind(*column)

        self._ids += ids
        self._object_counts += map(len, annotations)
        self._object_total += len(objects)

    def build(self) -> Segment:
        segment_rows = Rows.from_counts(np.array(self._ids), np.array(self._object_counts))
        chunks_by_name = {name: chunks for name, chunks in self._chunks.items() if chunks}

        def encode_column(name: str) -> Column:
            chunks = chunks_by_name[name]
            dictionary, codes = build_dictionary([(chunk.kind, chunk.payloads) for chunk in chunks])
            rows = np.concatenate([chunk.rows for chunk in chunks])
            return segment_rows.build_column(name, dictionary, rows, np.concatenate(codes))

        return Segment(segment_rows, chunks_by_name, encode_column)


def _collect_object_columns(
    rows: range, annotations: list[dict[str, Any]], fields: Sequence[str]
) -> dict[str, _RawColumn]:
    columns: dict[str, _RawColumn] = {}
    attributes = [annotation["attributes"] for annotation in annotations]
    _collect_columns(columns, get_column_name(ATTRIBUTE, ""), rows, attributes)
    for name in fields:
        columns[get_column_name(BUILT_IN, name)] = _RawColumn(rows, [each.get(name) for each in annotations])
    boxes = {row: annotation["bbox"] for row, annotation in zip(rows, annotations, strict=True) if "bbox" in annotation}
    widths = np.array([box[2] for box in boxes.values()], float)
    heights = np.array([box[3] for box in boxes.values()], float)
    for name, sizes in {"width": widths, "height": heights, "area": widths * heights}.items():
        columns[get_column_name(BUILT_IN, name)] = _RawColumn(list(boxes), sizes.tolist())
    if cuboids := {row: each["cuboid"] for row, each in zip(rows, annotations, strict=True) if "cuboid" in each}:
        for name, measures in zip(CUBOID_FIELDS, measure_cuboids(cuboids.values()), strict=True):
            columns[get_column_name(BUILT_IN, name)] = _RawColumn(list(cuboids), measures.tolist())
    return columns


def measure_cuboids(cuboids: Iterable[dict[str, Any]]) -> tuple[np.ndarray, ...]:
    """Return the values of `CUBOID_FIELDS`. The operations are in SQL's order, so that every bit is the same."""
    numbers = np.array([[*cuboid["size"], *cuboid["center"]] for cuboid in cuboids], float)
    length, width, height, x, y, z = (numbers * (abs(numbers) > TINY_LENGTH)).T
    return length, width, height, length * width * height, np.sqrt(x * x + y * y + z * z)


def _collect_columns(
    columns: dict[str, _RawColumn], prefix: str, rows: Sequence[int], documents: Sequence[dict]
) -> None:
    """Add a column to `columns` for each key of the documents, and for each key of the objects nested in them."""
    # Documents with the same keys are transposed together by `zip`, which is much faster than value by value.
    indices_by_keys: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, keys in enumerate(map(tuple, documents)):
        indices_by_keys[keys].append(index)
    rows_by_key: dict[str, array] = defaultdict(lambda: array("q"))
    values_by_key: dict[str, list[Any]] = defaultdict(list)
    for keys, indices in indices_by_keys.items():
        group_rows = array("q", [rows[index] for index in indices])
        transposed = zip(*(documents[index].values() for index in indices), strict=True)
        for key, group_values in zip(keys, transposed, strict=True):
            rows_by_key[key].extend(group_rows)
            values_by_key[key].extend(group_values)

    for key, key_rows in rows_by_key.items():
        name = prefix + format_key(key)
        if name in _MATRIX_COLUMNS:
            columns[name] = _RawColumn(key_rows, [{} if value else None for value in values_by_key[key]])
            continue
        columns[name] = _flatten_lists(key_rows, values_by_key[key])
        flat_rows, values = columns[name]
        if dict in set(map(type, values)):
            nested = [index for index, value in enumerate(values) if type(value) is dict]
            nested_rows = [flat_rows[index] for index in nested]
            _collect_columns(columns, name + ".", nested_rows, [values[index] for index in nested])


def _flatten_lists(rows: Sequence[int], values: Sequence[Any]) -> _RawColumn:
    while list in set(map(type, values)):
        lists = [value if type(value) is list else (value,) for value in values]
        rows = np.repeat(rows, list(map(len, lists))).tolist()
        values = list(itertools.chain.from_iterable(lists))
    return _RawColumn(rows, values)


def _split_by_kind(rows: Sequence[int], values: Sequence[Any]) -> list[_Chunk]:
    """Turn values into keys, and leave out nulls. Most columns have one kind, and are converted without a loop."""
    types = set(map(type, values))
    if NoneType in types:
        is_given = [value is not None for value in values]
        rows, values = list(itertools.compress(rows, is_given)), list(itertools.compress(values, is_given))
        types.remove(NoneType)
    if types == {bool}:
        return [_build_chunk(Kind.BOOLEAN, rows, np.array(values, np.int8))]
    if types == {dict}:
        return [_build_chunk(Kind.OBJECT, rows, np.zeros(len(rows), np.int8))]
    if types == {str} and not any(map(is_date, set(values))):
        return [_build_chunk(Kind.TEXT, rows, values)]
    if values and types <= {int, float}:
        numbers = np.array(values, float)
        if (abs(numbers) < HUGE).all():
            return [_build_chunk(Kind.NUMBER, rows, numbers + 0.0)]  # The addition turns -0.0 into 0.0.
    rows_by_kind = defaultdict(list)
    payloads_by_kind = defaultdict(list)
    for row, value in zip(rows, values, strict=True):
        kind, payload = to_key(value)
        rows_by_kind[kind].append(row)
        payloads_by_kind[kind].append(payload)
    return [_build_chunk(kind, rows_by_kind[kind], payloads) for kind, payloads in payloads_by_kind.items()]


def _build_chunk(kind: Kind, rows: Sequence[int], payloads: Sequence[Any] | np.ndarray) -> _Chunk:
    return _Chunk(kind, np.array(rows, np.int32), pa.array(payloads, PAYLOAD_TYPES[kind]))
