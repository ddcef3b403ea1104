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


class TrashSerializer(serializers.Serializer):
    """What is in the trash, with the latest deletion first."""

    assets = serializers.IntegerField(help_text="`trashed-assets/` lists them.")
    sets = serializers.ListField(child=serializers.CharField(), help_text="Their ids.")
    label_sources = serializers.ListField(child=serializers.CharField())
    label_schemas = serializers.ListField(child=serializers.CharField())


class SchemaNameSerializer(serializers.Serializer):
    name = serializers.CharField()


class ForceSerializer(serializers.Serializer):
    force = serializers.BooleanField(default=False, help_text="Delete versions even if runs used them.")


class DeleteVersionSerializer(VersionReferenceSerializer, ForceSerializer):
    pass


class LabelSourceNameSerializer(serializers.Serializer):
    name = serializers.CharField(trim_whitespace=False)


class SourceUriSerializer(serializers.Serializer):
    source = serializers.CharField(trim_whitespace=False, help_text="The source's folder or prefix.")  # type: ignore[assignment]
