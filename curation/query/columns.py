"""The values that one field has on many assets, for work that needs more than counts."""

from array import array
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.assets.fields import is_date
from curation.assets.sql import id_array, stream_rows
from curation.query.names import Catalogue, FieldRef
from curation.query.selection import MOST_DISCRETE_VALUES
from curation.query.sql import Sql, locate, sql
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import QueryError

_IDS_PER_STATEMENT = 200_000


@dataclass(frozen=True)
class Column:
    """An entry for each value that an asset has, so lists and annotations give several."""

    rows: np.ndarray
    """Places in the ids that were asked for."""
    codes: np.ndarray
    values: list[Any]

    @property
    def is_continuous(self) -> bool:
        are_numbers = all(type(value) in (int, float) for value in self.values)
        are_dates = all(isinstance(value, str) and is_date(value) for value in self.values)
        return len(self.values) > MOST_DISCRETE_VALUES and (are_numbers or are_dates)

    def binned(self, bins: int) -> "Column":
        """Continuous values become bins of about equal counts, each named by its ends."""
        if not self.is_continuous:
            return self
        order = sorted(range(len(self.values)), key=self.values.__getitem__)
        ranks = np.argsort(order)[self.codes]
        starts = np.unique(np.sort(ranks)[np.arange(bins) * len(ranks) // bins])
        ends = (
            (self.values[order[low]], self.values[order[high - 1]]) for low, high in pairwise([*starts, len(order)])
        )
        names = [" to ".join(f"{end:.6g}" if isinstance(end, float) else str(end) for end in pair) for pair in ends]
        return Column(self.rows, np.searchsorted(starts, ranks, "right") - 1, names)


def field_named(project: Project, name: str) -> FieldRef:
    """As `facets` takes it. `label` stands for `object.label`, unless the metadata has such a field."""
    try:
        return Catalogue(project).named(name)
    except QueryError:
        if name != "label":
            raise
        return Catalogue(project).named("object.label")


def column_of(field: FieldRef, ids: np.ndarray, label_source: str | None = GROUND_TRUTH) -> Column:
    """Of annotations, only the label source's count, or with None all. 1 and 1.0 are one value, and null is none."""
    documents = Sql("(SELECT metadata FROM assets_asset WHERE id = wanted.id OFFSET 0) AS asset")
    if field.is_of_objects:
        documents = sql(
            """(SELECT annotations FROM assets_labels WHERE asset_id = wanted.id AND source = coalesce({}, source)
                OFFSET 0) AS labels, jsonb_array_elements(annotations) AS each (annotation)""",
            label_source,
        )
    rows, codes, values = array("q"), array("q"), list[Any]()
    by_text: dict[bytes, int] = {}
    by_value: dict[Any, int] = {}
    for start in range(0, len(ids), _IDS_PER_STATEMENT):
        statement = sql(
            """
            SELECT place + {}, value::text FROM unnest({}::bigint[]) WITH ORDINALITY AS wanted (id, place),
                LATERAL {}, {} WHERE value <> 'null'
            """,
            *(start - 1, id_array(ids[start : start + _IDS_PER_STATEMENT].tolist()), documents, locate(field).values()),
        )
        with closing(stream_rows(statement.text, statement.params, ["int8", "bytea"])) as found:
            for row, text in found:
                if (code := by_text.get(text)) is None:
                    value = jsontext.loads(text)
                    code = by_text[text] = by_value.setdefault(
                        value if type(value) in (int, float) else text, len(values)
                    )
                    values += [value] * (code == len(values))
                rows.append(row)
                codes.append(code)
    return Column(np.asarray(rows), np.asarray(codes), values)
