"""The API's schemas of edits."""

from rest_framework import serializers

from curation.assets.serializers import AnnotationSerializer, ProblemsSerializer
from curation.core.api import QueryField
from curation.sets.serializers import MemberSelectionSerializer
from scenebox.constants import GROUND_TRUTH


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
    field = serializers.CharField(help_text="The path is written as in a query.")
    values = serializers.DictField(help_text="The new value of each asset, by its id.")


class ValuesWrittenSerializer(ProblemsSerializer):
    updated = serializers.IntegerField(help_text="The number of assets that changed.")


class TagsSerializer(MemberSelectionSerializer):
    """Tags, and either a query or the ids of assets."""

    tags = serializers.ListField(child=serializers.CharField(trim_whitespace=False))


class RenameLabelsSerializer(serializers.Serializer):
    names = serializers.DictField(
        child=serializers.CharField(trim_whitespace=False), help_text="The new name of each class, by its old one."
    )
    query = QueryField(default="", help_text="It chooses the assets.")
    label_source = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)
