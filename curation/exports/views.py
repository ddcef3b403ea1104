"""The export dialog, and the downloads of a finished export."""

from typing import Any

from django.http import FileResponse, HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.store import open_store
from curation.browse.selection import GridSelection, selection_dialog
from curation.core.pages import ProjectRequest, project_page
from curation.exports.forms import FORMAT_TITLES, ExportForm
from curation.exports.jobs import COMMIT_AND_EXPORT, EXPORT
from curation.exports.services import (
    find_part,
    get_part_ids,
    start_commit_and_export,
    start_export,
)
from curation.jobs.models import Job
from curation.jobs.results import job_context, job_counts
from curation.jobs.services import find_job
from curation.query.services import count_assets
from curation.sets.lookup import find_set, find_version, is_version_reference, members_query
from curation.sets.services import get_or_create_query_set


@project_page(Access.READ)
def download_part(request: ProjectRequest, job_id: int, number: int) -> FileResponse:
    """Send one archive of an export. Pages count the parts from 1, whereas the API counts from 0."""
    job = find_job(request.project, job_id)
    file = open_store().open(find_part(job, number - 1).key)
    response = FileResponse(file, as_attachment=True, filename=f"export-{job.pk}-part-{number}.zip")
    response.block_size = 2**20
    return response


@project_page(Access.READ, "POST")
def export_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    """Export a version as it is, or commit a set and then export it."""
    options = request.validate(ExportForm)
    user = request.caller.user
    if is_version_reference(set_id):
        job = start_export(find_version(request.project, set_id), user, options["format"], options["media"])
    else:
        job = start_commit_and_export(find_set(request.project, set_id), user, **options)
    return request.render("jobs/_dialog.html", job=job)


@project_page(Access.READ)
def export_set_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    return request.render(
        "exports/_export_dialog.html",
        count=count_assets(request.project, members_query(set_id)),
        address=request.url("export-set", set_id),
        formats=FORMAT_TITLES,
        label_sources=[] if is_version_reference(set_id) else label_sources(request.project),
    )


@project_page(Access.READ, "POST")
def export_selection(request: ProjectRequest) -> HttpResponse:
    """Export what is selected in the grid, through a hidden set that holds it."""
    selection = GridSelection.from_request(request)
    options = request.validate(ExportForm)
    selection.confirm()
    asset_set = get_or_create_query_set(request.project, selection.query)
    job = start_commit_and_export(asset_set, request.caller.user, **options)
    return request.render("jobs/_dialog.html", job=job)


@selection_dialog("export", "exports/_export_dialog.html")
def export_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {"formats": FORMAT_TITLES, "label_sources": label_sources(request.project)}


@job_context(EXPORT, COMMIT_AND_EXPORT)
def export_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    return {"counts": job_counts(job, added="exported"), "parts": range(1, len(get_part_ids(job)) + 1)}
