"""Chooses charts for assets that have no saved dashboard."""

from curation.accounts.models import Project
from curation.browse.fields import LATITUDES, LONGITUDES, FieldChoice, field_choices, suggested_fields
from curation.browse.versions import get_shown_sources
from curation.dashboards.models import Chart
from curation.dashboards.scope import Series
from curation.query.facets import Facet, get_facets
from curation.query.language.filters import shows_predictions
from curation.query.services import count_assets

_MAX_USER_FIELDS = 24
_MAX_BAR_CHARTS = 6
_MAX_HISTOGRAMS = 2
_MAX_CATEGORIES = 30


def default_charts(project: Project, series: Series) -> list[Chart]:
    """Return unsaved charts that suit these assets. Only fields whose values vary among them get a chart."""
    candidates = _get_candidate_fields(project, series.version)
    positions = _find_position_fields(project, series.version)
    names = [*(field.name for field in candidates), *(latitude for latitude, _ in positions), "object.width"]
    facets = get_facets(project, names, series.query, limit=1, version=series.version)
    total = count_assets(project, series.query, version=series.version)

    varied = [field for field in candidates if _varies(facets[field.name], total)]
    dates = [field.name for field in varied if field.types[0] == "date" and not field.is_numeric]
    numbers = [field.name for field in varied if field.is_numeric and "bins" in facets[field.name]]
    categories = [field.name for field in varied if field.name not in dates and _is_categorical(facets[field.name])]
    asset_categories = [name for name in categories if not name.startswith("object.")]
    object_categories = [name for name in categories if name.startswith("object.")]
    used_positions = [(latitude, longitude) for latitude, longitude in positions if facets[latitude]["missing"] < total]
    sources = get_shown_sources(project, series.query, series.version)
    compares_sources = len(sources) > 1 and shows_predictions(series.query)
    # Objects from several sources would be counted twice, so the charts of objects take only the first.
    label_source = sources[0] if len(sources) > 1 and not compares_sources else ""
    charts = []

    def add_chart(kind: str, *fields: str) -> None:
        counts_objects = not fields or any(name.startswith("object.") for name in fields)
        charts.append(Chart(kind=kind, fields=list(fields), label_source=label_source if counts_objects else ""))

    add_chart("counts")
    if sources:
        add_chart("classes")
    if compares_sources:
        add_chart("heat", "object.label", "object.source")
    if facets["object.width"]["missing"] < total:
        add_chart("sizes")
    if used_positions:
        add_chart("map", *used_positions[0])
    if dates:
        add_chart("time", dates[0])
    for name in numbers[:_MAX_HISTOGRAMS]:
        add_chart("histogram", name)
    if len(asset_categories) > 1:
        add_chart("heat", *asset_categories[:2])
    for name in (asset_categories + object_categories)[:_MAX_BAR_CHARTS]:
        add_chart("bars", name)
    return charts


def _get_candidate_fields(project: Project, version: str) -> list[FieldChoice]:
    """Return the first of the user's fields that the sidebar would suggest, followed by SceneBox's own."""
    suggested = suggested_fields(project, version)
    own_fields = [field for field in suggested if field.name.startswith("asset.")]
    user_fields = [field for field in suggested if not field.name.startswith("asset.")]
    return user_fields[:_MAX_USER_FIELDS] + own_fields


def _varies(facet: Facet, total: int) -> bool:
    """Return whether the assets differ in this field. Having a value differs from having none."""
    if facet["missing"] >= total:
        return False
    return "bins" in facet or facet["distinct"] > (0 if facet["missing"] else 1)


def _is_categorical(facet: Facet) -> bool:
    return "distinct" in facet and facet["distinct"] <= _MAX_CATEGORIES


def _find_position_fields(project: Project, version: str) -> list[tuple[str, str]]:
    """Return the names of each latitude and longitude that are keys of the same JSON object."""

    def find_by_parent(text: str, keys: tuple[str, ...]) -> dict[str, str]:
        choices = field_choices(project, text, version=version)
        names = [field.name for field in choices if field.is_numeric and field.last_key in keys]
        return {name.rpartition(".")[0]: name for name in names}

    latitudes = find_by_parent("lat", LATITUDES)
    longitudes = find_by_parent("lng", LONGITUDES) | find_by_parent("lon", LONGITUDES)
    return [(latitude, longitudes[parent]) for parent, latitude in latitudes.items() if parent in longitudes]
