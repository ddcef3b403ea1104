"""Writes a version in the formats that other tools read."""

from functools import partial

from curation.formats.writers import coco, image_folder, image_rules, masks, tables, voc, yolo
from curation.formats.writers.base import Export, Format, Losses, Sample

__all__ = ["FORMATS", "Export", "Format", "Losses", "Sample"]

_yolo_format = partial(Format, media_folder="images", image_rules=image_rules.ULTRALYTICS, label_suffix=".txt")

FORMATS = {
    "coco": Format(coco.write, "images", image_rules.COCO),
    "voc": Format(voc.write, "JPEGImages", image_rules.VOC, label_suffix=".xml"),
    "yolo": _yolo_format(yolo.write),
    "yolo-boxes": _yolo_format(partial(yolo.write, row_kind="box")),
    "yolo-polygons": _yolo_format(partial(yolo.write, row_kind="polygon")),
    "yolo-poses": _yolo_format(partial(yolo.write, row_kind="pose")),
    "masks": Format(masks.write, "images", image_rules.ULTRALYTICS, label_suffix=".png"),
    "imagefolder": Format(image_folder.write, "", image_rules.DATASETS, choose_folders=image_folder.choose_folders),
    "csv": Format(tables.write_csv, "media"),
    "jsonl": Format(tables.write_json_lines, "media"),
    "parquet": Format(tables.write_parquet, "media"),
}
