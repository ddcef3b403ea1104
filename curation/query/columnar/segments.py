"""A segment holds some assets and their annotations as two immutable tables, with a column for each field."""

import functools
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from curation.query.columnar.arrays import concatenate_ranges
from curation.query.columnar.encoding import Cells, Dictionary
from curation.query.columnar.files import ArrayFile, Arrays, write_file
from curation.query.keys import complete_keys
from curation.query.language.fields import ATTRIBUTE, BUILT_IN, FieldRef
from curation.query.language.values import Kind, to_key

LABELLED_COLUMN = "labelled"
"""This column lists the label sources that have looked at each asset."""
HASH_COLUMN = f"{BUILT_IN} hash"
"""This column has `hash_object` for every object."""
_ROWS_GROUP = "rows"
_MAX_KEPT_SUBSETS = 3


def get_column_name(scope: str, path: str) -> str:
    return f"{scope} {path}"


def is_object_column(name: str) -> bool:
    return name.startswith((ATTRIBUTE, BUILT_IN))


@dataclass(frozen=True)
class Column:
    """The values of one field in one segment."""

    dictionary: Dictionary
    cells: Cells
    asset_cells: Cells
    """For a field of annotations, these are the codes of each asset's annotations. Otherwise they are `cells`."""


@dataclass(frozen=True)
class Rows:
    """Says which asset each row of a segment stands for, and which rows of objects belong to it."""

    ids: np.ndarray
    """These are the assets' ids, in ascending order."""
    starts: np.ndarray
    """This gives the row of each asset's first object, and ends with the number of objects."""
    owners: np.ndarray
    """This gives the row of each object's asset."""

    @classmethod
    def from_counts(cls, ids: np.ndarray, object_counts: np.ndarray) -> "Rows":
        owners = np.repeat(np.arange(len(ids), dtype=np.uint32), object_counts)
        return cls(ids, np.concatenate([[0], np.cumsum(object_counts)]), owners)

    @functools.cached_property
    def object_counts(self) -> np.ndarray:
        return np.diff(self.starts)

    def expand_to_objects(self, asset_mask: np.ndarray) -> np.ndarray:
        """Turn a mask of assets into a mask of their objects."""
        size = len(asset_mask)
        count = np.count_nonzero(asset_mask)
        if min(count, size - count) > size / 8:
            return np.repeat(asset_mask, self.object_counts)
        # Nearly all assets agree, so it is faster to fill the mask and then correct the exceptions.
        majority = count > size / 2
        object_mask = np.full(len(self.owners), majority)
        exceptions = np.flatnonzero(asset_mask != majority)
        starts = self.starts.take(exceptions)
        object_mask[concatenate_ranges(starts, self.starts.take(exceptions + 1) - starts)] = not majority
        return object_mask

    def build_column(self, name: str, dictionary: Dictionary, rows: np.ndarray, codes: np.ndarray) -> Column:
        """Build a column from pairs of row and code. For a field of annotations, the rows are those of objects."""
        if not is_object_column(name):
            cells = Cells.from_pairs(len(self.ids), rows, codes, len(dictionary))
            return Column(dictionary, cells, asset_cells=cells)
        asset_cells = Cells.from_pairs(len(self.ids), self.owners.take(rows), codes, len(dictionary))
        return Column(dictionary, Cells.from_pairs(len(self.owners), rows, codes, len(dictionary)), asset_cells)


class ObjectSubset:
    """Some of a segment's objects. It keeps what is derived from them, so that hiding the others costs little."""

    def __init__(self, rows: Rows, mask: np.ndarray) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self._rows = rows
        self._object_counts: np.ndarray | None = None
        self._asset_cells: dict[FieldRef, Cells] = {}
        self.code_counts: dict[FieldRef, tuple[np.ndarray, int]] = {}
        """`SegmentMatches` keeps here how many of the objects have each code of a field, and how many have any."""

    @property
    def object_counts(self) -> np.ndarray:
        """This gives each asset's number of objects in the subset."""
        if self._object_counts is None:
            counts = np.bincount(self._rows.owners[self.mask], minlength=len(self._rows.ids))
            self._object_counts = counts.astype(np.int32)
        return self._object_counts

    def get_asset_cells(self, field: FieldRef, column: Column) -> Cells:
        """Return the codes that each asset's objects in the subset have."""
        if field not in self._asset_cells:
            rows, codes = column.cells.get_pairs()
            is_kept = self.mask.take(rows)
            owners = self._rows.owners.take(rows[is_kept])
            cells = Cells.from_pairs(len(self._rows.ids), owners, codes[is_kept], len(column.dictionary))
            self._asset_cells[field] = cells
        return self._asset_cells[field]


class Segment:
    """A segment in memory or in a file. It builds or maps each column only when that column is first used."""

    def __init__(
        self,
        rows: Rows,
        column_names: Collection[str],
        load_column: Callable[[str], Column],
        file: ArrayFile | None = None,
    ) -> None:
        self.rows = rows
        self.column_names = column_names
        self.file = file
        self._load_column = load_column
        self._columns: dict[str, Column] = {}
        self._subsets: dict[frozenset[str], ObjectSubset] = {}

    def get_column(self, field: FieldRef | str) -> Column:
        """Return the column of a field or with a name. It is empty if no row of this segment has a value."""
        name = field if isinstance(field, str) else get_column_name(field.scope, field.path)
        if name not in self.column_names:
            return self.rows.build_column(name, Dictionary({}), np.zeros(0, np.intp), np.zeros(0, np.uint32))
        if name not in self._columns:
            self._columns[name] = self._load_column(name)
        return self._columns[name]

    def get_object_keys(self, rows: np.ndarray) -> np.ndarray:
        """Return the keys of the objects in these rows."""
        if not len(rows):
            return np.zeros(0, np.int64)
        column = self.get_column(HASH_COLUMN)
        hashes = column.dictionary.payloads[Kind.NUMBER].to_numpy().take(column.cells.to_dense().take(rows) - 1)
        return complete_keys(self.rows.ids.take(self.rows.owners.take(rows)), hashes.astype(np.int64))

    def get_objects_except(self, sources: frozenset[str]) -> ObjectSubset:
        """Return the objects of all other label sources. Callers share the result, and must not change its mask."""
        if (subset := self._subsets.get(sources)) is None:
            column = self.get_column(FieldRef(BUILT_IN, ("source",)))
            is_kept = np.ones(len(column.dictionary), bool)
            for source in sources:
                is_kept[column.dictionary.find_key(to_key(source))] = False
            subset = ObjectSubset(self.rows, column.cells.match_rows(is_kept.take))
            older = self._subsets if len(self._subsets) < _MAX_KEPT_SUBSETS else {}
            self._subsets = older | {sources: subset}
        return subset

    def save(self, folder: Path, name: str = "") -> "Segment":
        """Write a new file, holding one column in memory at a time, and return the segment that is mapped from it."""
        path = folder / f"{name or uuid.uuid4().hex}.segment"
        write_file(path, self._iterate_groups())
        return open_segment(path)

    def _iterate_groups(self) -> Iterator[tuple[str, dict[str, Any]]]:
        yield _ROWS_GROUP, {"ids": self.rows.ids, "starts": self.rows.starts, "owners": self.rows.owners}
        for name in self.column_names:
            column = self._load_column(name)
            if len(column.dictionary) > 1:
                arrays = {kind.name: payloads for kind, payloads in column.dictionary.payloads.items()}
                arrays |= _cells_to_arrays(column.asset_cells, "asset")
                if is_object_column(name):
                    arrays |= _cells_to_arrays(column.cells, "object")
                yield name, arrays


def open_segment(path: Path) -> Segment:
    file = ArrayFile(path)
    rows = Rows(**{name: array.to_numpy() for name, array in file.read(_ROWS_GROUP).items()})

    def load_column(name: str) -> Column:
        arrays = file.read(name)
        dictionary = Dictionary({kind: arrays[kind.name] for kind in Kind if kind.name in arrays})
        asset_cells = _cells_from_arrays(arrays, "asset", len(rows.ids))
        cells = _cells_from_arrays(arrays, "object", len(rows.owners)) if is_object_column(name) else asset_cells
        return Column(dictionary, cells, asset_cells)

    return Segment(rows, file.groups.keys() - {_ROWS_GROUP}, load_column, file)


def _cells_to_arrays(cells: Cells, table: str) -> dict[str, np.ndarray]:
    """Name the arrays of some cells for storage. The name of the array of rows records whether there are lists."""
    arrays = {f"{table} codes": cells.codes}
    if cells.rows is not None:
        arrays[f"{table} lists" if cells.has_lists else f"{table} rows"] = cells.rows
    return arrays


def _cells_from_arrays(arrays: Arrays, table: str, size: int) -> Cells:
    has_lists = f"{table} lists" in arrays
    rows = arrays.get(f"{table} lists" if has_lists else f"{table} rows")
    return Cells(size, arrays[f"{table} codes"].to_numpy(), None if rows is None else rows.to_numpy(), has_lists)
