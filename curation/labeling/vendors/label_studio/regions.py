"""Label Studio's labeling interface, and its regions, whose coordinates are percentages of the image."""

import itertools
from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from curation.labeling.schema import Attribute, Schema
from curation.labeling.vendors import shapes
from curation.labeling.vendors.base import Task
from curation.labeling.vendors.label_studio import brush
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, decode_mask, encode_mask

Entry = dict[str, Any]
_TAGS = {
    "box": "RectangleLabels",
    "polygon": "PolygonLabels",
    "mask": "BrushLabels",
    "polyline": "VectorLabels",
    "keypoints": "KeyPointLabels",
}
_OPTIONS = {"box": {"canRotate": "false"}, "polyline": {"closable": "false", "curves": "false"}}
_ATTRIBUTE_TAGS = {"choice": "Choices", "checkbox": "Choices", "text": "TextArea", "number": "Number"}
_KIND_OF_TYPE = {tag.lower(): kind for kind, tag in _TAGS.items()}
_TICKED = "yes"


def interface(schema: Schema) -> str:
    view = Element("View")
    SubElement(view, "Text", name="comment", value="$comment")
    for kind, labels in schema.shapes.items():
        if len(schema.shapes) > 1:
            SubElement(view, "Header", value=kind, size="5")
        _control(view, _TAGS[kind], kind, "Label", labels, **_OPTIONS.get(kind, {}))
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true", crossOrigin="anonymous")
    if schema.image_classes:
        _control(view, "Choices", "classification", "Choice", schema.image_classes, choice="multiple")
    for name, attribute in _attribute_controls(schema).items():
        panel = SubElement(view, "View", visibleWhen="region-selected")
        SubElement(panel, "Header", value=attribute.name, size="5")
        choices = [_TICKED] if attribute.type == "checkbox" else attribute.choices
        options = {"maxSubmissions": "1", "editable": "true"} if attribute.type == "text" else {}
        _control(panel, _ATTRIBUTE_TAGS[attribute.type], name, "Choice", choices, perRegion="true", **options)
    return tostring(view, encoding="unicode")


def entries_of(schema: Schema, task: Task) -> list[Entry]:
    """A region's attributes are further entries with its id."""
    entries = []
    if chosen := shapes.image_classes_of(task):
        entries.append(_entry("classes", "classification", "Choices", {"choices": chosen}))
    size = {"original_width": task.width, "original_height": task.height, "image_rotation": 0}
    for number, shape in enumerate(shapes.shapes_of(task)):
        id_, tag, value = f"sent-{number}", _TAGS[shape["type"]], _value_of(shape, task)
        entries.append(_entry(id_, shape["type"], tag, value | {tag.lower(): [shape["label"]]}) | size)
        for name, attribute in _attribute_controls(schema).items():
            if answer := _answer_of(attribute, shape["attributes"].get(attribute.name)):
                entries.append(_entry(id_, name, _ATTRIBUTE_TAGS[attribute.type], value | answer) | size)
    return entries


def annotations_of(schema: Schema, task: Task, entries: list[Entry]) -> list[Annotation]:
    controls = _attribute_controls(schema)
    attributes: dict[str, dict[str, Any]] = defaultdict(dict)
    annotations = []
    for entry in entries:
        if entry["type"] == "relation":
            continue
        value = entry["value"]
        if attribute := controls.get(entry["from_name"]):
            answer = value["number"] if "number" in value else "\n".join(value.get("choices") or value.get("text", []))
            attributes[entry["id"]][attribute.name] = answer
        elif entry["from_name"] == "classification":
            annotations += shapes.classifications(value["choices"])
        elif entry["type"] not in ("choices", "textarea", "number", "rating"):  # A question added at the vendor.
            annotations.append(_shape_of(entry, task) | {"attributes": attributes[entry.get("id", "")]})
    return annotations


def _attribute_controls(schema: Schema) -> dict[str, Attribute]:
    return {f"attribute-{number}": attribute for number, attribute in enumerate(schema.attributes, 1)}


def _control(parent: Element, tag: str, name: str, child: str, values: list[str], **options: str) -> None:
    control = SubElement(parent, tag, {"name": name, "toName": "image", **options})
    for value in values:
        SubElement(control, child, value=value)


def _entry(id_: str, control: str, tag: str, value: dict[str, Any]) -> Entry:
    return {"id": id_, "from_name": control, "to_name": "image", "type": tag.lower(), "value": value}


def _answer_of(attribute: Attribute, value: Any) -> dict[str, Any]:
    if value is None or value is False:
        return {}
    if attribute.type == "number":
        return {"number": value}
    return {"text": [value]} if attribute.type == "text" else {"choices": [_TICKED if value is True else value]}


def _value_of(shape: Annotation, task: Task) -> dict[str, Any]:
    points = [[min(100, 100 * x / task.width), min(100, 100 * y / task.height)] for x, y in shapes.points_of(shape)]
    match shape["type"]:
        case "box":
            (left, top), (right, bottom) = points
            return {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
        case "polygon":
            return {"points": points, "closed": True}
        case "polyline":
            vertices = [
                {"x": x, "y": y, "id": f"v{n}", "isBezier": False} | ({"prevPointId": f"v{n - 1}"} if n else {})
                for n, (x, y) in enumerate(points)
            ]
            return {"vertices": vertices, "closed": False}
        case "keypoints":
            return {"x": points[0][0], "y": points[0][1], "width": 0.5}
    return {"format": "rle", "rle": brush.encode(decode_mask(shape["mask"]))}


def _shape_of(entry: Entry, task: Task) -> Annotation:
    def in_pixels(x: float, y: float) -> list[float]:
        return [x * task.width / 100, y * task.height / 100]

    kind, value = _KIND_OF_TYPE.get(entry["type"]), entry["value"]
    if kind is None or len(value.get(entry["type"]) or []) != 1:
        raise InvalidInput(f"A region of type {entry['type'][:40]!r} was not asked for, or has not just one class.")
    shapes.check_size(task, entry.get("original_width", task.width), entry.get("original_height", task.height))
    if kind == "box":
        corner = in_pixels(value["x"], value["y"])
        opposite = in_pixels(value["x"] + value["width"], value["y"] + value["height"])
        geometry = shapes.turned_box([corner, opposite], value.get("rotation") or 0, corner)
    elif kind == "mask":
        geometry = {"type": kind, "mask": encode_mask(brush.decode(value["rle"], task.width, task.height))}
    else:
        given = _line(value) if kind == "polyline" else value.get("points") or [(value["x"], value["y"])]
        geometry = shapes.geometry_of(kind, [in_pixels(*point) for point in given])
    return geometry | {"label": value[entry["type"]][0]}


def _line(value: dict[str, Any]) -> list[tuple[float, float]]:
    """Each vertex names the one before it. They are listed as they were made, which may be another order."""
    vertices = value["vertices"]
    if any(vertex.get("isBezier") for vertex in vertices):
        raise InvalidInput("A polyline has a curve.")
    ids = {vertex.get("id") for vertex in vertices}
    following = {before: vertex for vertex in vertices if (before := vertex.get("prevPointId")) and before in ids}
    if following:
        line = [next((vertex for vertex in vertices if vertex.get("prevPointId") not in following), vertices[0])]
        while vertex := following.pop(line[-1]["id"], None):
            line.append(vertex)
        if len({vertex["id"] for vertex in line}) < len(vertices):
            raise InvalidInput("A polyline branches, or is in several pieces.")
        vertices = line[: len(vertices)]
    points = ((vertex["x"], vertex["y"]) for vertex in vertices + vertices[:1] * bool(value.get("closed")))
    return [point for point, _ in itertools.groupby(points)]  # The editor doubles the first one.
