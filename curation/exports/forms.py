"""The form of the export dialog."""

from curation.core.forms import ApiField
from curation.exports.serializers import ExportSerializer
from curation.sets.forms import LabelSourcesForm

FORMAT_TITLES = {
    "coco": "COCO",
    "yolo": "YOLO, as labelled",
    "yolo-boxes": "YOLO, boxes only",
    "yolo-polygons": "YOLO, polygons only",
    "voc": "Pascal VOC",
    "csv": "CSV",
    "jsonl": "JSON Lines",
    "parquet": "Parquet",
}


class ExportForm(LabelSourcesForm):
    """Reads the format, whether the original files come too, and the label sources."""

    format = ApiField(ExportSerializer, "format")
    media = ApiField(ExportSerializer, "media")  # type: ignore[assignment]
