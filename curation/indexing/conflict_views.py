"""The Conflicts page, which shows both values of each conflict and settles them."""

from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.db.models import Max
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.differences import ABSENT, Document, annotations_from_document
from curation.browse.tiles import Tile, TileBuilder
from curation.core.causes import name_change
from curation.core.formatting import format_count, format_value
from curation.core.forms import PageNumberForm
from curation.core.pages import ProjectRequest, project_page
from curation.indexing import conflicts
from curation.indexing.conflicts import DescribedConflict
from curation.indexing.forms import SettleAllForm, SettleForm
from curation.jobs.models import Job
from curation.jobs.results import job_context

_CONFLICTS_PER_PAGE = 25


@dataclass
class Side:
    """What the page shows of one of a conflict's two values."""

    keep: str
    text: str
    tile: Tile


@project_page(Access.READ)
def conflict_list(request: ProjectRequest) -> HttpResponse:
    open_conflicts = conflicts.get_open_conflicts(request.project)
    # Settling all covers only those that the page counts, and not one that arises or changes afterwards.
    up_to = open_conflicts.aggregate(last=Max("pk"))["last"] or 0
    page = request.paginate(open_conflicts.filter(pk__lte=up_to).select_related("asset"), _CONFLICTS_PER_PAGE)
    builder = TileBuilder(request)
    rows = [(conflict, _build_sides(builder, conflict)) for conflict in conflicts.describe_conflicts(list(page))]
    return request.render("indexing/conflicts.html", page=page, rows=rows, up_to=up_to)


@project_page(Access.WRITE)
def settle_one(request: ProjectRequest, conflict_id: int) -> HttpResponse:
    keep = request.validate(SettleForm)["keep"]
    name_change(f"{conflicts.SIDES[keep]} in 1 conflict")
    if not conflicts.settle_conflicts(request.project, keep, [conflict_id]):
        messages.warning(request.http, f"The conflict was left alone. {conflicts.OUTDATED}")
    return request.redirect("conflicts", page=request.validate(PageNumberForm)["page"])


@project_page(Access.WRITE)
def settle_all(request: ProjectRequest) -> HttpResponse:
    data = request.validate(SettleAllForm)
    job = conflicts.start_settling(request.project, request.caller.user, data["keep"], up_to=data["up_to"])
    return request.redirect("job", job.pk)


@job_context(conflicts.SETTLE_CONFLICTS)
def build_settlement_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    remaining = conflicts.get_open_conflicts(request.project).count()
    return {"counts": {"settled": job.result.get("settled", 0), "still open": remaining}}


def _build_sides(builder: TileBuilder, conflict: DescribedConflict) -> list[Side]:
    path = conflict.difference["path"]
    return [
        Side(keep, _describe_value(value, path), _build_tile(builder, conflict, document))
        for keep, value, document in (
            ("mine", conflict.mine, conflict.document),
            ("file", conflict.theirs, conflict.build_settled_document()),
        )
    ]


def _build_tile(builder: TileBuilder, conflict: DescribedConflict, document: Document) -> Tile:
    """Return the asset's picture with the annotations of the label source in question, and the disputed one marked."""
    asset = conflict.row.asset
    annotations, picked = [], None
    match conflict.difference["path"]:
        case ["labels", source, *rest]:
            annotations = annotations_from_document(source, document["labels"].get(source, {}))
            picked = {(asset.pk, rest[0])} if rest else None
    return builder.asset_tile({"id": asset.pk, "metadata": asset.metadata, "annotations": annotations}, picked)


def _describe_value(value: Any, path: list[str]) -> str:
    if value is ABSENT:
        return "Deleted"
    match path:
        case ["labels", _]:
            return format_count(len(value), "annotation")
        case ["labels", _, _]:
            return f"{value['label']}, {_describe_shape(value['geometry'])}"
        case ["labels", _, _, "geometry"]:
            return _describe_shape(value)
    return format_value(value)


def _describe_shape(geometry: Document) -> str:
    if "bbox" not in geometry:
        return format_value(geometry["cuboid"]) if "cuboid" in geometry else geometry["type"]
    return "{0} of {3:g} × {4:g} at {1:g}, {2:g}".format(geometry["type"], *geometry["bbox"])
