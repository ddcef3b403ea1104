"""The Models page, and starting, awaiting and deleting an evaluation."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.db.models import Exists, OuterRef, Q
from django.http import HttpResponse
from django.utils import timezone
from django_htmx.http import HttpResponseClientRefresh, retarget

from curation.accounts.access import Access
from curation.assets.label_sources import PREDICTIONS, list_sources_of_kind
from curation.core.pages import ProjectRequest, project_page
from curation.core.snippets import connect_snippet
from curation.evaluation import services, wording
from curation.evaluation.evaluate_dialog import compare_classes, find_evaluate_job, prepare_dialog
from curation.evaluation.forms import ClassMapForm, EvaluateDialogForm, EvaluateForm, PollForm
from curation.evaluation.jobs import EVALUATE
from curation.evaluation.outcomes import find_dependants
from curation.jobs.models import Job
from curation.runs.services import list_runs, summarize_runs

_EVALUATIONS_PER_PAGE = 30
_RUNS_SHOWN = 10
_JOBS_SHOWN = 10
_FAILURES_SHOWN_FOR = timedelta(days=1)
_FIRST_STEPS = (
    'run = sec.start_run("detector-1")\n'
    'loader = sec.get_streamable_set("train").pytorch_dataloader(32, shuffle=True, run=run)\n'
    "...\n"
    'car = {"label": "car", "bbox": [10, 20, 80, 40], "confidence": 0.9}\n'
    'sec.add_predictions("detector-1", {asset_id: [car] for asset_id in sec.assets_in_set("val")}, run=run)\n'
    'print(sec.evaluate("val", predictions="detector-1").metrics)'
)


@project_page(Access.READ)
def models_page(request: ProjectRequest) -> HttpResponse:
    """List the evaluations and runs. While evaluations are being made, htmx asks again for their progress."""
    project, jobs = request.project, _list_unfinished_jobs(request)
    context: dict[str, Any] = {"jobs": jobs, "active": [job.pk for job in jobs if job.is_active]}
    if request.targets("evaluating") and context["active"] == request.validate(PollForm)["active"]:
        return request.render("evaluation/_evaluating.html", **context)
    page = request.paginate(services.list_evaluations(project), _EVALUATIONS_PER_PAGE)
    rows = [(each, wording.TASKS[each.task]) for each in page]
    context |= {"page": page, "rows": rows, "has_predictions": bool(list_sources_of_kind(project, PREDICTIONS))}
    if request.targets("evaluating"):
        return retarget(request.render("evaluation/_evaluations.html", **context), "#evaluations")
    runs = list_runs(project)
    return request.render(
        "evaluation/models.html",
        runs=summarize_runs(runs[:_RUNS_SHOWN]),
        run_count=runs.count(),
        snippets={"Python": connect_snippet(request) + _FIRST_STEPS},
        **context,
    )


def _list_unfinished_jobs(request: ProjectRequest) -> list[Job]:
    """Return the jobs that are evaluating, and those that have failed lately and have not been tried again."""
    jobs = request.project.jobs.filter(kind=EVALUATE.name)
    is_repeated = Exists(jobs.filter(title=OuterRef("title"), pk__gt=OuterRef("pk")))
    has_failed = Q(~is_repeated, state=Job.State.FAILED, finished_at__gt=timezone.now() - _FAILURES_SHOWN_FOR)
    jobs = jobs.filter(Q(state__in=Job.ACTIVE) | has_failed)
    return list(jobs.defer("params").order_by("-pk")[:_JOBS_SHOWN])


@project_page(Access.WRITE, "GET")
def evaluate_dialog(request: ProjectRequest) -> HttpResponse:
    context = prepare_dialog(request.project, request.validate(EvaluateDialogForm))
    return request.render("evaluation/_evaluate_dialog.html", **context)


@project_page(Access.READ, "POST")
def class_mapping(request: ProjectRequest) -> HttpResponse:
    """Show the dialog's class mapping for the set and sources that are chosen now. What has been typed there stays."""
    context = compare_classes(request.project, request.validate(ClassMapForm))
    return request.render("evaluation/_class_mapping.html", **context)


@project_page(Access.WRITE)
def evaluate(request: ProjectRequest) -> HttpResponse:
    job = services.start_evaluation(request.project, request.caller.user, **request.validate(EvaluateForm))
    return request.redirect("evaluation-job", job.pk)


@project_page(Access.READ)
def job_page(request: ProjectRequest, job_id: int) -> HttpResponse:
    """Show an evaluation that is being made or has failed. Once it exists, go on to its page."""
    job = find_evaluate_job(request.project, job_id)
    if "id" in job.result and not job.is_active:
        # A reload that is redirected leaves no entry in the browser's history, so Back does not return here.
        return HttpResponseClientRefresh() if request.is_htmx else request.redirect("evaluation", job.result["id"])
    return request.render("evaluation/_job.html" if request.is_htmx else "evaluation/job.html", job=job)


@project_page(Access.WRITE, "GET")
def delete_dialog(request: ProjectRequest, evaluation_id: int) -> HttpResponse:
    evaluation = services.get_evaluation(request.project, evaluation_id)
    return request.render("evaluation/_delete_dialog.html", evaluation=evaluation, **find_dependants(evaluation))


@project_page(Access.WRITE)
def delete_evaluation(request: ProjectRequest, evaluation_id: int) -> HttpResponse:
    evaluation = services.get_evaluation(request.project, evaluation_id)
    services.delete_evaluation(evaluation)
    messages.success(request.http, f"Deleted the evaluation “{evaluation}”.")
    return request.redirect("models")
