"""The requests and responses of the streaming API."""

from typing import Any

from rest_framework import serializers

from curation.core.api import QueryField
from curation.jobs.serializers import JobSerializer
from curation.limits.quotas import MAX_QUOTA_BYTES
from curation.sets.serializers import exact_label_sources_field, label_sources_field
from scenebox.constants import COMPRESSIONS, DEFAULT_QUALITY, MAX_FILE_URLS_PER_REQUEST, MAX_QUALITY, MAX_RESIZED_SIDE
from scenebox.shards.resize import check_resize
from streaming.services import FORMATS
from streaming.usage import KINDS

_MAX_COLUMNS = 8


def _side_field(help_text: str) -> serializers.IntegerField:
    return serializers.IntegerField(
        min_value=1, max_value=MAX_RESIZED_SIDE, default=None, allow_null=True, help_text=help_text
    )


class StreamRequestSerializer(serializers.Serializer):
    set_id = serializers.CharField(default=None, allow_null=True, help_text="A set, or a version as name@v1.")
    query = QueryField(default=None, allow_null=True)
    label_sources = label_sources_field()
    exact_label_sources = exact_label_sources_field()
    compression = serializers.ChoiceField(COMPRESSIONS, default="auto")
    force_recreate = serializers.BooleanField(default=False)
    key_id = serializers.CharField(default=None, allow_null=True, help_text="To sign with; by default the newest.")
    formats = serializers.ListField(
        child=serializers.ChoiceField(FORMATS),
        default=list,
        max_length=len(FORMATS),
        help_text="The formats that the caller reads. Without any, it gets format 1 with a URL for every shard.",
    )
    selection = serializers.CharField(default="", allow_blank=True, help_text="From the manifest of an earlier filter.")
    filter = QueryField(default=None, allow_null=True, help_text="Keeps the samples whose frozen content matches.")
    columns = serializers.ListField(
        child=serializers.CharField(max_length=1_000),
        default=list,
        max_length=_MAX_COLUMNS,
        help_text="Metadata fields, or `label`, whose values the caller draws samples by.",
    )
    short_side = _side_field("Streams smaller copies of the images, whose shorter side has at most this many pixels.")
    long_side = _side_field("The same for the longer side, in place of `short_side`.")
    quality = serializers.IntegerField(
        min_value=1, max_value=MAX_QUALITY, default=DEFAULT_QUALITY, help_text="The JPEG quality of smaller copies."
    )

    def validate(self, body: dict[str, Any]) -> dict[str, Any]:
        return body | {"resize": check_resize(body["short_side"], body["long_side"], body["quality"])}


class StreamResponseSerializer(serializers.Serializer):
    version = serializers.CharField(allow_null=True, help_text="Null while `job` is a commit, whose result names it.")
    job = JobSerializer(allow_null=True)
    manifest = serializers.CharField(allow_null=True, help_text="A JWS, once there is no job to wait for.")
    warnings = serializers.ListField(child=serializers.CharField(), help_text="What the caller may not have meant.")


class FileNamesSerializer(serializers.Serializer):
    names = serializers.ListField(child=serializers.CharField(max_length=100), max_length=MAX_FILE_URLS_PER_REQUEST)


class FileUrlsSerializer(serializers.Serializer):
    urls = serializers.DictField(child=serializers.CharField(), help_text="By the files' names.")


class StorageSerializer(serializers.Serializer):
    def get_fields(self) -> dict[str, serializers.Field]:
        return {name: serializers.IntegerField(help_text=kind.description) for name, kind in KINDS.items()}


class QuotaSerializer(serializers.Serializer):
    bytes = serializers.IntegerField(
        min_value=0, max_value=MAX_QUOTA_BYTES, allow_null=True, help_text="Null if the project has no quota."
    )


class PublicKeySerializer(serializers.Serializer):
    public_key = serializers.CharField()
