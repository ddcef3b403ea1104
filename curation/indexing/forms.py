"""The forms of the Data page."""

from typing import Any

from django import forms

from curation.assets.serializers import NewSourceSerializer
from curation.core.forms import MAX_SAFE_INTEGER, ApiField, PageForm
from curation.indexing.serializers import (
    AddFilesSerializer,
    AnnotationImportSerializer,
    BrowseSerializer,
    FramesSerializer,
    IndexSerializer,
    LabelSourceKindSerializer,
    MetadataImportSerializer,
    ReadOptionsSerializer,
    SettlementSerializer,
)
from curation.storage import CREDENTIAL_FIELDS, LOCATION_HINT
from scenebox.constants import COLUMN_TYPES

INTERVALS = {0: "Only now", 15: "Every 15 minutes", 60: "Every hour", 1_440: "Every day"}
"""These are the choices for the minutes between runs."""
_QUOTES = "\"'“”"
_NO_FILE = "Choose a file that is not empty."


class LoginForm(PageForm):
    """Reads the fields of `indexing/_login_fields.html`, and gives those that are filled in as `login`."""

    endpoint = ApiField(NewSourceSerializer, "endpoint")
    public_endpoint = ApiField(NewSourceSerializer, "public_endpoint")
    region = ApiField(NewSourceSerializer, "region")
    key_id = ApiField(NewSourceSerializer, "key_id")
    secret = ApiField(NewSourceSerializer, "secret")

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        data["login"] = {name: data[name] for name in CREDENTIAL_FIELDS if data.get(name)}
        return data


class ReplaceLoginForm(LoginForm):
    """Reads a new login for a registered source."""

    source = ApiField(NewSourceSerializer, "uri")

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if not data["login"] and not self.errors:
            raise forms.ValidationError("Give an endpoint, keys, or both.")
        return data


class AddressForm(LoginForm):
    """Reads the address of a folder or bucket prefix, which may be empty, and its login if it needs one."""

    source = ApiField(IndexSerializer, "source", required=False)

    def clean_source(self) -> str:
        """Remove the spaces that pasting brings, and the quotes that file managers put around a copied path."""
        uri = (self.cleaned_data["source"] or "").strip()
        return uri[1:-1] if len(uri) > 1 and uri[0] in _QUOTES and uri[-1] in _QUOTES else uri


class BrowseForm(AddressForm):
    """Also reads which page of the folder is wanted, and whether the login and options of the page's form apply."""

    cursor = ApiField(BrowseSerializer, "cursor")
    from_form = forms.BooleanField(required=False)


class IncludeForm(PageForm):
    """Reads the other files to make assets of."""

    include = forms.CharField(label="Other files", required=False)

    def clean_include(self) -> list[str]:
        """Split the patterns at commas."""
        patterns = [pattern.strip() for pattern in self.cleaned_data["include"].split(",")]
        return ApiField(IndexSerializer, "include").clean(patterns)


class FolderForm(AddressForm, IncludeForm):
    """Reads a folder that must be given."""

    def clean_source(self) -> str:
        if uri := super().clean_source():
            return uri
        raise forms.ValidationError(LOCATION_HINT)


class ReadOptionsForm(PageForm):
    """Reads the fields of `indexing/_read_options.html`, and gives those that are filled in as `options`."""

    encoding = ApiField(ReadOptionsSerializer, "encoding")
    delimiter = ApiField(ReadOptionsSerializer, "delimiter")
    header_row = ApiField(ReadOptionsSerializer, "header_row")
    sheet = ApiField(ReadOptionsSerializer, "sheet")
    date_order = ApiField(ReadOptionsSerializer, "date_order", label="Dates")
    column_types = forms.CharField(required=False)
    box_format = ApiField(ReadOptionsSerializer, "box_format")
    box_units = ApiField(ReadOptionsSerializer, "box_units")
    mask_classes = forms.CharField(label="Classes in masks", required=False)

    def clean_column_types(self) -> dict[str, str] | None:
        entries = [entry.rpartition("=") for entry in self.cleaned_data["column_types"].split(",") if entry.strip()]
        types = {column.strip(): type_.strip().lower() for column, _, type_ in entries}
        if "" in types or not set(types.values()) <= set(COLUMN_TYPES):
            raise forms.ValidationError(f"Write them as speed=number, id=text. Types are {', '.join(COLUMN_TYPES)}.")
        return types or None

    def clean_mask_classes(self) -> dict[str, str] | None:
        entries = [entry.partition("=") for entry in self.cleaned_data["mask_classes"].split(",") if entry.strip()]
        classes = {value.strip(): name.strip() for value, _, name in entries}
        serializer = ReadOptionsSerializer(data={"mask_classes": classes})
        if not serializer.is_valid():
            raise forms.ValidationError("Write them as 1=road, 2=car or as #ff0000=road.")
        return serializer.validated_data["mask_classes"]

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        data["options"] = {name: value for name, value in data.items() if value and name in ReadOptionsForm.base_fields}
        return data


class IndexOptionsForm(IncludeForm, ReadOptionsForm):
    """Reads the fields of `indexing/_index_options.html` too."""

    set = ApiField(IndexSerializer, "set_id")
    path_pattern = ApiField(IndexSerializer, "path_pattern", label="Fields from the path")
    sensors = ApiField(IndexSerializer, "sensors", label="Drives from the path")

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if data.get("sensors"):
            data["options"]["sensors"] = data["sensors"]
        return data


class AddFilesForm(IndexOptionsForm):
    """Reads files from the user's machine. A script sends several as one, and lists them in `listing`."""

    file = forms.FileField(error_messages={"required": _NO_FILE, "empty": _NO_FILE})
    listing = forms.JSONField(label="Files", required=False)

    def clean_listing(self) -> list[dict[str, Any]] | None:
        return ApiField(AddFilesSerializer, "files").clean(self.cleaned_data["listing"])


class IndexForm(FolderForm, IndexOptionsForm):
    """Reads what to index, and how often."""

    like_job = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)
    """This run's patterns of files to include and of sensors, and its options for reading, are used again."""
    minutes = forms.TypedChoiceField(
        label="Repeat",
        choices=INTERVALS,
        coerce=int,
        required=False,
        initial=0,
        error_messages={"invalid_choice": "Choose how often to index."},
    )


class SettleForm(PageForm):
    """Reads which value wins a conflict."""

    keep = ApiField(SettlementSerializer, "keep")


class SettleAllForm(SettleForm):
    """Also reads the id of the newest conflict that the page knew of."""

    up_to = forms.IntegerField(min_value=1, max_value=MAX_SAFE_INTEGER)


class UploadForm(ReadOptionsForm):
    """Reads an uploaded file of annotations or metadata, and the options for importing it."""

    file = forms.FileField(error_messages={"required": _NO_FILE, "empty": _NO_FILE})
    holds = forms.ChoiceField(
        choices={"auto": "Automatic", "annotations": "Annotations", "metadata": "Metadata"},
        required=False,
        initial="auto",
    )
    format = ApiField(AnnotationImportSerializer, "format")
    label_source = forms.CharField(required=False, empty_value=None)
    kind = ApiField(AnnotationImportSerializer, "kind")
    key = ApiField(MetadataImportSerializer, "key", label="Column of names")


class ShownFrameForm(PageForm):
    """Reads the frame that the viewer shows."""

    frame = ApiField(FramesSerializer, "frame")


class FramesForm(ShownFrameForm):
    """Reads which frames to extract. Of `fps` and `frame`, only the one that was chosen is kept."""

    which = forms.ChoiceField(
        choices={"some": "Some a second", "all": "Every frame", "one": "One frame"}, required=False, initial="some"
    )
    fps = ApiField(FramesSerializer, "fps", label="Frames a second")
    format = ApiField(FramesSerializer, "format")
    set = ApiField(FramesSerializer, "set_id")
    topics = ApiField(FramesSerializer, "topics")
    offered_topics = forms.IntegerField(required=False)
    reference = ApiField(FramesSerializer, "reference")
    tolerance = ApiField(FramesSerializer, "tolerance")

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if data.get("offered_topics") and not data.get("topics"):
            raise forms.ValidationError("Choose at least one topic.")
        if data.get("offered_topics") == len(data.get("topics") or ()):
            data["topics"] = None  # Each of several logs may have only some of them.
        if data.get("which") == "one" and data.get("frame") is None:
            raise forms.ValidationError("Give the number of the frame.")
        unused = {"some": ["frame"], "all": ["fps", "frame"], "one": ["fps"]}.get(data.get("which", ""), [])
        return data | dict.fromkeys(unused)


class LabelSourceKindForm(PageForm):
    """Reads a label source, and the kind that it gets."""

    name = ApiField(LabelSourceKindSerializer, "name")
    kind = ApiField(LabelSourceKindSerializer, "kind")
