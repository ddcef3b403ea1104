"""Lets each app supply the context for the templates that its kinds of job declare."""

from collections.abc import Callable
from typing import Any

from curation.core.pages import ProjectRequest
from curation.jobs.models import Job
from curation.jobs.registry import JOB_KINDS, JobKind

ContextBuilder = Callable[[ProjectRequest, Job], dict[str, Any]]

_COUNTERS = ("added", "updated", "unchanged", "missing", "unmatched", "annotations")
_context_builders: dict[str, ContextBuilder] = {}


def job_context(*kinds: JobKind) -> Callable[[ContextBuilder], ContextBuilder]:
    """Decorate a function in an app's views, so that it adds to the page's context for jobs of these kinds.

    The function is called in every state of the job. What it returns may replace `counts` and `reports_no_problems`.
    """

    def register(builder: ContextBuilder) -> ContextBuilder:
        _context_builders.update({kind.name: builder for kind in kinds})
        return builder

    return register


def build_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    """Return what the job's page needs to show the results of this kind of job."""
    kind = JOB_KINDS[job.kind]
    context = {"kind": kind, "counts": job_counts(job), "reports_no_problems": not kind.result_template}
    builder = _context_builders.get(job.kind)
    return context | builder(request, job) if builder else context


def job_counts(job: Job, **titles: str) -> dict[str, int]:
    """Return the usual counters that the job's result has, by title. `titles` renames some of them."""
    return {titles.get(name, name): max(0, job.result[name]) for name in _COUNTERS if name in job.result}
