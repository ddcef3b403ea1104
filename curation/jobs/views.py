"""The list of jobs, and the page of one job with its progress, result and problems."""

from django.contrib import messages
from django.db.models import Count, OuterRef, Q, Subquery
from django.http import HttpResponse
from django_htmx.http import HttpResponseClientRefresh, trigger_client_event

from curation.accounts.access import Access
from curation.core.pages import ProjectRequest, by_flag, project_page
from curation.jobs import services
from curation.jobs.forms import STATE_FILTERS, CancelJobForm, JobFilterForm, ProblemFilterForm
from curation.jobs.models import Job, Problem
from curation.jobs.results import build_job_context

_JOBS_PER_PAGE = 30
_PROBLEMS_PER_PAGE = 100


@project_page(Access.READ)
def job_list(request: ProjectRequest) -> HttpResponse:
    """Show the project's jobs, newest first. While some run, htmx asks again for the table alone."""
    state = request.validate(JobFilterForm)["state"]
    problem_count = Problem.objects.filter(job=OuterRef("pk")).values("job").annotate(count=Count("*")).values("count")
    jobs = (
        request.project.jobs.filter(state__in=STATE_FILTERS.get(state, Job.State.values))
        .select_related("created_by")
        .annotate(problem_count=Subquery(problem_count))
        .defer("params", "result")
        .order_by("-pk")
    )
    page = request.paginate(jobs, _JOBS_PER_PAGE)
    template = "jobs/_table.html" if request.targets("jobs") else "jobs/list.html"
    return request.render(template, page=page, state=state, is_busy=any(job.is_active for job in page))


@project_page(Access.READ)
def job_page(request: ProjectRequest, job_id: int) -> HttpResponse:
    """Show a job's whole page or, for htmx, the part that changes while the job runs."""
    job = services.find_job(request.project, job_id)
    if request.targets("awaited"):  # Another page has nothing to show until this job is done.
        if job.state == Job.State.SUCCEEDED:
            return HttpResponseClientRefresh()
        return request.render("jobs/_awaited.html", awaited=job)

    search = request.validate(ProblemFilterForm)["problem"]
    problems = job.problems.filter(Q(path__icontains=search) | Q(reason__icontains=search)).order_by("path", "pk")
    context = {"job": job, "search": search, "problems": request.paginate(problems, _PROBLEMS_PER_PAGE)}
    if job.is_active:
        context["requesters"] = list(job.requesters.select_related("user").order_by("pk"))
    else:
        context["change"] = request.project.changes.filter(key=job.change_key).first()
    context |= build_job_context(request, job)
    if request.targets("job-status"):
        response = request.render("jobs/_status.html", **context, in_dialog=True)
        return response if job.is_active else trigger_client_event(response, "data-changed")
    return request.render("jobs/_job.html" if request.targets("job") else "jobs/job.html", **context)


@project_page(Access.WRITE, purpose=by_flag("for_everyone", "Cancel a job for everyone", "Cancel a job"))
def cancel_job(request: ProjectRequest, job_id: int) -> HttpResponse:
    job = services.find_job(request.project, job_id)
    if services.cancel_as(request.caller, job, **request.validate(CancelJobForm)).is_active:
        messages.success(request.http, "Took your request back. Others have asked for the same job, so it goes on.")
    return HttpResponseClientRefresh()


@project_page(Access.WRITE)
def retry_job(request: ProjectRequest, job_id: int) -> HttpResponse:
    services.retry_as(request.caller, services.find_job(request.project, job_id))
    return request.redirect("job", job_id)
