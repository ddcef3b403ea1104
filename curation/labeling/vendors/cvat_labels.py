"""Converts label schemas and annotations to and from CVAT's.

Coordinates are in pixels, and every attribute's value is text.
"""

from collections.abc import Iterable
from typing import Any

from cvat_sdk import masks

from curation.formats.shapes import build_geometry, build_rotated_box
from curation.labeling.schemas import Attribute, Schema
from curation.labeling.vendors import shapes
from curation.labeling.vendors.base import Task
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, decode_mask, encode_mask

Json = dict[str, Any]
_TYPES = {
    "box": "rectangle",
    "polygon": "polygon",
    "mask": "mask",
    "polyline": "polyline",
    "keypoints": "points",
    "classification": "tag",
}
_KINDS = {vendor_type: kind for kind, vendor_type in _TYPES.items()}
_UNANSWERED = "__undefined__"
_MAX_VALUE_CHARACTERS = 4_096
_MAX_NAME_CHARACTERS = 64
_MAX_CHOICE_CHARACTERS = 200
_MAX_CHOICES_CHARACTERS = 4_096
_PRELABEL_SOURCE = "auto"


def check_limits(schema: Schema) -> None:
    """Raise `InvalidInput` if CVAT could not keep one of the schema's names or choices."""
    names = schema.shape_labels + schema.image_classes + [attribute.name for attribute in schema.attributes]
    if too_long := [name for name in names if len(name) > _MAX_NAME_CHARACTERS]:
        raise InvalidInput(f"CVAT takes names of up to {_MAX_NAME_CHARACTERS} characters. Shorten {too_long[0]!r}.")
    for attribute in schema.attributes:
        if too_long := [choice for choice in attribute.choices if len(choice) > _MAX_CHOICE_CHARACTERS]:
            raise InvalidInput(
                f"CVAT takes choices of up to {_MAX_CHOICE_CHARACTERS} characters. "
                f"Shorten {too_long[0][:40] + '…'!r} of the attribute {attribute.name!r}."
            )
        stored = len("\n".join(_build_attribute(attribute)["values"]))
        if stored > _MAX_CHOICES_CHARACTERS:
            raise InvalidInput(
                f"CVAT keeps an attribute's choices in {_MAX_CHOICES_CHARACTERS:,} characters, and those of "
                f"{attribute.name!r} need {stored:,}. Shorten them, or ask for text."
            )


def build_labels(schema: Schema) -> list[Json]:
    """Return a label for each class. A class that is asked for as several shape types gets the type "any"."""
    labels = []
    for name in dict.fromkeys(schema.shape_labels + schema.image_classes):
        first, *others = (_TYPES[kind] for kind in schema.classes if schema.asks_for(kind, name))
        attributes = [] if first == "tag" else list(map(_build_attribute, schema.attributes))
        labels.append({"name": name, "type": "any" if others else first, "attributes": attributes})
    return labels


def _build_attribute(attribute: Attribute) -> Json:
    if attribute.type == "choice":
        kind = "select"
        values = [_UNANSWERED, *attribute.choices]
    elif attribute.type == "checkbox":
        kind = "checkbox"
        values = ["false"]
    else:
        # Numbers are asked for as text, because CVAT's own need a range and cannot be left unanswered.
        kind = "text"
        values = [""]
    return {"name": attribute.name, "mutable": False, "input_type": kind, "values": values, "default_value": values[0]}


class ProjectLabels:
    """Converts annotations to and from CVAT's, using the ids that it gave to a project's labels and attributes."""

    def __init__(self, labels: Iterable[Json]) -> None:
        self._by_name = {label["name"]: label for label in labels}
        self._names = {label["id"]: name for name, label in self._by_name.items()}
        self._attributes = {
            each["id"]: each["name"] for label in self._by_name.values() for each in label["attributes"]
        }

    def build_payload(self, tasks: dict[int, Task]) -> Json:
        """Return the pre-labels of the tasks, which are given by frame number, as CVAT's tags and shapes."""
        payload: Json = {"tags": [], "shapes": []}
        for frame, task in tasks.items():
            for prelabel in task.prelabels:
                label = self._by_name[prelabel["label"]]
                attributes = _encode_attributes(label, prelabel["attributes"])
                entry = {"frame": frame, "label_id": label["id"], "source": _PRELABEL_SOURCE, "attributes": attributes}
                if prelabel["type"] == "classification":
                    payload["tags"].append(entry)
                else:
                    geometry = {"type": _TYPES[prelabel["type"]], "points": _encode_points(prelabel)}
                    payload["shapes"].append(entry | geometry)
        return payload

    def parse_annotations(self, job_annotations: Json, frame: int, task: Task) -> list[Annotation]:
        """Return the annotations of one frame of a job."""
        if any(track["frame"] <= frame for track in job_annotations.get("tracks", [])):
            raise InvalidInput("It was labelled with a track, which carries over to other images. Use shapes.")
        tags = [tag for tag in job_annotations.get("tags", []) if tag["frame"] == frame]
        drawn = [shape for shape in job_annotations.get("shapes", []) if shape["frame"] == frame]
        annotations = shapes.build_classifications([self._get_name(tag) for tag in tags])
        for shape in drawn:
            answered = [each for each in shape.get("attributes", []) if each["value"] != _UNANSWERED]
            attributes = {self._attributes.get(each["spec_id"]): each["value"] for each in answered}
            described = {"label": self._get_name(shape), "attributes": attributes}
            annotations += [
                geometry | described for geometry in _parse_geometries(shape, task) if not shape.get("outside")
            ]
        return annotations

    def _get_name(self, shape: Json) -> str:
        return self._names.get(shape["label_id"], f"label {shape['label_id']}")


def _encode_attributes(label: Json, values: dict[str, Any]) -> list[Json]:
    """Return the values of a label's attributes as text, without those that are too long for CVAT."""
    encoded = []
    for attribute in label["attributes"]:
        value = values.get(attribute["name"])
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if value is not None and len(text) <= _MAX_VALUE_CHARACTERS:
            encoded.append({"spec_id": attribute["id"], "value": text})
    return encoded


def _encode_points(shape: Annotation) -> list[float]:
    if shape["type"] == "mask":
        return list(map(float, masks.encode_mask(decode_mask(shape["mask"]))))
    return [float(number) for point in shapes.get_points(shape) for number in point]


def _parse_geometries(shape: Json, task: Task) -> list[Json]:
    kind = _KINDS.get(shape["type"]) or shape["type"]
    flat = shape.get("points", [])
    if kind == "mask":
        pixels = masks.decode_mask(flat, image_width=task.width, image_height=task.height)
        return [{"type": kind, "mask": encode_mask(pixels)}]
    points = list(zip(flat[::2], flat[1::2], strict=True))
    if kind == "box":
        (left, top), (right, bottom) = points
        return [build_rotated_box(points, shape.get("rotation", 0), ((left + right) / 2, (top + bottom) / 2))]
    if kind == "keypoints":  # CVAT draws several points as one shape, but other vendors return each alone.
        return [build_geometry(kind, [point]) for point in points]
    return [build_geometry(kind, points)]


def has_manual_work(job_annotations: Json) -> bool:
    """Return whether a job has more than its pre-labels. CVAT changes the source of one that is edited."""
    drawn = (each for key in ("tags", "shapes", "tracks") for each in job_annotations.get(key, []))
    return any(each.get("source") != _PRELABEL_SOURCE for each in drawn)
