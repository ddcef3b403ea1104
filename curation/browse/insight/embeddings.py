"""Searching by likeness, picking diverse assets, and getting the vectors for both."""

import numpy as np
from django.contrib import messages
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.browse.insight.scope import Context, filtered_page, posted_space, spaces_context
from curation.browse.pages import Visit, project_page
from curation.browse.tiles import tiles_by_id
from curation.browse.wording import counted
from curation.enrichment import embedding, similarity
from curation.enrichment.diversity import start_picking
from curation.enrichment.spaces import add_vectors
from curation.formats.vectors import MAX_VECTOR_FILE_BYTES, read_vectors
from curation.jobs.models import Job
from scenebox.errors import InvalidInput

_LIMITS = (24, 60, 120, 300)
_SUGGESTED = {"google/siglip-base-patch16-224": "Text and images", "facebook/dinov2-small": "Images alone; faster"}


@project_page(Access.READ)
def similar(visit: Visit) -> HttpResponse:
    context, text, like = spaces_context(visit), visit.text("text").strip(), visit.text("like")
    limit = visit.number("limit", _LIMITS[1], 1, _LIMITS[-1])

    def fill(query: str) -> Context:
        if not (space := context["space"]) or not (text or like):
            return {}
        example = 0 if text else find_asset(visit.project, like).pk
        vector: np.ndarray | Job = (
            embedding.vector_of_text(space, visit.caller.user, text)
            if text
            else similarity.vector_of_asset(space, like)
        )
        if isinstance(vector, Job):
            return {"awaited": vector}
        ranking = similarity.nearest(space, query, vector, limit, example)
        tiles = tiles_by_id(visit, ranking.ids + [example] * bool(example))
        for id_, score in zip(ranking.ids, ranking.scores, strict=True):
            tiles[id_].detail = f"{score:.3f} · {tiles[id_].detail}"
        return {"example": tiles.pop(example, None), "ranking": ranking, "tiles": list(tiles.values())}

    return filtered_page(visit, "similar", fill, **context, text=text, like=like, limit=limit, limits=_LIMITS)


@project_page(Access.WRITE, "GET")
def embeddings_dialog(visit: Visit) -> HttpResponse:
    spaces = list(visit.project.spaces.order_by("name"))
    used = {space.model: "In use" for space in spaces if space.model}
    models = (_SUGGESTED if visit.caller.access_to(visit.project) == Access.ADMINISTER else {}) | used
    context = {"all_spaces": spaces, "models": models, "query": visit.text("q"), "most_bytes": MAX_VECTOR_FILE_BYTES}
    return visit.render("browse/insight/_embeddings.html", **spaces_context(visit), **context)


@project_page(Access.WRITE)
def compute(visit: Visit) -> HttpResponse:
    return visit.go_to(
        "job", embedding.start_embedding(visit.project, visit.caller, visit.text("model"), visit.text("q")).pk
    )


@project_page(Access.WRITE)
def upload(visit: Visit) -> HttpResponse:
    if (file := visit.request.FILES.get("file")) is None:
        raise InvalidInput("Choose a file.")
    name = visit.text("name").strip()
    written = add_vectors(visit.project, name, *read_vectors(file))
    messages.success(visit.request, f"Wrote {counted(written, 'new or changed vector')}.")
    return visit.go_to("map", q=visit.text("q"), embeddings=name)


@project_page(Access.WRITE)
def delete(visit: Visit) -> HttpResponse:
    posted_space(visit).delete()
    return visit.go_to("similar", q=visit.text("q"))


@project_page(Access.WRITE)
def pick_diverse(visit: Visit) -> HttpResponse:
    asked = visit.text("name"), visit.text("q"), visit.number("count")
    return visit.go_to("job", start_picking(posted_space(visit), visit.caller.user, *asked).pk)
