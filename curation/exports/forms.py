"""The form of the export dialog."""

from typing import Any

from django import forms

from curation.core.forms import ApiField, PageForm
from curation.exports.serializers import ExportSerializer
from curation.sets.forms import LabelSourcesForm

FORMAT_TITLES = {
    "coco": "COCO",
    "yolo": "YOLO, as labelled",
    "yolo-boxes": "YOLO, boxes only",
    "yolo-polygons": "YOLO, polygons only",
    "yolo-poses": "YOLO, poses only",
    "masks": "PNG masks",
    "imagefolder": "Hugging Face image folder",
    "voc": "Pascal VOC",
    "csv": "CSV",
    "jsonl": "JSON Lines",
    "parquet": "Parquet",
}


class ExportForm(LabelSourcesForm):
    """Reads the format, the label sources, and what becomes of the original files."""

    format = ApiField(ExportSerializer, "format")
    media = ApiField(ExportSerializer, "media")  # type: ignore[assignment]
    skip_missing = ApiField(ExportSerializer, "skip_missing")


class SplitsForm(PageForm):
    """Reads the rows that each name a split and its set. `splits` is None unless they are to be used."""

    together = forms.BooleanField(required=False)
    split_name = forms.Field(required=False, widget=forms.MultipleHiddenInput)
    split_set = forms.Field(required=False, widget=forms.MultipleHiddenInput)

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        rows = zip(data["split_name"] or [], data["split_set"] or [], strict=False)
        return {"splits": [(name.strip(), set_id) for name, set_id in rows if set_id] if data["together"] else None}
