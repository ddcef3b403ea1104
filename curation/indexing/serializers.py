"""The API's schemas for indexing, imports, frame extraction and schedules. The pages' forms share their rules."""

from rest_framework import serializers

from curation.assets.serializers import ProblemsSerializer
from curation.core.api import QueryField
from curation.indexing.models import Schedule
from scenebox.constants import GROUND_TRUTH, IMPORT_FORMATS, MAX_RECORDS_PER_REQUEST


class IndexSerializer(serializers.Serializer):
    """Names a folder or bucket prefix to index."""

    set_id = serializers.CharField(default=None, allow_null=True, help_text="Add the assets to this set.")
    path_pattern = serializers.CharField(
        default=None, allow_null=True, max_length=1_000, help_text="Take fields from paths, as `{camera}/*.jpg` does."
    )

    def get_fields(self) -> dict[str, serializers.Field]:
        # Every serializer has an attribute called `source`, so this field cannot be declared in the class.
        return super().get_fields() | {"source": serializers.CharField(trim_whitespace=False)}


class RecordsSerializer(serializers.Serializer):
    """Holds the assets to add or update."""

    records = serializers.ListField(
        max_length=MAX_RECORDS_PER_REQUEST,
        help_text="Each is an object with `uri`, and optionally `metadata`, `annotations` and `label_sources`.",
    )
    probe = serializers.BooleanField(default=True, help_text="Read each file now, in a job.")
    first_number = serializers.IntegerField(default=0, help_text="Error messages count the records from this number.")


class AddedSerializer(ProblemsSerializer):
    """Gives the asset id of each record, in the order of the records."""

    ids = serializers.ListField(child=serializers.CharField(allow_null=True))


class UploadSerializer(serializers.Serializer):
    """Identifies a file that has been uploaded."""

    upload = serializers.UUIDField()


class ImportSerializer(UploadSerializer):
    """Holds what all imports have in common."""

    dry_run = serializers.BooleanField(default=False, help_text="Report what would happen, and change nothing.")


class MetadataImportSerializer(ImportSerializer):
    """Says how to read an uploaded table. What is left out is detected."""

    key = serializers.CharField(default=None, allow_null=True, help_text="This column names the assets.")
    encoding = serializers.CharField(default=None, allow_null=True, max_length=40)


class AnnotationImportSerializer(ImportSerializer):
    """Says which format to read from an upload, and which label source gets the annotations."""

    format = serializers.ChoiceField(IMPORT_FORMATS, default="auto")
    label_source = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)


class FramesSerializer(serializers.Serializer):
    """Says which frames to extract from which videos."""

    query = QueryField(default="")
    fps = serializers.FloatField(default=1.0, allow_null=True, help_text="Null extracts every frame.")
    format = serializers.ChoiceField(["jpg", "png"], default="jpg")
    set_id = serializers.CharField(default=None, allow_null=True, help_text="Add the frames to this set.")


class ScheduleSerializer(serializers.ModelSerializer):
    """Describes a folder that is indexed at regular intervals."""

    folder = serializers.CharField(trim_whitespace=False)

    class Meta:
        model = Schedule
        fields = ["id", "folder", "minutes", "set_id", "path_pattern", "next_run_at", "last_job", "last_error"]
