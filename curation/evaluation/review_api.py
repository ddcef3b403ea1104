"""The API that fixes what an evaluation found: its queue of label errors, and unlabelled assets like a slice."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.serializers import AnnotationSerializer, ShapeSerializer
from curation.core.api import ApiView
from curation.enrichment.similarity import MAX_RESULTS
from curation.evaluation import engine, review
from curation.evaluation.frozen import select_ids
from curation.evaluation.services import get_evaluation
from curation.evaluation.similar import find_similar_unlabelled
from curation.query.serializers import QuerySerializer

_MAX_ERRORS = 100_000


class LabelErrorsRequestSerializer(QuerySerializer):
    limit = serializers.IntegerField(default=100, min_value=1, max_value=_MAX_ERRORS)
    state = serializers.ChoiceField(review.STATES, default=review.OPEN, allow_null=True, help_text="Null lists all.")
    kind = serializers.ChoiceField(engine.LABEL_ERROR_KINDS, default=None, allow_null=True)


class SuggestedEditSerializer(ShapeSerializer):
    """An edit, with the class or the shape that the label would get."""

    action = serializers.ChoiceField(["update", "add", "delete"])
    label = serializers.CharField(required=False)  # type: ignore[assignment]


class LabelErrorSerializer(serializers.Serializer):
    """A label that is likely to be wrong or missing, and the edit that would put it right."""

    key = serializers.CharField(help_text="Names it in the routes that decide on it.")
    state = serializers.ChoiceField(review.STATES)
    kind = serializers.ChoiceField(engine.LABEL_ERROR_KINDS)
    score = serializers.FloatField()
    asset_id = serializers.CharField()
    annotation_id = serializers.CharField(allow_null=True)
    prediction_id = serializers.CharField(allow_null=True)
    label = serializers.CharField(allow_null=True)  # type: ignore[assignment]
    bbox = serializers.ListField(child=serializers.FloatField(), allow_null=True)
    suggestion = SuggestedEditSerializer()
    annotation = AnnotationSerializer(allow_null=True, help_text="The label, as it was evaluated.")
    prediction = AnnotationSerializer(allow_null=True)
    change_id = serializers.IntegerField(allow_null=True, help_text="If it is accepted, the change to undo.")


class LabelErrorsSerializer(serializers.Serializer):
    results = LabelErrorSerializer(many=True)


class SimilarToSliceRequestSerializer(QuerySerializer):
    limit = serializers.IntegerField(default=200, min_value=1, max_value=MAX_RESULTS)
    embeddings = serializers.CharField(default=None, allow_null=True, help_text="By default, those that cover most.")


class SimilarToSliceSerializer(serializers.Serializer):
    """Unlabelled assets, the most similar first."""

    query = serializers.CharField(help_text="Matches exactly these assets.")
    ids = serializers.ListField(child=serializers.CharField())
    scores = serializers.ListField(child=serializers.FloatField())
    without_vector = serializers.IntegerField(help_text="Unlabelled assets that could not be ranked.")


class LabelErrors(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=LabelErrorsRequestSerializer, responses=LabelErrorsSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """List the likely label errors, the likeliest first."""
        evaluation = get_evaluation(self.project, evaluation_id)
        return Response({"results": review.list_errors(evaluation, **self.body(LabelErrorsRequestSerializer))})


class AcceptLabelError(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Accept a suggested fix of a label"}

    @extend_schema(request=None, responses=LabelErrorSerializer)
    def post(self, request: Request, project: str, evaluation_id: int, key: str) -> Response:
        """Apply the suggestion to today's labels, as a change that can be undone. Repeating this changes nothing."""
        evaluation = get_evaluation(self.project, evaluation_id)
        review.accept(evaluation, key, self.caller.user)
        return Response(review.find_error(evaluation, key))


class DismissLabelError(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Dismiss a suggested fix of a label"}

    @extend_schema(request=None, responses=LabelErrorSerializer)
    def post(self, request: Request, project: str, evaluation_id: int, key: str) -> Response:
        """Take the error out of the queue, and leave the label as it is."""
        evaluation = get_evaluation(self.project, evaluation_id)
        review.dismiss(evaluation, key, self.caller.user)
        return Response(review.find_error(evaluation, key))


class ReopenLabelError(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Reopen a suggested fix of a label"}

    @extend_schema(request=None, responses=LabelErrorSerializer)
    def post(self, request: Request, project: str, evaluation_id: int, key: str) -> Response:
        """Take a dismissal back."""
        evaluation = get_evaluation(self.project, evaluation_id)
        review.reopen(evaluation, key)
        return Response(review.find_error(evaluation, key))


class SimilarToSlice(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=SimilarToSliceRequestSerializer, responses=SimilarToSliceSerializer)
    def post(self, request: Request, project: str, evaluation_id: int) -> Response:
        """Find the unlabelled assets that are most like those of a slice."""
        evaluation, options = get_evaluation(self.project, evaluation_id), self.body(SimilarToSliceRequestSerializer)
        found = find_similar_unlabelled(evaluation, select_ids(evaluation, options.pop("query")), **options)
        return Response(vars(found) | {"ids": list(map(str, found.ids))})


urlpatterns = [
    path("evaluations/<int:evaluation_id>/label-errors/", LabelErrors.as_view()),
    path("evaluations/<int:evaluation_id>/label-errors/<str:key>/accept/", AcceptLabelError.as_view()),
    path("evaluations/<int:evaluation_id>/label-errors/<str:key>/dismiss/", DismissLabelError.as_view()),
    path("evaluations/<int:evaluation_id>/label-errors/<str:key>/reopen/", ReopenLabelError.as_view()),
    path("evaluations/<int:evaluation_id>/similar/", SimilarToSlice.as_view()),
]
