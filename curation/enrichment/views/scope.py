"""What these pages share: the filter in their address, and the embeddings that they use."""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponse

from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest
from curation.enrichment.embedding import HOW_TO_GET_THE_EXTRA, has_extra
from curation.enrichment.models import Space
from curation.enrichment.spaces import find_space
from curation.query.services import count_assets
from scenebox.errors import InvalidInput, NotFound, QueryError

Context = dict[str, Any]


def filtered_page(request: ProjectRequest, name: str, fill: Callable[[str], Context], **context: Any) -> HttpResponse:
    """A mistake in the filter, or in what is asked, is shown on the page, where it can be put right."""
    query = request.data.get("q", "")
    context |= {"view": ViewState(query), "tab": name}
    try:
        context["count"] = count_assets(request.project, query)
    except QueryError as error:
        context["error"] = error
    else:
        try:
            context |= fill(query)
        except (InvalidInput, NotFound, QueryError) as error:
            context["refusal"] = error
    return request.render(f"enrichment/{name}.html", **context)


def spaces_context(request: ProjectRequest) -> Context:
    spaces = list(request.project.spaces.exclude(count=0).order_by("-takes_text", "name"))
    named = [space for space in spaces if space.name == request.text("embeddings")]
    chosen = next(iter(named or spaces), None)
    return {"spaces": spaces, "space": chosen, "how_to_get_extra": "" if has_extra() else HOW_TO_GET_THE_EXTRA}


def posted_space(request: ProjectRequest) -> Space:
    return find_space(request.project, request.text("embeddings"))
