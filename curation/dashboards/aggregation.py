"""Counts each series of a chart on scales that all of its series share."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeVar

from curation.accounts.models import Project
from curation.dashboards.models import Chart
from curation.dashboards.scope import Series
from curation.query.engine import Axis, FieldStats, ResultSet, Unit
from curation.query.language.fields import FieldRef
from curation.query.language.filters import Filter
from curation.query.language.parser import literal
from curation.query.language.tree import Value
from curation.query.language.values import SCALARS, Key, from_key, to_key
from curation.query.services import run_query

Result = TypeVar("Result")
EdgeChooser = Callable[[Fraction, Fraction, int], list[Value]]


class FieldFilter(NamedTuple):
    """A filter, and the field that it applies to."""

    field: FieldRef
    filter: Filter


@dataclass(frozen=True)
class Scale:
    """The buckets along one axis of a chart. Each is the filter that selects what the bucket counts."""

    field: FieldRef
    buckets: list[Filter]
    edges: Sequence[Value | None] = ()
    unlisted: int = 0
    """At least this many further values have no bucket."""

    @classmethod
    def from_edges(cls, field: FieldRef, edges: Sequence[Value | None]) -> "Scale":
        """Return a scale of bins. None as the first or last edge leaves that end open."""
        return cls(field, [Filter.between(start, end) for start, end in itertools.pairwise(edges)], edges)

    @classmethod
    def from_stats(cls, field: FieldRef, stats: list[FieldStats], choose_edges: EdgeChooser, bins: int) -> "Scale":
        """Return a scale of about `bins` bins that cover the values of every series."""
        extent = combine_extents(stats)
        return cls.from_edges(field, choose_edges(*extent, bins) if extent else [])

    @property
    def axis(self) -> Axis:
        if self.edges:
            return Axis(self.field, tuple(edge for edge in self.edges[1:-1] if edge is not None), is_binned=True)
        return Axis(self.field, tuple(bucket.values[0] for bucket in self.buckets), is_binned=False)

    def get_filter(self, index: int) -> FieldFilter:
        return FieldFilter(self.field, self.buckets[index])


def combine_extents(stats: list[FieldStats]) -> tuple[Fraction, Fraction] | None:
    """Return the least and the greatest value of all series, or None if none has a value."""
    ends = [end for series_stats in stats for end in series_stats.extent or ()]
    return (min(ends), max(ends)) if ends else None


class SeriesCounter:
    """Counts the assets of each series, or all their objects. Counts come as lists with an item for each series.

    `source_condition` narrows the objects to those from some label sources.
    """

    def __init__(self, project: Project, series: list[Series], unit: Unit, source_condition: str = "") -> None:
        self._project = project
        self._series = series
        self._unit = unit
        self._source_condition = source_condition if unit == "object" else ""
        self.totals = self._read_each(lambda matches: matches.count())

    def get_stats(self, field: FieldRef) -> list[FieldStats]:
        return self._read_each(lambda matches: matches.get_stats(field))

    def build_value_scale(self, field: FieldRef, limit: int) -> Scale:
        """Return a scale of the values with the largest shares, so a small series weighs as much as a large one."""
        top_values = self._read_each(lambda matches: matches.get_top_values(field, SCALARS, limit))
        shares: Counter[Key] = Counter()
        for total, top in zip(self.totals, top_values, strict=True):
            shares.update({to_key(value): count / (total or 1) for value, count in top.counts})
        values = [from_key(key) for key, _ in shares.most_common(limit)]
        if not any(isinstance(value, str) for value in values):
            values.sort(key=to_key)
        distinct = max(len(shares), *(top.distinct for top in top_values))
        return Scale(field, [Filter((value,)) for value in values], unlisted=distinct - len(values))

    def count_buckets(self, scale: Scale) -> list[list[int]]:
        """Return `counts[series][bucket]`."""
        return self._read_each(lambda matches: matches.bin_counts(scale.axis) if scale.buckets else [])

    def count_bucket_pairs(self, rows: Scale, columns: Scale) -> list[list[list[int]]]:
        """Return `counts[series][row][column]`."""
        has_buckets = bool(rows.buckets and columns.buckets)
        return self._read_each(lambda matches: matches.cross_counts(rows.axis, columns.axis) if has_buckets else [])

    def build_query(self, series: Series | None, *filters: FieldFilter) -> str:
        """Return the query for the part of a series that passes these filters, which is what one mark counts."""
        # The grid shows the objects of every `object(…)`, so those in the series' own query must pick none.
        clauses = [series.asset_query if self._unit == "object" else series.query] if series else []
        object_conditions = []
        for field, field_filter in filters:
            if field.is_object_field:
                object_conditions.append(field_filter.text(field))
            else:
                clauses.append(field_filter.text(field))
        if self._unit == "object":
            clauses.append(f"object({join_clauses(*object_conditions, self._source_condition)})")
        return join_clauses(*clauses)

    def _read_each(self, read: Callable[[ResultSet], Result]) -> list[Result]:
        query = f"object({self._source_condition})" if self._source_condition else ""
        return [
            run_query(self._project, query, self._unit, lambda matches, _: read(matches), series.query, series.version)
            for series in self._series
        ]


def build_source_condition(chart: Chart, label_sources: Sequence[str] | None) -> str:
    """Return the condition for the objects that a chart counts. The chart's own source wins over its dashboard's."""
    names = [chart.label_source] if chart.label_source else label_sources
    if names is None:
        return ""
    return f"source = {literal(names[0])}" if len(names) == 1 else f"source in ({', '.join(map(literal, names))})"


def join_clauses(*clauses: str) -> str:
    """Join the clauses that are not empty with `and`. Unlike `all_of`, this parses nothing, as a map has thousands."""
    return " and ".join(clause for clause in clauses if clause)
