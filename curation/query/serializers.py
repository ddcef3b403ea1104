"""The schemas of the query API's requests and responses."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from curation.assets.serializers import AnnotationSerializer, AssetSerializer, ShapeSerializer
from curation.core.api import QueryField
from curation.query.facets import DEFAULT_BINS
from curation.query.language.filters import SHOW_PREDICTIONS
from curation.query.language.parser import MAX_QUERY_CHARACTERS, parse_query
from curation.query.language.tree import EVERYTHING
from curation.query.tables.columns import MAX_COLUMNS
from scenebox.outcomes import ERROR_TYPES, OUTCOMES


@extend_schema_field({"oneOf": [{"type": "string"}, {"type": "number"}, {"type": "boolean"}]})
class ValueField(serializers.Field):
    """Describes a field's value in a response, which is a text, a number or a boolean."""


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string", "format": "date-time"}]})
class EdgeField(serializers.Field):
    """Describes the edge of a bin in a response, which is a number or a date."""


def _build_name_field() -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False)


def _build_optional_text_field(help_text: str) -> serializers.CharField:
    return serializers.CharField(default=None, allow_null=True, help_text=help_text)


class QuerySerializer(serializers.Serializer):
    """A query. The empty one matches everything."""

    query = QueryField(default="")


class ReadSerializer(QuerySerializer):
    """A query, the version that it is about, and whether predictions are among its objects."""

    version = serializers.CharField(
        default="",
        allow_blank=True,
        allow_null=True,
        max_length=300,
        help_text="A version such as `train@v2`, whose frozen labels and metadata answer. By default today's do.",
    )
    predictions = serializers.BooleanField(default=False, help_text="The same as `show_predictions()` in the query.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.pop("predictions"):
            # It holds for every asset, so appending it needs no parentheses, which would shift errors' positions.
            is_empty = parse_query(attrs["query"]) == EVERYTHING
            attrs["query"] = SHOW_PREDICTIONS if is_empty else f"{attrs['query']} and {SHOW_PREDICTIONS}"
        return super().validate(attrs)


class CountRequestSerializer(ReadSerializer):
    """A query, and whether its assets or its objects are counted."""

    unit = serializers.ChoiceField(["asset", "object"], default="asset", help_text="What is counted.")


class CountSerializer(serializers.Serializer):
    count = serializers.IntegerField()


class ObjectSearchSerializer(ReadSerializer):
    """A query, and which page of its objects is wanted."""

    sort = _build_optional_text_field("The field to sort by. A '-' before its name makes the order descending.")
    limit = serializers.IntegerField(default=100, min_value=1, max_value=5_000)
    cursor = _build_optional_text_field("`next_cursor` or `previous_cursor` of another page.")
    offset = serializers.IntegerField(
        default=0, min_value=0, max_value=2**53, help_text="The number of matches to skip."
    )
    count = serializers.BooleanField(default=False, help_text="Also count all matches.")


class SearchSerializer(ObjectSearchSerializer):
    """A query, and which page of its assets is wanted."""

    after = _build_optional_text_field("An asset's id. The page starts after it.")
    before = _build_optional_text_field("An asset's id. The page ends before it.")


class _PageSerializer(serializers.Serializer):
    next_cursor = serializers.CharField(allow_null=True)
    previous_cursor = serializers.CharField(allow_null=True)
    count = serializers.IntegerField(allow_null=True)


class SearchPageSerializer(_PageSerializer):
    results = AssetSerializer(many=True)


class FoundAnnotationSerializer(AnnotationSerializer):
    """An annotation. If the query is about an evaluation, it is one of that evaluation's objects, with its outcome."""

    outcome = serializers.ChoiceField(OUTCOMES, required=False)
    error = serializers.ChoiceField(ERROR_TYPES, required=False, allow_null=True)
    reason = serializers.CharField(required=False, allow_null=True, help_text="Why it was ignored.")
    other_label = serializers.CharField(required=False, allow_null=True, help_text="The class of its counterpart.")
    iou = serializers.FloatField(required=False, allow_null=True, help_text="With its counterpart.")
    truth_id = serializers.CharField(required=False, allow_null=True, help_text="The label that it is, or that it hit.")
    rival_confidence = serializers.FloatField(required=False, allow_null=True)
    near_confidence = serializers.FloatField(required=False, allow_null=True)
    parts = ShapeSerializer(many=True, required=False, help_text="In a semantic evaluation, its class's other shapes.")


class ObjectSerializer(serializers.Serializer):
    """One annotation, with the id and metadata of its asset."""

    asset_id = serializers.CharField()
    metadata = serializers.DictField(help_text="The user's own object, with SceneBox's fields under `asset`.")
    annotation = FoundAnnotationSerializer()


class ObjectPageSerializer(_PageSerializer):
    results = ObjectSerializer(many=True)


class FacetRequestSerializer(CountRequestSerializer):
    """A query, and the fields whose values are counted over its matches."""

    limit = serializers.IntegerField(
        default=1_000, min_value=1, max_value=100_000, help_text="The most values to list for each field."
    )
    containing = QueryField(default="", max_length=1_000, help_text="List only the texts that hold this.")

    def get_fields(self) -> dict[str, serializers.Field]:
        # A serializer's own attribute is called `fields`, so this one cannot be declared in the class.
        return super().get_fields() | {"fields": serializers.ListField(child=_build_name_field(), max_length=100)}


class TableRequestSerializer(ReadSerializer):
    """A query, and the columns of the table of its matches."""

    unit = serializers.ChoiceField(["asset", "object"], default="asset", help_text="What a row is.")

    def get_fields(self) -> dict[str, serializers.Field]:
        names = serializers.ListField(
            child=_build_name_field(),
            max_length=MAX_COLUMNS,
            default=None,
            allow_null=True,
            help_text="The columns after `asset.id`. By default there is one for each field that has a value.",
        )
        return super().get_fields() | {"fields": names}


class ValueCountSerializer(serializers.Serializer):
    """A value, and the number of matches that have it."""

    value = ValueField()
    count = serializers.IntegerField()


class BinSerializer(serializers.Serializer):
    """A range that includes its start and excludes its end, and the number of matches with a value in it."""

    start = EdgeField()
    end = EdgeField()
    count = serializers.IntegerField()


class HistogramSerializer(serializers.Serializer):
    """The bins of a field's numbers or, if it has none, of its dates."""

    bins = BinSerializer(many=True)
    other_values = ValueCountSerializer(many=True, required=False, help_text="The values that no bin can hold.")
    missing = serializers.IntegerField(help_text="The number of matches without a value.")


class FacetSerializer(HistogramSerializer):
    """A field's most common `values` and the number of `distinct` ones or, for a continuous field, its `bins`."""

    values = ValueCountSerializer(many=True, required=False)
    distinct = serializers.IntegerField(required=False)
    bins = BinSerializer(many=True, required=False)


class HistogramRequestSerializer(CountRequestSerializer):
    """A query, and the field whose values are binned."""

    field = _build_name_field()
    bins = serializers.IntegerField(default=DEFAULT_BINS, min_value=1, max_value=1_000)


class BreakdownRequestSerializer(CountRequestSerializer):
    """A query, and the two fields that are counted against each other."""

    rows = _build_name_field()
    columns = _build_name_field()
    limit = serializers.IntegerField(
        default=20, min_value=1, max_value=200, help_text="The most values to list for each field."
    )


class BreakdownSerializer(serializers.Serializer):
    """The facets of two fields, and a table of the matches that are in both."""

    rows = FacetSerializer()
    columns = FacetSerializer()
    counts = serializers.ListField(
        child=serializers.ListField(child=serializers.IntegerField()), help_text="It is indexed by row and then column."
    )


class CompletionRequestSerializer(serializers.Serializer):
    """A query that is being typed."""

    query = QueryField(default="", max_length=MAX_QUERY_CHARACTERS)
    position = serializers.IntegerField(
        default=None, allow_null=True, min_value=0, help_text="The position of the caret. By default it is at the end."
    )
    limit = serializers.IntegerField(default=20, min_value=1, max_value=200)


class SuggestionSerializer(serializers.Serializer):
    """A field, a value or a function that could be typed next."""

    kind = serializers.CharField(help_text="One of `field`, `value` and `function`.")
    text = serializers.CharField(help_text="It is spelt as in a query.")
    count = serializers.IntegerField(allow_null=True, help_text="How often it occurs, if that is known.")
    types = serializers.ListField(child=serializers.CharField(), required=False, help_text="Only a field has types.")


class CompletionSerializer(serializers.Serializer):
    """Suggestions, each of which is meant to replace the query's text from `start` to `end`."""

    start = serializers.IntegerField()
    end = serializers.IntegerField()
    suggestions = SuggestionSerializer(many=True)
