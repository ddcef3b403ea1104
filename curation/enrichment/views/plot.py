"""The 2D plot of embeddings, and its lasso."""

from typing import Any

import numpy as np
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.fields import field_choices
from curation.browse.tiles import tiles_by_id
from curation.browse.view_state import ViewState
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, project_page
from curation.enrichment.mapping import inside, layout_stamp, points_or_job
from curation.enrichment.views.scope import Context, filtered_page, posted_space, spaces_context
from curation.jobs.models import Job
from curation.query.field_values import get_field, read_field_values
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from curation.sets.services import create_set_from_ids
from scenebox.errors import Conflict, InvalidInput

_MOST_DRAWN, _TILES_SHOWN, _MOST_CORNERS = 30_000, 24, 500
_CATEGORIES = ("#4269d0", "#e8930c", "#e5484d", "#30a46c", "#a463f2", "#12a5b8", "#e961b0", "#9c6b4e", "#8fb115")
_RAMP = ("#5b47b8", "#3d6fd1", "#1f9bc2", "#1fb58f", "#7cc242", "#d9b310", "#f07f1a")
_OTHER, _MISSING = "#8b93a1", "#8b93a155"


@project_page(Access.READ)
def plot(request: ProjectRequest) -> HttpResponse:
    context, colour = spaces_context(request), request.text("colour")

    def fill(query: str) -> Context:
        if not context["space"]:
            return {}
        stamp = layout_stamp(context["space"])
        if isinstance(points := points_or_job(context["space"], request.caller.user, query), Job):
            return {"awaited": points}
        drawn = points[np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_DRAWN])]
        marks, legend = _colours(request, colour, drawn["id"])
        data = {"ids": drawn["id"].tolist(), "places": drawn["place"].astype(float).round(5).ravel().tolist()}
        data |= {"marks": marks.tolist(), "colours": [entry["colour"] for entry in legend]}
        return {"data": data, "legend": legend, "placed": len(points), "drawn": len(drawn), "stamp": stamp}

    return filtered_page(
        request, "map", fill, **context, colour=colour, fields=field_choices(request.project, limit=300)
    )


@project_page(Access.READ, "POST")
def lasso(request: ProjectRequest) -> HttpResponse:
    """It takes in all matches inside the outline, drawn or not."""
    ids = _lassoed(request)
    if "grid" in request.data:
        return request.redirect("explore", q=members_query(get_or_create_picked_set(request.project, ids)))
    tiles = tiles_by_id(request, ids[:: max(1, len(ids) // _TILES_SHOWN)][:_TILES_SHOWN].tolist()).values()
    context = {"count": len(ids), "tiles": tiles, "given": request.data, "view": ViewState(request.text("q"))}
    return request.render("enrichment/_lassoed.html", **context)


@project_page(Access.WRITE)
def save_lasso(request: ProjectRequest) -> HttpResponse:
    if len(ids := _lassoed(request)) != (told := request.number("count")):
        raise Conflict(f"The outline now holds {len(ids):,} assets, not {told:,}. Draw it again.")
    return request.redirect(
        "set", create_set_from_ids(request.project, request.caller.user, request.text("name"), ids).slug
    )


def _lassoed(request: ProjectRequest) -> np.ndarray:
    space = posted_space(request)
    try:
        outline = np.array(request.text("outline").split()[: 2 * _MOST_CORNERS + 1], float).reshape(-1, 2)
    except ValueError:
        outline = np.zeros((0, 2))
    if len(outline) < 3 or not (np.abs(outline) < 1e6).all():
        raise InvalidInput(f"An outline has 3 to {_MOST_CORNERS} corners.")
    is_current = request.text("stamp") == layout_stamp(space)
    if not is_current or isinstance(points := points_or_job(space, request.caller.user, request.text("q")), Job):
        raise Conflict("The embeddings have changed since this map was drawn. Reload the page.")
    return points["id"][inside(points["place"], outline)]


def _colours(request: ProjectRequest, name: str, ids: np.ndarray) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """Each point's place in the legend. Of several values it takes the rarest that has a colour."""
    if not name:
        return np.zeros(len(ids), int), [{"name": "", "colour": _CATEGORIES[0]}]
    raw = read_field_values(get_field(request.project, name), ids, label_source=None)
    column, palette = (raw.binned(len(_RAMP)), _RAMP) if raw.is_continuous else (raw, _CATEGORIES)
    counts = np.bincount(column.codes, minlength=len(column.values))
    shown = (np.arange(len(counts)) if raw.is_continuous else np.argsort(-counts, kind="stable"))[: len(palette)]
    marks = np.full(len(ids), len(shown) + 1)
    marks[column.rows] = len(shown)
    for place, code in enumerate(shown):
        marks[column.rows[column.codes == code]] = place
    names = [*(format_value(column.values[code]) for code in shown), "Other", "Missing"]
    entries = zip(
        names, [*palette[: len(shown)], _OTHER, _MISSING], np.bincount(marks, minlength=len(names)), strict=True
    )
    return marks, [{"name": title, "colour": colour, "count": int(count)} for title, colour, count in entries]
