"""The API's schemas of sources, fields, assets and annotations. Other apps' schemas build on them."""

from typing import Any

from rest_framework import serializers

from curation.assets.models import Field, Source
from curation.formats.annotations import GEOMETRY_KEY_BY_TYPE
from curation.jobs.serializers import ProblemSerializer
from scenebox.constants import MAX_URLS_PER_REQUEST


def _build_numbers_field(length: int, **options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.FloatField(), min_length=length, max_length=length, **options)


class SourceSerializer(serializers.ModelSerializer):
    """A folder or bucket prefix that the project may read."""

    class Meta:
        model = Source
        fields = ["id", "uri", "endpoint", "public_endpoint", "region", "created_at"]


class NewSourceSerializer(serializers.Serializer):
    """The address of a source and, for a bucket, its login."""

    uri = serializers.CharField(trim_whitespace=False)
    endpoint = serializers.CharField(default="", allow_blank=True, help_text="Of a service other than the usual one.")
    public_endpoint = serializers.CharField(default="", allow_blank=True, help_text="The one that clients reach.")
    region = serializers.CharField(default="", allow_blank=True)
    key_id = serializers.CharField(default="", allow_blank=True)
    secret = serializers.CharField(default="", allow_blank=True, help_text="Stored encrypted, and never shown again.")


class FieldSerializer(serializers.Serializer):
    """A metadata field, annotation attribute or label source that is in use."""

    scope = serializers.ChoiceField(Field.Scope.values)
    path = serializers.CharField(help_text="The path is written as in a query.")
    count = serializers.IntegerField(help_text="The assets or, for an attribute, the annotations that have a value.")
    types = serializers.DictField(child=serializers.IntegerField(), help_text="The same count for each type.")


class MaskSerializer(serializers.Serializer):
    """A mask in COCO's run-length encoding."""

    size = serializers.ListField(
        child=serializers.IntegerField(), min_length=2, max_length=2, help_text="The height and the width."
    )
    counts = serializers.ListField(child=serializers.IntegerField())


class CuboidSerializer(serializers.Serializer):
    """A box in a point cloud, in the cloud's units."""

    center = _build_numbers_field(3)
    size = _build_numbers_field(3, help_text="The length, width and height.")
    rotation = _build_numbers_field(3, help_text="Radians about x, y and z.")


class ShapeSerializer(serializers.Serializer):
    """The geometry of an annotation."""

    bbox = _build_numbers_field(
        4, required=False, help_text="The x, y, width and height. Every two-dimensional shape has one."
    )
    polygons = serializers.ListField(child=serializers.ListField(child=_build_numbers_field(2)), required=False)
    mask = MaskSerializer(required=False)
    points = serializers.ListField(
        child=_build_numbers_field(2), required=False, help_text="The corners of a polyline."
    )
    keypoints = serializers.ListField(
        child=_build_numbers_field(3), required=False, help_text="Each is x, y and visibility."
    )
    cuboid = CuboidSerializer(required=False)


class AnnotationSerializer(ShapeSerializer):
    """One label on an asset. Two-dimensional geometry is in pixels of the upright image."""

    id = serializers.CharField()
    label = serializers.CharField()  # type: ignore[assignment]
    type = serializers.ChoiceField(list(GEOMETRY_KEY_BY_TYPE))
    source = serializers.CharField(help_text="The label source, such as `ground_truth`.")  # type: ignore[assignment]
    confidence = serializers.FloatField(allow_null=True)
    attributes = serializers.DictField(help_text="The user's own values.")
    label_index = serializers.IntegerField(required=False, help_text="In a version, the index in the class list.")


class AssetSerializer(serializers.Serializer):
    """An image, video, point cloud or log, with its metadata and annotations."""

    id = serializers.CharField()
    metadata = serializers.DictField(help_text="The user's own object, with SceneBox's fields under `asset`.")
    annotations = AnnotationSerializer(many=True)


class MetadataChangeSerializer(serializers.Serializer):
    """Top-level metadata keys to set and to remove."""

    values = serializers.DictField(default=dict)
    remove = serializers.ListField(child=serializers.CharField(allow_blank=True, trim_whitespace=False), default=list)


class ProblemsSerializer(serializers.Serializer):
    """The problems that did not stop a write."""

    problems = ProblemSerializer(many=True)


class UrlRequestSerializer(serializers.Serializer):
    """The assets whose originals are wanted."""

    ids = serializers.ListField(child=serializers.CharField(), max_length=MAX_URLS_PER_REQUEST)


class UrlsSerializer(serializers.Serializer):
    """Expiring URLs of originals, by asset id."""

    urls = serializers.DictField(child=serializers.URLField())
