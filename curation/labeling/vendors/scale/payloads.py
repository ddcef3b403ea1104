"""Scale's task types and what they take and give. Coordinates are pixels."""

from typing import Any

import numpy as np
from PIL import Image
from scaleapi.tasks import TaskType

from curation.labeling.schema import Attribute, Schema
from curation.labeling.vendors import shapes
from curation.labeling.vendors.base import Task
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, encode_mask

IMAGE_CLASSES = "image classes"
_GEOMETRIES = {"box": "box", "polygon": "polygon", "polyline": "line", "keypoints": "point"}
_KINDS = {geometry: kind for kind, geometry in _GEOMETRIES.items()}
_TICKS = {True: "yes", False: "no"}


def task_type(schema: Schema) -> TaskType:
    if "mask" in schema.classes:
        return TaskType.SegmentAnnotation
    return TaskType.ImageAnnotation if schema.shapes else TaskType.TextCollection


def parameters(schema: Schema, task: Task) -> dict[str, Any]:
    if not schema.shapes:
        choices = [{"label": label, "value": label} for label in schema.image_classes]
        limits = {"min_choices": 0, "max_choices": len(choices)}
        question = {"field_id": IMAGE_CLASSES, "title": "Classes", "type": "category", "choices": choices, **limits}
        return {"attachments": [{"type": "image", "content": task.image_url}], "fields": [question]}
    attributes = {attribute.name: _question(attribute) for attribute in schema.attributes}
    if schema.image_classes:
        attributes[IMAGE_CLASSES] = {"type": "category", "description": "Classes", "choices": schema.image_classes}
        attributes[IMAGE_CLASSES] |= {"allow_multiple": True, "is_global": True}
    asked: dict[str, Any] = {"attachment": task.image_url, "annotation_attributes": attributes}
    if "mask" in schema.classes:
        asked["labels"] = [{"choice": label, "instance_label": True} for label in schema.shape_labels]
        asked["allow_unlabeled"] = True
    else:
        asked["geometries"] = {
            _GEOMETRIES[kind]: {"objects_to_annotate": labels} for kind, labels in schema.shapes.items()
        }
    if task.prelabels:
        asked["hypothesis"] = _mask_hypothesis(task) if "mask" in schema.classes else _hypothesis(task)
    return asked


def annotations_of(schema: Schema, response: dict[str, Any]) -> list[Annotation]:
    if not schema.shapes:
        return shapes.classifications(response["annotations"].get(IMAGE_CLASSES))
    chosen = (response.get("global_attributes") or {}).get(IMAGE_CLASSES)
    return shapes.classifications(chosen) + list(map(_shape_of, response["annotations"]))


def masks_of(response: dict[str, Any], picture: Image.Image) -> list[Annotation]:
    pixels = np.asarray(picture)
    pixels = pixels if pixels.ndim == 2 else pixels[..., 0]
    objects = [
        (label, each)
        for label, entry in response["labelMapping"].items()
        for each in (entry if isinstance(entry, list) else [entry] if entry else [])
    ]
    present = set(np.unique(pixels).tolist()) - {0}
    if present - {each["index"] for _, each in objects}:
        raise InvalidInput("The picture of its masks has pixels that belong to no class.")
    return [
        {
            "type": "mask",
            "label": label,
            "mask": encode_mask(pixels == each["index"]),
            "attributes": each.get("attributes") or {},
        }
        for label, each in objects
        if each["index"] in present
    ]


def _question(attribute: Attribute) -> dict[str, Any]:
    if attribute.type in ("text", "number"):
        return {"type": attribute.type, "description": attribute.name}
    return {"type": "category", "description": attribute.name, "choices": attribute.choices or list(_TICKS.values())}


def _answers(shape: Annotation) -> dict[str, Any]:
    return {name: _TICKS[value] if isinstance(value, bool) else value for name, value in shape["attributes"].items()}


def _hypothesis(task: Task) -> dict[str, Any]:
    annotations = []
    for shape in shapes.shapes_of(task):
        vertices = [{"x": x, "y": y} for x, y in shapes.points_of(shape)]
        geometry: dict[str, Any] = vertices[0] if shape["type"] == "keypoints" else {"vertices": vertices}
        if shape["type"] == "box":
            geometry = dict(zip(("left", "top", "width", "height"), shape["bbox"], strict=True))
        described = {"type": _GEOMETRIES[shape["type"]], "label": shape["label"], "attributes": _answers(shape)}
        annotations.append(described | geometry)
    chosen = shapes.image_classes_of(task)
    return {"annotations": annotations} | ({"global_attributes": {IMAGE_CLASSES: chosen}} if chosen else {})


def _mask_hypothesis(task: Task) -> dict[str, Any]:
    mapping: dict[str, list[dict[str, Any]]] = {}
    for number, shape in enumerate(shapes.shapes_of(task), 1):
        mapping.setdefault(shape["label"], []).append({"index": number, "attributes": _answers(shape)})
    return {"labelMapping": mapping, "annotations": {"combined": {"indexedImage": task.masks_url}}}


def _shape_of(given: dict[str, Any]) -> Annotation:
    kind = _KINDS.get(given["type"], given["type"])
    if given.get("rotation"):
        raise InvalidInput("A box is rotated, and Scale does not say about which point.")
    if kind == "box":
        points = [(given["left"], given["top"]), (given["left"] + given["width"], given["top"] + given["height"])]
    else:
        points = [(vertex["x"], vertex["y"]) for vertex in given.get("vertices", [given] * (kind == "keypoints"))]
    return shapes.geometry_of(kind, points) | {"label": given["label"], "attributes": given.get("attributes") or {}}
