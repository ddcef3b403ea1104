"""The values that one field has on many assets, for work that needs more than counts."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.core.dates import is_date
from curation.core.sql import IDS_PER_STATEMENT, id_arrays, stream_rows
from curation.query.engine import MAX_DISCRETE_VALUES
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.sql.compiler import locate_field
from curation.query.sql.statements import Sql, sql
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import QueryError

_LEAST_CLASS_SIZE = 3


@dataclass(frozen=True)
class FieldValues:
    """An entry for each value that an asset has, so lists and annotations give several."""

    rows: np.ndarray
    """Places in the ids that were asked for."""
    codes: np.ndarray
    values: list[Any]

    @property
    def is_continuous(self) -> bool:
        are_numbers = all(type(value) in (int, float) for value in self.values)
        are_dates = all(isinstance(value, str) and is_date(value) for value in self.values)
        return len(self.values) > MAX_DISCRETE_VALUES and (are_numbers or are_dates)

    @property
    def has_classes(self) -> bool:
        """Whole numbers that come again and again are ids of classes, however many there are."""
        are_whole = all(type(value) is int for value in self.values)
        return not self.is_continuous or (are_whole and len(self.rows) >= _LEAST_CLASS_SIZE * len(self.values))

    def binned(self, bins: int, equal_width: bool = False) -> "FieldValues":
        """For continuous values. By default the bins have about equal counts. Each is named by its ends."""
        measures = np.array([_measure(value) for value in self.values])
        order, numbers = np.argsort(measures), measures[self.codes]
        shares = np.arange(1, bins) / bins
        edges = numbers.min() * (1 - shares) + numbers.max() * shares
        edges = edges if equal_width else np.quantile(numbers, shares, method="higher")
        _, starts, of_rank = np.unique(np.searchsorted(edges, measures[order], "right"), True, True)
        ends = (
            (self.values[order[low]], self.values[order[high - 1]]) for low, high in pairwise([*starts, len(order)])
        )
        names = [" to ".join(f"{end:.6g}" if isinstance(end, float) else str(end) for end in pair) for pair in ends]
        return FieldValues(self.rows, of_rank[np.argsort(order)][self.codes], names)


def _measure(value: float | str) -> float:
    if not isinstance(value, str):
        return float(min(max(value, -1e300), 1e300))
    moment = datetime.fromisoformat(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def get_field(project: Project, name: str) -> FieldRef:
    """As `facets` takes it. `label` stands for `object.label`, unless the metadata has such a field."""
    try:
        return Catalogue(project).get_field(name)
    except QueryError:
        if name != "label":
            raise
        return Catalogue(project).get_field("object.label")


def read_field_values(field: FieldRef, ids: np.ndarray, label_source: str | None = GROUND_TRUTH) -> FieldValues:
    return encode_values(stream_field_values(field, ids, label_source))


def encode_values(entries: Iterable[tuple[int, bytes]]) -> FieldValues:
    """Of rows and the JSON of their values. 1 and 1.0 are one value."""
    rows, codes, values = array("q"), array("q"), list[Any]()
    by_text: dict[bytes, int] = {}
    by_value: dict[Any, int] = {}
    for row, text in entries:
        if (code := by_text.get(text)) is None:
            value = jsontext.loads(text)
            key = value if type(value) in (int, float, str) else jsontext.dumps([value], sort_keys=True)
            code = by_text[text] = by_value.setdefault(key, len(values))
            values += [value] * (code == len(values))
        rows.append(row)
        codes.append(code)
    return FieldValues(np.asarray(rows), np.asarray(codes), values)


def stream_field_values(field: FieldRef, ids: np.ndarray, label_source: str | None) -> Iterator[tuple[int, bytes]]:
    """Of annotations, only the label source's count, or with None all. Null is no value."""
    documents = Sql("(SELECT metadata FROM assets_asset WHERE id = wanted.id OFFSET 0) AS asset")
    if field.is_object_field:
        documents = sql(
            """(SELECT annotations FROM assets_labels WHERE asset_id = wanted.id AND source = coalesce({}, source)
                OFFSET 0) AS labels, jsonb_array_elements(annotations) AS each (annotation)""",
            label_source,
        )
    for number, batch in enumerate(id_arrays(ids)):
        statement = sql(
            """
            SELECT place + {}, value::text FROM unnest({}::bigint[]) WITH ORDINALITY AS wanted (id, place),
                LATERAL {}, {} WHERE value <> 'null'
            """,
            *(number * IDS_PER_STATEMENT - 1, batch, documents, locate_field(field).values()),
        )
        yield from stream_rows(statement.text, statement.params, ["int8", "bytea"])
