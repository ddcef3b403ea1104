"""Writes Pascal VOC: an XML file for each labelled image in `Annotations/`, and the splits in `ImageSets/Main/`."""

import re
from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from curation.formats.media import without_media_suffix
from curation.formats.shapes import CORNERS
from curation.formats.writers.base import Export, Sample, format_number, get_user_attributes
from scenebox.geometry import Annotation

_DEFAULT_ATTRIBUTES = {"pose": "Unspecified", "truncated": 0, "difficult": 0}
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write(export: Export) -> None:
    splits = defaultdict(list)
    for sample in export.samples():
        stem = without_media_suffix(sample.file)
        splits[sample.split or "unassigned"].append(stem)
        shapes = export.take_shapes(sample, "VOC")
        if sample.labelled:
            export.write(f"Annotations/{stem}.xml", _build_document(export, sample, shapes))
    for split, stems in splits.items():
        export.write(f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in sorted(stems)))
    export.write("labels.txt", "".join(" ".join(label.split()) + "\n" for label in export.classes))


def _build_document(export: Export, sample: Sample, shapes: list[Annotation]) -> bytes:
    root = Element("annotation")
    size = {"width": sample.facts["width"], "height": sample.facts["height"], "depth": 3}
    _add_children(root, {"filename": sample.file, "size": size, "segmented": 0})
    for annotation in shapes:
        if annotation["type"] != "box":
            export.report_loss(sample, f"VOC cannot hold a {annotation['type']}, which is written as its box.")
        if _NOT_IN_XML.search(annotation["label"]):
            export.report_loss(sample, "XML cannot hold a label's control characters, which are replaced.")
        _add_object(export, sample, SubElement(root, "object"), annotation)
    indent(root)
    return tostring(root, "utf-8", xml_declaration=False) + b"\n"


def _add_object(export: Export, sample: Sample, element: Element, annotation: Annotation) -> None:
    attributes = get_user_attributes(annotation)
    x, y, width, height = annotation["bbox"]
    corners = {
        name: format_number(value, 9) for name, value in zip(CORNERS, (x, y, x + width, y + height), strict=True)
    }
    standard = {name: attributes.pop(name, default) for name, default in _DEFAULT_ATTRIBUTES.items()}
    _add_children(element, {"name": annotation["label"], **standard, "bndbox": corners})
    if annotation["confidence"] is not None:
        _add_children(element, {"confidence": annotation["confidence"]})
    scalars = {name: value for name, value in attributes.items() if isinstance(value, str | int | float)}
    if len(scalars) < len(attributes):
        export.report_loss(sample, "VOC cannot hold an attribute that is a list or an object, which is left out.")
    if scalars:
        container = SubElement(element, "attributes")
        for name, value in scalars.items():
            _add_children(container, {"attribute": {"name": name, "value": value}})


def _add_children(parent: Element, values: dict[str, Any]) -> None:
    for tag, value in values.items():
        child = SubElement(parent, tag)
        if tag in ("size", "bndbox", "attribute"):
            _add_children(child, value)
        else:
            child.text = _NOT_IN_XML.sub("\ufffd", str(value))
