"""Writes COCO's `annotations.json`. A category's id is its position in the project's class list, counting from 1."""

import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any

from curation.formats.shapes import get_area
from curation.formats.writers.base import Export, Sample, get_user_attributes
from scenebox import jsontext
from scenebox.geometry import Annotation

COCO_IMAGE_ID_OFFSET = 1_000_000_000
"""An export adds this to an asset's id, so that results on it cannot be taken for results on another file."""


def write(export: Export) -> None:
    ids = {label: number for number, label in enumerate(export.classes, 1)}
    with export.create("annotations.json") as file:
        file.write(b'{"info":{},"licenses":[]')
        _write_list(file, "categories", ({"id": id_, "name": name, "supercategory": ""} for name, id_ in ids.items()))
        _write_list(file, "images", (_build_image(export, sample) for sample in export.samples()))
        _write_list(file, "annotations", _build_annotations(export, ids))
        file.write(b"}\n")


def _write_list(file: IO[bytes], name: str, items: Iterable[Any]) -> None:
    """Write one key of the top-level object item by item, so that the list is never held in memory."""
    file.write(f',\n"{name}":['.encode())
    for number, item in enumerate(items):
        # pycocotools reads with the system's encoding, so only ASCII is safe.
        file.write((b",\n" if number else b"\n") + jsontext.dumps_ascii(item))
    file.write(b"\n]")


def _build_image(export: Export, sample: Sample) -> dict[str, Any]:
    image = {
        "id": _get_image_id(sample),
        "file_name": sample.file,
        "width": sample.facts["width"],
        "height": sample.facts["height"],
    }
    if not sample.labelled:
        export.report_loss(
            sample, 'COCO\'s readers take an unlabelled image for an empty one. It has "labelled": false.'
        )
        image["labelled"] = False
    if sample.split:
        image["split"] = sample.split
    return image


def _get_image_id(sample: Sample) -> int:
    return COCO_IMAGE_ID_OFFSET + int(sample.facts["id"])


def _build_annotations(export: Export, category_ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    ids = itertools.count(1)
    for sample in export.samples():
        for annotation in export.take_shapes(sample, "COCO"):
            attributes = get_user_attributes(annotation)
            record = {
                "id": next(ids),
                "image_id": _get_image_id(sample),
                "category_id": category_ids[annotation["label"]],
                "bbox": annotation["bbox"],
                "area": get_area(annotation),
                "iscrowd": int(attributes.pop("iscrowd", 0) in (1, "1")),
                "segmentation": _build_segmentation(export, sample, annotation),
            }
            if points := annotation.get("keypoints"):
                record["keypoints"] = [value for x, y, visibility in points for value in (x, y, int(visibility))]
                record["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
            if annotation["confidence"] is not None:
                record["score"] = annotation["confidence"]
            if attributes:
                record["attributes"] = attributes
            yield record


def _build_segmentation(export: Export, sample: Sample, annotation: Annotation) -> Any:
    if "points" in annotation:
        export.report_loss(sample, "COCO cannot hold a polyline, which is written as its box.")
    if "mask" in annotation:
        return annotation["mask"]
    outlines = annotation.get("polygons", [])
    if any(len(outline) < 3 for outline in outlines):
        export.report_loss(sample, "COCO cannot hold an outline of fewer than three points, which is left out.")
    return [[value for point in outline for value in point] for outline in outlines if len(outline) >= 3]
