"""What these pages share: the filter in their address, and the embeddings that they use."""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponse

from curation.browse.pages import Visit
from curation.browse.view_state import ViewState
from curation.enrichment.embedding import HOW_TO_GET_THE_EXTRA, has_extra
from curation.enrichment.models import Space
from curation.enrichment.spaces import find_space
from curation.query.search import count_assets
from scenebox.errors import InvalidInput, NotFound, QueryError

Context = dict[str, Any]


def filtered_page(visit: Visit, name: str, fill: Callable[[str], Context], **context: Any) -> HttpResponse:
    """A mistake in the filter, or in what is asked, is shown on the page, where it can be put right."""
    query = visit.given.get("q", "")
    context |= {"view": ViewState(query), "tab": name}
    try:
        context["count"] = count_assets(visit.project, query)
    except QueryError as error:
        context["error"] = error
    else:
        try:
            context |= fill(query)
        except (InvalidInput, NotFound, QueryError) as error:
            context["refusal"] = error
    return visit.render(f"browse/insight/{name}.html", **context)


def spaces_context(visit: Visit) -> Context:
    spaces = list(visit.project.spaces.exclude(count=0).order_by("-takes_text", "name"))
    named = [space for space in spaces if space.name == visit.text("embeddings")]
    chosen = next(iter(named or spaces), None)
    return {"spaces": spaces, "space": chosen, "how_to_get_extra": "" if has_extra() else HOW_TO_GET_THE_EXTRA}


def posted_space(visit: Visit) -> Space:
    return find_space(visit.project, visit.text("embeddings"))
