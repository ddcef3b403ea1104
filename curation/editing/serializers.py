"""The API's schemas of edits."""

from rest_framework import serializers

from curation.assets.serializers import AnnotationSerializer, ProblemsSerializer
from curation.core.api import IdListField, QueryField
from curation.sets.serializers import MemberSelectionSerializer
from scenebox.constants import GROUND_TRUTH, MAX_IDS_PER_REQUEST


class NewAnnotationSerializer(serializers.Serializer):
    annotation = serializers.DictField(help_text="It is written as in a record of `assets/`. Only `label` is needed.")


class AnnotationChangeSerializer(serializers.Serializer):
    changes = serializers.DictField(
        help_text="The parts to change. `attributes` merges by key, and null removes an attribute or a shape."
    )


class WrittenAnnotationSerializer(ProblemsSerializer):
    """An annotation as it is now stored, and what is odd about it."""

    annotation = AnnotationSerializer()


class ValuesSerializer(serializers.Serializer):
    field = serializers.CharField(
        allow_null=True, help_text="The path is written as in a query. With null, each value is an object of fields."
    )
    values = serializers.DictField(help_text="The new value of each asset, by its id.")


class ValuesWrittenSerializer(ProblemsSerializer):
    updated = serializers.IntegerField(help_text="The number of assets that changed.")


class TagsSerializer(MemberSelectionSerializer):
    """Tags, and either a query or the ids of assets."""

    tags = serializers.ListField(child=serializers.CharField(trim_whitespace=False))


class AssetFieldSerializer(MemberSelectionSerializer):
    """A field, and either a query or the ids of assets."""

    field = serializers.CharField(help_text="The path is written as in a query.")


class AssetFieldValueSerializer(AssetFieldSerializer):
    value = serializers.JSONField(allow_null=True)


class ObjectsSerializer(serializers.Serializer):
    """Names objects, by either a query or their ids."""

    query = QueryField(default=None, allow_null=True, help_text="Its matching objects, as `search-objects/` has them.")
    ids = IdListField(
        default=None, allow_null=True, max_length=MAX_IDS_PER_REQUEST, help_text="Each is `ASSET_ID:ANNOTATION_ID`."
    )
    exclude = IdListField(default=list, max_length=MAX_IDS_PER_REQUEST, help_text="These objects are left as they are.")


class RelabelObjectsSerializer(ObjectsSerializer):
    label = serializers.CharField()  # type: ignore[assignment]


class TagObjectsSerializer(ObjectsSerializer):
    tags = serializers.ListField(child=serializers.CharField(trim_whitespace=False))


class ObjectAttributeSerializer(ObjectsSerializer):
    attribute = serializers.CharField(help_text="It is written as inside `object(…)`.")
    value = serializers.JSONField(allow_null=True, help_text="Null removes the attribute.")


class RenameLabelsSerializer(serializers.Serializer):
    names = serializers.DictField(
        child=serializers.CharField(trim_whitespace=False), help_text="The new name of each class, by its old one."
    )
    query = QueryField(default="", help_text="It chooses the assets.")
    label_source = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)
