"""Writes a version in the formats that other tools read."""

from functools import partial

from curation.formats.writers import coco, tables, voc, yolo
from curation.formats.writers.base import Export, Format, Losses, Sample

__all__ = ["FORMATS", "Export", "Format", "Losses", "Sample"]

FORMATS = {
    "coco": Format(coco.write, "images", only_images=True),
    "voc": Format(voc.write, "JPEGImages", only_images=True, has_file_per_image=True),
    "yolo": Format(yolo.write, "images", only_images=True, has_file_per_image=True),
    "yolo-boxes": Format(partial(yolo.write, row_kind="box"), "images", only_images=True, has_file_per_image=True),
    "yolo-polygons": Format(
        partial(yolo.write, row_kind="polygon"), "images", only_images=True, has_file_per_image=True
    ),
    "csv": Format(tables.write_csv, "media"),
    "jsonl": Format(tables.write_json_lines, "media"),
    "parquet": Format(tables.write_parquet, "media"),
}
