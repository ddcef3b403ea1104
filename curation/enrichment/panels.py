"""The grid's panels for similarity search, the map of embeddings, and duplicates."""

import json
from typing import Any

import numpy as np

from curation.browse.fields import field_choices
from curation.browse.panels import PANELS, Panel
from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest
from curation.enrichment import projection, services
from curation.enrichment.enrichers import list_enricher_names
from curation.enrichment.extra import get_install_hint
from curation.enrichment.forms import ShownForm
from curation.enrichment.legend import build_legend
from curation.enrichment.models import Space
from curation.enrichment.orders import DEFAULT_LIMIT, choose_space, list_spaces
from curation.enrichment.spaces import locate, name_keys
from curation.query.services import count_assets, find_members
from scenebox.errors import InvalidInput, NotFound, QueryError

Context = dict[str, Any]

_LIMITS = (24, 60, 120, 300, 1_000, 10_000)
_MAX_POINTS_DRAWN = 30_000
_MAX_COLOUR_FIELDS = 300


def _build_spaces_context(request: ProjectRequest, view: ViewState) -> Context:
    context = {"spaces": list_spaces(request.project, view), "install_hint": get_install_hint()}
    try:
        return context | {"space": choose_space(request.project, view)}
    except (InvalidInput, NotFound) as error:
        return context | {"space": None, "space_error": error}


def _build_similar_context(request: ProjectRequest, view: ViewState) -> Context:
    limit = view.limit or DEFAULT_LIMIT
    return _build_spaces_context(request, view) | {
        "limit": limit,
        "limits": sorted({*_LIMITS, limit}),
        "candidate_count": count_assets(request.project, view.candidates, view.unit),
    }


def _build_map_context(request: ProjectRequest, view: ViewState) -> Context:
    context = _build_spaces_context(request, view)
    context["colour"] = view.colour or ("object.label" if view.unit == "object" else "")
    context["fields"] = field_choices(request.project, limit=_MAX_COLOUR_FIELDS)
    if view.evaluation and view.unit == "object":
        raise InvalidInput("An evaluation's crops have no map. Switch to Assets, or take it out of the query.")
    if context["space"]:
        context |= _build_plot_context(request, view, context["space"], context["colour"])
    return context


def _build_plot_context(request: ProjectRequest, view: ViewState, space: Space, colour: str) -> Context:
    """Return the points of the query's matches. Those that the grid leaves out, as outside a lasso, are faded."""
    project = request.project
    # The stamp is read first. If the map changes in between, a lasso on it is then refused and not misread.
    stamp = projection.get_layout_stamp(space)
    points = projection.find_points(space, view.query)
    if points is None:
        return {"awaited": services.start_projection(space, request.caller.user)}
    is_shown = np.ones(len(points), bool)
    if (shown := request.validate(ShownForm)["shown"] or view.candidates) != view.query:
        is_shown = np.isin(points["id"], find_members(project, shown, view.unit).keys)
    rows = _choose_drawn_rows(is_shown)
    members = locate(space, points["id"][rows])
    rows = rows[np.isin(points["id"][rows], members.keys)]  # A vector may have gone since the map was made.
    context: Context = {"point_count": len(points), "drawn_count": len(rows), "stamp": stamp}
    try:
        legend = build_legend(project, colour, members, view.unit)
    except QueryError as error:
        legend, context["colour_error"] = build_legend(project, "", members, view.unit), error
    plot_data = {
        "ids": name_keys(space, members.keys.tolist()),
        "positions": points["position"][rows].astype(float).round(5).ravel().tolist(),
        "isShown": is_shown[rows].astype(int).tolist(),
        "colourIndices": legend.indices.tolist(),
        "colours": [entry.colour for entry in legend.entries],
    }
    match_count = count_assets(project, view.query, view.unit)
    return context | {
        "points": json.dumps(plot_data, separators=(",", ":")),
        "legend": legend.entries,
        "match_count": match_count,
    }


def _choose_drawn_rows(is_shown: np.ndarray) -> np.ndarray:
    """Return an even sample of the points, and of few results all, since a sample would have hardly any of those."""
    rows = np.random.default_rng(0).permutation(len(is_shown))[:_MAX_POINTS_DRAWN]
    shown_rows = np.flatnonzero(is_shown)
    return np.union1d(rows, shown_rows) if len(shown_rows) <= _MAX_POINTS_DRAWN // 10 else np.sort(rows)


def _build_duplicates_context(request: ProjectRequest, view: ViewState) -> Context:
    return {"enrichers": list_enricher_names()}


PANELS |= {
    "similar": Panel("Similar", "Search by likeness", "enrichment/panels/similar.html", _build_similar_context),
    "map": Panel("Map", "Map of embeddings", "enrichment/panels/map.html", _build_map_context),
    "duplicates": Panel(
        "Duplicates",
        "Duplicates and quality",
        "enrichment/panels/duplicates.html",
        _build_duplicates_context,
        changes="duplicates=all",
    ),
}
