"""Writes the table of a query's matches to a temporary file."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import IO, Any

import numpy as np
import pyarrow as pa

from curation.accounts.models import Project
from curation.core.sql import fetch_ids
from curation.query.columnar.engine import ColumnarResultSet
from curation.query.empty_results import note_match_count
from curation.query.engine import POSITION_BITS, ResultSet, Unit
from curation.query.language.fields import ATTRIBUTE, BUILT_IN, Catalogue, FieldRef
from curation.query.services import run_query
from curation.query.tables.column_types import ColumnProfile, build_array
from curation.query.tables.columns import ANNOTATION_PARTS, ID_COLUMN, choose_columns
from curation.query.tables.from_cache import CachedColumn, CacheReader
from curation.query.tables.from_documents import read_columns
from scenebox import jsontext
from scenebox.errors import InvalidInput

MAX_SECONDS = 500
"""The client waits a little longer than this for an answer."""
_BYTES_PER_BATCH = 16 * 2**20
_MAX_ROWS_PER_BATCH = 2**16


def write_table(
    project: Project, query: str, fields: Sequence[str] | None = None, unit: Unit = "asset", version: str = ""
) -> IO[bytes]:
    """Return an open Arrow file with a row for each match, in the order of their ids. Closing it deletes it.

    The whole table is from one instant. It is complete before it is sent, so a slow reader holds no transaction open.
    """

    def write(matches: ResultSet, catalogue: Catalogue) -> IO[bytes]:
        writer = _TableWriter(matches, catalogue, choose_columns(catalogue, fields, unit), unit)
        note_match_count(query, len(writer.ids))
        with ExitStack() as cleanup:
            file = cleanup.enter_context(tempfile.TemporaryFile())
            writer.write(file)
            file.seek(0)
            cleanup.pop_all()
        return file

    return run_query(project, query, unit, write, version=version)


class _TableWriter:
    """Makes two passes, because a column's type follows from all its values. Between them, those lie in a file."""

    def __init__(self, matches: ResultSet, catalogue: Catalogue, fields: dict[str, FieldRef], unit: Unit) -> None:
        self._expires_at = time.monotonic() + MAX_SECONDS
        self._matches, self._catalogue, self._fields, self._unit = matches, catalogue, fields, unit
        self.ids = self._without_purged(matches.get_ids()) if unit == "object" else matches.get_ids()
        segments = matches.segment_matches if isinstance(matches, ColumnarResultSet) else []
        self._cache = CacheReader(segments, unit)
        self._cached: dict[str, CachedColumn] = {}
        # If purged objects have been left out, the cache's rows are no longer those of the table.
        if segments and sum(each.count for each in segments) == len(self.ids):
            for name, field in fields.items():
                if self._may_be_cached(field) and (column := self._cache.find_column(field)):
                    self._cached[name] = column
                self._check_time()
        self._others = {name: field for name, field in fields.items() if name not in self._cached}

    def write(self, file: IO[bytes]) -> None:
        with tempfile.TemporaryFile() as spool:
            types = self._spool_documents(spool) | {name: column.type for name, column in self._cached.items()}
            schema = pa.schema([(ID_COLUMN, pa.string()), *((name, types[name]) for name in self._fields)])
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            with pa.ipc.new_file(file, schema, options=options) as writer:
                for ids, values in self._iterate_batches(spool):
                    arrays = {ID_COLUMN: pa.array(self._get_asset_ids(ids)).cast(pa.string())}
                    arrays |= {name: build_array(values[name], types[name]) for name in self._others}
                    if self._cached:
                        arrays |= zip(self._cached, self._cache.read(list(self._cached.values()), ids), strict=True)
                    writer.write_batch(pa.record_batch([arrays[name] for name in schema.names], schema=schema))
                    self._check_time()

    def _may_be_cached(self, field: FieldRef) -> bool:
        if field.scope == BUILT_IN:
            return field.path not in ANNOTATION_PARTS
        # The catalogue has the types of today's attributes, and not those of an evaluation's.
        return not (field.scope == ATTRIBUTE and self._catalogue.outcomes)

    def _spool_documents(self, spool: IO[bytes]) -> dict[str, pa.DataType]:
        """Write a line of JSON for each batch of the values that the cache lacks, and return their columns' types."""
        if not self._others:
            return {}
        profiles = {name: ColumnProfile(field) for name, field in self._others.items()}
        fields = list(self._others.values())
        if self._unit == "object":
            asset_ids, object_ids = np.unique(self._get_asset_ids(self.ids)), self.ids
        elif any(field.is_object_field for field in fields):
            asset_ids, object_ids = self.ids, self._without_purged(self._matches.get_object_ids())
        else:
            asset_ids, object_ids = self.ids, self.ids[:0]
        with closing(read_columns(self._catalogue, fields, self._unit, asset_ids, object_ids)) as batches:
            for columns in batches:
                for profile, values in zip(profiles.values(), columns, strict=True):
                    profile.add_values(values)
                spool.write(jsontext.dumps(columns) + b"\n")
                self._check_time()
        spool.seek(0)
        return {name: profile.choose_type() for name, profile in profiles.items()}

    def _iterate_batches(self, spool: IO[bytes]) -> Iterator[tuple[np.ndarray, dict[str, list[Any]]]]:
        """Yield the ids of each batch's rows, with their spooled values."""
        width = sum(column.width for column in self._cached.values())
        step = min(_MAX_ROWS_PER_BATCH, _BYTES_PER_BATCH // max(1, width))
        done = 0
        while done < len(self.ids):
            columns = jsontext.loads(spool.readline()) if self._others else []
            ids = self.ids[done : done + len(columns[0]) if columns else None]
            for start in range(0, len(ids), step):
                rows = slice(start, start + step)
                yield ids[rows], {name: values[rows] for name, values in zip(self._others, columns, strict=True)}
            done += len(ids)

    def _get_asset_ids(self, ids: np.ndarray) -> np.ndarray:
        return ids >> POSITION_BITS if self._unit == "object" else ids

    def _without_purged(self, object_ids: np.ndarray) -> np.ndarray:
        """A version keeps a purged asset, and the cache may still list the objects that it had in an evaluation."""
        outcomes = self._catalogue.outcomes
        if not (outcomes and self._catalogue.is_frozen):
            return object_ids
        kept = fetch_ids(f"SELECT asset_id FROM {outcomes.table} WHERE evaluation_id = %s", [outcomes.evaluation_id])
        return object_ids[np.isin(object_ids >> POSITION_BITS, kept)]

    def _check_time(self) -> None:
        if time.monotonic() > self._expires_at:
            raise InvalidInput(f"The table took more than {MAX_SECONDS} seconds. Ask for fewer fields or rows.")
