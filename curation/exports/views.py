"""The export dialog, and the downloads of a finished export."""

from typing import Any

from django.http import FileResponse, HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.store import open_store
from curation.browse.fields import MAX_CHOICES
from curation.browse.selection import GridSelection, selection_dialog
from curation.core.pages import ProjectRequest, project_page
from curation.exports.archives import delete_exports
from curation.exports.forms import FORMAT_TITLES, ExportForm, SplitsForm
from curation.exports.jobs import COMMIT_AND_EXPORT, EXPORT
from curation.exports.services import (
    IS_MISSING,
    ExportOptions,
    SetIds,
    find_part,
    find_split_parts,
    get_part_ids,
    name_splits,
    start_export,
)
from curation.jobs.models import Job
from curation.jobs.results import job_context, job_counts
from curation.jobs.services import find_job
from curation.query.language.filters import all_of
from curation.query.services import count_assets
from curation.sets.lookup import find_set, is_version_reference, members_query
from curation.sets.models import AssetSet
from curation.sets.services import get_or_create_query_set


@project_page(Access.READ)
def download_part(request: ProjectRequest, job_id: int, number: int) -> FileResponse:
    """Send one archive of an export. Pages count the parts from 1, whereas the API counts from 0."""
    job = find_job(request.project, job_id)
    file = open_store().open(find_part(job, number - 1).key)
    response = FileResponse(file, as_attachment=True, filename=f"export-{job.pk}-part-{number}.zip")
    response.block_size = 2**20
    return response


@project_page(Access.ADMINISTER)
def delete_archives(request: ProjectRequest) -> HttpResponse:
    delete_exports(request.project)
    return request.redirect("storage")


@project_page(Access.READ, "POST")
def export_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    """Export a set or a version, or else the several sets that the dialog names."""
    options, splits = ExportOptions(**request.validate(ExportForm)), request.validate(SplitsForm)["splits"]
    set_ids: SetIds = {None: set_id} if splits is None else name_splits(splits)
    return request.render("jobs/_dialog.html", job=start_export(request.project, request.caller.user, set_ids, options))


@project_page(Access.READ)
def export_set_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    context = {} if is_version_reference(set_id) else _build_set_context(request, find_set(request.project, set_id))
    return request.render(
        "exports/_export_dialog.html",
        count=count_assets(request.project, members_query(set_id)),
        address=request.url("export-set", set_id),
        formats=FORMAT_TITLES,
        **context,
    )


def _build_set_context(request: ProjectRequest, asset_set: AssetSet) -> dict[str, Any]:
    """Offer other sets as further splits. Where the set has been split, or is a part, the parts are filled in."""
    parts = find_split_parts(asset_set)
    rows = parts or {"train": asset_set.slug, "val": "", "test": ""}
    newest = request.project.sets.listed().order_by("-pk").values_list("slug", flat=True)[:MAX_CHOICES]
    return {
        "set": asset_set,
        "has_parts": bool(parts),
        "split_rows": list(rows.items()),
        "set_ids": [] if asset_set.hidden else sorted({*newest, *rows.values()} - {""}),
        "label_sources": label_sources(request.project),
        "offers_skipping": count_assets(request.project, IS_MISSING) > 0,
    }


@project_page(Access.READ, "POST")
def export_selection(request: ProjectRequest) -> HttpResponse:
    """Export what is selected in the grid, through a hidden set that holds it."""
    selection = GridSelection.from_request(request)
    options = ExportOptions(**request.validate(ExportForm))
    selection.confirm()
    asset_set = get_or_create_query_set(request.project, selection.query)
    job = start_export(request.project, request.caller.user, {None: asset_set.slug}, options)
    return request.render("jobs/_dialog.html", job=job)


@selection_dialog("export", "exports/_export_dialog.html")
def export_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {
        "formats": FORMAT_TITLES,
        "label_sources": label_sources(request.project),
        "offers_skipping": count_assets(request.project, all_of(selection.query, IS_MISSING)) > 0,
    }


@job_context(EXPORT, COMMIT_AND_EXPORT)
def export_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    return {"counts": job_counts(job, added="exported"), "parts": range(1, len(get_part_ids(job)) + 1)}
