"""The forms of the Data page."""

from typing import Any

from django import forms

from curation.assets.serializers import NewSourceSerializer
from curation.core.forms import MAX_SAFE_INTEGER, ApiField, PageForm
from curation.indexing.serializers import (
    AnnotationImportSerializer,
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


class FolderForm(LoginForm):
    """Reads the address of a folder or bucket prefix, its login if it needs one, and the other files to include."""

    source = ApiField(IndexSerializer, "source", required=False)
    include = forms.CharField(label="Other files", required=False)

    def clean_source(self) -> str:
        """Remove the spaces that pasting brings, and the quotes that file managers put around a copied path."""
        uri = (self.cleaned_data["source"] or "").strip()
        if len(uri) > 1 and uri[0] in _QUOTES and uri[-1] in _QUOTES:
            uri = uri[1:-1]
        if not uri:
            raise forms.ValidationError(LOCATION_HINT)
        return uri

    def clean_include(self) -> list[str]:
        """Split the patterns at commas."""
        patterns = [pattern.strip() for pattern in self.cleaned_data["include"].split(",")]
        return ApiField(IndexSerializer, "include").clean(patterns)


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


class IndexForm(FolderForm, ReadOptionsForm):
    """Reads what to index, and how often."""

    set = ApiField(IndexSerializer, "set_id")
    path_pattern = ApiField(IndexSerializer, "path_pattern", label="Fields from the path")
    like_job = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)
    """This run's patterns to include and options for reading are used again."""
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
        choices={"annotations": "Annotations", "metadata": "Metadata"}, required=False, initial="annotations"
    )
    format = ApiField(AnnotationImportSerializer, "format")
    label_source = forms.CharField(required=False, empty_value=None)
    kind = ApiField(AnnotationImportSerializer, "kind")
    key = ApiField(MetadataImportSerializer, "key", label="Column of names")


class LabelSourceKindForm(PageForm):
    """Reads a label source, and the kind that it gets."""

    name = ApiField(LabelSourceKindSerializer, "name")
    kind = ApiField(LabelSourceKindSerializer, "kind")
