"""The API's requests and responses for deleting and restoring."""

from rest_framework import serializers

from curation.assets.models import Asset
from curation.sets.serializers import VersionReferenceSerializer
from scenebox.constants import MAX_IDS_PER_REQUEST


class RestoreAssetsSerializer(serializers.Serializer):
    # The ids are checked together afterwards; a field for each would take seconds on a long list.
    ids = serializers.ListField(max_length=MAX_IDS_PER_REQUEST)


class TrashedAssetSerializer(serializers.ModelSerializer):
    id = serializers.CharField()

    class Meta:
        model = Asset
        fields = ["id", "uri", "deleted_at"]


class ForceSerializer(serializers.Serializer):
    force = serializers.BooleanField(default=False, help_text="Delete versions even if runs used them.")


class DeleteVersionSerializer(VersionReferenceSerializer, ForceSerializer):
    pass


class LabelSourceNameSerializer(serializers.Serializer):
    name = serializers.CharField(trim_whitespace=False)


class SourceUriSerializer(serializers.Serializer):
    source = serializers.CharField(trim_whitespace=False, help_text="The source's folder or prefix.")  # type: ignore[assignment]
