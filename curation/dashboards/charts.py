"""Turns counts into the marks of a chart. Each mark is a link to the assets that it counts."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import quote

from curation.accounts.models import Project
from curation.core.formatting import format_bin_edge, format_count, format_percent, format_range, format_value
from curation.core.readable import readable_field
from curation.dashboards.aggregation import (
    FieldFilter,
    Scale,
    SeriesCounter,
    build_source_condition,
    combine_extents,
    join_clauses,
)
from curation.dashboards.models import Chart
from curation.dashboards.projection import MapProjection
from curation.dashboards.scope import Series
from curation.query.engine import FieldStats, Unit
from curation.query.facets import choose_calendar_edges, choose_number_edges
from curation.query.language.fields import BUILT_IN, OBJECT_FIELDS, Catalogue, FieldRef
from curation.query.language.filters import Filter
from curation.query.language.values import NUMBERS, Kind
from curation.query.services import count_assets
from curation.query.versions import get_catalogue
from scenebox.errors import InvalidInput, QueryError

_MAX_BARS = 30
_MAX_CLASSES = 100
_MAX_PLAIN_HEADING = 5
_MAX_PLAIN_COLUMNS = 4
"""A heat map with more columns than this, and a longer heading than that, turns its headings upright."""
_BAR_CHART_BINS = 12
_HISTOGRAM_BINS = {"histogram": 24, "time": 60}
_MAX_HEAT_MAP_VALUES = 10
_HEAT_MAP_BINS = 7
_TICKS = 4
_BOX_SIZE_EDGES = (None, 8, 16, 32, 64, 128, 256, 512, None)
_MAX_POSITIONS_ON_FINE_GRID = 2_000
_FINE_GRID_BINS = 300
_COARSE_GRID_BINS = 60
_REQUIRED_VALUES: dict[str, tuple[str, list[tuple[Kind, ...]]]] = {
    "histogram": ("numbers or dates", [NUMBERS, (Kind.DATE,)]),
    "time": ("dates", [(Kind.DATE,)]),
    "map": ("numbers", [NUMBERS]),
}
"""These kinds of chart need certain values. Each entry has the words for an error, and the allowed kinds."""


@dataclass(frozen=True)
class Drawing:
    """The name of a template in `dashboards/charts/`, and the context that it draws."""

    template: str
    context: dict[str, Any]
    marks: Sequence["Mark"] = ()


_EMPTY = Drawing("empty", {})


@dataclass(frozen=True)
class Mark:
    """A bar, column, cell or dot."""

    series_index: int
    count: int
    share: str
    size: float
    """This is a percentage of the largest mark. Series are compared by their shares, since one may be far larger."""
    url: str
    tip: str
    filters: tuple[FieldFilter, ...]
    """This has the mark's bucket for each of the chart's fields."""


class Figure(NamedTuple):
    """One of the numbers in a chart of counts."""

    name: str
    text: str
    url: str
    value: float


class MarkGroup(NamedTuple):
    """The marks that the series have in one bucket."""

    label: str
    marks: list[Mark]


class Tick(NamedTuple):
    """A label under a histogram, which has room up to the next one."""

    start: int
    columns: int
    label: str


class Dot(NamedTuple):
    """A mark on a map, with its position and size in pixels."""

    mark: Mark
    x: float
    y: float
    radius: float


def resolve_chart_fields(project: Project, chart: Chart, all_series: list[Series]) -> list[FieldRef]:
    """Return the fields that a chart counts. Raise `InvalidInput` if the chart cannot be drawn from them."""
    if chart.kind not in Chart.Kind.values:
        raise InvalidInput("Choose a kind of chart.")
    field_count = Chart.FIELD_COUNTS.get(chart.kind, 0)
    if len(chart.fields) != field_count:
        raise InvalidInput(f"This kind of chart needs {format_count(field_count, 'field')}.")
    if not chart.fields:
        names = Chart.BUILT_IN_FIELDS.get(chart.kind, [])
        return [FieldRef(BUILT_IN, (name,), frozenset([OBJECT_FIELDS[name]])) for name in names]
    catalogues = [get_catalogue(project, series.version) for series in all_series]
    fields = [_combine_field(catalogues, name) for name in chart.fields]
    if chart.kind in _REQUIRED_VALUES:
        required, allowed_kinds = _REQUIRED_VALUES[chart.kind]
        for name, field in zip(chart.fields, fields, strict=True):
            if field.histogram_kinds not in allowed_kinds:
                found = "other values" if field.types else "no values"
                raise InvalidInput(f"This kind of chart needs {required}, and {readable_field(name)} has {found}.")
    return fields


def _combine_field(catalogues: list[Catalogue], name: str) -> FieldRef:
    """Return a field with the types that it has in any of the catalogues. One of them must know it."""
    found = []
    for catalogue in catalogues:
        with suppress(QueryError):
            found.append(catalogue.get_field(name))
    if not found:
        return catalogues[0].get_field(name)  # This raises, with suggestions.
    types = frozenset().union(*(field.types for field in found))
    return replace(found[0], types=types, list_depth=max(field.list_depth for field in found))


class ChartBuilder:
    """Counts one chart for one or two series, and lays out its marks. `max_bars` overrides the usual limits."""

    def __init__(
        self,
        project: Project,
        chart: Chart,
        series: list[Series],
        explore_url: str,
        label_sources: list[str] | None = None,
        max_bars: int | None = None,
    ) -> None:
        self._max_bars = max_bars or (_MAX_CLASSES if chart.kind == Chart.Kind.CLASSES else _MAX_BARS)
        self._marks: list[Mark] = []
        self._project = project
        self._chart = chart
        self._series = series
        self._explore_url = explore_url
        self._fields = resolve_chart_fields(project, chart, series)
        counts_objects = chart.kind == Chart.Kind.COUNTS or any(field.is_object_field for field in self._fields)
        self._unit: Unit = "object" if counts_objects else "asset"
        self._counter = SeriesCounter(project, series, self._unit, build_source_condition(chart, label_sources))

    def draw(self) -> Drawing:
        match self._chart.kind:
            case Chart.Kind.COUNTS:
                drawing = self._draw_counts()
            case Chart.Kind.HISTOGRAM | Chart.Kind.TIME:
                drawing = self._draw_histogram()
            case Chart.Kind.HEAT:
                drawing = self._draw_heat_map()
            case Chart.Kind.SIZES:
                drawing = self._draw_box_sizes()
            case Chart.Kind.MAP:
                drawing = self._draw_map()
            case _:
                drawing = self._draw_bars()
        shared = {"is_comparison": len(self._series) > 1, "unit": self._unit, "totals": self._counter.totals}
        return Drawing(drawing.template, drawing.context | shared, self._marks)

    def _draw_counts(self) -> Drawing:
        figures_by_series = []
        for series, object_count in zip(self._series, self._counter.totals, strict=True):
            with_objects = self._counter.build_query(series)
            without_objects = join_clauses(series.query, "not " + self._counter.build_query(None))
            asset_count = count_assets(self._project, series.query, version=series.version)
            unannotated_count = count_assets(self._project, without_objects, version=series.version)
            per_asset = object_count / (asset_count or 1)
            objects_url = self._build_url(series, with_objects)
            figures = [
                Figure("Assets", f"{asset_count:,}", self._build_url(series, series.query), asset_count),
                Figure("Objects", f"{object_count:,}", f"{objects_url}&mode=objects", object_count),
                Figure("Objects per asset", f"{per_asset:,.1f}", objects_url, round(per_asset, 6)),
                Figure(
                    "Without annotations",
                    f"{unannotated_count:,}",
                    self._build_url(series, without_objects),
                    unannotated_count,
                ),
            ]
            figures_by_series.append((series, figures))
        return Drawing("counts", {"figures_by_series": figures_by_series})

    def _draw_bars(self) -> Drawing:
        [field] = self._fields
        stats = self._counter.get_stats(field)
        scale = self._choose_scale(field, stats, self._max_bars, _BAR_CHART_BINS)
        counts = self._counter.count_buckets(scale)
        if not any(map(any, counts)):
            return _EMPTY
        missing = self._count_missing(stats)
        # The matches without a value get a bar too, so theirs may be the longest.
        max_share = self._get_max_share([[*buckets, count] for buckets, count in zip(counts, missing, strict=True)])
        groups = self._build_groups(scale, counts, max_share)
        context = {
            "groups": groups,
            "missing": self._build_missing_group(field, missing, max_share),
            "unlisted": scale.unlisted,
            "name_length": max(len(group.label) for group in groups),
            "count_length": len(f"{max(mark.count for mark in self._marks):,}"),
        }
        return Drawing("bars", context)

    def _draw_histogram(self) -> Drawing:
        """Draw a histogram, or a time series, which is a histogram with lines for columns."""
        [field] = self._fields
        stats = self._counter.get_stats(field)
        scale = _build_binned_scale(field, stats, _HISTOGRAM_BINS[self._chart.kind])
        counts = self._counter.count_buckets(scale)
        if not any(map(any, counts)):
            return _EMPTY
        max_share = self._get_max_share(counts)
        groups = self._build_groups(scale, counts, max_share)
        max_count = round(max_share * self._counter.totals[0])
        context = {
            "groups": groups,
            "missing": self._build_missing_group(field, self._count_missing(stats), max_share),
            "ticks": _choose_ticks(scale),
            "top_label": f"{max_share:.1%}" if len(self._series) > 1 else f"{max_count:,}",
            "lines": [_format_polyline(groups, index) for index in range(len(self._series))],
        }
        return Drawing(self._chart.kind, context)

    def _draw_heat_map(self) -> Drawing:
        rows, columns = (
            self._choose_scale(field, self._counter.get_stats(field), _MAX_HEAT_MAP_VALUES, _HEAT_MAP_BINS)
            for field in self._fields
        )
        note = "Only the commonest values are shown." if rows.unlisted or columns.unlisted else ""
        return self._draw_table(rows, columns, list(map(readable_field, self._chart.fields)), note)

    def _draw_box_sizes(self) -> Drawing:
        rows, columns = (Scale.from_edges(field, _BOX_SIZE_EDGES) for field in self._fields)
        return self._draw_table(rows, columns, Chart.BUILT_IN_FIELDS[self._chart.kind], "In pixels.")

    def _draw_table(self, rows: Scale, columns: Scale, names: list[str], note: str) -> Drawing:
        """Draw a table of shaded cells for each series, without the empty rows and columns at the edges."""
        counts = self._counter.count_bucket_pairs(rows, columns)
        cells = _find_nonzero_cells(counts)
        if not cells:
            return _EMPTY
        shown_rows = range(min(cell.row for cell in cells), max(cell.row for cell in cells) + 1)
        shown_columns = range(min(cell.column for cell in cells), max(cell.column for cell in cells) + 1)
        max_share = self._get_max_share([[count for row in table for count in row] for table in counts])
        row_name, column_name = names

        def build_cell(series_index: int, row: int, column: int) -> Mark:
            count = counts[series_index][row][column]
            row_label = _format_bucket(rows.buckets[row])
            column_label = _format_bucket(columns.buckets[column])
            label = f"{row_name} {row_label}, {column_name} {column_label}"
            return self._build_mark(
                series_index, count, max_share, label, rows.get_filter(row), columns.get_filter(column)
            )

        tables = []
        for index, series in enumerate(self._series):
            table = [
                (_format_heading(rows.buckets[row]), [build_cell(index, row, column) for column in shown_columns])
                for row in shown_rows
            ]
            tables.append((series, table))
        headings = [_format_heading(columns.buckets[column]) for column in shown_columns]
        context = {
            "tables": tables,
            "headings": headings,
            "turns_headings": len(headings) > _MAX_PLAIN_COLUMNS and max(map(len, headings)) > _MAX_PLAIN_HEADING,
            "names": names,
            "note": note,
            "unlisted": rows.unlisted + columns.unlisted,
        }
        return Drawing("heat", context)

    def _draw_map(self) -> Drawing:
        """Draw positions as they are counted on a grid, which bounds the number of dots for any number of assets."""
        latitude_field, longitude_field = self._fields
        latitude_stats = self._counter.get_stats(latitude_field)
        longitude_stats = self._counter.get_stats(longitude_field)
        position_count = sum(stats.present for stats in latitude_stats)
        bins = _FINE_GRID_BINS if position_count <= _MAX_POSITIONS_ON_FINE_GRID else _COARSE_GRID_BINS
        latitudes = Scale.from_stats(latitude_field, latitude_stats, choose_number_edges, bins)
        longitudes = Scale.from_stats(longitude_field, longitude_stats, choose_number_edges, bins)
        cells = _find_nonzero_cells(self._counter.count_bucket_pairs(latitudes, longitudes))
        if not cells:
            return _EMPTY
        max_count = max(cell.matches for cell in cells)
        projection = MapProjection(latitudes.edges, longitudes.edges)
        dots = []
        for series_index, row, column, count in cells:
            label = f"{latitudes.edges[row]}, {longitudes.edges[column]}"
            mark = self._build_mark(
                series_index, count, 1, label, latitudes.get_filter(row), longitudes.get_filter(column)
            )
            x, y = projection.get_cell_centre(row, column)
            dots.append(Dot(mark, x, y, radius=round(1.5 + 4 * (count / max_count) ** 0.5, 1)))
        dots.sort(key=lambda dot: -dot.mark.count)  # Small dots are painted last, so that none is hidden.
        return Drawing("map", {"dots": dots, "projection": projection})

    def _choose_scale(self, field: FieldRef, stats: list[FieldStats], max_values: int, bins: int) -> Scale:
        """Return bins if the field is continuous in any series, and otherwise its most common values."""
        if any(series_stats.is_continuous for series_stats in stats):
            return _build_binned_scale(field, stats, bins)
        return self._counter.build_value_scale(field, max_values)

    def _count_missing(self, stats: list[FieldStats]) -> list[int]:
        return [total - series_stats.present for total, series_stats in zip(self._counter.totals, stats, strict=True)]

    def _get_max_share(self, counts: list[list[int]]) -> float:
        """Return the largest share of its series that any of `counts[series][bucket]` makes up."""
        return max(max(buckets) / (total or 1) for buckets, total in zip(counts, self._counter.totals, strict=True))

    def _build_groups(self, scale: Scale, counts: list[list[int]], max_share: float) -> list[MarkGroup]:
        groups = []
        for index, bucket in enumerate(scale.buckets):
            bucket_counts = [series_counts[index] for series_counts in counts]
            groups.append(self._build_group(_format_bucket(bucket), scale.get_filter(index), bucket_counts, max_share))
        return groups

    def _build_missing_group(self, field: FieldRef, counts: list[int], max_share: float) -> MarkGroup | None:
        if not any(counts):
            return None
        return self._build_group("Missing", FieldFilter(field, Filter(missing=True)), counts, max_share)

    def _build_group(self, label: str, field_filter: FieldFilter, counts: list[int], max_share: float) -> MarkGroup:
        marks = [self._build_mark(index, count, max_share, label, field_filter) for index, count in enumerate(counts)]
        return MarkGroup(label, marks)

    def _build_mark(self, series_index: int, count: int, max_share: float, label: str, *filters: FieldFilter) -> Mark:
        series = self._series[series_index]
        total = self._counter.totals[series_index]
        share = format_percent(count, total)
        tip = f"{label}: {format_count(count, self._unit)}, {share}"
        if len(self._series) > 1:
            tip += f" of {series.name}"
        size = round(100 * count / (total or 1) / (max_share or 1), 2)
        url = self._build_url(series, self._counter.build_query(series, *filters))
        self._marks.append(Mark(series_index, count, share, size, url, tip, filters))
        return self._marks[-1]

    def _build_url(self, series: Series, query: str) -> str:
        version = f"&version={quote(series.version)}" if series.version else ""
        return f"{self._explore_url}?q={quote(query)}{version}"


class _Cell(NamedTuple):
    series_index: int
    row: int
    column: int
    matches: int


def _find_nonzero_cells(counts: list[list[list[int]]]) -> list[_Cell]:
    return [
        _Cell(series_index, row, column, count)
        for series_index, table in enumerate(counts)
        for row, row_counts in enumerate(table)
        for column, count in enumerate(row_counts)
        if count
    ]


def _build_binned_scale(field: FieldRef, stats: list[FieldStats], bins: int) -> Scale:
    extent = combine_extents(stats)
    if extent and field.types <= {"integer", "null"}:  # A bin that is narrower than 1 would stay empty.
        low, high = extent
        bins = max(1, min(bins, int(high - low)))
    choose_edges = choose_number_edges if field.histogram_kinds == NUMBERS else choose_calendar_edges
    return Scale.from_stats(field, stats, choose_edges, bins)


def _choose_ticks(scale: Scale) -> list[Tick]:
    """Return evenly spaced ticks. None stands so near the end that its label would have less room than the others."""
    bins = len(scale.buckets)
    step = max(bins // _TICKS, math.ceil(bins / (_TICKS + 1)))
    starts = range(0, bins - step + 1, step)
    return [
        Tick(start, end - start, format_bin_edge(scale.edges[start]))
        for start, end in itertools.pairwise([*starts, bins])
    ]


def _format_polyline(groups: list[MarkGroup], series_index: int) -> str:
    """Return the SVG points of one series' line, in a picture that is one unit wide for each group and 100 high."""
    return " ".join(f"{index + 0.5},{100 - group.marks[series_index].size:.1f}" for index, group in enumerate(groups))


def _format_bucket(bucket: Filter) -> str:
    if len(bucket.bounds) == 2:
        (_, start), (_, end) = bucket.bounds
        return format_range(start, end)
    return _format_heading(bucket)


def _format_heading(bucket: Filter) -> str:
    """Return a short label, which names a bin by only one of its edges."""
    if bucket.values:
        return format_value(bucket.values[0])
    operator, edge = bucket.bounds[0]
    return f"<{format_bin_edge(edge)}" if operator == "<" else f"{format_bin_edge(edge)}+"
