"""Keeps the objects of evaluations in the cache, and joins them to the assets of a project or a version.

An evaluation never changes, so the first query converts its rows once, into *parts*. A part is a segment that has only
columns of objects. It is named after the last asset of the part before it, so a build goes on where another stopped.
"""

import functools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from django.conf import settings

from curation.core.sql import fetch_all
from curation.query.columnar.arrays import indices_to_mask
from curation.query.columnar.building import build_parts
from curation.query.columnar.encoding import Cells, build_dictionary
from curation.query.columnar.files import DamagedFileError
from curation.query.columnar.segment_builder import SegmentBuilder
from curation.query.columnar.segments import Column, Rows, Segment, get_column_name, is_object_column, open_segment
from curation.query.columnar.state import Layer
from curation.query.columnar.versions import VersionNotReady
from curation.query.language import tree
from curation.query.language.fields import BUILT_IN, OUTCOME_COUNT, OUTCOME_COUNTS, OUTCOME_FIELDS
from curation.query.language.resolver import get_outcomes_table
from curation.query.language.values import Kind, to_key
from scenebox import jsontext

_TRUTH = "truth"
TRUTH_COLUMN = get_column_name(BUILT_IN, _TRUTH)
"""This column names the label that an object stands for, by its asset and its id, so that evaluations can be joined."""
_OUTCOME_COLUMN = get_column_name(BUILT_IN, "outcome")
_COUNT_COLUMNS = {get_column_name(OUTCOME_COUNT, name): outcomes for name, outcomes in OUTCOME_COUNTS.items()}
_ASSETS_PER_FETCH = 100
_ASSETS_PER_PART = 200_000
_BYTES_PER_PART = 64 * 2**20
_KEPT_SECONDS = 7 * 86_400
_MAX_OPEN_EVALUATIONS = 8


class OutcomesNotReady(VersionNotReady):
    """An evaluation is still being converted. SQL answers meanwhile, unless the query is about a version."""


def open_outcomes(outcomes: tree.StoredOutcomes) -> list[Segment]:
    """Return an evaluation's parts, building what is missing. Raise `OutcomesNotReady` if that takes too long."""
    folder = _get_root() / f"{outcomes.evaluation_id}-{outcomes.stamp}"
    kept = _get_kept_parts(folder)
    parts = list(kept)
    if not parts or not all(part.file and part.file.is_unchanged() for part in parts):
        parts = _load_parts(folder)
        if _has_more(outcomes, parts):
            parts = _build(folder, outcomes)
        kept[:] = parts
    with suppress(OSError):
        os.utime(folder)
    return parts


@functools.lru_cache(maxsize=_MAX_OPEN_EVALUATIONS)
def _get_kept_parts(folder: Path) -> list[Segment]:
    """Return the list in which this process keeps a complete evaluation open. It is empty until then."""
    return []


def clean_outcome_cache() -> None:
    """Delete the files of evaluations that are gone, that have lost an asset to a purge, or that nobody has used."""
    for folder in _get_root().glob("[0-9]*-*"):
        statement = f"SELECT count(*) FROM {get_outcomes_table()} WHERE evaluation_id = %s AND asset_id <= %s"
        with suppress(OSError):  # Another process may be removing it.
            parts = _load_parts(folder)
            [(count,)] = fetch_all(statement, [int(folder.name.partition("-")[0]), _get_last_id(parts)])
            is_unused = folder.stat().st_mtime < time.time() - _KEPT_SECONDS
            if is_unused or count != sum(len(part.rows.ids) for part in parts):
                shutil.rmtree(folder)


def _get_root() -> Path:
    return Path(settings.SCENEBOX_CACHE_DIR, "outcomes")


def _get_last_id(parts: list[Segment]) -> int:
    return int(parts[-1].rows.ids[-1]) if parts else 0


def _load_parts(folder: Path) -> list[Segment]:
    """Return the parts up to the first that is missing or damaged."""
    parts: list[Segment] = []
    with suppress(DamagedFileError):
        while True:
            parts.append(open_segment(folder / f"after-{_get_last_id(parts)}.segment"))
    return parts


def _has_more(outcomes: tree.StoredOutcomes, parts: list[Segment]) -> bool:
    statement = f"SELECT 1 FROM {outcomes.table} WHERE evaluation_id = %s AND asset_id > %s LIMIT 1"
    return bool(fetch_all(statement, [outcomes.evaluation_id, _get_last_id(parts)]))


def _build(folder: Path, outcomes: tree.StoredOutcomes) -> list[Segment]:
    """Return all parts, or raise `OutcomesNotReady`."""

    def build_next(parts: list[Segment]) -> Segment | None:
        part = _read_part(outcomes, _get_last_id(parts))
        return part.save(folder, f"after-{_get_last_id(parts)}") if part else None

    parts = build_parts(folder, lambda: _load_parts(folder), build_next)
    if _has_more(outcomes, parts):
        statement = f"SELECT avg((asset_id <= %s)::int)::float FROM {outcomes.table} WHERE evaluation_id = %s"
        [(progress,)] = fetch_all(statement, [_get_last_id(parts), outcomes.evaluation_id])
        message = "The evaluation is being prepared for queries. Ask again to go on."
        raise OutcomesNotReady(message, {"progress": progress or 0.0})
    return parts


def _read_part(outcomes: tree.StoredOutcomes, last_id: int) -> Segment | None:
    statement = f"""
        SELECT asset_id, annotations::text FROM {outcomes.table}
        WHERE evaluation_id = %s AND asset_id > %s ORDER BY asset_id LIMIT {_ASSETS_PER_FETCH}
    """
    builder = SegmentBuilder(further_fields=(*OUTCOME_FIELDS, _TRUTH))
    asset_count = byte_count = 0
    while asset_count < _ASSETS_PER_PART and byte_count < _BYTES_PER_PART:
        if not (rows := fetch_all(statement, [outcomes.evaluation_id, last_id])):
            break
        ids, texts = zip(*rows, strict=True)
        objects = list(map(jsontext.loads, texts))
        for asset_id, annotations in zip(ids, objects, strict=True):
            for annotation in annotations:
                if "truth_id" in annotation:
                    annotation[_TRUTH] = f"{asset_id} {annotation['truth_id']}"
        builder.add_parsed(ids, [{}] * len(ids), objects, [[]] * len(ids))
        asset_count += len(ids)
        byte_count += sum(map(len, texts))
        last_id = ids[-1]
    return builder.build() if asset_count else None


def _match_outcomes(part: Segment, outcomes: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the objects that have one of these outcomes."""
    column = part.get_column(_OUTCOME_COLUMN)
    passes = np.zeros(len(column.dictionary), bool)
    for outcome in outcomes:
        passes[column.dictionary.find_key(to_key(outcome))] = True
    return column.cells.match_rows(passes.take)


def list_truths(parts: list[Segment], find_objects: Callable[[Segment], np.ndarray]) -> pa.Array:
    """Return the values of `TRUTH_COLUMN` for the objects in the masks that `find_objects` gives."""
    found = [pa.array([], pa.string())]
    for part in parts:
        column = part.get_column(TRUTH_COLUMN)
        rows, codes = column.cells.get_pairs()
        if len(rows):
            found.append(column.dictionary.payloads[Kind.TEXT].take(codes[find_objects(part)[rows]] - 1))
    return pa.concat_arrays(found)


def join_outcomes(
    layer: Layer, mask: np.ndarray, parts: list[Segment], find_picked: Callable[[Segment], np.ndarray]
) -> Iterator[tuple[Layer, np.ndarray]]:
    """Yield layers that hold the assets of `layer` with an evaluation's objects, each with its share of `mask`.

    `find_picked` returns a mask of the objects that the fields of `OUTCOME_COUNTS` count.
    """
    segment, current = layer.segment, layer.get_current_mask()
    ids = segment.rows.ids
    asset_columns = {name for name in segment.column_names if not is_object_column(name)}
    is_outside = current.copy()
    for part in parts:
        rows = np.searchsorted(ids, part.rows.ids).clip(max=len(ids) - 1)
        is_here = (ids.take(rows) == part.rows.ids) & current.take(rows)
        if is_here.any():
            is_outside &= ~indices_to_mask(len(ids), rows[is_here])
            names = {*asset_columns, *part.column_names, *_COUNT_COLUMNS}
            load_column = functools.partial(_load_joined_column, segment, rows, part, find_picked)
            yield Layer(Segment(part.rows, names, load_column), is_here), mask.take(rows) & is_here
    if is_outside.any():
        without_objects = Rows(ids, np.zeros(len(ids) + 1, np.int64), np.zeros(0, np.uint32))
        yield Layer(Segment(without_objects, asset_columns, segment.get_column), is_outside), mask & is_outside


def _load_joined_column(
    segment: Segment, rows: np.ndarray, part: Segment, find_picked: Callable[[Segment], np.ndarray], name: str
) -> Column:
    if name in _COUNT_COLUMNS:
        is_counted = find_picked(part) & _match_outcomes(part, _COUNT_COLUMNS[name])
        counts = np.bincount(part.rows.owners[is_counted], minlength=len(rows))
        dictionary, [codes] = build_dictionary([(Kind.NUMBER, pa.array(counts.astype(float)))])
        cells = Cells.from_pairs(len(rows), np.arange(len(rows)), codes, len(dictionary))
    elif is_object_column(name):
        return part.get_column(name)
    else:
        column = segment.get_column(name)
        dictionary, cells = column.dictionary, column.cells.take_rows(rows)
    return Column(dictionary, cells, asset_cells=cells)
