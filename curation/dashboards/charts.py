"""Turns counts into marks. Each mark is a link to the assets that it counts."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any
from urllib.parse import quote

from curation.accounts.models import Project
from curation.core.formatting import format_bin_edge, format_count, format_percent, format_range, format_value
from curation.dashboards.aggregation import Scale, Tally
from curation.dashboards.models import Chart
from curation.dashboards.projection import Plane
from curation.dashboards.scope import Series
from curation.query.bins import calendar_edges, number_edges
from curation.query.engine import FieldStats
from curation.query.language.fields import BUILT_IN, OBJECT_FIELDS, Catalogue, FieldRef
from curation.query.language.filters import Filter
from curation.query.language.values import NUMBERS, Kind
from curation.query.services import count_assets
from scenebox.errors import InvalidInput

Drawing = dict[str, Any]
_BARS, _CLASSES, _BINS, _TIMES, _CELLS = 30, 100, 24, 60, 8
_TICKS = 4
_BOX_EDGES = (None, 8, 16, 32, 64, 128, 256, 512, None)
_FEW_POSITIONS, _FINE_GRID, _COARSE_GRID = 2_000, 300, 60


@dataclass(frozen=True)
class Mark:
    side: int
    count: int
    share: str
    size: float
    """In percent of the largest mark. Sides are compared by shares, since one may be far larger."""
    url: str
    tip: str


def fields_of(project: Project, chart: Chart) -> list[FieldRef]:
    """Refuses a chart that cannot be drawn of its fields."""
    if chart.kind not in Chart.Kind.values:
        raise InvalidInput("Choose a kind of chart.")
    if len(chart.fields) != (wanted := Chart.FIELD_COUNTS.get(chart.kind, 0)):
        raise InvalidInput(f"This kind of chart needs {format_count(wanted, 'field')}.")
    fields = list(map(Catalogue(project).get_field, chart.fields))
    needed = {"histogram": "numbers or dates", "time": "dates", "map": "numbers"}.get(chart.kind, "")
    for name, field in zip(chart.fields, fields, strict=True):
        has = {NUMBERS: "numbers", (Kind.DATE,): "dates"}.get(field.histogram_kinds, "neither")
        if needed and has not in needed:
            raise InvalidInput(
                f"This kind of chart needs {needed}, and {name} has {'other values' if field.types else 'no values'}."
            )
    built_in = {"classes": ["label"], "sizes": ["height", "width"]}.get(chart.kind, [])
    return fields or [FieldRef(BUILT_IN, (name,), frozenset([OBJECT_FIELDS[name]])) for name in built_in]


class ChartBuilder:
    def __init__(self, project: Project, chart: Chart, sides: list[Series], explore_url: str) -> None:
        self._project, self._chart, self._explore_url = project, chart, explore_url
        self._fields = fields_of(project, chart)
        of_objects = chart.kind == Chart.Kind.COUNTS or any(field.is_object_field for field in self._fields)
        self._tally = Tally(project, sides, of_objects, chart.label_source)
        self._noun = "object" if of_objects else "asset"

    def draw(self) -> Drawing:
        """`form` names the template."""
        ways = {"counts": self._counts, "heat": self._heat, "sizes": self._sizes, "map": self._map}
        return {"sides": self._tally.sides, "noun": self._noun} | ways.get(self._chart.kind, self._one_field)()

    def _counts(self) -> Drawing:
        figures = []
        for side, objects in zip(self._tally.sides, self._tally.totals, strict=True):
            with_objects = self._tally.query_of(side)
            without = " and ".join(filter(None, [side.query, "not " + self._tally.query_of(Series("", ""))]))
            assets, bare = (count_assets(self._project, query) for query in (side.query, without))
            figures.append(
                [
                    ("Assets", f"{assets:,}", self._url(side.query)),
                    ("Objects", f"{objects:,}", self._url(with_objects) + "&mode=objects"),
                    ("Objects per asset", f"{objects / (assets or 1):,.1f}", self._url(with_objects)),
                    ("Without annotations", f"{bare:,}", self._url(without)),
                ]
            )
        return {"form": "counts", "figures": list(zip(self._tally.sides, figures, strict=True))}

    def _one_field(self) -> Drawing:
        [field], kind = self._fields, self._chart.kind
        spreads = self._tally.spreads(field)
        bins = {"histogram": _BINS, "time": _TIMES}.get(kind, 0)
        scale = self._scale(field, spreads, _CLASSES if kind == "classes" else _BARS, bins or _BINS // 2, bool(bins))
        counts = self._tally.counts(scale)
        if not any(map(any, counts)):
            return {"form": "empty"}
        absent = [total - spread.present for total, spread in zip(self._tally.totals, spreads, strict=True)]
        top = self._top([[*of_side, missing * (not bins)] for of_side, missing in zip(counts, absent, strict=True)])

        def group(label: str, bucket: Filter, of_sides: list[int]) -> dict[str, Any]:
            return {
                "label": label,
                "marks": [self._mark(n, c, top, label, (field, bucket)) for n, c in enumerate(of_sides)],
            }

        groups = [group(_label(each), each, [side[n] for side in counts]) for n, each in enumerate(scale.buckets)]
        missing = group("Missing", Filter(missing=True), absent) if any(absent) else None
        drawing: Drawing = {
            "form": kind if bins else "bars",
            "groups": groups,
            "missing": missing,
            "unlisted": scale.unlisted,
        }
        if bins:
            step = -(-len(groups) // _TICKS)
            drawing["ticks"] = [
                (100 * n / len(groups), format_bin_edge(scale.edges[n])) for n in range(0, len(groups), step)
            ]
            drawing["top"] = f"{round(top * self._tally.totals[0]):,}" if len(counts) == 1 else f"{top:.1%}"
            drawing["lines"] = [
                " ".join(f"{n + 0.5},{100 - each['marks'][side].size:.1f}" for n, each in enumerate(groups))
                for side in range(len(counts))
            ]
        return drawing

    def _heat(self) -> Drawing:
        scales = [self._scale(field, self._tally.spreads(field), _CELLS + 2, _CELLS - 1) for field in self._fields]
        return self._table(scales, self._chart.fields)

    def _sizes(self) -> Drawing:
        scales = [Scale.binned(field, _BOX_EDGES) for field in self._fields]
        return self._table(scales, ["height", "width"]) | {"note": "In pixels."}

    def _table(self, scales: list[Scale], names: list[str]) -> Drawing:
        rows, columns = scales
        counts = self._tally.cross_counts(rows, columns)
        used = [(r, c) for side in counts for r, row in enumerate(side) for c, count in enumerate(row) if count]
        if not used:
            return {"form": "empty"}
        downs, acrosses = (range(min(places), max(places) + 1) for places in zip(*used, strict=True))
        top = self._top([[count for row in side for count in row] for side in counts])

        def cell(side: int, row: int, column: int) -> Mark:
            down, across = rows.buckets[row], columns.buckets[column]
            label = f"{names[0]} {_label(down)}, {names[1]} {_label(across)}"
            return self._mark(side, counts[side][row][column], top, label, (rows.field, down), (columns.field, across))

        tables = [
            (side, [(_short_label(rows.buckets[r]), [cell(number, r, c) for c in acrosses]) for r in downs])
            for number, side in enumerate(self._tally.sides)
        ]
        headings = [_short_label(columns.buckets[c]) for c in acrosses]
        is_cut = rows.unlisted or columns.unlisted
        return {"form": "heat", "tables": tables, "headings": headings, "names": names} | (
            {"note": "Only the commonest values are shown."} if is_cut else {}
        )

    def _map(self) -> Drawing:
        """Positions are counted on a grid, which bounds the dots however many assets there are."""
        spreads = list(map(self._tally.spreads, self._fields))
        steps = _FINE_GRID if sum(spread.present for spread in spreads[0]) <= _FEW_POSITIONS else _COARSE_GRID
        latitudes, longitudes = (
            self._tally.bins(field, of_field, number_edges, steps)
            for field, of_field in zip(self._fields, spreads, strict=True)
        )
        counts = self._tally.cross_counts(latitudes, longitudes)
        if not any(any(row) for side in counts for row in side):
            return {"form": "empty"}
        most, plane = max(max(map(max, side)) for side in counts), Plane(latitudes.edges, longitudes.edges)
        dots = []
        for side, of_side in enumerate(counts):
            for row, of_row in enumerate(of_side):
                for column, count in filter(lambda entry: entry[1], enumerate(of_row)):
                    label = f"{latitudes.edges[row]}, {longitudes.edges[column]}"
                    place = (latitudes.field, latitudes.buckets[row]), (longitudes.field, longitudes.buckets[column])
                    radius = round(1.5 + 4 * (count / most) ** 0.5, 1)
                    dots.append((self._mark(side, count, 1, label, *place), *plane.middle_of(row, column), radius))
        return {"form": "map", "dots": sorted(dots, key=lambda dot: -dot[0].count), "plane": plane}

    def _scale(
        self, field: FieldRef, spreads: list[FieldStats], limit: int, bins: int, is_binned: bool = False
    ) -> Scale:
        if is_binned or any(spread.is_continuous for spread in spreads):
            edges_of = number_edges if field.histogram_kinds == NUMBERS else calendar_edges
            if field.types <= {"integer", "null"}:  # A bin narrower than 1 would stay empty.
                ends = [end for spread in spreads for end in spread.ends or ()] or [Fraction(0)]
                bins = max(1, min(bins, int(max(ends) - min(ends))))
            return self._tally.bins(field, spreads, edges_of, bins)
        return self._tally.values(field, limit)

    def _top(self, counts: list[list[int]]) -> float:
        return max(max(of_side) / (total or 1) for of_side, total in zip(counts, self._tally.totals, strict=True))

    def _mark(self, number: int, count: int, top: float, label: str, *filters: tuple[FieldRef, Filter]) -> Mark:
        side, total = self._tally.sides[number], self._tally.totals[number]
        whose = f" of {side.name}" if len(self._tally.sides) > 1 else ""
        tip = f"{label}: {format_count(count, self._noun)}, {format_percent(count, total)}{whose}"
        size = round(100 * count / (total or 1) / (top or 1), 2)
        return Mark(
            number, count, format_percent(count, total), size, self._url(self._tally.query_of(side, *filters)), tip
        )

    def _url(self, query: str) -> str:
        return f"{self._explore_url}?q={quote(query)}"


def _label(bucket: Filter) -> str:
    if len(bucket.bounds) == 2:
        return format_range(bucket.bounds[0][1], bucket.bounds[1][1])
    return _short_label(bucket)


def _short_label(bucket: Filter) -> str:
    if bucket.values:
        return format_value(bucket.values[0])
    sign, edge = bucket.bounds[0]
    return f"<{format_bin_edge(edge)}" if sign == "<" else f"{format_bin_edge(edge)}+"
