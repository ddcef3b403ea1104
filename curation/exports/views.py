from typing import Any

from django.http import FileResponse, HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.store import open_store
from curation.browse.selection import GridSelection, selection_dialog
from curation.core.pages import ProjectRequest, project_page
from curation.exports.forms import EXPORT_CHOICES, export_options
from curation.exports.services import (
    COMMIT_AND_EXPORT,
    EXPORT,
    find_part,
    part_ids,
    start_commit_and_export,
    start_export,
)
from curation.jobs import services
from curation.jobs.models import Job
from curation.jobs.results import job_context, job_counts
from curation.query.services import count_assets
from curation.sets import services as sets
from curation.sets.lookup import find_set, find_version, is_version_reference, members_query


@project_page(Access.READ)
def download_part(request: ProjectRequest, job_id: int, number: int) -> FileResponse:
    """They count from 1 here, as people do."""
    job = services.find_job(request.project, job_id)
    file = open_store().open(find_part(job, number - 1).key)
    response = FileResponse(file, as_attachment=True, filename=f"export-{job.pk}-part-{number}.zip")
    response.block_size = 2**20
    return response


@project_page(Access.READ, "POST")
def export_set(request: ProjectRequest, set_id: str) -> HttpResponse:
    (format, media, sources), user = export_options(request), request.caller.user
    if is_version_reference(set_id):
        job = start_export(find_version(request.project, set_id), user, format, media)
    else:
        job = start_commit_and_export(find_set(request.project, set_id), user, format, media, sources)
    return request.render("jobs/_dialog.html", job=job)


@project_page(Access.READ)
def export_set_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    return request.render(
        "exports/_export_dialog.html",
        count=count_assets(request.project, members_query(set_id)),
        address=request.url("export-set", set_id),
        formats=EXPORT_CHOICES,
        label_sources=[] if is_version_reference(set_id) else label_sources(request.project),
    )


@project_page(Access.READ, "POST")
def export_selection(request: ProjectRequest) -> HttpResponse:
    selection, options = GridSelection.from_request(request), export_options(request)
    selection.confirm()
    job = start_commit_and_export(
        sets.get_or_create_query_set(request.project, selection.query), request.caller.user, *options
    )
    return request.render("jobs/_dialog.html", job=job)


@selection_dialog("export", "exports/_export_dialog.html")
def export_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {"formats": EXPORT_CHOICES, "label_sources": label_sources(request.project)}


@job_context(EXPORT, COMMIT_AND_EXPORT)
def export_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    return {"counts": job_counts(job, added="exported"), "parts": range(1, len(part_ids(job)) + 1)}
