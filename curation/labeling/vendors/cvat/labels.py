"""CVAT's labels, tags and shapes. Coordinates are pixels, and every attribute's value is text."""

from collections.abc import Iterable
from typing import Any

from cvat_sdk import masks

from curation.labeling.schema import Attribute, Schema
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
_KINDS = {theirs: ours for ours, theirs in _TYPES.items()}
_UNANSWERED = "__undefined__"
_MOST_VALUE_CHARACTERS = 4_096


def labels_for(schema: Schema) -> list[Json]:
    labels = []
    for name in dict.fromkeys(schema.shape_labels + schema.image_classes):
        first, *others = (_TYPES[kind] for kind in schema.classes if schema.asks_for(kind, name))
        attributes = [] if first == "tag" else list(map(_question, schema.attributes))
        labels.append({"name": name, "type": "any" if others else first, "attributes": attributes})
    return labels


def _question(attribute: Attribute) -> Json:
    """CVAT's own numbers need a range and cannot be left open, so they are asked as text."""
    kind, values = {
        "choice": ("select", [_UNANSWERED, *attribute.choices]),
        "checkbox": ("checkbox", ["false"]),
    }.get(attribute.type, ("text", [""]))
    return {"name": attribute.name, "mutable": False, "input_type": kind, "values": values, "default_value": values[0]}


class Labels:
    """A project's labels and attributes, with the ids that the server gave them."""

    def __init__(self, labels: Iterable[Json]) -> None:
        self._by_name = {label["name"]: label for label in labels}
        self._names = {label["id"]: name for name, label in self._by_name.items()}
        self._attributes = {
            each["id"]: each["name"] for label in self._by_name.values() for each in label["attributes"]
        }

    def written(self, tasks: dict[int, Task]) -> Json:
        """Of the tasks at these frames."""
        written: Json = {"tags": [], "shapes": []}
        for frame, task in tasks.items():
            for prelabel in task.prelabels:
                label, values = self._by_name[prelabel["label"]], prelabel["attributes"]
                entry = {"frame": frame, "label_id": label["id"], "source": "auto"}
                entry["attributes"] = [
                    {"spec_id": each["id"], "value": str(value).lower() if isinstance(value, bool) else str(value)}
                    for each in label["attributes"]
                    if (value := values.get(each["name"])) is not None and len(str(value)) <= _MOST_VALUE_CHARACTERS
                ]
                if prelabel["type"] == "classification":
                    written["tags"].append(entry)
                else:
                    written["shapes"].append(entry | {"type": _TYPES[prelabel["type"]], "points": _points(prelabel)})
        return written

    def read(self, labeled: Json, frame: int, task: Task) -> list[Annotation]:
        if any(track["frame"] <= frame for track in labeled.get("tracks", [])):
            raise InvalidInput("It was labelled with a track, which carries over to other images. Use shapes.")
        tags, drawn = ([each for each in labeled.get(key, []) if each["frame"] == frame] for key in ("tags", "shapes"))
        annotations = shapes.classifications([self._name(tag) for tag in tags])
        for shape in drawn:
            answered = [each for each in shape.get("attributes", []) if each["value"] != _UNANSWERED]
            attributes = {self._attributes.get(each["spec_id"]): each["value"] for each in answered}
            described = {"label": self._name(shape), "attributes": attributes}
            annotations += [geometry | described for geometry in _geometries(shape, task) if not shape.get("outside")]
        return annotations

    def _name(self, shape: Json) -> str:
        return self._names.get(shape["label_id"], f"label {shape['label_id']}")


def _points(shape: Annotation) -> list[float]:
    if shape["type"] == "mask":
        return list(map(float, masks.encode_mask(decode_mask(shape["mask"]))))
    return [float(number) for point in shapes.points_of(shape) for number in point]


def _geometries(shape: Json, task: Task) -> list[Json]:
    kind, flat = _KINDS.get(shape["type"]) or shape["type"], shape.get("points", [])
    if kind == "mask":
        pixels = masks.decode_mask(flat, image_width=task.width, image_height=task.height)
        return [{"type": kind, "mask": encode_mask(pixels)}]
    points = list(zip(flat[::2], flat[1::2], strict=True))
    if kind == "box":
        (left, top), (right, bottom) = points
        return [shapes.turned_box(points, shape.get("rotation", 0), ((left + right) / 2, (top + bottom) / 2))]
    if kind == "keypoints":  # Its tool draws several at once, and the other vendors give them one by one.
        return [shapes.geometry_of(kind, [point]) for point in points]
    return [shapes.geometry_of(kind, points)]
