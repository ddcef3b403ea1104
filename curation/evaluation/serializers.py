"""The schemas of the evaluation API's requests and responses. The pages' forms share the requests' rules."""

import math
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from curation.evaluation import engine
from curation.evaluation.analysis import MAX_GROUPS
from curation.evaluation.models import Evaluation
from curation.formats.annotations import MAX_NAME_CHARACTERS
from curation.query.serializers import QuerySerializer, ValueField
from scenebox.constants import GROUND_TRUTH


def _build_name_field(**options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=MAX_NAME_CHARACTERS, trim_whitespace=False, **options)


def _build_figure_field(**options: Any) -> serializers.FloatField:
    return serializers.FloatField(allow_null=True, **options)


def _build_metrics_field() -> serializers.DictField:
    return serializers.DictField(child=_build_figure_field(), help_text="From 0 to 1, or null where undefined.")


def _build_series_field() -> serializers.ListField:
    return serializers.ListField(child=_build_figure_field())


@extend_schema_field({"type": "string", "enum": list(engine.TASKS)})
class TaskField(serializers.ChoiceField):
    def __init__(self, **options: Any) -> None:
        message = f"There is no task “{{input}}”. The tasks are {', '.join(engine.TASKS)}."
        super().__init__(Evaluation.Task.choices, error_messages={"invalid_choice": message}, **options)


class EvaluateSerializer(serializers.Serializer):
    set_id = serializers.CharField(help_text="Name a set, or a version as name@v1.")
    predictions = _build_name_field(help_text="The label source to score.")
    ground_truth = _build_name_field(default=GROUND_TRUTH, help_text="The label source to score it against.")
    task = TaskField(default=Evaluation.Task.DETECTION.value)
    name = serializers.CharField(default=None, allow_null=True, allow_blank=True, max_length=MAX_NAME_CHARACTERS)
    class_map = serializers.DictField(
        child=_build_name_field(allow_null=True),
        default=None,
        allow_null=True,
        help_text="The labels' name for each predicted class that has another. Null leaves a class out.",
    )
    sigmas = serializers.ListField(
        child=serializers.FloatField(),
        default=None,
        allow_null=True,
        max_length=1_000,
        help_text="For keypoints, each one's tolerance in COCO's OKS.",
    )
    ignore_unlabelled = serializers.BooleanField(
        default=False, help_text="For semantic masks, leave out the pixels that have no label."
    )


class EvaluationFilterSerializer(serializers.Serializer):
    name = serializers.CharField(required=False, allow_blank=True, trim_whitespace=False)


class EvaluationNoteSerializer(serializers.Serializer):
    """Something that was left out or assumed."""

    kind = serializers.CharField()
    count = serializers.IntegerField()
    text = serializers.CharField()
    query = serializers.CharField(required=False, help_text="It matches the assets that were left out.")
    classes = serializers.DictField(child=serializers.IntegerField(), required=False, help_text="Predictions by class.")


class EvaluationSerializer(serializers.ModelSerializer):
    task = TaskField()
    set_id = serializers.CharField(source="reference")
    assets = serializers.IntegerField(source="asset_count", help_text="How many were scored.")
    metrics = _build_metrics_field()
    classes = serializers.ListField(child=serializers.CharField())
    class_map = serializers.DictField(child=serializers.CharField(allow_null=True))
    suggested_class_map = serializers.DictField(child=serializers.CharField())
    unknown_classes = serializers.DictField(child=serializers.IntegerField())
    unseen_count = serializers.IntegerField(help_text="The assets that were left out, as the model never saw them.")
    leaked_count = serializers.IntegerField(
        help_text="The assets that the run trained on, or on whose duplicate or sequence it did."
    )
    leaked_query = serializers.CharField()
    leak_notes = serializers.ListField(child=serializers.CharField(), help_text="What that check could not tell.")
    notes = EvaluationNoteSerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Evaluation
        fields = [
            *("id", "name", "task", "set_id", "predictions", "ground_truth", "run", "created_at", "assets", "metrics"),
            *("classes", "class_map", "suggested_class_map", "unknown_classes", "unseen_count", "leaked_count"),
            *("leaked_query", "leak_notes", "notes", "warnings"),
        ]


class SliceSerializer(serializers.Serializer):
    assets = serializers.IntegerField()
    metrics = _build_metrics_field()
    per_class = serializers.DictField(child=_build_metrics_field())


class ByFieldRequestSerializer(QuerySerializer):
    field = serializers.CharField(trim_whitespace=False)
    limit = serializers.IntegerField(default=MAX_GROUPS, min_value=1, max_value=MAX_GROUPS)


class FieldGroupSerializer(serializers.Serializer):
    value = ValueField(allow_null=True, help_text="A value, the text of a range, or null for the assets without one.")
    title = serializers.CharField()
    query = serializers.CharField(help_text="It matches the group's assets among the whole project's.")
    condition = serializers.CharField(help_text="The same query, without being limited to the evaluation's assets.")
    assets = serializers.IntegerField()
    metrics = _build_metrics_field()


class ByFieldSerializer(serializers.Serializer):
    groups = FieldGroupSerializer(many=True)
    left_out = serializers.IntegerField(help_text="How many rarer values have no group.")


class WeakSlicesRequestSerializer(QuerySerializer):
    limit = serializers.IntegerField(default=10, min_value=1, max_value=100)


class WeakSliceSerializer(FieldGroupSerializer):
    field = serializers.CharField()
    p_value = serializers.FloatField(help_text="Corrected for the number of slices that were tried.")
    error_rate = _build_figure_field()
    other_error_rate = _build_figure_field(help_text="That of all other assets.")


class WeakSlicesSerializer(serializers.Serializer):
    slices = WeakSliceSerializer(many=True)


class ConfusionRequestSerializer(QuerySerializer):
    confidence = serializers.FloatField(default=None, allow_null=True, help_text="Leave out predictions below it.")

    def validate_confidence(self, value: float | None) -> float | None:
        if value is not None and not math.isfinite(value):
            raise serializers.ValidationError("Give a finite number.")
        return value


class ConfusionCellSerializer(serializers.Serializer):
    actual = serializers.CharField(allow_null=True, help_text="Null where there is no label.")
    predicted = serializers.CharField(allow_null=True, help_text="Null where there is no prediction.")
    count = serializers.IntegerField()


class ConfusionSerializer(serializers.Serializer):
    classes = serializers.ListField(child=serializers.CharField())
    cells = ConfusionCellSerializer(many=True, help_text="Those that are not zero.")
    unit = serializers.CharField(help_text='"objects" or "pixels".')


class CurvesRequestSerializer(QuerySerializer):
    # A serializer takes its fields out of the class, so this does not hide `Field.label`.
    label = _build_name_field(default=None, allow_null=True, help_text="One class.")  # type: ignore[assignment]


class PrecisionRecallSerializer(serializers.Serializer):
    recall = _build_series_field()
    precision = _build_series_field()


class ConfidenceCurveSerializer(PrecisionRecallSerializer):
    confidence = _build_series_field()
    tp = _build_series_field()
    fp = _build_series_field()
    fn = _build_series_field()
    F1 = _build_series_field()


class CurvesSerializer(serializers.Serializer):
    precision_recall = PrecisionRecallSerializer()
    confidence = ConfidenceCurveSerializer()
    best_confidence = _build_figure_field(help_text="The threshold with the highest F1.")


class ErrorTypesRequestSerializer(ConfusionRequestSerializer, CurvesRequestSerializer):
    """A query, a threshold and a class."""


class ComparisonRequestSerializer(QuerySerializer):
    baseline = serializers.IntegerField(help_text="The id of the evaluation to compare with.")


class MetricDifferenceSerializer(serializers.Serializer):
    value = _build_figure_field()
    baseline = _build_figure_field()
    difference = _build_figure_field()
    low = _build_figure_field(help_text="The start of the difference's 95% interval.")
    high = _build_figure_field()


class ComparisonSerializer(serializers.Serializer):
    assets = serializers.IntegerField(help_text="Those that both have, on which they are compared.")
    only_here = serializers.IntegerField()
    only_baseline = serializers.IntegerField()
    changed_labels = serializers.IntegerField(help_text="The labels that differ between the two.")
    metrics = serializers.DictField(child=MetricDifferenceSerializer())
    per_class = serializers.DictField(child=MetricDifferenceSerializer())
    counts = serializers.DictField(
        child=serializers.IntegerField(),
        help_text="Of the objects that differ, and of the assets that hold such false alarms.",
    )
    fixed = serializers.CharField(help_text="A query for the labels that only the baseline missed.")
    broke = serializers.CharField(help_text="A query for the labels that only the baseline found.")
    new_false_alarms = serializers.CharField(help_text="A query for the false alarms that the baseline lacks.")
    gone_false_alarms = serializers.CharField(help_text="A query for those that only the baseline has.")
    edited_labels = serializers.CharField(help_text="A query for the labels that the baseline lacks or has otherwise.")
    lost_labels = serializers.CharField(help_text="A query for the labels that only the baseline has.")
