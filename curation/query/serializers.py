"""What the query calls take and give."""

from rest_framework import serializers

from curation.assets.serializers import AssetSerializer
from curation.core.api import QueryField
from curation.query.facets import DEFAULT_BINS
from curation.query.language.parser import MAX_QUERY_CHARACTERS


def _field_name() -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False)


def _optional_text(help_text: str) -> serializers.CharField:
    return serializers.CharField(default=None, allow_null=True, help_text=help_text)


class QuerySerializer(serializers.Serializer):
    query = QueryField(default="")


class CountRequestSerializer(QuerySerializer):
    unit = serializers.ChoiceField(["asset", "object"], default="asset", help_text="What is counted.")


class CountSerializer(serializers.Serializer):
    count = serializers.IntegerField()


class ObjectSearchSerializer(QuerySerializer):
    sort = _optional_text("A field; with '-' before it, descending.")
    limit = serializers.IntegerField(default=100, min_value=1, max_value=5_000)
    cursor = _optional_text("`next_cursor` or `previous_cursor` of another page.")
    offset = serializers.IntegerField(default=0, min_value=0, max_value=2**53, help_text="Matches to skip.")
    count = serializers.BooleanField(default=False, help_text="Also count all matches.")


class SearchSerializer(ObjectSearchSerializer):
    after = _optional_text("An asset's id. The page starts after it.")
    before = _optional_text("An asset's id. The page ends before it.")


class _PageSerializer(serializers.Serializer):
    next_cursor = serializers.CharField(allow_null=True)
    previous_cursor = serializers.CharField(allow_null=True)
    count = serializers.IntegerField(allow_null=True)


class SearchPageSerializer(_PageSerializer):
    results = AssetSerializer(many=True)


class ObjectSerializer(serializers.Serializer):
    asset_id = serializers.CharField()
    metadata = serializers.DictField()
    annotation = serializers.DictField()


class ObjectPageSerializer(_PageSerializer):
    results = ObjectSerializer(many=True)


class FacetRequestSerializer(CountRequestSerializer):
    limit = serializers.IntegerField(default=1_000, min_value=1, max_value=100_000, help_text="Values per field.")
    containing = QueryField(default="", max_length=1_000, help_text="List only the texts that hold this.")

    def get_fields(self) -> dict[str, serializers.Field]:
        # A serializer's own attribute is called `fields`, so this one cannot be declared in the class.
        return super().get_fields() | {"fields": serializers.ListField(child=_field_name(), max_length=100)}


class HistogramRequestSerializer(CountRequestSerializer):
    field = _field_name()
    bins = serializers.IntegerField(default=DEFAULT_BINS, min_value=1, max_value=1_000)


class BreakdownRequestSerializer(CountRequestSerializer):
    rows = _field_name()
    columns = _field_name()
    limit = serializers.IntegerField(default=20, min_value=1, max_value=200, help_text="Values per field.")


class CompletionRequestSerializer(serializers.Serializer):
    query = QueryField(default="", max_length=MAX_QUERY_CHARACTERS)
    position = serializers.IntegerField(default=None, allow_null=True, min_value=0, help_text="By default, the end.")
    limit = serializers.IntegerField(default=20, min_value=1, max_value=200)
