"""Chooses charts for assets that have no saved dashboard."""

from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.browse.fields import LATITUDES, LONGITUDES, FieldChoice, field_choices, suggested_fields
from curation.dashboards.models import Chart
from curation.dashboards.scope import Series
from curation.query.facets import get_facets
from curation.query.services import count_assets

_CANDIDATES = 24
_MOST_BARS, _MOST_HISTOGRAMS = 6, 2
_MOST_CATEGORIES = 30


def default_charts(project: Project, side: Series) -> list[Chart]:
    """Only of fields whose values vary among these assets."""
    telling, positions = suggested_fields(project), _position_fields(project)
    own = [field for field in telling if field.name.startswith("asset.")]
    candidates = [field for field in telling if field not in own][:_CANDIDATES] + own
    names = [field.name for field in candidates] + [latitude for latitude, _ in positions] + ["object.width"]
    found, total = get_facets(project, names, side.query, 1), count_assets(project, side.query)
    varied = [field for field in candidates if _varies(found[field.name], total)]
    dates = [field.name for field in varied if field.types[0] == "date" and not field.is_numeric]
    numbers = [field.name for field in varied if field.is_numeric and "bins" in found[field.name]]
    categories = [
        field.name
        for field in varied
        if field.name not in dates and found[field.name].get("distinct", _MOST_CATEGORIES + 1) <= _MOST_CATEGORIES
    ]
    located = [pair for pair in positions if found[pair[0]]["missing"] < total]
    sources = label_sources(project)
    source = sources[0] if len(sources) > 1 else ""

    def chart(kind: str, *fields: str) -> Chart:
        is_of_objects = not fields or any(name.startswith("object.") for name in fields)
        return Chart(kind=kind, fields=list(fields), label_source=source if is_of_objects else "")

    of_assets = [name for name in categories if not name.startswith("object.")]
    return [
        chart("counts"),
        *[chart("classes")] * bool(sources),
        *[chart("sizes")] * (found["object.width"]["missing"] < total),
        *(chart("map", *pair) for pair in located[:1]),
        *(chart("time", name) for name in dates[:1]),
        *(chart("histogram", name) for name in numbers[:_MOST_HISTOGRAMS]),
        *[chart("heat", *of_assets[:2])] * (len(of_assets) > 1),
        *(chart("bars", name) for name in (of_assets + [n for n in categories if n not in of_assets])[:_MOST_BARS]),
    ]


def _varies(facet: dict, total: int) -> bool:
    return facet["missing"] < total and ("bins" in facet or facet["distinct"] + bool(facet["missing"]) > 1)


def _position_fields(project: Project) -> list[tuple[str, str]]:
    """Pairs of latitude and longitude that lie side by side."""

    def named(typed: str, keys: tuple[str, ...]) -> dict[str, FieldChoice]:
        found = [field for field in field_choices(project, typed) if field.is_numeric and field.last_key in keys]
        return {field.name.rpartition(".")[0]: field for field in found}

    latitudes, longitudes = named("lat", LATITUDES), named("lng", LONGITUDES) | named("lon", LONGITUDES)
    return [(field.name, longitudes[holder].name) for holder, field in latitudes.items() if holder in longitudes]
