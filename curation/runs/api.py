"""The API for runs, their loaders, and predicting."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.services import find_asset
from curation.core.api import ApiView
from curation.jobs.serializers import JobSerializer, job_started
from curation.runs import services
from curation.runs.predicting import start_predicting
from curation.runs.serializers import (
    PredictSerializer,
    PurposeSerializer,
    RecordedSerializer,
    RecordSerializer,
    RunFilterSerializer,
    RunNameSerializer,
    RunSerializer,
    StartRunSerializer,
)
from curation.sets.lookup import find_version


class Runs(ApiView):
    access = {"get": Access.READ, "post": Access.READ}

    @extend_schema(parameters=[RunFilterSerializer], responses=RunSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's runs. With a filter, runs of the caller's other projects that match are listed too."""
        filters = request.query_params
        version = find_version(self.project, filters["version"]) if "version" in filters else None
        asset = find_asset(self.project, filters["asset_id"], or_trashed=True) if "asset_id" in filters else None
        runs = services.list_runs(self.project)
        if version or asset:
            runs = services.list_runs_with(services.find_inputs(version, asset), self.caller)
        return self.paginate_with(
            runs, lambda page: RunSerializer(services.summarize_runs(page, self.project), many=True).data
        )

    @extend_schema(request=StartRunSerializer, responses=RecordedSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Start a run, or find the one of this name."""
        outcome = services.start_run(self.project, self.caller, **self.body(StartRunSerializer))
        return Response(RecordedSerializer(outcome).data)


class RunLoaders(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=RecordSerializer, responses=RecordedSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Record a loader of a run, which is started if need be. Sending the same again changes nothing."""
        outcome = services.record_loader(self.project, self.caller, **self.body(RecordSerializer))
        return Response(RecordedSerializer(outcome).data)


class LoaderDetail(ApiView):
    access = {"patch": Access.WRITE}
    audit_actions = {"patch": "State the purpose of a run's loader"}

    @extend_schema(request=PurposeSerializer, responses={204: None})
    def patch(self, request: Request, project: str, run_id: int, loader_id: int) -> Response:
        """Say whether the model learnt from a loader. The assets of one for validation are no training data."""
        purpose = self.body(PurposeSerializer)["purpose"]
        services.set_purpose(services.find_loader(self.project, run_id, loader_id), purpose)
        return Response(status=204)


class DeleteRun(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Delete a run"}

    @extend_schema(request=RunNameSerializer, responses={204: None})
    def post(self, request: Request, project: str) -> Response:
        """Delete a run and the record of its data. Its predictions and versions stay."""
        services.delete_run(services.find_run(self.project, self.body(RunNameSerializer)["name"]))
        return Response(status=204)


class Predict(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Run a model on matching images"}

    @extend_schema(request=PredictSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Run a detector or classifier on the matching images. A model's first use needs an administrator."""
        return job_started(start_predicting(self.project, self.caller, **self.body(PredictSerializer)))


urlpatterns = [
    path("runs/", Runs.as_view()),
    path("runs/<int:run_id>/loaders/<int:loader_id>/", LoaderDetail.as_view()),
    path("run-loaders/", RunLoaders.as_view()),
    path("delete-run/", DeleteRun.as_view()),
    path("predict/", Predict.as_view()),
]
