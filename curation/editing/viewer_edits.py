"""The viewer's edits of single annotations.

Unlike the API's calls, they keep shapes on the picture, can be sent twice, and never overwrite what their author has
not seen. Each edit says what the page showed of the parts that it changes, and raises `Conflict` if those differ now.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypedDict

from django.conf import settings
from django.db import transaction

from curation.assets import previews
from curation.assets.differences import is_same
from curation.assets.fields import format_key
from curation.assets.label_sources import LABELS, check_kind
from curation.assets.models import Asset, Field
from curation.browse.viewer import format_attribute, get_geometry
from curation.core.causes import current_cause
from curation.core.parsing import parse_value
from curation.editing import annotations
from curation.formats.annotations import GEOMETRY_KEY_BY_TYPE, clean_annotation, clean_name, normalize_label
from scenebox.errors import Conflict, InvalidInput, SceneBoxError
from scenebox.geometry import Annotation

_MAX_PIXELS_PAST_EDGE = 0.5


class Seen(TypedDict, total=False):
    """What the page showed of an annotation. A part that is left out is not checked."""

    label: str
    geometry: dict[str, Any]
    attributes: dict[str, str]


@dataclass(frozen=True)
class AttributeEdit:
    """Sets one attribute to the value that `text` means as one of `VALUE_KINDS`, or with None removes it."""

    name: str
    text: str | None
    kind: str = "auto"


@contextmanager
def applying_once(asset: Asset, key: uuid.UUID, digest: str = "", age: int | None = None) -> Iterator[bool]:
    """Lock the asset, and yield whether the edit with this key is new. `digest` is that of the picture it was made on.

    The key names the edit's change in the history, so one whose answer was lost is known when it comes again.
    That holds only until the change expires, so `age` gives the seconds for which the edit has waited.
    """
    with transaction.atomic():
        annotations.lock_asset(asset)
        asset.refresh_from_db(fields=["metadata"])
        cause = current_cause()
        cause.key = uuid.uuid5(key, f"{asset.project_id}/{asset.pk}")
        is_new = not asset.project.changes.filter(key=cause.key).exists()
        if is_new and (age or 0) >= settings.SCENEBOX_HISTORY_DAYS * 86_400:
            raise Conflict("This edit has waited for longer than the history is kept, and may have been saved already.")
        if is_new and digest and asset.properties.get("sha256", digest) != digest:
            raise Conflict("The file has been replaced meanwhile.")
        yield is_new


def add(asset: Asset, annotation_id: str, label: str, source: str, geometry: dict[str, Any], frame: int | None) -> None:
    """Add a shape or, without geometry, a classification. The page chooses the id, so that it can go on editing."""
    attributes = {} if frame is None else {"frame": frame}
    new = clean_annotation(geometry | {"label": normalize_label(label), "source": source, "attributes": attributes}, [])
    _check_shape(asset, new)
    _insert(asset, new | {"id": annotation_id}, "Add")


def accept(asset: Asset, prediction_id: str, annotation_id: str, source: str, seen: Seen) -> None:
    """Copy a prediction into a source of labels. The prediction stays, so that its model can still be evaluated."""
    listed, index = annotations.locate(asset, prediction_id)
    prediction = listed[index]
    _check_label(prediction, seen)
    _check_geometry(prediction, seen)
    copy = annotations.relabel(prediction, prediction["label"])
    _insert(asset, copy | {"id": annotation_id, "source": clean_name(source, "source"), "confidence": None}, "Accept")


@transaction.atomic
def change(
    asset: Asset,
    annotation_id: str,
    seen: Seen,
    label: str | None = None,
    geometry: dict[str, Any] | None = None,
    attribute: AttributeEdit | None = None,
) -> None:
    """Change the given parts, so that one person can relabel a box while another moves it."""
    listed, index = annotations.locate(asset, annotation_id)
    new = old = listed[index]
    if label is not None and (label := clean_name(normalize_label(label), "label")) != normalize_label(old["label"]):
        _check_label(old, seen)
        new = annotations.relabel(new, label)
    if geometry is not None and geometry != get_geometry(old):
        _check_geometry(old, seen)
        new = _reshape(new, geometry)
        _check_shape(asset, new, old)
    if attribute:
        new = _edit_attribute(asset, new, attribute, seen)
    annotations.replace(asset, listed, index, new)


@transaction.atomic
def correct_box(asset: Asset, annotation_id: str, label: str, bbox: list[Any] | None = None) -> None:
    """Set an annotation's label and, if `bbox` is given, its box, whatever they are now."""
    listed, index = annotations.locate(asset, annotation_id)
    old = listed[index]
    if bbox is not None and bbox != old.get("bbox") and old["type"] != "box":
        raise InvalidInput(f"The box of a {old['type']} follows from its shape, and cannot be set.")
    change(asset, annotation_id, {}, label, None if bbox is None else get_geometry(old) | {"bbox": bbox})


@transaction.atomic
def delete(asset: Asset, annotation_id: str, seen: Seen) -> None:
    """Delete an annotation, unless any part of it differs from `seen`. One that is gone already stays so."""
    for old in (each for listed in annotations.lock_labels(asset).values() for each in listed):
        if old["id"] == annotation_id:
            _check_label(old, seen)
            _check_geometry(old, seen)
            for name in old["attributes"].keys() - {"num_keypoints"}:
                _check_attribute(old, name, seen)
            annotations.delete_annotation(asset, annotation_id)


def _insert(asset: Asset, new: Annotation, verb: str) -> None:
    check_kind(asset.project, new["source"], LABELS)
    others = annotations.lock_labels(asset).get(new["source"], [])
    if any(_identify(other) == _identify(new) for other in others):
        raise Conflict(f"{new['source']} has this “{new['label']}” already.")
    annotations.insert(asset, new, len(others), verb)


def _identify(annotation: Annotation) -> tuple[Any, ...]:
    return annotation["label"], get_geometry(annotation), annotation["attributes"].get("frame")


def _reshape(old: Annotation, geometry: dict[str, Any]) -> Annotation:
    """Return a copy with other shapes. COCO's attributes that measured the old ones would be wrong for them."""
    kept_type = old["type"] if GEOMETRY_KEY_BY_TYPE[old["type"]] in geometry else None
    new = clean_annotation(geometry | {"label": old["label"], "source": old["source"], "type": kept_type}, [])
    attributes = {name: value for name, value in old["attributes"].items() if name != "area"}
    if "num_keypoints" in attributes:
        attributes["num_keypoints"] = sum(point[2] > 0 for point in new.get("keypoints", []))
    return new | {"id": old["id"], "confidence": old["confidence"], "attributes": attributes}


def _edit_attribute(asset: Asset, old: Annotation, edit: AttributeEdit, seen: Seen) -> Annotation:
    attributes = dict(old["attributes"])
    if edit.text is None:
        attributes.pop(edit.name, None)
    else:
        attributes[edit.name] = parse_value(edit.text, edit.kind, _get_attribute_types(asset, edit.name, attributes))
    if is_same(attributes, old["attributes"]):
        return old
    _check_attribute(old, edit.name, seen)
    notes: list[str] = []
    clean_annotation({"label": old["label"], "attributes": attributes}, notes)
    if notes:
        raise InvalidInput("The value cannot be stored: it holds NaN, infinity, a NUL or an invalid character.")
    return old | {"attributes": attributes}


def _get_attribute_types(asset: Asset, name: str, attributes: dict[str, Any]) -> set[str]:
    """Return the types that a typed value should keep to: that of the present text, or else the project's."""
    if isinstance(attributes.get(name), str):
        return {"string"}
    entries = asset.project.fields.filter(scope=Field.Scope.ATTRIBUTE, path=format_key(name), count__gt=0)
    found = entries.exclude(type=Field.ANY_TYPE).values_list("type", "list_depth")
    return {type_name for type_name, _ in found} | {"list" for _, list_depth in found if list_depth}


def _check_label(old: Annotation, seen: Seen) -> None:
    if normalize_label(seen.get("label", old["label"])) != normalize_label(old["label"]):
        raise _build_conflict(f"changed the class of the “{seen['label']}” to “{old['label']}”")


def _check_geometry(old: Annotation, seen: Seen) -> None:
    if "geometry" in seen and seen["geometry"] != get_geometry(old):
        raise _build_conflict(f"moved or redrawn the “{old['label']}”")


def _check_attribute(old: Annotation, name: str, seen: Seen) -> None:
    if "attributes" not in seen or name not in old["attributes"]:
        return
    value, shown = old["attributes"][name], seen["attributes"].get(name)
    if shown == format_attribute(value):
        return
    with suppress(InvalidInput):  # The page shows its own last edit as it was typed, such as 1.50.
        if shown is not None and is_same(parse_value(shown), value):
            return
    raise _build_conflict(f"set the {name} of the “{old['label']}” to {format_attribute(value)[:100]}")


def _build_conflict(what: str) -> Conflict:
    return Conflict(f"Somebody has {what} meanwhile.")


def _check_shape(asset: Asset, new: Annotation, old: Annotation | None = None) -> None:
    """Refuse a shape that is empty or leaves the picture. An imported one may stay as far outside as it was."""
    if "bbox" not in new:
        return
    if new["type"] in ("box", "mask") and min(new["bbox"][2:]) <= 0:
        raise InvalidInput(f"A {new['type']} needs a width and a height above zero.")
    facts = asset.properties
    with suppress(SceneBoxError):  # A file that has never been read and cannot be opened has no known size.
        facts = previews.get_properties(asset)
    if "width" not in facts:
        if old is None:
            raise InvalidInput("Only images and videos that can be shown can be drawn on.")
        return
    width, height = facts["width"], facts["height"]
    if "mask" in new and new["mask"] != (old or {}).get("mask") and new["mask"]["size"] != [height, width]:
        raise InvalidInput(f"A mask must have the picture's size, which is {width} × {height}.")
    allowed = [(0, 0), (width, height), *_list_points(old or {})]
    for axis in (0, 1):
        least, most = min(point[axis] for point in allowed), max(point[axis] for point in allowed)
        for point in _list_points(new):
            if not least - _MAX_PIXELS_PAST_EDGE <= point[axis] <= most + _MAX_PIXELS_PAST_EDGE:
                raise InvalidInput(
                    f"{'xy'[axis]} = {point[axis]:g} is outside the picture, which is {width} × {height}."
                )


def _list_points(annotation: Annotation) -> list[Any]:
    if "bbox" not in annotation:
        return []
    x, y, width, height = annotation["bbox"]
    return [
        *((x, y), (x + width, y + height)),
        *(point for outline in annotation.get("polygons", []) for point in outline),
        *annotation.get("points", []),
        *(point for point in annotation.get("keypoints", []) if point[2] > 0),
    ]
