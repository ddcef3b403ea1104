"""A segment: some assets and their annotations, as two tables that never change, with a column for each field."""

import functools
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from curation.query.columnar.arrays import ranges
from curation.query.columnar.encoding import Cells, Dictionary
from curation.query.columnar.files import ArrayFile, Arrays, write_file
from curation.query.language.fields import METADATA, FieldRef
from curation.query.language.values import Kind

LABELLED = "labelled"
"""The column of the label sources that have looked at an asset."""
_ROWS = "rows"


def column_name(scope: str, path: str) -> str:
    return f"{scope} {path}"


def is_of_objects(name: str) -> bool:
    return name != LABELLED and not name.startswith(METADATA)


@dataclass(frozen=True)
class Column:
    dictionary: Dictionary
    cells: Cells
    by_asset: Cells
    """For a field of annotations, the codes that each asset's annotations have. Otherwise `cells`."""


@dataclass(frozen=True)
class Rows:
    ids: np.ndarray
    """Of the assets, ascending."""
    starts: np.ndarray
    """Each asset's first row among the objects, and then their number."""
    owners: np.ndarray
    """Each object's row among the assets."""

    @classmethod
    def of(cls, ids: np.ndarray, object_counts: np.ndarray) -> "Rows":
        owners = np.repeat(np.arange(len(ids), dtype=np.uint32), object_counts)
        return cls(ids, np.concatenate([[0], np.cumsum(object_counts)]), owners)

    @functools.cached_property
    def object_counts(self) -> np.ndarray:
        return np.diff(self.starts)

    def of_objects(self, mask: np.ndarray) -> np.ndarray:
        """A mask of the objects of these assets."""
        count = np.count_nonzero(mask)
        if min(count, len(mask) - count) > len(mask) / 8:
            return np.repeat(mask, self.object_counts)
        is_most = count > len(mask) / 2
        exceptions, objects = np.flatnonzero(mask != is_most), np.full(len(self.owners), is_most)
        firsts = self.starts.take(exceptions)
        objects[ranges(firsts, self.starts.take(exceptions + 1) - firsts)] = not is_most
        return objects

    def column(self, name: str, dictionary: Dictionary, rows: np.ndarray, codes: np.ndarray) -> Column:
        asset_rows = self.owners.take(rows) if is_of_objects(name) else rows
        by_asset = Cells.from_pairs(len(self.ids), asset_rows, codes, len(dictionary))
        cells = Cells.from_pairs(len(self.owners), rows, codes, len(dictionary)) if is_of_objects(name) else by_asset
        return Column(dictionary, cells, by_asset)


class Segment:
    """Makes or maps a column only when it is first used."""

    def __init__(
        self, rows: Rows, names: Collection[str], load: Callable[[str], Column], file: ArrayFile | None = None
    ) -> None:
        self.rows, self.names, self.file, self._load = rows, names, file, load
        self._columns: dict[str, Column] = {}

    def column(self, field: FieldRef | str) -> Column:
        name = field if isinstance(field, str) else column_name(field.scope, field.path)
        if name not in self.names:
            return self.rows.column(name, Dictionary({}), np.zeros(0, np.intp), np.zeros(0, np.uint32))
        if name not in self._columns:
            self._columns[name] = self._load(name)
        return self._columns[name]

    def saved_in(self, folder: Path) -> "Segment":
        """Holds one column at a time."""
        path = folder / f"{uuid.uuid4().hex}.segment"
        write_file(path, self._groups())
        return open_segment(path)

    def _groups(self) -> Iterator[tuple[str, dict[str, Any]]]:
        yield _ROWS, {each.name: getattr(self.rows, each.name) for each in fields(Rows)}
        for name in self.names:
            column = self._load(name)
            if len(column.dictionary) > 1:
                keys = {kind.name: keys for kind, keys in column.dictionary.keys.items()}
                of_objects = _arrays_of(column.cells, "object") if is_of_objects(name) else {}
                yield name, keys | _arrays_of(column.by_asset, "asset") | of_objects


def open_segment(path: Path) -> Segment:
    file = ArrayFile(path)
    rows = Rows(**{name: array.to_numpy() for name, array in file.read(_ROWS).items()})

    def load(name: str) -> Column:
        arrays = file.read(name)
        dictionary = Dictionary({kind: arrays[kind.name] for kind in Kind if kind.name in arrays})
        by_asset = _cells_from(arrays, "asset", len(rows.ids))
        cells = _cells_from(arrays, "object", len(rows.owners)) if is_of_objects(name) else by_asset
        return Column(dictionary, cells, by_asset)

    return Segment(rows, file.groups.keys() - {_ROWS}, load, file)


def _arrays_of(cells: Cells, table: str) -> dict[str, np.ndarray]:
    rows = {} if cells.rows is None else {f"{table} {'lists' if cells.has_lists else 'rows'}": cells.rows}
    return {f"{table} codes": cells.codes} | rows


def _cells_from(arrays: Arrays, table: str, size: int) -> Cells:
    rows = arrays.get(f"{table} lists", arrays.get(f"{table} rows"))
    codes = arrays[f"{table} codes"].to_numpy()
    return Cells(size, codes, None if rows is None else rows.to_numpy(), f"{table} lists" in arrays)
