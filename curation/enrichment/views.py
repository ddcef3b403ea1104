"""The pages that analyse the grid's filter: its duplicates, similarity search, and the map of embeddings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.browse.fields import field_choices
from curation.browse.forms import QueryForm
from curation.browse.tiles import Tile, tiles_by_id
from curation.browse.view_state import ViewState
from curation.core.formatting import format_count
from curation.core.pages import ProjectRequest, project_page
from curation.enrichment import forms, projection, services, similarity
from curation.enrichment.deduplicate import list_duplicate_groups
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.enrichment.enrichers import list_enricher_names
from curation.enrichment.extra import INSTALL_HINT, is_extra_installed
from curation.enrichment.images import count_unmeasured_images
from curation.enrichment.jobs import EMBED
from curation.enrichment.legend import build_legend
from curation.enrichment.models import Space
from curation.enrichment.spaces import find_space
from curation.formats.readers.vectors import MAX_VECTOR_FILE_BYTES, read_vectors
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.query.services import count_assets
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from curation.sets.services import create_set_from_ids
from scenebox.errors import Conflict, InvalidInput, NotFound, QueryError

Context = dict[str, Any]

_GROUPS_PER_PAGE = 20
_TILES_PER_GROUP = 24
_MAX_POINTS_DRAWN = 30_000
_MAX_COLOUR_FIELDS = 300
_LASSO_TILES = 24
_SUGGESTED_MODELS = {
    "google/siglip-base-patch16-224": "Text and images",
    "facebook/dinov2-small": "Images alone; faster",
}


@project_page(Access.READ)
def duplicates_page(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.DuplicatesForm)
    context = {"enrichers": list_enricher_names()}
    return _render_tab(request, "duplicates", data["q"], context, lambda: _build_duplicates_context(request, data))


def _build_duplicates_context(request: ProjectRequest, data: dict[str, Any]) -> Context:
    groups = list_duplicate_groups(request.project, data["q"])
    page = Paginator(groups, _GROUPS_PER_PAGE).get_page(data["page"])
    tiles = tiles_by_id(request, [id_ for ids in page for id_ in ids[:_TILES_PER_GROUP]])
    for tile in tiles.values():
        _show_size_and_blur(tile)
    return {
        "page": page,
        "groups": [{"size": len(ids), "tiles": [tiles[id_] for id_ in ids[:_TILES_PER_GROUP]]} for ids in page],
        "is_unfinished": is_grouping_unfinished(request.project),
        "spare": sum(len(ids) - 1 for ids in groups),
        "unmeasured": count_unmeasured_images(request.project, data["q"]),
    }


def _show_size_and_blur(tile: Tile) -> None:
    properties = tile.facts
    if "width" in properties:
        tile.detail = f"{properties['width']} × {properties['height']}"
        if "blur" in properties:
            tile.detail += f" · blur {properties['blur']:.2f}"


@project_page(Access.WRITE)
def enrich(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.EnrichForm)
    job = services.start_enriching(request.project, request.caller.user, data["q"], data["enricher"], data["force"])
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def keep_best(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.KeepBestForm)
    job = services.start_keep_best(request.project, request.caller.user, data["name"], data["q"], data["keep"])
    return request.redirect("job", job.pk)


@project_page(Access.READ)
def similar_page(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.SimilarForm)
    context = _build_spaces_context(request, data["embeddings"])
    context |= {"text": data["text"], "like": data["like"], "limit": data["limit"], "limits": forms.RESULT_LIMITS}
    space = context["space"]
    return _render_tab(request, "similar", data["q"], context, lambda: _build_ranking_context(request, space, data))


def _build_ranking_context(request: ProjectRequest, space: Space | None, data: dict[str, Any]) -> Context:
    if space is None or not (data["text"] or data["like"]):
        return {}
    example_id = None
    if data["text"]:
        vector = similarity.get_text_vector(space, data["text"])
        if vector is None:
            return {"awaited": services.start_text_embedding(space, request.caller.user, data["text"])}
    else:
        example_id = find_asset(request.project, data["like"]).pk
        vector = similarity.get_asset_vector(space, data["like"])

    ranking = similarity.find_nearest(space, data["q"], vector, data["limit"], example_id)
    tiles = tiles_by_id(request, [*ranking.ids, example_id] if example_id else ranking.ids)
    example = tiles.pop(example_id, None) if example_id else None
    for id_, score in zip(ranking.ids, ranking.scores, strict=True):
        tiles[id_].detail = f"{score:.3f} · {tiles[id_].detail}"
    return {"example": example, "ranking": ranking, "tiles": list(tiles.values())}


@project_page(Access.WRITE, "GET")
def embeddings_dialog(request: ProjectRequest) -> HttpResponse:
    query = request.validate(QueryForm)["q"]
    spaces = list(request.project.spaces.order_by("name"))
    models = {space.model: "In use" for space in spaces if space.model}
    # Only an administrator may use a model for the first time, so suggestions would mislead anybody else.
    if request.caller.access_to(request.project) == Access.ADMINISTER:
        models = _SUGGESTED_MODELS | models
    return request.render(
        "enrichment/_embeddings_dialog.html",
        spaces=spaces,
        models=models,
        query=query,
        max_bytes=MAX_VECTOR_FILE_BYTES,
        install_hint=_get_install_hint(),
    )


@project_page(Access.WRITE)
def compute_embeddings(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.ComputeForm)
    job = services.start_embedding(request.project, request.caller, data["model"], data["q"])
    return request.redirect("job", job.pk)


@job_context(EMBED)
def build_embed_job_context(request: ProjectRequest, job: Job) -> Context:
    return {"space": request.project.spaces.filter(pk=job.params["space"]).first()}


@project_page(Access.WRITE)
def upload_embeddings(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.UploadForm)
    ids, vectors = read_vectors(data["file"])
    written = services.add_vectors(request.project, data["name"], ids, vectors)
    messages.success(request.http, f"Wrote {format_count(written, 'new or changed vector')}.")
    return request.redirect("map", q=data["q"], embeddings=data["name"])


@project_page(Access.WRITE)
def delete_embeddings(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.SpaceForm)
    services.delete_space(request.project, data["embeddings"])
    return request.redirect("similar", q=data["q"])


@project_page(Access.WRITE)
def pick_diverse(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.PickDiverseForm)
    space = find_space(request.project, data["embeddings"])
    job = services.start_pick_diverse(space, request.caller.user, data["name"], data["q"], data["count"])
    return request.redirect("job", job.pk)


@project_page(Access.READ)
def map_page(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.MapForm)
    context = _build_spaces_context(request, data["embeddings"])
    context |= {"colour": data["colour"], "fields": field_choices(request.project, limit=_MAX_COLOUR_FIELDS)}
    space = context["space"]
    return _render_tab(request, "map", data["q"], context, lambda: _build_map_context(request, space, data))


def _build_map_context(request: ProjectRequest, space: Space | None, data: dict[str, Any]) -> Context:
    if space is None:
        return {}
    # The stamp is read first. If the map changes in between, a lasso on it is then refused and not misread.
    stamp = projection.get_layout_stamp(space)
    points = projection.find_points(space, data["q"])
    if points is None:
        return {"awaited": services.start_projection(space, request.caller.user)}
    drawn = points[np.sort(np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS_DRAWN])]
    legend = build_legend(request.project, data["colour"], drawn["id"])
    plot_data = {
        "ids": drawn["id"].tolist(),
        "positions": drawn["position"].astype(float).round(5).ravel().tolist(),
        "colourIndices": legend.indices.tolist(),
        "colours": [entry.colour for entry in legend.entries],
    }
    return {
        "plot_data": plot_data,
        "legend": legend.entries,
        "point_count": len(points),
        "drawn_count": len(drawn),
        "stamp": stamp,
    }


@project_page(Access.READ, "POST")
def lasso(request: ProjectRequest) -> HttpResponse:
    """Preview the assets inside an outline on the map, or open them in the grid."""
    data = request.validate(forms.LassoForm)
    ids = _find_ids_in_lasso(request, data)
    if data["grid"]:
        return request.redirect("explore", q=members_query(get_or_create_picked_set(request.project, ids)))
    stride = max(1, len(ids) // _LASSO_TILES)
    tiles = tiles_by_id(request, ids[::stride][:_LASSO_TILES].tolist()).values()
    view = ViewState(data["q"])
    return request.render("enrichment/_lasso_selection.html", count=len(ids), tiles=tiles, lasso=data, view=view)


@project_page(Access.WRITE)
def save_lasso(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.SaveLassoForm)
    ids = _find_ids_in_lasso(request, data)
    if len(ids) != data["count"]:
        raise Conflict(f"The outline now holds {len(ids):,} assets, not {data['count']:,}. Draw it again.")
    asset_set = create_set_from_ids(request.project, request.caller.user, data["name"], ids)
    return request.redirect("set", asset_set.slug)


def _find_ids_in_lasso(request: ProjectRequest, data: dict[str, Any]) -> np.ndarray:
    """Return all matches inside the outline, including those that the map had no room to draw."""
    space = find_space(request.project, data["embeddings"])
    if data["stamp"] == projection.get_layout_stamp(space):
        points = projection.find_points(space, data["q"])
        if points is not None:
            return points["id"][projection.find_inside_outline(points["position"], data["corners"])]
        services.start_projection(space, request.caller.user)
    raise Conflict("The embeddings have changed since this map was drawn. Reload the page.")


def _render_tab(
    request: ProjectRequest, tab: str, query: str, context: Context, build_results: Callable[[], Context]
) -> HttpResponse:
    """Render one of the three pages. A mistake in the filter or the search is shown there, where it can be fixed."""
    context = context | {"view": ViewState(query), "tab": tab}
    try:
        context["count"] = count_assets(request.project, query)
    except QueryError as error:
        context["error"] = error
    else:
        try:
            context |= build_results()
        except (InvalidInput, NotFound, QueryError) as error:
            context["results_error"] = error
    return request.render(f"enrichment/{tab}.html", **context)


def _build_spaces_context(request: ProjectRequest, name: str | None) -> Context:
    """Return the spaces that have vectors, and the one to use: the named one, or else one that reads text."""
    spaces = list(request.project.spaces.filter(unit="asset").exclude(count=0).order_by("-takes_text", "name"))
    candidates = [space for space in spaces if space.name == name] or spaces
    return {"spaces": spaces, "space": candidates[0] if candidates else None, "install_hint": _get_install_hint()}


def _get_install_hint() -> str:
    return "" if is_extra_installed() else INSTALL_HINT
