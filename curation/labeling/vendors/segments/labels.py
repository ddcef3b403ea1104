"""The task attributes and labels of Segments.ai. Coordinates are pixels, and categories count from 1."""

from typing import Any

import numpy as np
from PIL import Image

from curation.labeling.schema import SHAPE_TYPES, Attribute, Schema
from curation.labeling.vendors import shapes
from curation.labeling.vendors.base import Task
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, encode_mask

IMAGE_CLASSES = "image classes"
_TYPES = {"box": "bbox", "polygon": "polygon", "polyline": "polyline", "keypoints": "point"}
_KINDS = {theirs: ours for ours, theirs in _TYPES.items()}


def task_attributes(schema: Schema) -> dict[str, Any]:
    questions = list(map(_question, schema.attributes))
    names = schema.shape_labels or ["(draw nothing)"]  # A dataset must have a category.
    asked: dict[str, Any] = {
        "format_version": "0.1",
        "categories": [{"id": id_, "name": name, "attributes": questions} for id_, name in enumerate(names, 1)],
    }
    if schema.image_classes:
        question = {"name": IMAGE_CLASSES, "input_type": "multiselect", "values": schema.image_classes}
        asked["image_attributes"] = [question]
    return asked


def readme(schema: Schema) -> str:
    """Its editor offers every shape for every category, so annotators must be told."""
    wanted = [f"- {SHAPE_TYPES[kind]}: {', '.join(labels)}" for kind, labels in schema.classes.items()]
    return "\n".join([schema.instructions, "", *wanted]).strip()


def label_of(schema: Schema, task: Task) -> dict[str, Any]:
    label: dict[str, Any] = {"format_version": "0.1", "annotations": []}
    for number, shape in enumerate(shapes.shapes_of(task), 1):
        annotation: dict[str, Any] = {"id": number, "category_id": schema.shape_labels.index(shape["label"]) + 1}
        if shape["type"] != "mask":
            annotation |= {"type": _TYPES[shape["type"]], "points": shapes.points_of(shape)}
        label["annotations"].append(annotation | {"attributes": shape["attributes"]})
    if "mask" in schema.classes:
        label["segmentation_bitmap"] = {"url": task.masks_url}
    if chosen := shapes.image_classes_of(task):
        label["image_attributes"] = {IMAGE_CLASSES: chosen}
    return label


def annotations_of(schema: Schema, label: dict[str, Any], picture: Image.Image | None) -> list[Annotation]:
    annotations = shapes.classifications(label.get("image_attributes", {}).get(IMAGE_CLASSES))
    numbers = None if picture is None else _numbers_in(picture, {each["id"] for each in label["annotations"]})
    for each in label["annotations"]:
        if not 1 <= each["category_id"] <= len(schema.shape_labels):
            raise InvalidInput(f"The category {each['category_id']} is not in the schema.")
        if numbers is None:
            geometry = shapes.geometry_of(_KINDS.get(each["type"], each["type"]), each["points"])
        else:
            geometry = {"type": "mask", "mask": encode_mask(numbers == each["id"])}
        name = schema.shape_labels[each["category_id"] - 1]
        annotations.append(geometry | {"label": name, "attributes": each.get("attributes", {})})
    return annotations


def _numbers_in(picture: Image.Image, ids: set[int]) -> np.ndarray:
    """An annotation's id is red + 256 green + 65,536 blue."""
    numbers = np.ascontiguousarray(picture.convert("RGBA")).view("<u4")[..., 0] & 0xFFFFFF
    if set(np.unique(numbers).tolist()) - ids - {0}:
        raise InvalidInput("The picture of its masks has pixels that belong to no annotation.")
    return numbers


def _question(attribute: Attribute) -> dict[str, Any]:
    if attribute.type == "choice":
        return {"name": attribute.name, "input_type": "select", "values": attribute.choices}
    unticked = {"default_value": False} if attribute.type == "checkbox" else {}
    return {"name": attribute.name, "input_type": attribute.type, **unticked}
