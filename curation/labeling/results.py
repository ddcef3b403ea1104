"""Checks what a vendor returned. Vendors store unknown labels and impossible coordinates without a word."""

from curation.assets.changes import MAX_ANNOTATIONS_PER_ASSET
from curation.formats.annotations import clean_annotation, get_bounds_warnings, normalize_label
from curation.labeling.prelabels import Size, rejoined
from curation.labeling.schema import Schema
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation


def checked_result(
    schema: Schema, size: Size, prelabels: list[Annotation], returned: list[Annotation], source: str
) -> tuple[list[Annotation], list[str]]:
    """The annotations as they are stored, and a sentence for each oddity. Raises if the result cannot be trusted."""
    if len(returned) > MAX_ANNOTATIONS_PER_ASSET:
        raise InvalidInput(f"It has more than {MAX_ANNOTATIONS_PER_ASSET:,} annotations.")
    notes: list[str] = []
    usable = []
    for given in returned:
        shape = _with_attributes(schema, given | {"label": normalize_label(given["label"])})
        cleaned = clean_annotation(shape, [])
        if not schema.asks_for(cleaned["type"], cleaned["label"]):
            raise InvalidInput(f"The schema does not ask for a {cleaned['type']} of the class {cleaned['label']!r}.")
        if _has_no_extent(cleaned):
            notes.append(f"A {cleaned['label']!r} {cleaned['type']} has no extent, and is left out.")
        elif _lies_outside(cleaned, size):
            raise InvalidInput(f"A {cleaned['label']!r} {cleaned['type']} lies outside the {size[0]}x{size[1]} image.")
        else:
            usable.append(shape | {"label": cleaned["label"]})
    annotations = [clean_annotation(shape, notes, source) for shape in rejoined(prelabels, usable, notes)]
    return annotations, list(dict.fromkeys([*notes, *get_bounds_warnings(annotations, size)]))


def _with_attributes(schema: Schema, shape: Annotation) -> Annotation:
    asked = schema.attributes if shape["type"] != "classification" else []
    values = {each.name: each.parsed(shape["attributes"].get(each.name)) for each in asked}
    return shape | {"attributes": {name: value for name, value in values.items() if value is not None}}


def _has_no_extent(shape: Annotation) -> bool:
    if shape["type"] == "polygon" and len(shape["polygons"][0]) < 3:
        return True
    if shape["type"] == "polyline":
        return max(shape["bbox"][2:]) <= 0
    return shape["type"] in ("box", "polygon", "mask") and min(shape["bbox"][2:]) <= 0


def _lies_outside(shape: Annotation, size: Size) -> bool:
    x, y, width, height = shape.get("bbox", (0, 0, 0, 0))
    return x > size[0] or y > size[1] or x + width < 0 or y + height < 0
