"""The requests and responses of the streaming API."""

from rest_framework import serializers

from curation.core.api import QueryField
from curation.jobs.serializers import JobSerializer
from curation.sets.serializers import exact_label_sources_field, label_sources_field
from scenebox.constants import COMPRESSIONS


class StreamRequestSerializer(serializers.Serializer):
    set_id = serializers.CharField(default=None, allow_null=True, help_text="A set, or a version as name@v1.")
    query = QueryField(default=None, allow_null=True)
    label_sources = label_sources_field()
    exact_label_sources = exact_label_sources_field()
    compression = serializers.ChoiceField(COMPRESSIONS, default="auto")
    force_recreate = serializers.BooleanField(default=False)
    key_id = serializers.CharField(default=None, allow_null=True, help_text="To sign with; by default the newest.")


class StreamResponseSerializer(serializers.Serializer):
    version = serializers.CharField(allow_null=True, help_text="Null while `job` is a commit, whose result names it.")
    job = JobSerializer(allow_null=True)
    manifest = serializers.CharField(allow_null=True, help_text="A JWS, once there is no job to wait for.")
    warnings = serializers.ListField(child=serializers.CharField(), help_text="What the caller may not have meant.")


class PublicKeySerializer(serializers.Serializer):
    public_key = serializers.CharField()
