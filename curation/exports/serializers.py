"""The requests and responses of the API for exports."""

from typing import Any

from rest_framework import serializers

from curation.sets.serializers import exact_label_sources_field, label_sources_field
from scenebox.constants import EXPORT_FORMATS


class ExportSerializer(serializers.Serializer):
    set_id = serializers.CharField(required=False, help_text="A set, or a version as name@v1.")
    splits = serializers.DictField(
        child=serializers.CharField(),
        required=False,
        help_text='In place of `set_id`, the set or version of each split, as in `{"train": "a", "val": "b@v2"}`.',
    )
    format = serializers.ChoiceField(EXPORT_FORMATS)
    media = serializers.BooleanField(default=False, help_text="Whether the original files are exported too.")
    label_sources = label_sources_field()
    exact_label_sources = exact_label_sources_field()
    skip_missing = serializers.BooleanField(
        default=False, help_text="Leave out the assets whose original is known to be missing, and report them."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("set_id" in attrs) == ("splits" in attrs):
            raise serializers.ValidationError("Give either set_id or splits.")
        return attrs


class ExportPartSerializer(serializers.Serializer):
    url = serializers.URLField(help_text="Where the ZIP archive can be downloaded for a while.")
    parts = serializers.IntegerField(help_text="How many archives the export has.")


class DeletedExportsSerializer(serializers.Serializer):
    deleted = serializers.IntegerField(help_text="The number of archives.")
