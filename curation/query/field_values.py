"""Reads the values that one field has on many assets, for work such as splitting that needs more than counts."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.assets.label_sources import PREDICTIONS
from curation.core.dates import is_date
from curation.core.sql import IDS_PER_STATEMENT, id_arrays, stream_rows
from curation.query.engine import MAX_DISCRETE_VALUES
from curation.query.keys import OBJECT_KEY_SQL, Members
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.sql.compiler import ANNOTATIONS, locate_field
from curation.query.sql.statements import Sql, sql
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import QueryError

_MIN_CLASS_SIZE = 3


@dataclass(frozen=True)
class FieldValues:
    """Holds an entry for each value that an asset has, so an asset with a list or with annotations has several."""

    rows: np.ndarray
    """This gives each entry's asset, as an index into the ids that were asked for."""
    codes: np.ndarray
    """This gives each entry's value, as an index into `values`."""
    values: list[Any]

    @property
    def is_continuous(self) -> bool:
        are_numbers = all(type(value) in (int, float) for value in self.values)
        are_dates = all(isinstance(value, str) and is_date(value) for value in self.values)
        return len(self.values) > MAX_DISCRETE_VALUES and (are_numbers or are_dates)

    @property
    def has_classes(self) -> bool:
        """Discrete values are classes. So are whole numbers that often repeat, however many of them there are."""
        are_whole = all(type(value) is int for value in self.values)
        return not self.is_continuous or (are_whole and len(self.rows) >= _MIN_CLASS_SIZE * len(self.values))

    def binned(self, bins: int, equal_width: bool = False) -> "FieldValues":
        """Replace continuous values with bins, which are named by their least and greatest values.

        The bins have about equal counts, unless `equal_width` is set. Empty bins are left out.
        """
        value_numbers = np.array([_to_number(value) for value in self.values])
        entry_numbers = value_numbers[self.codes]
        fractions = np.arange(1, bins) / bins
        if equal_width:
            edges = entry_numbers.min() * (1 - fractions) + entry_numbers.max() * fractions
        else:
            edges = np.quantile(entry_numbers, fractions, method="higher")
        order = np.argsort(value_numbers)
        _, bin_starts, bin_by_rank = np.unique(
            np.searchsorted(edges, value_numbers[order], "right"), return_index=True, return_inverse=True
        )
        names = [
            f"{_format_limit(self.values[order[start]])} to {_format_limit(self.values[order[stop - 1]])}"
            for start, stop in pairwise([*bin_starts, len(order)])
        ]
        bin_by_code = bin_by_rank[np.argsort(order)]
        return FieldValues(self.rows, bin_by_code[self.codes], names)


def _format_limit(value: float | str) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _to_number(value: float | str) -> float:
    """Return a number as a finite float, or a date as its seconds since 1970."""
    if not isinstance(value, str):
        return float(min(max(value, -1e300), 1e300))
    moment = datetime.fromisoformat(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def get_field(project: Project, name: str) -> FieldRef:
    """Return the field that `facets` knows by this name. `label` means `object.label`, unless metadata has it."""
    try:
        return Catalogue(project).get_field(name)
    except QueryError:
        if name != "label":
            raise
        return Catalogue(project).get_field("object.label")


def read_field_values(field: FieldRef, ids: np.ndarray, label_source: str | None = GROUND_TRUTH) -> FieldValues:
    return encode_values(stream_field_values(field, ids, label_source))


def read_object_values(field: FieldRef, objects: Members) -> FieldValues:
    """Return each object's own values of a field of annotations, or else those of its asset."""
    rows = {key: row for row, key in enumerate(objects.keys.tolist())}

    def stream() -> Iterator[tuple[int, bytes]]:
        for batch in id_arrays(np.unique(objects.asset_ids)):
            statement = sql(
                """
                SELECT {}, value::text FROM assets_asset AS asset, {}, {}
                WHERE asset.id = ANY({}::bigint[]) AND asset_id = asset.id AND value <> 'null'
                """,
                Sql(OBJECT_KEY_SQL),
                ANNOTATIONS,
                locate_field(field).unnest(),
                batch,
            )
            found = stream_rows(statement.text, statement.params, ["int8", "bytea"])
            yield from ((rows[key], text) for key, text in found if key in rows)

    return encode_values(stream())


def encode_values(entries: Iterable[tuple[int, bytes]]) -> FieldValues:
    """Encode pairs of a row and the JSON text of a value. 1 and 1.0 count as one value."""
    rows = array("q")
    codes = array("q")
    values: list[Any] = []
    codes_by_text: dict[bytes, int] = {}
    codes_by_value: dict[Any, int] = {}
    for row, text in entries:
        code = codes_by_text.get(text)
        if code is None:
            value = jsontext.loads(text)
            key = value if type(value) in (int, float, str) else jsontext.dumps([value], sort_keys=True)
            code = codes_by_text[text] = codes_by_value.setdefault(key, len(values))
            if code == len(values):
                values.append(value)
        rows.append(row)
        codes.append(code)
    return FieldValues(np.asarray(rows), np.asarray(codes), values)


def stream_field_values(field: FieldRef, ids: np.ndarray, label_source: str | None) -> Iterator[tuple[int, bytes]]:
    """Yield an index into `ids` and the JSON text of a value, for each value of the field that is not null.

    A field of annotations is read only from `label_source`, or if that is None from every source of labels.
    """
    documents = Sql("(SELECT metadata FROM assets_asset WHERE id = wanted.id OFFSET 0) AS asset")
    if field.is_object_field:
        documents = sql(
            """(SELECT annotations FROM assets_labels WHERE asset_id = wanted.id AND {} OFFSET 0) AS labels,
                jsonb_array_elements(annotations) AS each (annotation)""",
            _compile_is_labels(ids) if label_source is None else sql("source = {}", label_source),
        )
    for number, batch in enumerate(id_arrays(ids)):
        statement = sql(
            """
            SELECT ordinal + {}, value::text FROM unnest({}::bigint[]) WITH ORDINALITY AS wanted (id, ordinal),
                LATERAL {}, {} WHERE value <> 'null'
            """,
            number * IDS_PER_STATEMENT - 1,  # PostgreSQL counts ordinals from 1.
            batch,
            documents,
            locate_field(field).unnest(),
        )
        yield from stream_rows(statement.text, statement.params, ["int8", "bytea"])


def _compile_is_labels(ids: np.ndarray) -> Sql:
    """Return the condition that `source` is of the kind "labels" in the project that these assets belong to."""
    return sql(
        """source <> ALL(ARRAY(
            SELECT name FROM assets_labelsource
            WHERE kind = {} AND project_id = (SELECT project_id FROM assets_asset WHERE id = {})
        ))""",
        PREDICTIONS,
        int(ids[0]) if len(ids) else 0,
    )
