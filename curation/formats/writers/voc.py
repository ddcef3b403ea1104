"""Writes Pascal VOC: an XML file for each labelled image in `Annotations/`, and the splits in `ImageSets/Main/`."""

import re
from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from curation.formats.media import without_media_suffix
from curation.formats.shapes import CORNERS
from curation.formats.writers.base import NOISE_PIXELS, Export, Sample, format_number, get_user_attributes
from scenebox.geometry import Annotation

_TORCHVISION_LISTS = ("train", "val", "trainval", "test")
_FLAG_BY_TEXT = dict.fromkeys(["0", "0.0", "false", "no"], 0) | dict.fromkeys(["1", "1.0", "true", "yes"], 1)
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write(export: Export) -> None:
    lists: dict[str, set[str]] = defaultdict(set)
    for sample in export.samples():
        stem, split = without_media_suffix(sample.file), sample.split or "unassigned"
        shapes = [] if sample.is_repeat else export.take_shapes(sample, "VOC")
        if not sample.labelled:
            # torchvision opens the XML file of every image in a list.
            export.report_loss(sample, "An unlabelled image has no XML file, so it is in a list of its own.")
            lists[f"{split}_unlabelled"].add(stem)
            continue
        lists[split].add(stem)
        if split.lower().startswith(("train", "val")) or not sample.split:
            lists["trainval"].add(stem)
        if sample.split and split not in _TORCHVISION_LISTS:
            export.report(f"torchvision opens only the lists {', '.join(_TORCHVISION_LISTS)}, and not {split}.txt.")
        if not sample.is_repeat:
            export.write(f"Annotations/{stem}.xml", _build_document(export, sample, shapes))
    for name, stems in lists.items():
        export.write(f"ImageSets/Main/{name}.txt", "".join(f"{stem}\n" for stem in sorted(stems)))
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
    corners = dict(zip(CORNERS, map(_format_corner, (x, y, x + width, y + height)), strict=True))
    if any("." in corner for corner in corners.values()):
        export.report_loss(sample, "A corner between two pixels keeps its decimals. Read it with float(), not int().")
    standard = {"pose": attributes.pop("pose", "Unspecified")} | _take_flags(attributes)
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


def _format_corner(value: float) -> str:
    return str(round(value)) if abs(value - round(value)) <= NOISE_PIXELS else format_number(value, 9)


def _take_flags(attributes: dict[str, Any]) -> dict[str, int]:
    """Take out the flags that readers pass to `int`. One that is no yes or no counts as 0, and stays an attribute."""
    flags = {"truncated": 0, "difficult": 0}
    for name in ("truncated", "difficult", "occluded"):
        if (flag := _FLAG_BY_TEXT.get(str(attributes.get(name)).strip().lower())) is not None:
            flags[name] = flag
            del attributes[name]
    return flags


def _add_children(parent: Element, values: dict[str, Any]) -> None:
    for tag, value in values.items():
        child = SubElement(parent, tag)
        if tag in ("size", "bndbox", "attribute"):
            _add_children(child, value)
        else:
            child.text = _NOT_IN_XML.sub("\ufffd", str(value))
