"""Reads Pascal VOC files. Coordinates are kept as written: most tools count from 0, whatever VOC itself did."""

import re
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

from curation.formats import shapes
from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size, parse_size
from curation.formats.readers.markup import get_root_tag, get_text, parse_xml, parse_xml_value
from curation.formats.values import MAX_DEPTH
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_FILE_TAGS = ("folder", "filename", "path", "source", "owner", "size", "segmented", "object")
_NON_ATTRIBUTE_TAGS = ("name", "bndbox", "polygon", "part", "attributes", "confidence", "score")


def read_voc(root: Element) -> Record:
    size = parse_size(get_text(root, "size/width"), get_text(root, "size/height"))
    return Record(get_text(root, "filename"), partial(_load_annotations, root), size=size)


def _load_annotations(root: Element, size: Size | None, notes: list[str]) -> list[Annotation]:
    annotations = clean_annotations(root.findall("object"), notes, _convert_object, "Object")
    if any("bbox" not in annotation for annotation in annotations):
        notes.append("An object has no <bndbox> or <polygon>, so it becomes a classification.")
    return annotations


def _convert_object(element: Element, depth: int = 0) -> dict[str, Any]:
    if depth > MAX_DEPTH:
        raise InvalidInput("Its parts are nested too deeply.")
    attributes = {child.tag: parse_xml_value(child) for child in element if child.tag not in _NON_ATTRIBUTE_TAGS}
    for attribute in element.findall("attributes/attribute"):
        value = attribute.find("value")
        attributes[get_text(attribute, "name")] = None if value is None else parse_xml_value(value)
    if parts := [_convert_object(part, depth + 1) for part in element.findall("part")]:
        attributes["parts"] = [{name: value for name, value in part.items() if value} for part in parts]
    annotation = {
        "label": normalize_label(get_text(element, "name")),
        "confidence": get_text(element, "confidence") or get_text(element, "score") or None,
        "attributes": {name: value for name, value in attributes.items() if value != ""},
    }
    box = element.find("bndbox")
    if box is not None:
        annotation["bbox"] = shapes.box_from_corners(
            [get_text(box, corner).replace(",", ".") for corner in shapes.CORNERS]
        )
    if outline := [point.text for point in element.iterfind("polygon//") if re.fullmatch(r"[xy][0-9]*", point.tag)]:
        annotation["polygons"] = [outline]
    return annotation


def _read(file: InputFile) -> ParsedFile:
    root = parse_xml(file.data, file.notes, file.options.encoding)
    if root.tag != "annotation":
        raise InvalidInput(f"It is neither Pascal VOC nor CVAT XML: its root is <{root.tag[:60]}>.")
    record = read_voc(root)
    filled = (child for child in root if len(child) or (child.text or "").strip())
    file.note_dropped("tags", (child.tag for child in filled if child.tag not in _FILE_TAGS))
    if not file.is_paired:
        record.name = record.name or file.name.rpartition(".")[0]
    return ParsedFile("voc", [record])


def _claims(file: InputFile) -> bool:
    return file.is_paired or get_root_tag(file.head) == "annotation"


READER = Reader("voc", (".xml",), _claims, _read, for_one_asset=True, rank=30)
