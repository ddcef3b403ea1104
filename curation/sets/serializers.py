"""The API's requests and responses for sets and versions."""

from rest_framework import serializers

from curation.core.api import QueryField
from curation.sets.models import AssetSet, Version
from scenebox.constants import GROUND_TRUTH, MAX_IDS_PER_REQUEST


def label_sources_field() -> serializers.ListField:
    name = serializers.CharField(trim_whitespace=False)
    return serializers.ListField(child=name, default=[GROUND_TRUTH], max_length=100)


def exact_label_sources_field() -> serializers.BooleanField:
    help_text = 'Refuse a version that holds other label sources. Otherwise `["ground_truth"]` accepts any version.'
    return serializers.BooleanField(default=False, help_text=help_text)


class SetSerializer(serializers.ModelSerializer):
    id = serializers.CharField(source="slug")

    class Meta:
        model = AssetSet
        fields = ["id", "name", "live", "locked", "query", "created_at"]


class VersionSerializer(serializers.ModelSerializer):
    id = serializers.CharField(source="__str__")
    asset_count = serializers.IntegerField(source="snapshot.asset_count")

    author = serializers.CharField(source="created_by.username", allow_null=True)

    class Meta:
        model = Version
        fields = ["id", "number", "asset_count", "label_sources", "query", "message", "author", "created_at"]


class MemberSelectionSerializer(serializers.Serializer):
    query = QueryField(default=None, allow_null=True)
    # The ids are checked together afterwards; a field for each would take seconds on a long list.
    ids = serializers.ListField(default=None, allow_null=True, max_length=MAX_IDS_PER_REQUEST)


class NewSetSerializer(MemberSelectionSerializer):
    name = serializers.CharField()
    live = serializers.BooleanField(default=False)


class SetChangeSerializer(serializers.Serializer):
    name = serializers.CharField(required=False, help_text="The id stays.")
    query = QueryField(required=False, help_text="Only a live set has one.")
    locked = serializers.BooleanField(required=False)


class MembersChangedSerializer(serializers.Serializer):
    changed = serializers.IntegerField()


class CommitSerializer(serializers.Serializer):
    message = serializers.CharField(default="", allow_blank=True, max_length=10_000)
    label_sources = label_sources_field()


class MemberPageRequestSerializer(serializers.Serializer):
    limit = serializers.IntegerField(default=10_000, min_value=1, max_value=100_000)
    cursor = serializers.CharField(default=None)


class MemberPageSerializer(serializers.Serializer):
    results = serializers.ListField(child=serializers.CharField())
    next_cursor = serializers.CharField(allow_null=True)


class VersionReferenceSerializer(serializers.Serializer):
    version = serializers.CharField(help_text="As name@v1.")
