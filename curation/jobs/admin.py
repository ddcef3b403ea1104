"""The admin's list of jobs."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html_join

from curation.core.admin import ReadOnlyAdmin, act_on_each
from curation.jobs import services
from curation.jobs.models import Job

_PROBLEMS_SHOWN = 200


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin):
    list_display = ["title", "project", "state", "progress", "failure", "created_at"]
    list_filter = ["state", "kind", "project"]
    list_select_related = ["project"]
    fields = ["title", "project", "state", "progress", "failure", "result", "first_problems", "created_by"]
    actions = ["cancel", "retry"]

    def progress(self, job: Job) -> str:
        return f"{job.done:,} of {job.total:,}"

    def failure(self, job: Job) -> str:
        return job.error["message"] if job.error else ""

    def first_problems(self, job: Job) -> str:
        problems = job.problems.order_by("id").values_list("path", "reason")[:_PROBLEMS_SHOWN]
        return format_html_join("", "<p><b>{}</b>: {}</p>", problems)

    @admin.action(description="Cancel")
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        act_on_each(request, jobs, lambda job: f"Cancelled “{services.cancel_job(job)}”.")

    @admin.action(description="Retry")
    def retry(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        act_on_each(request, jobs, lambda job: f"Queued “{services.retry_job(job)}” again.")
