"""The API's requests and responses for comparing versions."""

from rest_framework import serializers

from curation.jobs.serializers import AfterJobSerializer


class PairSerializer(serializers.Serializer):
    old = serializers.CharField(help_text="A version, as name@v1.")
    new = serializers.CharField()


class ChangedIdsSerializer(serializers.Serializer):
    added = serializers.ListField(child=serializers.CharField())
    removed = serializers.ListField(child=serializers.CharField())
    relabelled = serializers.ListField(child=serializers.CharField())
    metadata_changed = serializers.ListField(child=serializers.CharField())
    media_changed = serializers.ListField(child=serializers.CharField())


class ClassCountChangeSerializer(serializers.Serializer):
    label = serializers.CharField()  # type: ignore[assignment]
    old = serializers.IntegerField()
    new = serializers.IntegerField()


class DiffSerializer(AfterJobSerializer):
    ids = ChangedIdsSerializer(required=False)
    classes = ClassCountChangeSerializer(many=True, required=False)
