"""Counts how the matches of a query are distributed over the values of fields, and chooses round edges for bins."""

import itertools
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

from curation.accounts.models import Project
from curation.query.empty_results import note_match_count
from curation.query.engine import Axis, Deadline, ResultSet, Unit
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.tree import Value
from curation.query.language.values import EPOCH, MICROSECOND, NUMBERS, SCALARS, Kind
from curation.query.services import run_query
from scenebox.errors import InvalidInput

DEFAULT_BINS = 20
Facet = dict[str, Any]
"""A facet has the shape that `FacetSerializer` describes."""

_SECONDS_PER_DAY = 86_400
_STEPS_IN_SECONDS = (1, 5, 15, 60, 300, 900, 3_600, 21_600)
_STEPS_IN_MONTHS = (1, 3, 12)
_MIN_MICROSECONDS = (datetime.min.replace(tzinfo=UTC) - EPOCH) // MICROSECOND
_MAX_MICROSECONDS = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MICROSECOND
_FLOAT_DIGITS = 14
_SMALLEST_STEP = Fraction(1, 10**300)


def get_facets(
    project: Project,
    fields: list[str],
    query: str,
    limit: int,
    unit: Unit = "asset",
    containing: str = "",
    version: str = "",
) -> dict[str, Facet]:
    """Return a facet for each field. With `containing`, only texts that hold it are listed, and nothing is binned."""

    def read(matches: ResultSet, catalogue: Catalogue) -> dict[str, Facet]:
        fields_by_name = {name: catalogue.get_field(name) for name in fields}
        counter = _start_counting(matches, query)
        return {name: counter.facet(field, limit, containing=containing) for name, field in fields_by_name.items()}

    return run_query(project, query, unit, read, version=version)


def get_histogram(
    project: Project, field: str, query: str, bins: int = DEFAULT_BINS, unit: Unit = "asset", version: str = ""
) -> Facet:
    """Return a facet that is binned however few values it has. Round edges may give fewer `bins`, or one more."""

    def read(matches: ResultSet, catalogue: Catalogue) -> Facet:
        field_ref = catalogue.get_field(field)
        if not field_ref.histogram_kinds and field_ref.types & {"string", "boolean", "object"}:
            raise InvalidInput(f"{field} has neither numbers nor dates, so it has no histogram. Ask for its facet.")
        return _start_counting(matches, query).facet(field_ref, limit=DEFAULT_BINS, bins=bins, is_binned=True)

    return run_query(project, query, unit, read, version=version)


def get_breakdown(
    project: Project, rows: str, columns: str, query: str, limit: int, unit: Unit = "asset", version: str = ""
) -> dict[str, Any]:
    """Return the facets of two fields, and `counts[row][column]` of the matches that are in both buckets."""

    def read(matches: ResultSet, catalogue: Catalogue) -> dict[str, Any]:
        row_field = catalogue.get_field(rows)
        column_field = catalogue.get_field(columns)
        counter = _start_counting(matches, query)
        row_facet = counter.facet(row_field, limit)
        column_facet = counter.facet(column_field, limit)
        counts = matches.cross_counts(_build_axis(row_field, row_facet), _build_axis(column_field, column_facet))
        return {"rows": row_facet, "columns": column_facet, "counts": counts}

    return run_query(project, query, unit, read, version=version)


class FacetCounter:
    """Counts any number of facets over the same matches, within one time limit."""

    def __init__(self, matches: ResultSet) -> None:
        self._matches = matches
        self._deadline = Deadline()
        self.total = matches.count()

    def facet(
        self, field: FieldRef, limit: int, bins: int = DEFAULT_BINS, is_binned: bool = False, containing: str = ""
    ) -> Facet:
        """Return the field's `limit` most common values, or its bins if it is continuous or `is_binned` is set."""
        self._deadline.check()
        stats = self._matches.get_stats(field)
        missing = self.total - stats.present
        if containing or not (is_binned or stats.is_continuous):
            top = self._matches.get_top_values(field, SCALARS, limit, containing)
            return {"values": _describe_counts(top.counts), "distinct": top.distinct, "missing": missing}
        facet: Facet = {
            "bins": self._count_bins(field, *stats.extent, bins) if stats.extent else [],
            "missing": missing,
        }
        if other_values := self._count_unbinned_values(field, limit):
            facet["other_values"] = other_values
        return facet

    def _count_bins(self, field: FieldRef, low: Fraction, high: Fraction, bins: int) -> list[dict[str, Any]]:
        choose_edges = choose_number_edges if field.histogram_kinds == NUMBERS else _choose_date_edges
        edges = choose_edges(low, high, bins)
        counts = self._matches.bin_counts(Axis(field, tuple(edges[1:-1]), is_binned=True))
        return [
            {"start": start, "end": end, "count": count}
            for (start, end), count in zip(itertools.pairwise(edges), counts, strict=True)
        ]

    def _count_unbinned_values(self, field: FieldRef, limit: int) -> list[dict[str, Any]]:
        """Count the values of the kinds that no bin can hold, such as a text among numbers."""
        kinds = tuple(kind for kind in SCALARS if kind not in field.histogram_kinds)
        types = {"string", "boolean", "date"} if Kind.DATE in kinds else {"string", "boolean"}
        if not field.types & types:
            return []
        return _describe_counts(self._matches.get_top_values(field, kinds, limit).counts)


def _start_counting(matches: ResultSet, query: str) -> FacetCounter:
    counter = FacetCounter(matches)
    note_match_count(query, counter.total)
    return counter


def _describe_counts(counts: list[tuple[Value, int]]) -> list[dict[str, Any]]:
    return [{"value": value, "count": count} for value, count in counts]


def _build_axis(field: FieldRef, facet: Facet) -> Axis:
    if "bins" in facet:
        return Axis(field, tuple(entry["start"] for entry in facet["bins"][1:]), is_binned=True)
    return Axis(field, tuple(entry["value"] for entry in facet["values"]), is_binned=False)


def choose_number_edges(low: Fraction, high: Fraction, bins: int) -> list[Value]:
    """Return round edges for about `bins` bins that cover the numbers from `low` to `high`."""
    # Fractional edges must still differ once they are floats. Whole ones are exact at any size.
    float_resolution = max(max(abs(low), abs(high)) / 10**_FLOAT_DIGITS, _SMALLEST_STEP)
    min_step = min(float_resolution, Fraction(1))
    span = (high - low) or abs(high) or Fraction(1)
    step = _round_step_up(max(span / bins, min_step))
    return [int(edge) if edge.denominator == 1 else float(edge) for edge in _cover_with_multiples(step, low, high)]


def _choose_date_edges(low: Fraction, high: Fraction, bins: int) -> list[Value]:
    """Return evenly spaced dates as edges. `low` and `high` are in seconds since 1970."""
    span = (high - low) or Fraction(_SECONDS_PER_DAY)
    min_step = span / bins
    if min_step < 1:
        step = _round_step_up(max(min_step, Fraction(1, 10**6)))
    else:
        whole_days = math.ceil(min_step / _SECONDS_PER_DAY) * _SECONDS_PER_DAY
        step = Fraction(next((seconds for seconds in _STEPS_IN_SECONDS if seconds >= min_step), whole_days))
    moments = [_to_datetime(int(edge * 10**6)) for edge in _cover_with_multiples(step, low, high)]
    return [moment.isoformat().replace("+00:00", "Z") for moment in moments]


def choose_calendar_edges(low: Fraction, high: Fraction, bins: int) -> list[Value]:
    """Return dates as edges, and cut a long span at Mondays or at the starts of months or years, in UTC.

    `low` and `high` are in seconds since 1970.
    """
    days_per_bin = (high - low) / _SECONDS_PER_DAY / bins
    if days_per_bin <= 1:
        return _choose_date_edges(low, high, bins)
    first = _to_datetime(math.floor(low * 10**6))
    last = _to_datetime(math.floor(high * 10**6))
    if days_per_bin <= 7:
        # The day with the ordinal 1 was a Monday.
        days = _cover_with_multiples(Fraction(7), Fraction(first.toordinal() - 1), Fraction(last.toordinal() - 1))
        return [date.fromordinal(min(int(day) + 1, date.max.toordinal())).isoformat() for day in days]
    whole_years = 12 * _round_step_up(days_per_bin / 366)
    step = next((Fraction(months) for months in _STEPS_IN_MONTHS if months * 31 >= days_per_bin), whole_years)
    month_numbers = _cover_with_multiples(step, _to_month_number(first), _to_month_number(last))
    return [_from_month_number(int(number)).isoformat() for number in month_numbers]


def _to_datetime(microseconds: int) -> datetime:
    """Convert microseconds since 1970, clamping them to the years that Python can represent."""
    return EPOCH + min(max(microseconds, _MIN_MICROSECONDS), _MAX_MICROSECONDS) * MICROSECOND


def _to_month_number(moment: datetime) -> Fraction:
    return Fraction(moment.year * 12 + moment.month - 1)


def _from_month_number(number: int) -> date:
    """Return the first day of a month, clamped to the years that Python can represent."""
    year, month = divmod(max(number, 12), 12)
    return date(year, month + 1, 1) if year <= date.max.year else date.max


def _round_step_up(step: Fraction) -> Fraction:
    """Round a step up to 1, 2 or 5 times a power of ten."""
    power = Fraction(10) ** (Decimal(step.numerator) / step.denominator).adjusted()
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= step)


def _cover_with_multiples(step: Fraction, low: Fraction, high: Fraction) -> list[Fraction]:
    """Return the multiples of `step` that cover a range. A bin excludes its end, so the last one lies past `high`."""
    return [step * number for number in range(low // step, high // step + 2)]
