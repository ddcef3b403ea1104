"""The API's requests and responses for duplicates and embeddings. The pages' forms share their rules."""

import base64
from typing import Any

import numpy as np
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from curation.core.api import IdListField, QueryField
from curation.enrichment.models import Space
from curation.enrichment.similarity import MAX_RESULTS
from curation.jobs.serializers import AfterJobSerializer
from scenebox.constants import MAX_DIMENSIONS, MAX_IDS_PER_REQUEST
from scenebox.errors import InvalidInput

_VECTOR_SCHEMA = {"type": "array", "items": {"type": "number"}}


@extend_schema_field(_VECTOR_SCHEMA)
class VectorField(serializers.ListField):
    """Holds one vector, whose numbers `parse_vectors` checks."""


@extend_schema_field({"oneOf": [{"type": "array", "items": _VECTOR_SCHEMA}, {"type": "string", "format": "byte"}]})
class VectorsField(serializers.JSONField):
    """Holds many vectors, in either of the forms that `parse_vectors` reads."""


@extend_schema_field({"type": "string", "format": "byte"})
class ImageFileField(serializers.Field):
    """Holds a file in base64."""

    def to_internal_value(self, data: Any) -> bytes:
        try:
            return base64.b64decode(data, validate=True)
        except (TypeError, ValueError):
            raise serializers.ValidationError("Give the file's bytes in base64.") from None


def parse_vectors(value: Any, count: int) -> np.ndarray:
    """Return `count` vectors as rows, from lists of numbers or from little-endian float32 in base64."""
    try:
        if isinstance(value, str):
            return np.frombuffer(base64.b64decode(value, validate=True), "<f4").reshape(count, -1)
        rows = np.array(value)
        if rows.ndim == 2 and len(rows) == count and rows.dtype.kind in "if":
            return rows
    except ValueError:
        pass
    noun = "vectors" if count > 1 else "vector"
    raise InvalidInput(f"Give {count:,} {noun} of numbers, all of one length.")


class ScopeSerializer(serializers.Serializer):
    query = QueryField(default="")


class EnrichSerializer(ScopeSerializer):
    enrichers = serializers.ListField(child=serializers.CharField(), default=list, max_length=50)
    force = serializers.BooleanField(default=False, help_text="Also redo the images that are done.")


class GroupsSerializer(serializers.Serializer):
    groups = serializers.ListField(child=serializers.ListField(child=serializers.CharField()))


class KeepBestSerializer(ScopeSerializer):
    name = serializers.CharField(help_text="This names the new set.")
    keep = IdListField(
        default=list, max_length=MAX_IDS_PER_REQUEST, help_text="A group keeps these ids instead of its best."
    )


class SpaceSerializer(serializers.ModelSerializer):
    class Meta:
        model = Space
        fields = ["name", "model", "revision", "takes_text", "dimensions", "count", "unit"]


class UnitSerializer(serializers.Serializer):
    unit = serializers.ChoiceField(
        Space.UNITS, default="asset", help_text="With `object`, each id is `ASSET_ID:ANNOTATION_ID`."
    )


class VectorsSerializer(UnitSerializer):
    name = serializers.CharField()
    ids = IdListField(min_length=1, max_length=MAX_IDS_PER_REQUEST)
    vectors = VectorsField(help_text="Give a list for each id, or all numbers as little-endian float32 in base64.")


class WrittenSerializer(serializers.Serializer):
    written = serializers.IntegerField(help_text="This many vectors were new or different.")


class ComputeSerializer(ScopeSerializer, UnitSerializer):
    model = serializers.CharField(help_text="Give owner/name on the Hugging Face hub, or a folder on the workers.")
    name = serializers.CharField(default=None, allow_null=True, help_text="The default is the last part of `model`.")


class InSpaceSerializer(ScopeSerializer, UnitSerializer):
    embeddings = serializers.CharField(default=None, allow_null=True, help_text="Name them if there are several.")


class SimilarSerializer(InSpaceSerializer):
    asset_id = serializers.CharField(default=None, allow_null=True)
    annotation_id = serializers.CharField(default=None, allow_null=True, help_text="It names an object of `asset_id`.")
    text = serializers.CharField(default=None, allow_null=True)
    vector = VectorField(default=None, allow_null=True, max_length=MAX_DIMENSIONS)
    image = ImageFileField(default=None, allow_null=True, help_text="Give the bytes of an image's file, in base64.")
    limit = serializers.IntegerField(default=50, min_value=1, max_value=MAX_RESULTS)


class RankingSerializer(AfterJobSerializer):
    ids = serializers.ListField(child=serializers.CharField(), required=False)
    scores = serializers.ListField(child=serializers.FloatField(), required=False)
    without_vector = serializers.IntegerField(required=False, help_text="This many matches could not be ranked.")


class MapSerializer(AfterJobSerializer):
    ids = serializers.ListField(child=serializers.CharField(), required=False)
    places = serializers.ListField(
        child=serializers.ListField(child=serializers.FloatField(), min_length=2, max_length=2),
        required=False,
        help_text="Each id has an x and a y from 0 to 1.",
    )


class DiverseSerializer(InSpaceSerializer):
    unit = None  # type: ignore[assignment]
    name = serializers.CharField(help_text="This names the new set.")
    count = serializers.IntegerField()
