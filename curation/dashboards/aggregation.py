"""Counts each side of a dashboard on scales that all sides share."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from curation.accounts.models import Project
from curation.dashboards.scope import Series
from curation.query.engine import Axis, FieldStats, ResultSet
from curation.query.language.fields import FieldRef
from curation.query.language.filters import Filter
from curation.query.language.parser import literal
from curation.query.language.tree import Value
from curation.query.language.values import SCALARS, Key, from_key, to_key
from curation.query.services import run_query

Answer = TypeVar("Answer")
Edges = Callable[[Fraction, Fraction, int], list[Value]]


@dataclass(frozen=True)
class Scale:
    field: FieldRef
    buckets: list[Filter]
    edges: Sequence[Value | None] = ()
    unlisted: int = 0
    """At least so many further values have no bucket."""

    @classmethod
    def binned(cls, field: FieldRef, edges: Sequence[Value | None]) -> "Scale":
        """None leaves an end open."""
        return cls(field, list(itertools.starmap(Filter.between, itertools.pairwise(edges))), edges)

    @property
    def axis(self) -> Axis:
        if self.edges:
            return Axis(self.field, tuple(edge for edge in self.edges[1:-1] if edge is not None), is_binned=True)
        return Axis(self.field, tuple(bucket.values[0] for bucket in self.buckets), is_binned=False)


class Tally:
    """Of assets or, if `of_objects`, of all their annotations from a label source."""

    def __init__(self, project: Project, sides: list[Series], of_objects: bool, label_source: str = "") -> None:
        self._project, self.sides, self.of_objects = project, sides, of_objects
        self._on_objects = [f"source = {literal(label_source)}"] if label_source and of_objects else []
        self.totals = self._each(lambda selection: selection.count())

    def spreads(self, field: FieldRef) -> list[FieldStats]:
        return self._each(lambda selection: selection.spread(field))

    def bins(self, field: FieldRef, spreads: list[FieldStats], edges_of: Edges, count: int) -> Scale:
        ends = [end for spread in spreads for end in spread.ends or ()]
        return Scale.binned(field, edges_of(min(ends), max(ends), count) if ends else [])

    def values(self, field: FieldRef, limit: int) -> Scale:
        """Those with the largest shares, so that a small side has as much say as a large one."""
        found = self._each(lambda selection: selection.commonest(field, SCALARS, limit, ""))
        shares: Counter[Key] = Counter()
        for total, (counts, _) in zip(self.totals, found, strict=True):
            shares.update({to_key(value): count / (total or 1) for value, count in counts})
        values = [from_key(key) for key, _ in shares.most_common(limit)]
        if not any(isinstance(value, str) for value in values):
            values.sort(key=to_key)
        unlisted = max(len(shares), *(distinct for _, distinct in found)) - len(values)
        return Scale(field, [Filter((value,)) for value in values], unlisted=unlisted)

    def counts(self, scale: Scale) -> list[list[int]]:
        return self._each(lambda selection: selection.bin_counts(scale.axis) if scale.buckets else [])

    def cross_counts(self, rows: Scale, columns: Scale) -> list[list[list[int]]]:
        is_empty = not (rows.buckets and columns.buckets)
        return self._each(lambda selection: [] if is_empty else selection.cross_counts(rows.axis, columns.axis))

    def query_of(self, side: Series, *filters: tuple[FieldRef, Filter]) -> str:
        """For the assets that a mark stands for."""
        clauses = [side.query, *(each.text(field) for field, each in filters if not field.is_object_field)]
        if self.of_objects:
            conditions = [each.text(field) for field, each in filters if field.is_object_field]
            clauses.append(f"object({' and '.join(conditions + self._on_objects)})")
        return " and ".join(filter(None, clauses))

    def _each(self, ask: Callable[[ResultSet], Answer]) -> list[Answer]:
        query = f"object({self._on_objects[0]})" if self._on_objects else ""
        return [
            run_query(self._project, query, "object" if self.of_objects else "asset", lambda of, _: ask(of), side.query)
            for side in self.sides
        ]
