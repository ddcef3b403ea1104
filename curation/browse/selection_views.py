"""Tells the grid's script what has become of its selection."""

import itertools

import numpy as np
from django.http import HttpResponse, JsonResponse

from curation.accounts.access import Access
from curation.browse.forms import SelectionStatusForm
from curation.browse.selection import GridSelection, to_members
from curation.core.pages import ProjectRequest, project_page
from curation.query.services import find_members


@project_page(Access.READ, "POST")
def selection_status(request: ProjectRequest) -> HttpResponse:
    """Return the selection's size, how much of it the query `shown` matches, and which of the `tiles` are in it."""
    selection = GridSelection.from_request(request, allows_version=True)
    data, members, shown = request.validate(SelectionStatusForm), selection.members, 0
    if "shown" in request.data:
        shown = find_members(request.project, data["shown"], selection.unit, selection.version, among=members).size
    is_member = np.isin(to_members(data["tiles"], selection.unit).keys, members.keys)
    tiles = list(itertools.compress(data["tiles"], is_member))
    return JsonResponse({"count": members.size, "shown": shown, "tiles": tiles})


@project_page(Access.READ, "POST")
def selection_as_query(request: ProjectRequest) -> HttpResponse:
    return JsonResponse({"query": GridSelection.from_request(request, allows_version=True).unit_query})
