"""Builds the facets beside the grid, and turns a click on one into an edit of the query."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from curation.accounts.models import Project
from curation.core.dates import is_date
from curation.core.formatting import format_bin_edge, format_count, format_range, format_value
from curation.core.parsing import parse_number
from curation.query.engine import Axis, ResultSet, Unit
from curation.query.facets import Facet, FacetCounter
from curation.query.language.fields import BUILT_IN, Catalogue, FieldRef
from curation.query.language.filters import NO_OBJECTS, Filter, QueryText
from curation.query.language.parser import literal, parse_query
from curation.query.language.tree import Comparison, Value
from curation.query.language.values import NUMBERS, to_key, to_microseconds
from curation.query.services import count_assets, run_query
from curation.query.versions import get_catalogue
from scenebox.errors import InvalidInput, QueryError

VALUES_SHOWN = 8
MAX_VALUES_SHOWN = 500


@dataclass(frozen=True)
class FilterEdit:
    """A click or a drag on one field's panel. `value` is spelt as in a query, and the range's ends as typed."""

    action: str
    field_name: str
    value: str
    start: str
    end: str


@dataclass
class Panel:
    """One field's facet. Its counts leave its own filter out, so that other values stay in sight to be added."""

    name: str
    chosen: Filter = field(default_factory=Filter)
    unit: Unit = "asset"
    rows: list[dict[str, Any]] = field(default_factory=list)
    bins: list[dict[str, Any]] = field(default_factory=list)
    unlisted: int = 0
    missing: int = 0
    missing_name: str = "Missing"
    error: str = ""

    @property
    def start(self) -> str:
        return next((str(value) for sign, value in self.chosen.bounds if ">" in sign), "")

    @property
    def end(self) -> str:
        return next((str(value) for sign, value in self.chosen.bounds if "<" in sign), "")

    def fill(self, facet: Facet) -> None:
        """Take over a facet's counts. Numbers become text here, since a template looks the locale up for each."""
        self.rows = self._value_rows(facet.get("values") or facet.get("other_values", []))
        self.unlisted = facet.get("distinct", 0) - sum(entry["count"] > 0 for entry in facet.get("values", []))
        self.bins = self._bin_rows(facet.get("bins", []))
        self.missing = facet["missing"]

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
            }
            for entry in entries
        ]

    def _bin_rows(self, bins: list[dict[str, Any]]) -> list[dict[str, Any]]:
        highest = max((entry["count"] for entry in bins), default=0) or 1
        return [
            {
                "start": format_bin_edge(entry["start"]),
                "end": format_bin_edge(entry["end"]),
                "exact_start": str(entry["start"]).removesuffix("T00:00:00Z"),
                "exact_end": str(entry["end"]).removesuffix("T00:00:00Z"),
                "count": entry["count"],
                "tip": f"{format_range(entry['start'], entry['end'])}: {format_count(entry['count'], self.unit)}",
                "percent": str(round(100 * entry["count"] / highest)) if entry["count"] else "",
                "is_chosen": _overlaps(self.chosen, entry["start"], entry["end"]),
            }
            for entry in bins
        ]


def build_panels(
    project: Project,
    query: str,
    names: tuple[str, ...],
    limit: int = VALUES_SHOWN,
    containing: str = "",
    version: str = "",
) -> list[Panel]:
    """Return a panel for each named field. Panels that count under the same query share one read."""
    text = QueryText(query)
    catalogue = get_catalogue(project, version, query)
    panels = [Panel(name) for name in names]
    by_query: dict[tuple[str, Unit], list[tuple[Panel, FieldRef]]] = defaultdict(list)
    for panel in panels:
        try:
            field_ref = catalogue.get_field(panel.name)
        except QueryError as error:
            panel.error = str(error)
            continue
        panel.chosen = text.filter_on(field_ref)
        panel.unit = "object" if field_ref.is_object_field else "asset"
        other_filters = text.with_filter(field_ref, Filter())
        if panel.chosen and (field_ref.scope, field_ref.keys) == (BUILT_IN, ("source",)):
            # The filter that is left out may be all that shows a source of predictions.
            other_filters = QueryText(other_filters).with_predictions(True)
        by_query[other_filters, panel.unit].append((panel, field_ref))
    for (other_filters, unit), group in by_query.items():
        _count(project, other_filters, unit, group, limit, containing, version)
        for panel, field_ref in group:
            if _is_label(field_ref) and not catalogue.outcomes:
                panel.missing_name = "No annotations"
                panel.chosen = replace(panel.chosen, missing=text.wants_no_objects)
                panel.missing = count_assets(project, text.with_object_clause(NO_OBJECTS), version=version)
    return panels


def edit_query(project: Project, query: str, edit: FilterEdit, version: str = "") -> str:
    """Return the query's text after a click in the sidebar, or on the switch for predictions."""
    text = QueryText(query)
    if edit.action == "predictions":
        return text.with_predictions(edit.value == "show")
    field_ref = get_catalogue(project, version, query).get_field(edit.field_name)
    chosen = text.filter_on(field_ref)
    if edit.action == "missing" and _is_label(field_ref):
        return text.with_object_clause("" if text.wants_no_objects else NO_OBJECTS)
    if edit.action == "exclude":
        condition = Filter((_parse_literal(edit.value),)).text(field_ref)
        return text.without_objects(condition) if field_ref.is_object_field else text.with_clause(f"not {condition}")
    if edit.action == "toggle":
        chosen = chosen.toggled(_parse_literal(edit.value))
    elif edit.action == "missing":
        chosen = replace(chosen, missing=not chosen.missing)
    elif edit.action == "range":
        between = Filter.between(_parse_edge(edit.start, field_ref), _parse_edge(edit.end, field_ref))
        chosen = replace(between, missing=chosen.missing)
    else:
        chosen = Filter()
    return text.with_filter(field_ref, chosen)


def _count(
    project: Project,
    query: str,
    unit: Unit,
    group: list[tuple[Panel, FieldRef]],
    limit: int,
    containing: str,
    version: str,
) -> None:
    """Fill the panels of one group from a single read."""

    def fill_panels(selection: ResultSet, _: Catalogue) -> None:
        counter = FacetCounter(selection)
        for panel, field_ref in group:
            facet = counter.facet(field_ref, limit, containing=containing)
            entries = facet.setdefault("other_values" if "bins" in facet else "values", [])
            # A ticked value must stay in sight, even if it is too rare for the list.
            listed = Filter(tuple(entry["value"] for entry in entries))
            unlisted = tuple(value for value in panel.chosen.values[:MAX_VALUES_SHOWN] if not listed.has(value))
            if unlisted and not containing:
                counts = selection.bin_counts(Axis(field_ref, unlisted, is_binned=False))
                entries += [{"value": value, "count": count} for value, count in zip(unlisted, counts, strict=True)]
            panel.fill(facet)

    run_query(project, query, unit, fill_panels, version=version)


def _is_label(field_ref: FieldRef) -> bool:
    """Return whether this is the label. Every annotation has one, so it is missing only where there are none."""
    return (field_ref.scope, field_ref.keys) == (BUILT_IN, ("label",))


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


def _parse_edge(text: str, field_ref: FieldRef) -> Value | None:
    if not text:
        return None
    if field_ref.histogram_kinds == NUMBERS:
        return parse_number(text)
    if not is_date(text):
        raise InvalidInput(f"{text[:40]!r} is not a date. Write it like 2024-06-01 or 2024-06-01 12:30.")
    return text
