"""The API's schemas for indexing, imports, frame extraction and schedules. The pages' forms share their rules."""

import re
from typing import Any

from rest_framework import serializers

from curation.assets.differences import ABSENT
from curation.assets.models import LabelSource
from curation.assets.serializers import ProblemsSerializer
from curation.core.api import QueryField
from curation.core.forms import MAX_SAFE_INTEGER
from curation.formats.annotations import clean_name
from curation.indexing.browsing import ENTRY_TYPES
from curation.indexing.conflicts import SIDES
from curation.indexing.models import Schedule
from scenebox.constants import (
    BOX_FORMATS,
    BOX_UNITS,
    COLUMN_TYPES,
    DATE_ORDERS,
    GROUND_TRUTH,
    IMPORT_FORMATS,
    MAX_ADDED_FILES,
    MAX_RECORDS_PER_REQUEST,
    MAX_UPLOAD_BYTES,
)


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise serializers.ValidationError(f"There is no encoding {name!r}. Try one such as cp1251 or gbk.") from None


class _DelimiterField(serializers.CharField):
    """Holds one character, or the name of one that is hard to type."""

    def to_internal_value(self, data: Any) -> str:
        text = super().to_internal_value(data)
        delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
        if len(delimiter) != 1 or delimiter.isalnum() or delimiter in '"\r\n':
            raise serializers.ValidationError("Give one character such as ; or else the word tab or space.")
        return delimiter


class ReadOptionsSerializer(serializers.Serializer):
    """Says how to read label and metadata files. What is left out is detected."""

    encoding = serializers.CharField(
        default=None,
        allow_null=True,
        max_length=40,
        validators=[_check_encoding],
        help_text="The encoding of text files that are not Unicode, such as `cp1251`.",
    )
    delimiter = _DelimiterField(
        default=None, allow_null=True, trim_whitespace=False, help_text="The character between cells, `tab` or `space`."
    )
    header_row = serializers.IntegerField(
        default=None, allow_null=True, min_value=1, max_value=10**6, help_text="The row of the columns' names, from 1."
    )
    sheet = serializers.CharField(default=None, allow_null=True, max_length=200, help_text="Read only this sheet.")
    date_order = serializers.ChoiceField(
        DATE_ORDERS, default=None, allow_null=True, help_text="The order of day, month and year in `01/02/2024`."
    )
    column_types = serializers.DictField(
        child=serializers.ChoiceField(COLUMN_TYPES),
        default=None,
        allow_null=True,
        help_text="The type of each named column. Cells that do not fit are reported, and get no value.",
    )
    box_format = serializers.ChoiceField(
        BOX_FORMATS, default=None, allow_null=True, help_text="What a box's numbers mean, where no names say it."
    )
    box_units = serializers.ChoiceField(
        BOX_UNITS, default=None, allow_null=True, help_text="Whether a table's boxes are in pixels or in fractions."
    )
    mask_classes = serializers.DictField(
        child=serializers.CharField(),
        default=None,
        allow_null=True,
        help_text="The class of each pixel value, or of each colour such as `#ff0000`, in masks.",
    )

    def validate_mask_classes(self, classes: dict[str, str] | None) -> dict[str, str] | None:
        if not all(re.fullmatch("[0-9]{1,9}|#[0-9a-fA-F]{6}", key) for key in classes or ()):
            raise serializers.ValidationError("The keys must be pixel values, or colours such as #ff0000.")
        return {
            str(int(key)) if key.isdigit() else key.lower(): clean_name(name, "class name")
            for key, name in (classes or {}).items()
        } or None

    def validate_column_types(self, types: dict[str, str] | None) -> dict[str, str] | None:
        return {clean_name(column, "column"): type_ for column, type_ in types.items()} if types else None


class SensorsSerializer(ReadOptionsSerializer):
    """Also says how plain folders form drives."""

    sensors = serializers.CharField(
        default=None,
        allow_null=True,
        max_length=1_000,
        help_text="Group plain folders into drives, as `{sequence}/{sensor}/{step}.*` does.",
    )


class IndexOptionsSerializer(SensorsSerializer):
    """Says what to make of the files that are indexed."""

    set_id = serializers.CharField(default=None, allow_null=True, help_text="Add the assets to this set.")
    path_pattern = serializers.CharField(
        default=None, allow_null=True, max_length=1_000, help_text="Take fields from paths, as `{camera}/*.jpg` does."
    )
    include = serializers.ListField(
        child=serializers.CharField(max_length=200),
        default=list,
        max_length=100,
        help_text="Other files that match one of these patterns, such as `*.npy`, become assets of the type `file`.",
    )


class IndexSerializer(IndexOptionsSerializer):
    """Names a folder or bucket prefix to index."""

    def get_fields(self) -> dict[str, serializers.Field]:
        # Every serializer has an attribute called `source`, so this field cannot be declared in the class.
        return super().get_fields() | {"source": serializers.CharField(trim_whitespace=False)}


class BrowseSerializer(serializers.Serializer):
    """Names a folder or bucket prefix to look into."""

    folder = serializers.CharField(trim_whitespace=False)
    cursor = serializers.CharField(
        default=None, allow_null=True, trim_whitespace=False, max_length=5_000, help_text="From the page before."
    )


class FolderEntrySerializer(serializers.Serializer):
    """A file or a folder."""

    name = serializers.CharField()
    uri = serializers.CharField()
    type = serializers.ChoiceField(ENTRY_TYPES, help_text="A file's type goes by its name.")
    bytes = serializers.IntegerField(allow_null=True)
    problem = serializers.CharField(allow_null=True, help_text="Why it cannot be used.")


class FolderPageSerializer(serializers.Serializer):
    """One page of what lies directly in a folder, without hidden files."""

    folder = serializers.CharField()
    entries = FolderEntrySerializer(many=True)
    cursor = serializers.CharField(allow_null=True, help_text="This asks for the next page. The last has none.")


class SurveyRequestSerializer(serializers.Serializer):
    folder = serializers.CharField(trim_whitespace=False)
    include = serializers.ListField(child=serializers.CharField(max_length=200), max_length=100, default=list)


class FileCountSerializer(serializers.Serializer):
    folder = serializers.CharField(allow_blank=True)
    suffix = serializers.CharField(allow_blank=True)
    outcome = serializers.CharField(help_text='"asset", "read" or "skipped".')
    reason = serializers.CharField(allow_blank=True)
    count = serializers.IntegerField()


class SurveySerializer(serializers.Serializer):
    folder = serializers.CharField()
    files = FileCountSerializer(many=True, help_text="What would become of them, as far as their names tell.")
    types = serializers.DictField(child=serializers.IntegerField(), help_text="The assets that they would make.")
    examples = serializers.ListField(child=serializers.CharField())
    is_complete = serializers.BooleanField(help_text="False if only the first files were looked at.")


class SuffixesSerializer(serializers.Serializer):
    """The suffixes of the files that may hold labels or metadata, including those of added readers."""

    suffixes = serializers.ListField(child=serializers.CharField())


class ConflictSerializer(serializers.Serializer):
    """Describes a value that both a person and a source's file have changed."""

    id = serializers.IntegerField(source="row.pk", help_text="It changes whenever one of the two values does.")
    asset_id = serializers.CharField(source="row.asset_id")
    uri = serializers.CharField(source="row.asset.uri")
    path = serializers.ListField(source="difference.path", child=serializers.CharField())
    subject = serializers.CharField(help_text="The path in words.")
    mine = serializers.JSONField(required=False, help_text="The asset's value. It is left out if it was deleted.")
    file = serializers.JSONField(source="theirs", required=False, help_text="It is left out if the file removed it.")
    job_id = serializers.IntegerField(source="row.job_id", allow_null=True, help_text="The index job that found it.")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        return {name: value for name, value in super().to_representation(instance).items() if value is not ABSENT}


class SettlementSerializer(serializers.Serializer):
    """Says which conflicts to settle, and which value wins."""

    keep = serializers.ChoiceField(list(SIDES))
    ids = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=MAX_SAFE_INTEGER),
        default=None,
        allow_null=True,
        help_text="Null settles all the conflicts that exist now.",
    )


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


class SentFileSerializer(serializers.Serializer):
    """One of the files that follow one another in an upload."""

    path = serializers.CharField(trim_whitespace=False, max_length=4_096, help_text="With slashes between folders.")
    bytes = serializers.IntegerField(min_value=0, max_value=MAX_UPLOAD_BYTES)


class AddFilesSerializer(UploadSerializer, IndexOptionsSerializer):
    """Names an upload whose files are kept in the store and indexed. ZIP archives outside folders are unpacked."""

    files = serializers.ListField(
        child=SentFileSerializer(),
        default=None,
        allow_null=True,
        min_length=1,
        max_length=MAX_ADDED_FILES,
        help_text="If the upload holds several files one after another, these are they, in that order.",
    )


class ImportSerializer(UploadSerializer, ReadOptionsSerializer):
    """Holds what all imports have in common."""

    dry_run = serializers.BooleanField(default=False, help_text="Report what would happen, and change nothing.")


class MetadataImportSerializer(ImportSerializer):
    """Says how to read an uploaded table. What is left out is detected."""

    key = serializers.CharField(default=None, allow_null=True, help_text="This column names the assets.")


class AnnotationImportSerializer(ImportSerializer):
    """Says which format to read from an upload, and which label source gets the annotations."""

    format = serializers.ChoiceField(IMPORT_FORMATS, default="auto")
    label_source = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)
    kind = serializers.ChoiceField(
        LabelSource.Kind.values,
        default=None,
        allow_null=True,
        help_text="A source of the other kind is refused. Without it, a new source holds labels.",
    )
    classes = serializers.DictField(
        child=serializers.CharField(), default=None, allow_null=True, help_text="The name of each numbered class."
    )

    def validate_classes(self, classes: dict[str, str] | None) -> dict[str, str] | None:
        if not all(re.fullmatch("[0-9]{1,18}", number) for number in classes or ()):
            raise serializers.ValidationError("The keys must be the numbers of the classes.")
        return classes and {str(int(number)): clean_name(name, "class name") for number, name in classes.items()}


class PredictionsSerializer(serializers.Serializer):
    """Holds one model's annotations for some assets."""

    label_source = serializers.CharField(trim_whitespace=False)
    predictions = serializers.DictField(
        child=serializers.JSONField(allow_null=True),
        help_text="A list of annotations for each asset id. An empty list says that the model found nothing.",
    )
    run = serializers.CharField(default=None, allow_null=True, max_length=200, help_text="The name of the run.")

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        # The annotations are checked when they are parsed. Passing them through `JSONField` too would double the time.
        predictions = data.get("predictions") if isinstance(data, dict) else None
        if not isinstance(predictions, dict):
            return super().to_internal_value(data)
        if len(predictions) > MAX_RECORDS_PER_REQUEST:
            raise serializers.ValidationError({"predictions": [f"Send at most {MAX_RECORDS_PER_REQUEST:,} assets."]})
        return super().to_internal_value(data | {"predictions": {}}) | {"predictions": predictions}


class AddedPredictionsSerializer(ProblemsSerializer):
    """Counts the assets whose predictions changed, those whose did not, and the annotations that were written."""

    updated = serializers.IntegerField()
    unchanged = serializers.IntegerField()
    annotations = serializers.IntegerField()


class LabelSourceKindSerializer(serializers.Serializer):
    """A label source and its kind."""

    name = serializers.CharField(trim_whitespace=False)
    kind = serializers.ChoiceField(LabelSource.Kind.values)


class LabelSourceSerializer(LabelSourceKindSerializer):
    """A label source that is in use."""

    assets = serializers.IntegerField(help_text="The assets that it has looked at, also where it found nothing.")
    annotations = serializers.IntegerField()
    run = serializers.CharField(allow_null=True, help_text="The run that last added predictions.")
    round = serializers.IntegerField(allow_null=True, help_text="The labeling round whose results it holds.")


class LabelSourcesSerializer(serializers.Serializer):
    """All label sources that are in use, with `ground_truth` first."""

    results = LabelSourceSerializer(many=True)


class FramesSerializer(serializers.Serializer):
    """Says which frames to extract from which videos and robot logs."""

    query = QueryField(default="")
    fps = serializers.FloatField(default=1.0, allow_null=True, help_text="Null extracts every frame.")
    format = serializers.ChoiceField(["jpg", "png"], default="jpg")
    set_id = serializers.CharField(default=None, allow_null=True, help_text="Add the frames to this set.")
    frame = serializers.IntegerField(
        default=None, allow_null=True, min_value=0, max_value=2**31, help_text="Extract only this frame, from 0."
    )
    topics = serializers.ListField(
        child=serializers.CharField(max_length=1_000, trim_whitespace=False),
        default=None,
        allow_null=True,
        allow_empty=False,
        max_length=1_000,
        help_text="The logs' topics to extract. Null takes all images and point clouds.",
    )
    reference = serializers.CharField(
        default=None,
        allow_null=True,
        max_length=1_000,
        trim_whitespace=False,
        help_text="The topic whose messages give the frames' times.",
    )
    tolerance = serializers.FloatField(
        default=None, allow_null=True, help_text="The most seconds between a frame's time and another topic's message."
    )


class ScheduleSerializer(serializers.ModelSerializer, SensorsSerializer):
    """Describes a folder that is indexed at regular intervals."""

    folder = serializers.CharField(trim_whitespace=False)

    class Meta:
        model = Schedule
        fields = [
            "id",
            "folder",
            "minutes",
            "set_id",
            "path_pattern",
            "include",
            *SensorsSerializer().fields,
            "next_run_at",
            "last_job",
            "last_error",
        ]

    def to_representation(self, instance: Schedule) -> dict[str, Any]:
        return super().to_representation(instance) | instance.options
