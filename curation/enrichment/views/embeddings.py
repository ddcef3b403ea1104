"""Searching by likeness, picking diverse assets, and getting the vectors for both."""

from typing import Any

import numpy as np
from django.contrib import messages
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.browse.tiles import tiles_by_id
from curation.core.formatting import format_count
from curation.core.pages import ProjectRequest, project_page
from curation.enrichment import embedding, similarity
from curation.enrichment.diversity import start_picking
from curation.enrichment.embedding import EMBED
from curation.enrichment.spaces import add_vectors
from curation.enrichment.views.scope import Context, filtered_page, posted_space, spaces_context
from curation.formats.readers.vectors import MAX_VECTOR_FILE_BYTES, read_vectors
from curation.jobs.models import Job
from curation.jobs.results import job_context
from scenebox.errors import InvalidInput

_LIMITS = (24, 60, 120, 300)
_SUGGESTED = {"google/siglip-base-patch16-224": "Text and images", "facebook/dinov2-small": "Images alone; faster"}


@project_page(Access.READ)
def similar(request: ProjectRequest) -> HttpResponse:
    context, text, like = spaces_context(request), request.text("text").strip(), request.text("like")
    limit = request.number("limit", _LIMITS[1], 1, _LIMITS[-1])

    def fill(query: str) -> Context:
        if not (space := context["space"]) or not (text or like):
            return {}
        example = 0 if text else find_asset(request.project, like).pk
        vector: np.ndarray | Job = (
            embedding.vector_of_text(space, request.caller.user, text)
            if text
            else similarity.vector_of_asset(space, like)
        )
        if isinstance(vector, Job):
            return {"awaited": vector}
        ranking = similarity.nearest(space, query, vector, limit, example)
        tiles = tiles_by_id(request, ranking.ids + [example] * bool(example))
        for id_, score in zip(ranking.ids, ranking.scores, strict=True):
            tiles[id_].detail = f"{score:.3f} · {tiles[id_].detail}"
        return {"example": tiles.pop(example, None), "ranking": ranking, "tiles": list(tiles.values())}

    return filtered_page(request, "similar", fill, **context, text=text, like=like, limit=limit, limits=_LIMITS)


@project_page(Access.WRITE, "GET")
def embeddings_dialog(request: ProjectRequest) -> HttpResponse:
    spaces = list(request.project.spaces.order_by("name"))
    used = {space.model: "In use" for space in spaces if space.model}
    models = (_SUGGESTED if request.caller.access_to(request.project) == Access.ADMINISTER else {}) | used
    context = {"all_spaces": spaces, "models": models, "query": request.text("q"), "most_bytes": MAX_VECTOR_FILE_BYTES}
    return request.render("enrichment/_embeddings.html", **spaces_context(request), **context)


@project_page(Access.WRITE)
def compute(request: ProjectRequest) -> HttpResponse:
    return request.redirect(
        "job", embedding.start_embedding(request.project, request.caller, request.text("model"), request.text("q")).pk
    )


@project_page(Access.WRITE)
def upload(request: ProjectRequest) -> HttpResponse:
    if (file := request.http.FILES.get("file")) is None:
        raise InvalidInput("Choose a file.")
    name = request.text("name").strip()
    written = add_vectors(request.project, name, *read_vectors(file))
    messages.success(request.http, f"Wrote {format_count(written, 'new or changed vector')}.")
    return request.redirect("map", q=request.text("q"), embeddings=name)


@project_page(Access.WRITE)
def delete(request: ProjectRequest) -> HttpResponse:
    posted_space(request).delete()
    return request.redirect("similar", q=request.text("q"))


@project_page(Access.WRITE)
def pick_diverse(request: ProjectRequest) -> HttpResponse:
    asked = request.text("name"), request.text("q"), request.number("count")
    return request.redirect("job", start_picking(posted_space(request), request.caller.user, *asked).pk)


@job_context(EMBED)
def embed_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    return {"space": request.project.spaces.filter(pk=job.params["space"]).first()}
