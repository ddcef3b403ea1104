from curation.core.pages import ProjectRequest
from curation.sets.forms import chosen_label_sources
from scenebox.errors import InvalidInput

EXPORT_CHOICES = {
    "coco": "COCO",
    "yolo": "YOLO, as labelled",
    "yolo-boxes": "YOLO, boxes only",
    "yolo-polygons": "YOLO, polygons only",
    "voc": "Pascal VOC",
    "csv": "CSV",
    "jsonl": "JSON Lines",
    "parquet": "Parquet",
}


def export_options(request: ProjectRequest) -> tuple[str, bool, list[str]]:
    """The format, whether the originals come too, and the label sources."""
    if (format := request.text("format")) not in EXPORT_CHOICES:
        raise InvalidInput("Choose a format.")
    return format, "media" in request.data, chosen_label_sources(request)
