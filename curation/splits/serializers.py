"""The API's requests for splits, leak reports, samples and combinations. The pages' forms share their rules."""

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from curation.splits.services import SET_OPERATORS
from scenebox.constants import GROUND_TRUTH

_FIELD_OR_LABEL = "Name a field, or give `label` for the labels of the annotations."


@extend_schema_field({"type": "object", "additionalProperties": {"type": "number"}})
class RatiosField(serializers.JSONField):
    """Maps each part's name to its ratio. `splitting.normalize_ratios` validates it, with more helpful messages."""


class GroupBySerializer(serializers.Serializer):
    group_by = serializers.ListField(
        child=serializers.CharField(),
        default=list,
        max_length=10,
        help_text="Assets that share a value of any of these fields are in one group.",
    )
    by_sequence = serializers.BooleanField(default=True, help_text="Whether the assets of a sequence are one group.")


class SeededSerializer(serializers.Serializer):
    set_id = serializers.CharField(help_text="Name a set, or a version as name@v1.")
    seed = serializers.IntegerField(default=0, min_value=-(2**63), max_value=2**63 - 1)
    label_source = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)


class SplitSerializer(GroupBySerializer, SeededSerializer):
    ratios = RatiosField(help_text='Give each part\'s share, as in {"train": 0.8, "val": 0.2}.')
    stratify_by = serializers.CharField(default=None, allow_null=True, help_text=_FIELD_OR_LABEL)


class LeaksSerializer(GroupBySerializer):
    first = serializers.CharField(help_text="Name a set or version, such as the training set.")
    second = serializers.CharField(help_text="The report lists the assets of this set or version that leak.")


class SampleSerializer(SeededSerializer):
    name = serializers.CharField()
    count = serializers.IntegerField(max_value=2**53)
    balance_by = serializers.CharField(default=None, allow_null=True, help_text=_FIELD_OR_LABEL)


class CombinationSerializer(serializers.Serializer):
    name = serializers.CharField()
    operation = serializers.ChoiceField(list(SET_OPERATORS))
    set_ids = serializers.ListField(child=serializers.CharField(), max_length=100)
    live = serializers.BooleanField(default=False)
