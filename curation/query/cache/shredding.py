"""Reads assets from PostgreSQL, and takes their documents apart into the columns of a segment."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from curation.assets.fields import is_date, spell_key
from curation.assets.services import stream_documents
from curation.query.cache.cells import starts_of_runs
from curation.query.cache.dictionary import rank_keys
from curation.query.cache.segments import LABELLED, Column, Rows, Segment, column_name
from curation.query.names import ATTRIBUTE, BUILT_IN, METADATA
from curation.query.values import HUGE, Kind, key_of
from scenebox import jsontext

_ASSETS_PER_SEGMENT = 20_000
_BYTES_PER_SEGMENT = 32 * 2**20
_Found = tuple[Sequence[int], Sequence[Any]]
"""Rows, and the value that each has. A row with a list comes once for each element."""


class AssetGone(Exception):
    """Segments can replace an asset, but not take one away."""


def read_segments(ids: np.ndarray) -> Iterator[Segment]:
    """Of ids that ascend, and may repeat."""
    ids = ids[starts_of_runs(ids)]
    for start in range(0, len(ids), _ASSETS_PER_SEGMENT):
        wanted = ids[start : start + _ASSETS_PER_SEGMENT].tolist()
        batch, size, seen = [], 0, 0
        with closing(stream_documents(wanted)) as documents:
            for id_, metadata, labels in documents:
                batch.append((id_, jsontext.loads(metadata), jsontext.loads(labels)))
                size, seen = size + len(metadata) + len(labels), seen + 1
                if size >= _BYTES_PER_SEGMENT or seen == len(wanted):
                    yield _shredded(*zip(*batch, strict=True))
                    batch, size = [], 0
        if seen < len(wanted):
            raise AssetGone


def _shredded(ids: Sequence[int], metadata: Sequence[dict], labels: Sequence[dict[str, list[dict]]]) -> Segment:
    annotations = [annotation for by_source in labels for listed in by_source.values() for annotation in listed]
    rows = Rows.of(np.array(ids), np.array([sum(map(len, by_source.values())) for by_source in labels]))
    found = {LABELLED: _flattened(range(len(ids)), list(map(list, labels)))}
    _gather(found, column_name(METADATA, ""), range(len(ids)), metadata)
    _gather(found, column_name(ATTRIBUTE, ""), range(len(annotations)), [each["attributes"] for each in annotations])
    for name in ("label", "type", "source", "confidence"):
        found[column_name(BUILT_IN, name)] = range(len(annotations)), [each[name] for each in annotations]
    boxed = [row for row, annotation in enumerate(annotations) if "bbox" in annotation]
    width, height = (np.array([annotations[row]["bbox"][side] for row in boxed], float) for side in (2, 3))
    for name, sizes in {"width": width, "height": height, "area": width * height}.items():
        found[column_name(BUILT_IN, name)] = boxed, sizes.tolist()
    return Segment(rows, found, lambda name: _encoded(rows, name, *found[name]))


def _gather(found: dict[str, _Found], prefix: str, rows: Sequence[int], documents: Sequence[dict]) -> None:
    """Documents with the same keys are turned into columns together, by `zip` and not value by value."""
    shapes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, keys in enumerate(map(tuple, documents)):
        shapes[keys].append(number)
    by_key: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for keys, numbers in shapes.items():
        of_shape = [rows[number] for number in numbers]
        for key, column in zip(keys, zip(*(documents[n].values() for n in numbers), strict=True), strict=True):
            by_key[key][0].extend(of_shape)
            by_key[key][1].extend(column)
    for key, (of_key, given) in by_key.items():
        name = prefix + spell_key(key)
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


def _encoded(table: Rows, name: str, rows: Sequence[int], values: Sequence[Any]) -> Column:
    pieces = _by_kind(np.array(rows, np.intp), values)
    dictionary, codes = rank_keys([(kind, keys) for kind, (_, keys) in pieces.items()])
    of_keys = [np.array(of_kind, np.intp) for of_kind, _ in pieces.values()]
    return table.column(name, dictionary, np.concatenate(of_keys), np.concatenate(codes))


def _by_kind(rows: np.ndarray, values: Sequence[Any]) -> dict[Kind, tuple[Any, Any]]:
    """Rows and keys for each kind. Most columns have one kind, and skip the loop at the end."""
    types = set(map(type, values))
    if types == {bool}:
        return {Kind.BOOLEAN: (rows, np.array(values, np.int8))}
    if types == {str} and not any(map(is_date, set(values))):
        return {Kind.TEXT: (rows, values)}
    if types <= {int, float} and (abs(numbers := np.array(values, float)) < HUGE).all():
        return {Kind.NUMBER: (rows, numbers + 0.0)}
    pieces: dict[Kind, tuple[Any, Any]] = defaultdict(lambda: ([], []), {Kind.TEXT: ([], [])})
    for row, value in zip(rows.tolist(), values, strict=True):
        if value is not None:
            kind, key = key_of(value)
            pieces[kind][0].append(row)
            pieces[kind][1].append(key)
    return pieces
