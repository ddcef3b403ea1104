"""Reads a table's columns from assets' JSON documents, in the database or in a version."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from curation.assets.services import stream_documents
from curation.core.batching import in_batches_of_bytes
from curation.core.sql import id_array, stream_rows
from curation.query.columnar.segment_builder import measure_cuboids
from curation.query.engine import POSITION_BITS, Unit
from curation.query.evaluations import read_outcome_objects
from curation.query.language.fields import ATTRIBUTE, CUBOID_FIELDS, Catalogue, FieldRef
from curation.query.sql.statements import Sql, sql
from curation.query.versions import VersionCatalogue
from scenebox import jsontext
from scenebox.geometry import Annotation

_ASSETS_PER_STATEMENT = 20_000
_ASSETS_HELD_AT_ONCE = 500
_BYTES_PER_BATCH = 2**20
_MAX_KEYS_PICKED_IN_SQL = 8
_BOX_MEASURES = {
    "width": lambda box: float(box[2]),
    "height": lambda box: float(box[3]),
    "area": lambda box: float(box[2]) * float(box[3]),
}


class _Documents(NamedTuple):
    ids: Sequence[int]
    metadata: list[dict[str, Any]]
    annotations: list[list[Annotation]]


def read_columns(
    catalogue: Catalogue, fields: Sequence[FieldRef], unit: Unit, asset_ids: np.ndarray, object_ids: np.ndarray
) -> Generator[list[list[Any]], None, None]:
    """Yield batches of rows, as a list of values for each field. No other statement can run until this is closed.

    With the unit "asset", a field of annotations has a list for each row, of those that are among `object_ids`.
    """
    has_object_fields = any(field.is_object_field for field in fields)
    with closing(_read_documents(catalogue, fields, asset_ids)) as batches:
        for ids, metadata, annotations in batches:
            start, stop = object_ids.searchsorted([ids[0] << POSITION_BITS, (ids[-1] + 1) << POSITION_BITS])
            owner_ids, positions = np.divmod(object_ids[start:stop], 2**POSITION_BITS)
            owners = np.searchsorted(ids, owner_ids).tolist()
            places = zip(owners, positions.tolist(), strict=True) if has_object_fields else ()
            objects = [annotations[owner][position] for owner, position in places]
            columns = [_get_values(field, objects if field.is_object_field else metadata) for field in fields]
            if unit == "object":
                yield from _repeat_for_objects(fields, columns, owners)
            elif has_object_fields:
                bounds = list(itertools.pairwise(np.searchsorted(owners, range(len(ids) + 1)).tolist()))
                yield [
                    [values[first:end] for first, end in bounds] if field.is_object_field else values
                    for field, values in zip(fields, columns, strict=True)
                ]
            else:
                yield columns


def _repeat_for_objects(
    fields: Sequence[FieldRef], columns: list[list[Any]], owners: list[int]
) -> Iterator[list[list[Any]]]:
    """Give each object its asset's values, in batches that this cannot make much larger than their documents."""
    of_assets = [values for field, values in zip(fields, columns, strict=True) if not field.is_object_field]
    widest = max((len(jsontext.dumps(row)) for row in zip(*of_assets, strict=True)), default=1)
    step = max(1, 8 * _BYTES_PER_BATCH // widest)
    for start in range(0, len(owners), step):
        rows = slice(start, start + step)
        yield [
            values[rows] if field.is_object_field else [values[owner] for owner in owners[rows]]
            for field, values in zip(fields, columns, strict=True)
        ]


def _read_documents(
    catalogue: Catalogue, fields: Sequence[FieldRef], asset_ids: np.ndarray
) -> Generator[_Documents, None, None]:
    outcomes = catalogue.outcomes if any(field.is_object_field for field in fields) else None
    step = _ASSETS_HELD_AT_ONCE if outcomes or catalogue.is_frozen else _ASSETS_PER_STATEMENT
    for start in range(0, len(asset_ids), step):
        ids = asset_ids[start : start + step].tolist()
        evaluated = read_outcome_objects(outcomes, ids) if outcomes else None
        is_frozen = isinstance(catalogue, VersionCatalogue)
        with closing(_read_frozen(catalogue, ids) if is_frozen else _read_live(fields, ids)) as batches:
            for batch in batches:
                yield batch if evaluated is None else batch._replace(annotations=[evaluated[id_] for id_ in batch.ids])


def _read_frozen(catalogue: Catalogue, ids: list[int]) -> Generator[_Documents, None, None]:
    assert isinstance(catalogue, VersionCatalogue)
    assets = catalogue.snapshot.describe_assets(ids)
    yield _Documents(ids, [asset["metadata"] for asset in assets], [asset["annotations"] for asset in assets])


def _read_live(fields: Sequence[FieldRef], ids: list[int]) -> Generator[_Documents, None, None]:
    keys = {field.keys[0] for field in fields}
    reads_all = len(keys) > _MAX_KEYS_PICKED_IN_SQL or any(field.is_object_field for field in fields)
    with closing(stream_documents(ids) if reads_all else _stream_keys(sorted(keys), ids)) as rows:
        for batch, _ in in_batches_of_bytes(rows, _BYTES_PER_BATCH):
            found, metadata, labels = zip(*batch, strict=True)
            by_source = _parse_all(labels) if reads_all else []
            annotations = [list(itertools.chain.from_iterable(each.values())) for each in by_source]
            yield _Documents(found, _parse_all(metadata), annotations)


def _stream_keys(keys: list[str], ids: list[int]) -> Generator[tuple[Any, ...], None, None]:
    """Do as `stream_documents` does, with only some keys of the metadata and no annotations."""
    pairs = Sql(", ".join(["%s::text, metadata -> %s::text"] * len(keys)), tuple(key for key in keys for _ in range(2)))
    statement = sql(
        "SELECT id, json_build_object({})::text, ''::text FROM assets_asset WHERE id = ANY({}::bigint[]) ORDER BY id",
        pairs,
        id_array(ids),
    )
    return stream_rows(statement.text, statement.params, ["int8", "bytea", "bytea"])


def _parse_all(texts: Sequence[bytes]) -> list[Any]:
    return jsontext.loads(b"[%b]" % b",".join(texts))


def _get_values(field: FieldRef, documents: list[Any]) -> list[Any]:
    """Return the value that each annotation, or each asset's metadata, has in a field."""
    keys = ("attributes", *field.keys) if field.scope == ATTRIBUTE else field.keys
    if field.is_object_field and (measure := _BOX_MEASURES.get(keys[0])):
        return [measure(each["bbox"]) if "bbox" in each else None for each in documents]
    if field.is_object_field and keys[0] == "cuboid" and field.path in CUBOID_FIELDS:
        cuboids = [each["cuboid"] for each in documents if "cuboid" in each]
        measures = iter(measure_cuboids(cuboids)[CUBOID_FIELDS.index(field.path)].tolist() if cuboids else ())
        return [next(measures) if "cuboid" in each else None for each in documents]
    values = [document.get(keys[0]) for document in documents]
    for key in keys[1:]:
        values = [_get_inner(value, key) for value in values]
    return values


def _get_inner(value: Any, key: str) -> Any:
    """Return what an object has under a key. For a list of objects, return that of each, unless none has anything."""
    if type(value) is dict:
        return value.get(key)
    if type(value) is not list:
        return None
    found = [_get_inner(item, key) for item in value]
    return found if any(item is not None for item in found) else None
