"""One `annotations.json`. A category's id is its place in the project's class list, counting from 1."""

import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any

from curation.formats.writers.base import Export, Sample, user_attributes
from scenebox import jsontext
from scenebox.geometry import Annotation

COCO_IMAGE_ID_OFFSET = 1_000_000_000
"""An export adds this to an asset's id, so that results on it cannot be taken for results on another file."""


def write(export: Export) -> None:
    ids = {label: number for number, label in enumerate(export.classes, 1)}
    with export.create("annotations.json") as file:
        file.write(b'{"info":{},"licenses":[]')
        _write_list(file, "categories", ({"id": id_, "name": name, "supercategory": ""} for name, id_ in ids.items()))
        _write_list(file, "images", (_image(export, sample) for sample in export.samples()))
        _write_list(file, "annotations", _records(export, ids))
        file.write(b"}\n")


def _write_list(file: IO[bytes], name: str, items: Iterable[Any]) -> None:
    file.write(f',\n"{name}":['.encode())
    for number, item in enumerate(items):
        # pycocotools reads with the system's encoding, so only ASCII is safe.
        file.write((b",\n" if number else b"\n") + jsontext.dumps_ascii(item))
    file.write(b"\n]")


def _image(export: Export, sample: Sample) -> dict[str, Any]:
    image = {"id": _image_id(sample), "file_name": sample.file, **{n: sample.facts[n] for n in ("width", "height")}}
    if not sample.labelled:
        export.lose(sample, 'COCO\'s readers take an unlabelled image for an empty one. It has "labelled": false.')
        image["labelled"] = False
    return image | ({"split": sample.split} if sample.split else {})


def _image_id(sample: Sample) -> int:
    return COCO_IMAGE_ID_OFFSET + int(sample.facts["id"])


def _records(export: Export, category_ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    ids = itertools.count(1)
    for sample in export.samples():
        for annotation in export.shapes(sample, "COCO"):
            attributes = user_attributes(annotation)
            record = {
                "id": next(ids),
                "image_id": _image_id(sample),
                "category_id": category_ids[annotation["label"]],
                "bbox": annotation["bbox"],
                "area": _area(annotation),
                "iscrowd": int(attributes.pop("iscrowd", 0) in (1, "1")),
                "segmentation": _segmentation(export, sample, annotation),
            }
            if points := annotation.get("keypoints"):
                record["keypoints"] = [value for x, y, seen in points for value in (x, y, int(seen))]
                record["num_keypoints"] = sum(seen > 0 for _, _, seen in points)
            if annotation["confidence"] is not None:
                record["score"] = annotation["confidence"]
            yield record | ({"attributes": attributes} if attributes else {})


def _segmentation(export: Export, sample: Sample, annotation: Annotation) -> Any:
    if "points" in annotation:
        export.lose(sample, "COCO cannot hold a polyline, which is written as its box.")
    if "mask" in annotation:
        return annotation["mask"]
    outlines = annotation.get("polygons", [])
    if any(len(outline) < 3 for outline in outlines):
        export.lose(sample, "COCO cannot hold an outline of fewer than three points, which is left out.")
    return [[value for point in outline for value in point] for outline in outlines if len(outline) >= 3]


def _area(annotation: Annotation) -> float:
    if type(stated := annotation["attributes"].get("area")) in (int, float):
        return stated
    if "mask" in annotation:
        return sum(annotation["mask"]["counts"][1::2])
    if "polygons" in annotation:
        return sum(
            abs(sum(a[0] * b[1] - b[0] * a[1] for a, b in zip(outline, outline[1:] + outline[:1], strict=True))) / 2
            for outline in annotation["polygons"]
        )
    return annotation["bbox"][2] * annotation["bbox"][3]
