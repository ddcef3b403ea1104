"""How the matches of a query are spread over the values of fields."""

import itertools
from typing import Any

from curation.accounts.models import Project
from curation.query.bins import date_edges, number_edges
from curation.query.engine import Axis, Deadline, ResultSet, Unit
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.values import NUMBERS, SCALARS, Kind
from curation.query.services import run_query
from scenebox.errors import InvalidInput

DEFAULT_BINS = 20
Facet = dict[str, Any]


def get_facets(
    project: Project, fields: list[str], query: str, limit: int, unit: Unit = "asset", containing: str = ""
) -> dict[str, Facet]:
    """With `containing`, only the texts that hold it are listed, and nothing is binned."""

    def ask(selection: ResultSet, catalogue: Catalogue) -> dict[str, Facet]:
        named = {name: catalogue.get_field(name) for name in fields}
        counter = FacetCounter(selection)
        return {name: counter.facet(field, limit, containing=containing) for name, field in named.items()}

    return run_query(project, query, unit, ask)


def get_histogram(project: Project, field: str, query: str, bins: int = DEFAULT_BINS, unit: Unit = "asset") -> Facet:
    """A facet that is binned however few values it has. Round edges make `bins` an upper bound, give or take one."""

    def ask(selection: ResultSet, catalogue: Catalogue) -> Facet:
        found = catalogue.get_field(field)
        if not found.histogram_kinds and found.types & {"string", "boolean", "object"}:
            raise InvalidInput(f"{field} has neither numbers nor dates, so it has no histogram. Ask for its facet.")
        return FacetCounter(selection).facet(found, DEFAULT_BINS, bins, is_binned=True)

    return run_query(project, query, unit, ask)


def get_breakdown(project: Project, rows: str, columns: str, query: str, limit: int, unit: Unit = "asset") -> Facet:
    """The facets of two fields, and `counts[row][column]` of the matches that are in both."""

    def ask(selection: ResultSet, catalogue: Catalogue) -> Facet:
        fields = [catalogue.get_field(rows), catalogue.get_field(columns)]
        counter = FacetCounter(selection)
        margins = [counter.facet(field, limit) for field in fields]
        counts = selection.cross_counts(*map(axis_of, fields, margins))
        return {"rows": margins[0], "columns": margins[1], "counts": counts}

    return run_query(project, query, unit, ask)


class FacetCounter:
    def __init__(self, selection: ResultSet) -> None:
        self._selection, self._deadline = selection, Deadline()
        self._total = selection.count()

    def facet(
        self, field: FieldRef, limit: int, bins: int = DEFAULT_BINS, is_binned: bool = False, containing: str = ""
    ) -> Facet:
        self._deadline.check()
        spread = self._selection.spread(field)
        missing = self._total - spread.present
        if containing or not (is_binned or spread.is_continuous):
            return self._values(field, SCALARS, limit, containing) | {"missing": missing}
        facet: Facet = {"bins": [], "missing": missing}
        if spread.ends:
            edges = (number_edges if field.histogram_kinds == NUMBERS else date_edges)(*spread.ends, bins)
            counts = self._selection.bin_counts(Axis(field, tuple(edges[1:-1]), is_binned=True))
            facet["bins"] = [
                {"start": start, "end": end, "count": count}
                for (start, end), count in zip(itertools.pairwise(edges), counts, strict=True)
            ]
        others = tuple(kind for kind in SCALARS if kind not in field.histogram_kinds)
        if field.types & {"string", "boolean", *(["date"] if Kind.DATE in others else [])}:
            other_values = self._values(field, others, limit)["values"]
            facet |= {"other_values": other_values} if other_values else {}
        return facet

    def _values(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str = "") -> Facet:
        counts, distinct = self._selection.commonest(field, kinds, limit, containing)
        return {"values": [{"value": value, "count": count} for value, count in counts], "distinct": distinct}


def axis_of(field: FieldRef, facet: Facet) -> Axis:
    if "bins" in facet:
        return Axis(field, tuple(entry["start"] for entry in facet["bins"][1:]), is_binned=True)
    return Axis(field, tuple(entry["value"] for entry in facet["values"]), is_binned=False)
