"""The API's form of a change, and the requests that read the history and restore labels."""

from rest_framework import serializers

from curation.assets.models import Change
from curation.core.api import IdListField, QueryField


class HistoryFilterSerializer(serializers.Serializer):
    asset_id = serializers.CharField(required=False, help_text="List only this asset's changes, with their effects.")


class DifferenceSerializer(serializers.Serializer):
    path = serializers.ListField(
        child=serializers.CharField(allow_blank=True), help_text='For example ["metadata", "camera", "lens"].'
    )
    before = serializers.JSONField(required=False, help_text="It is absent if the value was added.")
    after = serializers.JSONField(required=False, help_text="It is absent if the value was removed.")


class MembershipChangeSerializer(serializers.Serializer):
    set = serializers.CharField(source="asset_set", allow_null=True, help_text="Null if the set is gone for good.")
    added = serializers.BooleanField(source="was_added", help_text="False if the asset was removed from the set.")


class EffectSerializer(serializers.Serializer):
    added = serializers.BooleanField(source="was_added", required=False, help_text="Whether it added the asset.")
    differences = DifferenceSerializer(many=True, required=False)
    sets = MembershipChangeSerializer(source="memberships", many=True, required=False)


class ChangeSerializer(serializers.ModelSerializer):
    assets = serializers.IntegerField(source="touched_count", help_text="How many assets it touched.")

    class Meta:
        model = Change
        fields = ["id", "at", "author", "action", "assets", "job", "undoes", "is_undone"]


class ChangeWithEffectSerializer(ChangeSerializer, EffectSerializer):
    """A change. It has `added`, `differences` and `sets` only in the history of one asset."""

    class Meta(ChangeSerializer.Meta):
        fields = [*ChangeSerializer.Meta.fields, "added", "differences", "sets"]


class RestoreLabelsSerializer(serializers.Serializer):
    version = serializers.CharField(help_text="For example train@v3.")
    query = QueryField(default="", help_text="Restore only the version's assets that match this today.")


class ChangedAssetsSerializer(serializers.Serializer):
    ids = IdListField(help_text="They may be in the trash by now.")
