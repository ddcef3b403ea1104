"""The schemas of the API's answers about drives."""

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from curation.assets.serializers import AssetSerializer


@extend_schema_field({"type": "integer", "format": "int64"})
class LongIntegerField(serializers.IntegerField):
    """Describes a whole number that a double may not hold exactly."""


class SequenceSerializer(serializers.Serializer):
    """A sequence, as far as its assets match the query."""

    name = serializers.CharField()
    sensors = serializers.ListField(child=serializers.CharField())
    frames = serializers.IntegerField()
    assets = serializers.IntegerField(help_text="These include the assets between frames, which have no step.")
    first_step = LongIntegerField(allow_null=True)
    last_step = LongIntegerField(allow_null=True)
    first_time = LongIntegerField(allow_null=True, help_text="The least `asset.timestamp`, in nanoseconds.")
    last_time = LongIntegerField(allow_null=True, help_text="The greatest `asset.timestamp`, in nanoseconds.")


class SequenceListSerializer(serializers.Serializer):
    sequences = SequenceSerializer(many=True)


class DriveFrameSerializer(serializers.Serializer):
    assets = serializers.DictField(child=AssetSerializer(), help_text="The frame's assets, by their sensors.")
