"""Reads the parts that several forms share."""

from curation.browse.pages import Visit
from curation.editing.edits import Edit, field_edit, own_field_keys
from curation.editing.typed_values import typed_value
from curation.query.names import Catalogue
from curation.query.tree import Path
from scenebox.constants import GROUND_TRUTH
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


def field_edit_of(visit: Visit) -> Edit:
    name = visit.text("field")
    if "remove" in visit.given:
        return field_edit(name, None, remove=True)
    known = Catalogue(visit.project).field(Path(own_field_keys(name), 0), in_object=False)
    types = known.types | ({"list"} if known.list_depth else set())
    return field_edit(name, typed_value(visit.text("value"), visit.text("kind"), types))


def chosen_label_sources(visit: Visit) -> list[str]:
    """A project without labels offers none, and takes the default."""
    if "offers_label_sources" not in visit.given:
        return [GROUND_TRUTH]
    return visit.given.getlist("label_source")


def export_options(visit: Visit) -> tuple[str, bool, list[str]]:
    """The format, whether the originals come too, and the label sources."""
    if (format := visit.text("format")) not in EXPORT_CHOICES:
        raise InvalidInput("Choose a format.")
    return format, "media" in visit.given, chosen_label_sources(visit)
