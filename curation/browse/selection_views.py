"""Tells the grid's script what has become of its selection."""

import itertools
from typing import Any

import numpy as np
from django.http import HttpResponse, JsonResponse

from curation.accounts.access import Access
from curation.browse.forms import SelectionStatusForm
from curation.browse.frames import find_assets_of_tiles
from curation.browse.selection import GridSelection, to_members
from curation.core.pages import ProjectRequest, project_page
from curation.query.engine import Grouping
from curation.query.language import tree
from curation.query.services import find_members, run_query


@project_page(Access.READ, "POST")
def selection_status(request: ProjectRequest) -> HttpResponse:
    """Return the selection's size, how much of it the query `shown` matches, and which of the `tiles` are in it."""
    selection = GridSelection.from_request(request, allows_version=True)
    data, members, shown = request.validate(SelectionStatusForm), selection.members, 0
    if selection.per:
        return JsonResponse(_count_frames(request, selection, Grouping(selection.per), data))
    if "shown" in request.data:
        shown = find_members(request.project, data["shown"], selection.unit, selection.version, among=members).size
    is_member = np.isin(to_members(data["tiles"], selection.unit).keys, members.keys)
    tiles = list(itertools.compress(data["tiles"], is_member))
    return JsonResponse({"count": members.size, "shown": shown, "tiles": tiles})


@project_page(Access.READ, "POST")
def selection_as_query(request: ProjectRequest) -> HttpResponse:
    return JsonResponse({"query": GridSelection.from_request(request, allows_version=True).unit_query})


def _count_frames(
    request: ProjectRequest, selection: GridSelection, grouping: Grouping, data: dict[str, Any]
) -> dict[str, Any]:
    """Return the status of a selection of frames or sequences, which counts those and not their assets."""
    project, version, ids = request.project, selection.version, np.sort(selection.members.asset_ids)

    def count(query: str) -> int:
        among = tree.Selected(ids)
        return run_query(project, query, "asset", lambda tiles, _: tiles.count(), "", version, among, grouping)

    assets = find_assets_of_tiles(project, data["tiles"], version)
    firsts = {key: own[0] for key, own in assets.items() if len(own)}
    return {
        "count": count(""),
        "shown": count(data["shown"]) if "shown" in request.data else 0,
        "tiles": list(itertools.compress(firsts, np.isin(list(firsts.values()), ids))),
    }
