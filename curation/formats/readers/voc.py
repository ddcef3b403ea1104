"""Reads Pascal VOC files. Coordinates are kept as written: most tools count from 0, whatever VOC itself did."""

import re
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

from curation.formats import shapes
from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.readers.base import Record, Size, parse_size
from curation.formats.readers.markup import text_in, xml_value
from curation.formats.values import MAX_DEPTH
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_READ_APART = ("name", "bndbox", "polygon", "part", "attributes", "confidence", "score")


def read_voc(root: Element) -> Record:
    size = parse_size(text_in(root, "size/width"), text_in(root, "size/height"))
    return Record(text_in(root, "filename"), partial(_objects, root), size=size)


def _objects(root: Element, size: Size | None, notes: list[str]) -> list[Annotation]:
    return clean_annotations(root.findall("object"), notes, _object, "Object")


def _object(element: Element, depth: int = 0) -> dict[str, Any]:
    if depth > MAX_DEPTH:
        raise InvalidInput("Its parts are nested too deeply.")
    attributes = {child.tag: xml_value(child) for child in element if child.tag not in _READ_APART}
    for attribute in element.findall("attributes/attribute"):
        value = attribute.find("value")
        attributes[text_in(attribute, "name")] = None if value is None else xml_value(value)
    if parts := [_object(part, depth + 1) for part in element.findall("part")]:
        attributes["parts"] = [{name: value for name, value in part.items() if value} for part in parts]
    given = {
        "label": normalize_label(text_in(element, "name")),
        "confidence": text_in(element, "confidence") or text_in(element, "score") or None,
        "attributes": {name: value for name, value in attributes.items() if value != ""},
    }
    if (box := element.find("bndbox")) is not None:
        given["bbox"] = shapes.box_from_corners([text_in(box, corner).replace(",", ".") for corner in shapes.CORNERS])
    if outline := [point.text for point in element.iterfind("polygon//") if re.fullmatch(r"[xy][0-9]*", point.tag)]:
        given["polygons"] = [outline]
    return given
