"""The facets beside the grid, and what a click on one does to the query."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from curation.accounts.models import Project
from curation.core.dates import is_date
from curation.core.formatting import format_bin_edge, format_count, format_range, format_value
from curation.core.pages import ProjectRequest
from curation.core.parsing import parse_number
from curation.query.facets import Facet, FacetCounter
from curation.query.filters import NO_OBJECTS, Filter, QueryText
from curation.query.names import BUILT_IN, Catalogue, FieldRef
from curation.query.parser import parse_query
from curation.query.reading import answer
from curation.query.search import count_assets
from curation.query.selection import Axis, Selection, Unit
from curation.query.sql import literal
from curation.query.tree import Comparison, Value
from curation.query.values import NUMBERS, key_of, microseconds_of
from scenebox.errors import InvalidInput, QueryError

VALUES_SHOWN = 8
MOST_VALUES_SHOWN = 500


@dataclass
class Panel:
    """One field. Its counts leave its own filter out, so that the other values stay in sight to be added."""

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
        """Numbers become text here, since a template looks the locale up for each."""
        entries = facet.get("values") or facet.get("other_values", [])
        if all(type(entry["value"]) in (int, float) for entry in entries):
            entries.sort(key=lambda entry: entry["value"])
        most = max((entry["count"] for entry in entries), default=0) or 1
        self.rows = [
            {
                "text": format_value(entry["value"]),
                "literal": literal(entry["value"]),
                "count": entry["count"],
                "shown_count": f"{entry['count']:,}",
                "percent": str(round(100 * entry["count"] / most)),
                "is_chosen": self.chosen.has(entry["value"]),
            }
            for entry in entries
        ]
        self.unlisted = facet.get("distinct", 0) - sum(entry["count"] > 0 for entry in facet.get("values", []))
        highest = max((entry["count"] for entry in facet.get("bins", [])), default=0) or 1
        self.bins = [
            {
                **{side: format_bin_edge(entry[side]) for side in ("start", "end")},
                **{f"exact_{side}": str(entry[side]).removesuffix("T00:00:00Z") for side in ("start", "end")},
                "count": entry["count"],
                "tip": f"{format_range(entry['start'], entry['end'])}: {format_count(entry['count'], self.unit)}",
                "percent": str(round(100 * entry["count"] / highest)) if entry["count"] else "",
                "is_chosen": _overlaps(self.chosen, entry["start"], entry["end"]),
            }
            for entry in facet.get("bins", [])
        ]
        self.missing = facet["missing"]


def panels_of(
    project: Project, query: str, names: tuple[str, ...], limit: int = VALUES_SHOWN, containing: str = ""
) -> list[Panel]:
    text, catalogue = QueryText(query), Catalogue(project)
    panels = list(map(Panel, names))
    questions: dict[tuple[str, Unit], list[tuple[Panel, FieldRef]]] = defaultdict(list)
    for panel in panels:
        try:
            found = catalogue.named(panel.name)
        except QueryError as error:
            panel.error = str(error)
            continue
        panel.chosen, panel.unit = text.filter_on(found), "object" if found.is_of_objects else "asset"
        questions[text.with_filter(found, Filter()), panel.unit].append((panel, found))
    for (others, unit), asked in questions.items():
        _count(project, others, unit, asked, limit, containing)
    for panel, found in (pair for asked in questions.values() for pair in asked):
        if _is_label(found):
            panel.missing_name, panel.chosen = "No annotations", replace(panel.chosen, missing=text.wants_no_objects)
            panel.missing = count_assets(project, text.with_object_clause(NO_OBJECTS))
    return panels


def edited_query(request: ProjectRequest, query: str) -> str:
    """Applies the request's `edit` of a `field`."""
    action, text = request.text("edit"), QueryText(query)
    found = Catalogue(request.project).named(request.text("field"))
    chosen = text.filter_on(found)
    if action == "missing" and _is_label(found):
        return text.with_object_clause("" if text.wants_no_objects else NO_OBJECTS)
    if action == "exclude":
        condition = Filter((_value(request.text("value")),)).text(found)
        return text.with_clause(f"not object({condition})" if found.is_of_objects else f"not {condition}")
    if action == "toggle":
        chosen = chosen.toggled(_value(request.text("value")))
    elif action == "missing":
        chosen = replace(chosen, missing=not chosen.missing)
    elif action == "range":
        ends = (_edge(request.text(side).strip(), found) for side in ("start", "end"))
        chosen = replace(Filter.between(*ends), missing=chosen.missing)
    else:
        chosen = Filter()
    return text.with_filter(found, chosen)


def _count(
    project: Project, query: str, unit: Unit, asked: list[tuple[Panel, FieldRef]], limit: int, containing: str
) -> None:
    def ask(selection: Selection, _: Catalogue) -> None:
        counter = FacetCounter(selection)
        for panel, found in asked:
            facet = counter.facet(found, limit, containing=containing)
            entries = facet.setdefault("other_values" if "bins" in facet else "values", [])
            listed = Filter(tuple(entry["value"] for entry in entries))
            rare = tuple(value for value in panel.chosen.values[:MOST_VALUES_SHOWN] if not listed.has(value))
            if rare and not containing:
                counts = selection.bin_counts(Axis(found, rare, is_binned=False))
                entries += [{"value": value, "count": count} for value, count in zip(rare, counts, strict=True)]
            panel.fill(facet)

    answer(project, query, unit, ask)


def _is_label(found: FieldRef) -> bool:
    """Every annotation has one, so what lacks it is an asset without annotations."""
    return (found.scope, found.keys) == (BUILT_IN, ("label",))


def _overlaps(chosen: Filter, start: Value, end: Value) -> bool:
    def measure(value: Value) -> Any:
        return (True, microseconds_of(value)) if isinstance(value, str) and is_date(value) else (False, key_of(value))

    return bool(chosen.bounds) and all(
        measure(end) > measure(bound)
        if ">" in sign
        else measure(start) < measure(bound) or (sign == "<=" and measure(start) == measure(bound))
        for sign, bound in chosen.bounds
    )


def _value(text: str) -> Value:
    """As a query spells it."""
    match parse_query(f"value = {text}"):
        case Comparison(values=(value,)):
            return value
    raise InvalidInput(f"{text[:40]!r} is not a single value.")


def _edge(text: str, found: FieldRef) -> Value | None:
    if not text or found.measured_kinds == NUMBERS:
        return parse_number(text) if text else None
    if not is_date(text):
        raise InvalidInput(f"{text[:40]!r} is not a date. Write it like 2024-06-01 or 2024-06-01 12:30.")
    return text
