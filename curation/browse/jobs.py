"""The list of jobs, and a job's progress, result and problems."""

import glob
from typing import Any

from django.core.paginator import Paginator
from django.db.models import Count, OuterRef, Q, Subquery
from django.http import FileResponse, HttpResponse
from django_htmx.http import HttpResponseClientRefresh, trigger_client_event

from curation import storage
from curation.accounts.access import Access
from curation.assets.store import open_store
from curation.browse.outcomes import outcome_of
from curation.browse.pages import Visit, project_page
from curation.browse.wording import shown_value
from curation.exports.services import find_part, part_ids
from curation.indexing.imports import is_preview
from curation.jobs import services
from curation.jobs.models import Job, Problem
from curation.query.sql import literal

_JOBS_PER_PAGE, _PROBLEMS_PER_PAGE, _PREVIEWED_FIELDS = 30, 100, 30
_STATES = {"active": Job.ACTIVE, "failed": (Job.State.FAILED, Job.State.CANCELLED)}
_COUNTS = ("added", "updated", "unchanged", "missing", "unmatched", "annotations")


@project_page(Access.READ)
def job_list(visit: Visit) -> HttpResponse:
    shown = visit.text("state")
    problems = Problem.objects.filter(job=OuterRef("pk")).values("job").annotate(count=Count("*")).values("count")
    jobs = visit.project.jobs.filter(state__in=_STATES.get(shown, Job.State.values)).select_related("created_by")
    newest_first = jobs.annotate(problem_count=Subquery(problems)).defer("params", "result").order_by("-pk")
    page = Paginator(newest_first, _JOBS_PER_PAGE).get_page(visit.given.get("page"))
    context = {"page": page, "shown": shown if shown in _STATES else "", "is_busy": any(job.is_active for job in page)}
    return visit.render(f"browse/jobs/{'_table' if visit.wants('jobs') else 'list'}.html", **context)


@project_page(Access.READ)
def job_page(visit: Visit, job_id: int) -> HttpResponse:
    """The whole page or, for htmx, the part that changes: on that page, or in a dialog."""
    job, typed = services.find_job(visit.project, job_id), visit.text("problem").strip()
    if visit.wants("awaited"):  # By a page that has nothing to show until the job is done.
        is_done = job.state == Job.State.SUCCEEDED
        return HttpResponseClientRefresh() if is_done else visit.render("browse/jobs/_awaited.html", awaited=job)
    problems = job.problems.filter(Q(path__icontains=typed) | Q(reason__icontains=typed)).order_by("path", "pk")
    context = {
        "job": job,
        "typed": typed,
        "problems": Paginator(problems, _PROBLEMS_PER_PAGE).get_page(visit.given.get("page")),
        "counts": _counts(job),
        "parts": range(1, len(part_ids(job)) + 1),
        "preview": _preview(job) if is_preview(job) and job.state == Job.State.SUCCEEDED else None,
        "outcome": outcome_of(visit, job),
        "assets_query": _assets_query(job),
        "round_number": "round" in job.params and visit.project.rounds.get(pk=job.params["round"]).number,
    }
    if not visit.wants("job-status"):
        return visit.render(f"browse/jobs/{'_job' if visit.wants('job') else 'job'}.html", **context)
    response = visit.render("browse/jobs/_status.html", **context, in_dialog=True)
    return response if job.is_active else trigger_client_event(response, "data-changed")


@project_page(Access.WRITE)
def cancel_job(visit: Visit, job_id: int) -> HttpResponse:
    services.cancel_job(services.find_job(visit.project, job_id))
    return HttpResponseClientRefresh()


@project_page(Access.WRITE)
def retry_job(visit: Visit, job_id: int) -> HttpResponse:
    services.retry_as(visit.caller, services.find_job(visit.project, job_id))
    return visit.go_to("job", job_id)


@project_page(Access.READ)
def download_part(visit: Visit, job_id: int, number: int) -> FileResponse:
    """They count from 1 here, as people do."""
    job = services.find_job(visit.project, job_id)
    file = open_store().open(find_part(job, number - 1).key)
    response = FileResponse(file, as_attachment=True, filename=f"export-{job.pk}-part-{number}.zip")
    response.block_size = 2**20
    return response


def _counts(job: Job) -> dict[str, int]:
    counts = {name: max(0, job.result[name]) for name in _COUNTS if name in job.result}
    return {"exported" if name == "added" and "export" in job.kind else name: count for name, count in counts.items()}


def _preview(job: Job) -> dict[str, Any]:
    fields = job.result["fields"][:_PREVIEWED_FIELDS]
    rows = [
        {
            "uri": entry["uri"],
            "name": entry["uri"].rpartition("/")[2],
            "cells": [shown_value(entry["metadata"][name]) if name in entry["metadata"] else "" for name in fields],
            "annotations": [
                {"label": each["label"], "type": each["type"], "box": [round(n) for n in each.get("bbox", [])]}
                for each in entry["annotations"]
            ],
        }
        for entry in job.result["preview"]
    ]
    return {"fields": fields, "unlisted": len(job.result["fields"]) - len(fields), "rows": rows}


def _assets_query(job: Job) -> str | None:
    """For the link to what the job brought in."""
    if job.kind == "index":
        folder = storage.join(job.params["root"], job.params["prefix"])
        return f"asset.uri matches {literal(glob.escape(folder) + '*')}"
    if job.kind.startswith("import_") and not is_preview(job):
        return f"labelled({literal(job.params['label_source'])})" if "label_source" in job.params else ""
    return None
