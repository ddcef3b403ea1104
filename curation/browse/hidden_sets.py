"""Keeps the names of hidden sets out of the grid's query box.

Reports and evaluations store their findings as hidden sets, and link to them by name.
"""

import functools
import re
from contextlib import suppress
from typing import Any

from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from curation.browse.forms import VersionForm
from curation.core.pages import ProjectRequest, View
from curation.query.selections import select_assets
from curation.query.services import matching_ids
from scenebox.errors import QueryError

_IN_HIDDEN_SET = re.compile(r'\bin_set\("_(?:query|picked)-[0-9a-f]{16}(?:@v[0-9]+)?"\)')


def replaces_hidden_sets(view: View) -> View:
    """Decorate the grid's page so that an address with a hidden set leads to one with a selection of its members."""

    @functools.wraps(view)
    def replacing(request: ProjectRequest, **arguments: Any) -> HttpResponseBase:
        if not request.is_htmx and _IN_HIDDEN_SET.search(query := request.text("q")):
            project, version = request.project, request.validate(VersionForm)["version"]
            parameters = request.data.copy()
            with suppress(QueryError):  # The grid explains a set that is gone.
                parameters["q"] = _IN_HIDDEN_SET.sub(
                    lambda match: select_assets(project, matching_ids(project, match[0], version)), query
                )
                return redirect(f"{request.url('explore')}?{parameters.urlencode()}")
        return view(request, **arguments)

    return replacing
