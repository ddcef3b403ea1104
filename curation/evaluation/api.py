"""The API for evaluations. The calls that only read are POSTs, because a query can be longer than a URL may be."""

from typing import Any

from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.evaluation import analysis, engine, review_api, serializers, services
from curation.evaluation.models import Evaluation
from curation.evaluation.queries import assets_query
from curation.jobs.serializers import JobSerializer, job_started
from curation.query.serializers import QuerySerializer

_COUNTS_BY_ERROR_TYPE = {"type": "object", "properties": {name: {"type": "integer"} for name in engine.ERRORS}}


class Evaluations(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Evaluate predictions"}

    @extend_schema(
        operation_id="evaluations_list",
        responses=serializers.EvaluationSerializer(many=True),
        parameters=[OpenApiParameter("name", str, description="List only this one, or answer 404.")],
    )
    def get(self, request: Request, project: str) -> Response:
        """List the project's evaluations, oldest first."""
        options = serializers.EvaluationFilterSerializer(data=request.query_params)
        options.is_valid(raise_exception=True)
        evaluations = services.list_evaluations(self.project)
        if "name" in options.validated_data:
            evaluations = evaluations.filter(
                pk=services.find_evaluation(self.project, options.validated_data["name"]).pk
            )
        return self.paginate(evaluations, serializers.EvaluationSerializer)

    @extend_schema(request=serializers.EvaluateSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Freeze a set's labels and predictions, and score them. The job's result has the evaluation's `id`."""
        options = self.body(serializers.EvaluateSerializer)
        return job_started(services.start_evaluation(self.project, self.caller.user, **options))


class _EvaluationView(ApiView):
    access = {"post": Access.READ}

    def evaluation(self) -> Evaluation:
        return services.get_evaluation(self.project, self.kwargs["evaluation_id"])


class EvaluationDetail(_EvaluationView):
    access = {"get": Access.READ, "delete": Access.WRITE}
    audit_actions = {"delete": "Delete an evaluation"}

    @extend_schema(responses=serializers.EvaluationSerializer)
    def get(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Return an evaluation, with its metrics and what it left out."""
        return Response(serializers.EvaluationSerializer(self.evaluation()).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Delete an evaluation for good. The labels and predictions stay."""
        services.delete_evaluation(self.evaluation())
        return Response(status=204)


class Slice(_EvaluationView):
    @extend_schema(request=QuerySerializer, responses=serializers.SliceSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Return the metrics of the assets that matched a query when they were frozen, in all and by class."""
        return Response(analysis.get_slice(self.evaluation(), **self.body(QuerySerializer)))


class ByField(_EvaluationView):
    @extend_schema(request=serializers.ByFieldRequestSerializer, responses=serializers.ByFieldSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Return the metrics for each value of a field, or for each range of its numbers or dates."""
        evaluation = self.evaluation()
        found = analysis.get_by_field(evaluation, **self.body(serializers.ByFieldRequestSerializer))
        return Response(found | {"groups": _limit_queries(evaluation, found["groups"])})


class WeakSlices(_EvaluationView):
    @extend_schema(request=serializers.WeakSlicesRequestSerializer, responses=serializers.WeakSlicesSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """List the slices that do worse than chance explains, the worst first."""
        evaluation = self.evaluation()
        found = analysis.find_weak_slices(evaluation, **self.body(serializers.WeakSlicesRequestSerializer))
        return Response({"slices": _limit_queries(evaluation, found)})


class Confusion(_EvaluationView):
    @extend_schema(request=serializers.ConfusionRequestSerializer, responses=serializers.ConfusionSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Return the cells of the confusion matrix."""
        return Response(analysis.get_confusion(self.evaluation(), **self.body(serializers.ConfusionRequestSerializer)))


class Curves(_EvaluationView):
    @extend_schema(request=serializers.CurvesRequestSerializer, responses=serializers.CurvesSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Return precision against recall, and both against the confidence threshold."""
        return Response(analysis.get_curves(self.evaluation(), **self.body(serializers.CurvesRequestSerializer)))


class ErrorTypes(_EvaluationView):
    @extend_schema(request=serializers.ErrorTypesRequestSerializer, responses={200: _COUNTS_BY_ERROR_TYPE})
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Count the errors of each type."""
        options = self.body(serializers.ErrorTypesRequestSerializer)
        return Response(analysis.get_error_types(self.evaluation(), **options))


class Comparison(_EvaluationView):
    @extend_schema(request=serializers.ComparisonRequestSerializer, responses=serializers.ComparisonSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Return by how much the evaluation is better than a baseline, and what was fixed and what broke."""
        options = self.body(serializers.ComparisonRequestSerializer)
        baseline = services.get_evaluation(self.project, options["baseline"])
        return Response(analysis.compare(self.evaluation(), baseline, options["query"]))


def _limit_queries(evaluation: Evaluation, groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give each group a query that matches only its own assets, since other calls run it on the whole project."""
    return [
        group | {"query": assets_query(evaluation, group["query"]), "condition": group["query"]} for group in groups
    ]


urlpatterns = [
    path("evaluations/", Evaluations.as_view()),
    path("evaluations/<int:evaluation_id>/", EvaluationDetail.as_view()),
    path("evaluations/<int:evaluation_id>/slice/", Slice.as_view()),
    path("evaluations/<int:evaluation_id>/by/", ByField.as_view()),
    path("evaluations/<int:evaluation_id>/weak-slices/", WeakSlices.as_view()),
    path("evaluations/<int:evaluation_id>/confusion/", Confusion.as_view()),
    path("evaluations/<int:evaluation_id>/curves/", Curves.as_view()),
    path("evaluations/<int:evaluation_id>/error-types/", ErrorTypes.as_view()),
    path("evaluations/<int:evaluation_id>/compare/", Comparison.as_view()),
    *review_api.urlpatterns,
]
