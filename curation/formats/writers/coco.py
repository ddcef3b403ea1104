"""Writes COCO's JSON. A category's id is its position in the project's class list, counting from 1."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, Any

from curation.formats.shapes import get_area
from curation.formats.writers.base import Export, Sample, get_user_attributes
from scenebox import jsontext
from scenebox.geometry import Annotation

COCO_IMAGE_ID_OFFSET = 1_000_000_000
"""An export adds this to an asset's id, so that results on it cannot be taken for results on another file."""


def write(export: Export) -> None:
    """Write one file, or one for each split where several sets are exported."""
    categories = _build_categories(export)
    annotation_ids = itertools.count(1)
    files: dict[str, list[str | None] | None] = {"annotations.json": None}
    if export.has_set_per_split:
        files = {f"annotations/instances_{split}.json": [split] for split in export.splits}
    for name, splits in files.items():
        with export.create(name) as file:
            file.write(b'{"info":{},"licenses":[]')
            _write_list(file, "categories", categories)
            _write_list(file, "images", (_build_image(export, sample) for sample in export.samples(splits)))
            _write_list(file, "annotations", _build_annotations(export, export.samples(splits), annotation_ids))
            file.write(b"}\n")


def _build_categories(export: Export) -> list[dict[str, Any]]:
    """Return the categories. The pass that this takes also finds mixtures of shapes on which pycocotools fails."""
    keypoint_counts: dict[str, set[int]] = defaultdict(set)
    total = with_outlines = with_keypoints = 0
    for sample in export.samples():
        for annotation in sample.annotations:
            total += "bbox" in annotation
            with_outlines += "mask" in annotation or any(len(each) >= 3 for each in annotation.get("polygons", []))
            if "keypoints" in annotation:
                with_keypoints += 1
                keypoint_counts[annotation["label"]].add(len(annotation["keypoints"]))
    if 0 < with_outlines < total:
        export.report(
            f"Shapes are mixed: {total - with_outlines:,} of {total:,} have no polygon or mask. pycocotools reads "
            "their boxes, but annToMask fails on them."
        )
    if 0 < with_keypoints < total:
        export.report(
            f"Shapes are mixed: {total - with_keypoints:,} of {total:,} have no keypoints, so COCOeval cannot score "
            "keypoints on their classes."
        )
    return [
        {"id": number, "name": label, "supercategory": ""} | export.get_class_details(label, keypoint_counts[label])
        for number, label in enumerate(export.classes, 1)
    ]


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


def _build_annotations(export: Export, samples: Iterator[Sample], ids: Iterator[int]) -> Iterator[dict[str, Any]]:
    for sample in samples:
        for annotation in export.take_shapes(sample, "COCO"):
            attributes = get_user_attributes(annotation)
            record = {
                "id": next(ids),
                "image_id": _get_image_id(sample),
                "category_id": annotation["label_index"] + 1,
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
        if annotation["mask"]["size"] != [sample.facts["height"], sample.facts["width"]]:
            export.report_loss(sample, "A mask is not of its image's size, and pycocotools does not stretch it.")
        return annotation["mask"]
    outlines = annotation.get("polygons", [])
    if any(len(outline) < 3 for outline in outlines):
        export.report_loss(sample, "COCO cannot hold an outline of fewer than three points, which is left out.")
    return [[value for point in outline for value in point] for outline in outlines if len(outline) >= 3]
