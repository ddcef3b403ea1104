"""Builds the facets beside the grid, and turns a click on one into an edit of the query."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from curation.accounts.models import Project
from curation.browse.ranges import format_bound, parse_range
from curation.core.dates import is_date
from curation.core.formatting import format_bin_edge, format_count, format_percent, format_value
from curation.query.engine import Axis, ResultSet, Unit
from curation.query.facets import Facet, FacetCounter
from curation.query.language.fields import BUILT_IN, METADATA, Catalogue, FieldRef
from curation.query.language.filters import NO_OBJECTS, Filter, QueryText
from curation.query.language.parser import literal, parse_query
from curation.query.language.tree import Comparison, Value
from curation.query.language.values import to_key, to_microseconds
from curation.query.services import count_assets, run_query
from curation.query.versions import get_catalogue
from scenebox.errors import InvalidInput, QueryError

VALUES_SHOWN = 8
MAX_VALUES_SHOWN = 500
_VALUES_AFTER_MORE = 30
_MAX_SHARE_FOR_MISSING_ROW = 0.1
_RARE_PANELS_SHOWN = 3
_NO_FIELD = FieldRef(METADATA, (), is_known=False)


@dataclass(frozen=True)
class FilterEdit:
    """A click or a drag on one field's panel. `value` is spelt as in a query, and the range's ends as typed."""

    action: str
    field_name: str
    value: str
    start: str
    end: str


class Listing(NamedTuple):
    """Says how many of a field's values its panel lists, and which text they must contain."""

    limit: int = VALUES_SHOWN
    containing: str = ""

    @property
    def is_expanded(self) -> bool:
        return self.limit > VALUES_SHOWN and not self.containing

    @property
    def next_limit(self) -> int:
        """This is the limit after a click on "more", or 0 if the list cannot grow."""
        if self.limit >= MAX_VALUES_SHOWN:
            return 0
        return _VALUES_AFTER_MORE if self.limit < _VALUES_AFTER_MORE else min(self.limit * 4, MAX_VALUES_SHOWN)


@dataclass(eq=False)
class Panel:
    """One field's facet. Its counts leave its own filter out, so that other values stay in sight to be added."""

    name: str
    listing: Listing
    field_ref: FieldRef = _NO_FIELD
    chosen: Filter = field(default_factory=Filter)
    excluded: Filter = field(default_factory=Filter)
    rows: list[dict[str, Any]] = field(default_factory=list)
    bins: list[dict[str, Any]] = field(default_factory=list)
    unlisted: int = 0
    total: int = 0
    missing: int = 0
    missing_name: str = "Missing"
    error: str = ""

    @property
    def title(self) -> str:
        """The whole names of a cuboid's fields would be cut off before the part that tells them apart."""
        return self.field_ref.path if self.is_built_in_for_objects and len(self.field_ref.keys) > 1 else self.name

    @property
    def unit(self) -> Unit:
        return "object" if self.field_ref.is_object_field else "asset"

    @property
    def is_label(self) -> bool:
        return _is_label(self.field_ref)

    @property
    def is_built_in_for_objects(self) -> bool:
        return self.field_ref.scope == BUILT_IN

    @property
    def is_filtered(self) -> bool:
        return bool(self.chosen or self.excluded)

    @property
    def coverage(self) -> str:
        """If many matches lack the field, this is the share that has it, and stands in for the row "Missing"."""
        if self.is_label or self.chosen.missing or self.missing <= self.total * _MAX_SHARE_FOR_MISSING_ROW:
            return ""
        return format_percent(self.total - self.missing, self.total)

    @property
    def start(self) -> str:
        return self._format_bound(">")

    @property
    def end(self) -> str:
        return self._format_bound("<")

    def _format_bound(self, side: str) -> str:
        return next((format_bound(*bound, self.field_ref) for bound in self.chosen.bounds if side in bound[0]), "")

    def fill(self, facet: Facet, total: int, ticked: list[dict[str, Any]], excluded: list[dict[str, Any]]) -> None:
        """Take over a facet's counts, and those of the values that the query names but the facet lacks.

        Numbers become text here, since a template looks the locale up for each.
        """
        listed = [entry for entry in _get_entries(facet) if not self.excluded.has(entry["value"])]
        entries = listed + ticked
        if excluded:  # They keep the place in the list that they had before.
            entries = sorted(entries + excluded, key=lambda entry: (-entry["count"], to_key(entry["value"])))
        self.rows = self._value_rows(entries)
        if "values" in facet:
            self.unlisted = facet["distinct"] - len(facet["values"]) - sum(entry["count"] > 0 for entry in ticked)
        self.bins = self._bin_rows(facet.get("bins", []))
        self.total, self.missing = total, facet["missing"]

    def _value_rows(self, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if all(type(entry["value"]) in (int, float) for entry in entries):
            entries = sorted(entries, key=lambda entry: entry["value"])
        highest = max((entry["count"] for entry in entries), default=0) or 1
        return [
            {
                "text": format_value(entry["value"]),
                "literal": literal(entry["value"]),
                "count": entry["count"],
                "shown_count": f"{entry['count']:,}",
                "percent": str(round(100 * entry["count"] / highest)),
                "is_chosen": self.chosen.has(entry["value"]),
                "is_excluded": self.excluded.has(entry["value"]),
            }
            for entry in entries
        ]

    def _bin_rows(self, bins: list[dict[str, Any]]) -> list[dict[str, Any]]:
        highest = max((entry["count"] for entry in bins), default=0) or 1
        return [
            {
                "start": format_bin_edge(entry["start"]),
                "end": format_bin_edge(entry["end"]),
                "exact_start": str(_shorten_edge(entry["start"])),
                "exact_end": f"< {_shorten_edge(entry['end'])}",
                "count": entry["count"],
                "tip": f"{self._describe_bin(entry['start'], entry['end'])}: {format_count(entry['count'], self.unit)}",
                "percent": str(round(100 * entry["count"] / highest)) if entry["count"] else "",
                "is_chosen": _overlaps(self.chosen, entry["start"], entry["end"]),
            }
            for entry in bins
        ]

    def _describe_bin(self, start: Value, end: Value) -> str:
        """A bin excludes its end, so this names its last day or whole number, or else says "under"."""
        last = format_bound("<", _shorten_edge(end), self.field_ref)
        if last.startswith("<") or "T" in str(_shorten_edge(start)):
            return f"{format_bin_edge(start)} to under {format_bin_edge(end)}"
        first, last = format_bin_edge(start), format_bin_edge(end - 1 if isinstance(end, int) else last)
        return first if first == last else f"{first} to {last}"


def build_panels(
    project: Project,
    query: str,
    names: tuple[str, ...],
    listings: Mapping[str, Listing] | None = None,
    version: str = "",
) -> list[Panel]:
    """Return a panel for each named field. Panels that count under the same query share one read."""
    text = QueryText(query)
    catalogue = get_catalogue(project, version, query)
    panels = [Panel(name, (listings or {}).get(name, Listing())) for name in names]
    by_query: dict[tuple[str, Unit], list[Panel]] = defaultdict(list)
    for panel in panels:
        try:
            field_ref = panel.field_ref = catalogue.get_field(panel.name)
        except QueryError as error:
            panel.error = str(error)
            continue
        panel.chosen, panel.excluded = text.filter_on(field_ref), text.exclusions_on(field_ref)
        other_filters = text.with_filter(field_ref, Filter())
        if panel.chosen and (field_ref.scope, field_ref.keys) == (BUILT_IN, ("source",)):
            # The filter that is left out may be all that shows a source of predictions.
            other_filters = QueryText(other_filters).with_predictions(True)
        by_query[other_filters, panel.unit].append(panel)
    for (other_filters, unit), group in by_query.items():
        _count(project, other_filters, unit, group, version)
        for panel in group:
            if panel.is_label and not catalogue.outcomes:
                panel.missing_name = "No annotations"
                panel.chosen = replace(panel.chosen, missing=text.wants_no_objects)
                panel.missing = count_assets(project, text.with_object_clause(NO_OBJECTS), version=version)
    return panels


def tidy_default_panels(panels: list[Panel]) -> list[Panel]:
    """Drop the panels of fields that no match has. Of those that most matches lack, keep a few, at the end.

    In a project of several datasets, each dataset's fields so come forward once the query narrows to it.
    """
    kept = [panel for panel in panels if panel.rows or panel.bins or panel.is_filtered or panel.is_label]
    rare = [panel for panel in kept if 2 * panel.missing > panel.total and not panel.is_built_in_for_objects]
    commonest = sorted(rare, key=lambda panel: panel.missing / panel.total)[:_RARE_PANELS_SHOWN]
    shown = [panel for panel in rare if panel in commonest or panel.is_filtered]
    return [panel for panel in kept if panel not in rare] + shown


def edit_query(project: Project, query: str, edit: FilterEdit, version: str = "") -> str:
    """Return the query's text after a click in the sidebar, or on the switch for predictions."""
    text = QueryText(query)
    if edit.action == "predictions":
        return text.with_predictions(edit.value == "show")
    field_ref = get_catalogue(project, version, query).get_field(edit.field_name)
    chosen, excluded = text.filter_on(field_ref), text.exclusions_on(field_ref)
    if edit.action == "missing" and _is_label(field_ref):
        return text.with_object_clause("" if text.wants_no_objects else NO_OBJECTS)
    if edit.action in ("toggle", "exclude"):
        value = _parse_literal(edit.value)
        if excluded.has(value):
            return text.with_exclusions(field_ref, excluded.toggled(value))
        if edit.action == "toggle":
            return text.with_filter(field_ref, chosen.toggled(value))
        if chosen.has(value):
            text = QueryText(text.with_filter(field_ref, chosen.toggled(value)))
        return text.with_exclusions(field_ref, excluded.toggled(value))
    if edit.action == "missing":
        return text.with_filter(field_ref, replace(chosen, missing=not chosen.missing))
    if edit.action == "range":
        return text.with_filter(
            field_ref, replace(parse_range(edit.start, edit.end, field_ref), missing=chosen.missing)
        )
    return QueryText(text.with_filter(field_ref, Filter())).with_exclusions(field_ref, Filter())


def _count(project: Project, query: str, unit: Unit, group: list[Panel], version: str) -> None:
    """Fill the panels of one group from a single read."""
    excluded = {panel.name: _count_excluded(project, query, panel, version) for panel in group if panel.excluded}

    def fill_panels(selection: ResultSet, _: Catalogue) -> None:
        counter = FacetCounter(selection)
        for panel in group:
            facet = counter.facet(panel.field_ref, panel.listing.limit, containing=panel.listing.containing)
            # A ticked value must stay in sight, even if it is too rare for the list.
            listed = Filter(tuple(entry["value"] for entry in _get_entries(facet)))
            unlisted = tuple(value for value in panel.chosen.values[:MAX_VALUES_SHOWN] if not listed.has(value))
            unlisted = tuple(value for value in unlisted if not panel.excluded.has(value))
            ticked = [] if panel.listing.containing else _count_values(selection, panel.field_ref, unlisted)
            panel.fill(facet, counter.total, ticked, excluded.get(panel.name, []))

    run_query(project, query, unit, fill_panels, version=version)


def _count_excluded(project: Project, query: str, panel: Panel, version: str) -> list[dict[str, Any]]:
    """Count the matches that each excluded value would have if none were excluded."""
    containing = panel.listing.containing.lower()
    values = tuple(value for value in panel.excluded.values[:MAX_VALUES_SHOWN] if containing in str(value).lower())
    query = QueryText(query).with_exclusions(panel.field_ref, Filter())
    return run_query(
        project, query, panel.unit, lambda matches, _: _count_values(matches, panel.field_ref, values), version=version
    )


def _count_values(matches: ResultSet, field_ref: FieldRef, values: tuple[Value, ...]) -> list[dict[str, Any]]:
    counts = matches.bin_counts(Axis(field_ref, values, is_binned=False)) if values else []
    return [{"value": value, "count": count} for value, count in zip(values, counts, strict=True)]


def _get_entries(facet: Facet) -> list[dict[str, Any]]:
    return facet.get("values") or facet.get("other_values", [])


def _is_label(field_ref: FieldRef) -> bool:
    """Return whether this is the label. Every annotation has one, so it is missing only where there are none."""
    return (field_ref.scope, field_ref.keys) == (BUILT_IN, ("label",))


def _shorten_edge(edge: Value) -> Value:
    return edge.removesuffix("T00:00:00Z") if isinstance(edge, str) else edge


def _overlaps(chosen: Filter, start: Value, end: Value) -> bool:
    """Return whether the filter's range covers any part of the bin from `start` to `end`."""

    def sort_key(value: Value) -> Any:
        return (True, to_microseconds(value)) if isinstance(value, str) and is_date(value) else (False, to_key(value))

    def admits(sign: str, bound: Value) -> bool:
        if ">" in sign:
            return sort_key(end) > sort_key(bound)
        return sort_key(start) <= sort_key(bound) if sign == "<=" else sort_key(start) < sort_key(bound)

    return bool(chosen.bounds) and all(admits(sign, bound) for sign, bound in chosen.bounds)


def _parse_literal(text: str) -> Value:
    """Return the single value that the text spells in the query language."""
    match parse_query(f"value = {text}"):
        case Comparison(values=(value,)):
            return value
    raise InvalidInput(f"{text[:40]!r} is not a single value.")
