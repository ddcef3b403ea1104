"""The requests and responses of the API for exports."""

from rest_framework import serializers

from curation.sets.serializers import exact_label_sources_field, label_sources_field
from scenebox.constants import EXPORT_FORMATS


class ExportSerializer(serializers.Serializer):
    set_id = serializers.CharField(help_text="A set, or a version as name@v1.")
    format = serializers.ChoiceField(EXPORT_FORMATS)
    media = serializers.BooleanField(default=False, help_text="Whether the original files are exported too.")
    label_sources = label_sources_field()
    exact_label_sources = exact_label_sources_field()


class ExportPartSerializer(serializers.Serializer):
    url = serializers.URLField(help_text="Where the ZIP archive can be downloaded for a while.")
    parts = serializers.IntegerField(help_text="How many archives the export has.")
