"""The API for following, cancelling and retrying jobs."""

import time

from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView, NewestFirstPagination
from curation.core.slots import pause_between_polls
from curation.jobs import services
from curation.jobs.models import Job
from curation.jobs.serializers import (
    CancelJobSerializer,
    JobFilterSerializer,
    JobSerializer,
    ProblemSerializer,
    job_started,
)

_WAIT_SECONDS = 0.5


class JobView(ApiView):
    def job(self) -> Job:
        return services.find_job(self.project, self.kwargs["job_id"])


class Jobs(ApiView):
    access = {"get": Access.READ}

    @extend_schema(operation_id="jobs_list", parameters=[JobFilterSerializer], responses=JobSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's jobs, oldest first by default."""
        filters = JobFilterSerializer(data=request.query_params.dict())
        filters.is_valid(raise_exception=True)
        if filters.validated_data.pop("newest_first"):
            self.pagination_class = NewestFirstPagination
        return self.paginate(self.project.jobs.filter(**filters.validated_data), JobSerializer)


class JobDetail(JobView):
    access = {"get": Access.READ}

    @extend_schema(
        responses=JobSerializer,
        parameters=[OpenApiParameter("wait", bool, description="Wait up to half a second for the job to end.")],
    )
    def get(self, request: Request, project: str, job_id: int) -> Response:
        """Return a job's state and progress."""
        job = self.job()
        should_wait = request.query_params.get("wait") == "true"
        deadline = time.monotonic() + _WAIT_SECONDS
        while should_wait and job.is_active and time.monotonic() < deadline:
            pause_between_polls(0.05)
            job = self.job()
        return Response(JobSerializer(job).data)


class JobProblems(JobView):
    access = {"get": Access.READ}

    @extend_schema(responses=ProblemSerializer(many=True))
    def get(self, request: Request, project: str, job_id: int) -> Response:
        """List the files and records that the job could not use as they were."""
        return self.paginate(self.job().problems.all(), ProblemSerializer)


class CancelJob(JobView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Stop a job"}

    @extend_schema(request=CancelJobSerializer, responses=JobSerializer)
    def post(self, request: Request, project: str, job_id: int) -> Response:
        """Stop a job. What it has finished stays. If others have asked for the same job, it goes on for them."""
        job = services.cancel_as(self.caller, self.job(), **self.body(CancelJobSerializer))
        return Response(JobSerializer(job).data)


class RetryJob(JobView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Carry on with a failed or cancelled job"}

    @extend_schema(request=None, responses={202: JobSerializer})
    def post(self, request: Request, project: str, job_id: int) -> Response:
        """Carry on with a failed or cancelled job."""
        return job_started(services.retry_as(self.caller, self.job()))


urlpatterns = [
    path("jobs/", Jobs.as_view()),
    path("jobs/<int:job_id>/", JobDetail.as_view()),
    path("jobs/<int:job_id>/problems/", JobProblems.as_view()),
    path("jobs/<int:job_id>/cancel/", CancelJob.as_view()),
    path("jobs/<int:job_id>/retry/", RetryJob.as_view()),
]
