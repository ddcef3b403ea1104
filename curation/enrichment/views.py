"""What the grid's panels for similarity, the map and duplicates send and open."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse, JsonResponse
from django.utils.cache import patch_cache_control

from curation.accounts.access import Access
from curation.browse.selection import GridSelection, selection_dialog
from curation.core.formatting import format_count
from curation.core.pages import ProjectRequest, project_page
from curation.enrichment import forms, projection, query_images, services
from curation.enrichment.extra import get_install_hint
from curation.enrichment.jobs import EMBED
from curation.enrichment.spaces import find_space, locate
from curation.formats.images import encode_thumbnail
from curation.formats.readers.vectors import MAX_VECTOR_FILE_BYTES, read_vectors
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.query.keys import Members
from curation.query.language.filters import all_of
from curation.query.selections import store_selection
from curation.query.services import count_assets, matching_ids
from curation.sets.models import AssetSet
from curation.sets.services import Origin, create_set_from_ids
from scenebox.errors import Conflict

Context = dict[str, Any]

_THUMBNAIL_MAX_AGE = 86_400
_SUGGESTED_MODELS = {
    "google/siglip-base-patch16-224": "Text and images",
    "facebook/dinov2-small": "Images alone; faster",
}


@project_page(Access.READ)
def redirect_to_panel(request: ProjectRequest, **options: str) -> HttpResponse:
    """Send the address of a page that has become a panel to the grid."""
    return request.redirect("explore", **request.validate(forms.PanelLinkForm) | options)


@project_page(Access.WRITE)
def enrich(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.EnrichForm)
    job = services.start_enriching(request.project, request.caller.user, data["q"], data["enricher"], data["force"])
    return request.redirect("job", job.pk)


@selection_dialog("keep-best", "enrichment/_keep_best_dialog.html")
def keep_best_dialog_context(request: ProjectRequest, selection: GridSelection) -> Context:
    """A selection says which to keep. One of all that the grid shows prefers none, so the best are kept."""
    data, keep = request.validate(forms.KeepBestDialogForm), []
    if not (selection.is_whole_query and selection.grid_query == data["shown"]):
        keep = matching_ids(request.project, all_of(selection.query, "exists(asset.duplicate_group)")).tolist()
    return {"within": data["within"], "within_count": count_assets(request.project, data["within"]), "keep": keep}


@project_page(Access.WRITE)
def keep_best(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.KeepBestForm)
    job = services.start_keep_best(request.project, request.caller.user, data["name"], data["q"], data["keep"])
    return request.redirect("job", job.pk)


@project_page(Access.READ, "POST")
def store_query_image(request: ProjectRequest) -> HttpResponse:
    """Keep a dropped image, and return the key by which the grid's address names it."""
    file = request.validate(forms.QueryImageForm)["file"]
    query_images.check_size(file.size)
    return JsonResponse({"image": query_images.store_image(request.project, file.read(), file.name).key})


@project_page(Access.READ)
def query_image_thumbnail(request: ProjectRequest, key: str) -> HttpResponse:
    pixels = query_images.open_pixels(query_images.find_image(request.project, key))
    response = HttpResponse(encode_thumbnail(pixels), content_type="image/jpeg")
    patch_cache_control(response, private=True, max_age=_THUMBNAIL_MAX_AGE)
    return response


@project_page(Access.WRITE, "GET")
def embeddings_dialog(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.SpaceForm)
    spaces = list(request.project.spaces.order_by("name"))
    models = {space.model: "In use" for space in spaces if space.model}
    # Only an administrator may use a model for the first time, so suggestions would mislead anybody else.
    if request.caller.access_to(request.project) == Access.ADMINISTER:
        models = _SUGGESTED_MODELS | models
    return request.render(
        "enrichment/_embeddings_dialog.html",
        spaces=spaces,
        models=models,
        query=data["q"],
        unit=data["unit"],
        max_bytes=MAX_VECTOR_FILE_BYTES,
        install_hint=get_install_hint(),
    )


@project_page(Access.WRITE)
def compute_embeddings(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.ComputeForm)
    job = services.start_embedding(request.project, request.caller, data["model"], data["q"], unit=data["unit"])
    return request.redirect("job", job.pk)


@job_context(EMBED)
def build_embed_job_context(request: ProjectRequest, job: Job) -> Context:
    space = request.project.spaces.filter(pk=job.params["space"]).first()
    view = {"q": job.params["query"], "embeddings": space and space.name, "mode": space and _get_mode(space.unit)}
    return {f"{panel}_url": request.url("explore", panel=panel, **view) for panel in ("similar", "map")}


@project_page(Access.WRITE)
def upload_embeddings(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.UploadForm)
    ids, vectors = read_vectors(data["file"])
    written = services.add_vectors(request.project, data["name"], ids, vectors, data["unit"])
    messages.success(request.http, f"Wrote {format_count(written, 'new or changed vector')}.")
    return request.redirect("explore", q=data["q"], panel="map", embeddings=data["name"], mode=_get_mode(data["unit"]))


@project_page(Access.WRITE)
def delete_embeddings(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.SpaceForm)
    services.delete_space(request.project, data["embeddings"])
    return request.redirect("explore", q=data["q"], panel="similar", mode=_get_mode(data["unit"]))


@project_page(Access.WRITE)
def pick_diverse(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.PickDiverseForm)
    space = find_space(request.project, data["embeddings"])
    job = services.start_pick_diverse(space, request.caller.user, data["name"], data["q"], data["count"])
    return request.redirect("job", job.pk)


@project_page(Access.READ, "POST")
def lasso(request: ProjectRequest) -> HttpResponse:
    """Store what lies inside an outline on the map. Return the number for the grid's `lasso`, or go there."""
    data = request.validate(forms.LassoForm)
    members = _find_in_outline(request, data)
    number = store_selection(request.project, members, data["unit"])
    if data["grid"]:
        return request.redirect("explore", q=data["q"], lasso=number, mode=_get_mode(data["unit"]))
    return JsonResponse({"lasso": number, "count": members.size})


@project_page(Access.WRITE)
def save_lasso(request: ProjectRequest) -> HttpResponse:
    data = request.validate(forms.SaveLassoForm)
    ids = _find_in_outline(request, data | {"unit": "asset"}).asset_ids
    if len(ids) != data["count"]:
        raise Conflict(f"The outline now holds {len(ids):,} assets, not {data['count']:,}. Draw it again.")
    origin = Origin(AssetSet.OriginKind.SELECTION, data["q"])
    asset_set = create_set_from_ids(request.project, request.caller.user, data["name"], ids, origin)
    return request.redirect("set", asset_set.slug)


def _find_in_outline(request: ProjectRequest, data: dict[str, Any]) -> Members:
    """Return all matches inside the outline, including those that the map had no room to draw."""
    space = find_space(request.project, data["embeddings"], unit=data["unit"])
    if data["stamp"] == projection.get_layout_stamp(space):
        points = projection.find_points(space, data["q"])
        if points is not None:
            return locate(space, points["id"][projection.find_inside_outline(points["position"], data["corners"])])
        services.start_projection(space, request.caller.user)
    raise Conflict("The embeddings have changed since this map was drawn. Draw the outline again.")


def _get_mode(unit: str) -> str:
    return "objects" if unit == "object" else ""
