"""Adds, changes, deletes and restores single annotations. An annotation keeps its id through every edit."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from curation.accounts import audit
from curation.assets.changes import MAX_ANNOTATIONS_PER_ASSET, AssetChange
from curation.assets.differences import annotations_to_document, is_same
from curation.assets.models import Asset
from curation.assets.writes import write_assets
from curation.core.causes import name_change
from curation.core.sql import execute, fetch_all
from curation.formats.annotations import KNOWN_KEYS, clean_annotation, without_ids
from scenebox import jsontext
from scenebox.errors import InvalidInput, NotFound
from scenebox.geometry import Annotation

_OUTLINE_KEYS = ("mask", "polygons", "points", "segmentation")
"""These are ways to give one outline, so a new one replaces them all."""
_FLAT_SHAPE_KEYS = (*_OUTLINE_KEYS, "keypoints")
_GEOMETRY_KEYS = (*_FLAT_SHAPE_KEYS, "cuboid", "bbox")
_MAX_ID_CHARACTERS = 64
_PAST_TENSES = {
    "Accept": "accepted",
    "Add": "added",
    "Delete": "deleted",
    "Edit": "edited",
    "Move or resize": "moved or resized",
    "Relabel": "relabelled",
    "Restore": "restored",
}


@transaction.atomic
def add_annotation(asset: Asset, raw: Any, notes: list[str]) -> Annotation:
    """Add an annotation after the others of its label source, and return it with its new id."""
    annotation = clean_annotation(raw, notes)
    source = annotation["source"]
    annotations = lock_labels(asset).get(source, [])
    _check_room(annotations)
    _name_edit("Add", annotation, asset)
    _write(asset, source, [*annotations, annotation])
    return lock_labels(asset)[source][-1]


@transaction.atomic
def update_annotation(asset: Asset, annotation_id: str, changes: Mapping[str, Any], notes: list[str]) -> Annotation:
    """Change the given parts of an annotation, and return it. `attributes` merges by key, and None removes a key."""
    annotations, index = locate(asset, annotation_id)
    old = annotations[index]
    if changes.get("id", annotation_id) != annotation_id:
        raise InvalidInput("An annotation's id cannot be changed.")
    if changes.get("source", old["source"]) != old["source"]:
        raise InvalidInput("An annotation stays in its label source. Add a copy to the other one, and delete this one.")
    plain = {key: changes.get(key, old[key]) for key in ("label", "source", "confidence")}
    attributes = _merge_attributes(old, changes)
    new = clean_annotation(plain | _merge_geometry(old, changes) | {"attributes": attributes}, notes)
    if new["label"] != old["label"] and attributes.get("category_id") == old["attributes"].get("category_id"):
        new = relabel(new, new["label"])
    return replace(asset, annotations, index, new | {"id": annotation_id})


def relabel(annotation: Annotation, label: str) -> Annotation:
    """Return a copy with another class. It loses the imported file's number for the old class, which would be wrong."""
    attributes = {name: value for name, value in annotation["attributes"].items() if name != "category_id"}
    return annotation | {"label": label, "attributes": attributes}


def _merge_attributes(old: Annotation, changes: Mapping[str, Any]) -> dict[str, Any]:
    given = changes.get("attributes", {})
    if not isinstance(given, dict):
        raise InvalidInput(f"attributes must be an object, not {str(given)[:60]}. To remove one, set it to None.")
    attributes = dict(old["attributes"])
    for name, value in (given | {key: changes[key] for key in changes if key not in KNOWN_KEYS}).items():
        if value is not None:
            attributes[name] = value
        elif attributes.get(name) is not None:  # A stored null survives being read and sent back.
            del attributes[name]
    return attributes


def _merge_geometry(old: Annotation, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the new shapes and type. A box or a type that no longer fits is left out, to be worked out anew."""
    geometry = {key: old[key] for key in _GEOMETRY_KEYS if key in old}
    given = {key: changes[key] for key in _GEOMETRY_KEYS if key in changes}
    redrawn = {key for key in _FLAT_SHAPE_KEYS if given.get(key) and given[key] != old.get(key)}
    if not redrawn.isdisjoint(_OUTLINE_KEYS):
        geometry = {key: shape for key, shape in geometry.items() if key not in _OUTLINE_KEYS}
    geometry = {key: shape for key, shape in (geometry | given).items() if shape is not None}
    if redrawn and geometry.get("bbox") == old.get("bbox"):
        geometry.pop("bbox", None)
    has_same_shapes = all((key in geometry) == (key in old) for key in _GEOMETRY_KEYS if key != "bbox" or not redrawn)
    is_polygon_by_points = old["type"] == "polygon" and "points" in redrawn
    kept_type = old["type"] if has_same_shapes or is_polygon_by_points else None
    return geometry | {"type": changes.get("type", kept_type)}


@transaction.atomic
def delete_annotation(asset: Asset, annotation_id: str) -> None:
    annotations, index = locate(asset, annotation_id)
    deleted = annotations.pop(index)
    _name_edit("Delete", deleted, asset)
    _write(asset, deleted["source"], annotations)


def restore_annotation(asset: Asset, deleted: Any, index: int) -> None:
    """Put a deleted annotation back at its old index, with its old id. One that is back already stays as it is."""
    insert(asset, clean_annotation(deleted, []) | {"id": deleted.get("id")}, index, "Restore")


@transaction.atomic
def insert(asset: Asset, annotation: Annotation, index: int, verb: str) -> None:
    """Add a clean annotation under the id that it has, unless the asset has that id. `verb` names the change."""
    source, annotation_id = annotation["source"], annotation["id"]
    labels = lock_labels(asset)
    annotations = labels.get(source, [])
    _check_room(annotations)
    if not _is_usable_id(annotation_id):
        _name_edit(verb, annotation, asset)
        _write(asset, source, [*annotations[:index], *without_ids([annotation]), *annotations[index:]])
    elif all(other["id"] != annotation_id for others in labels.values() for other in others):
        _name_edit(verb, annotation, asset)
        # Only a difference can bring in an id that the asset does not have.
        entry = annotations_to_document([annotation])[annotation_id]
        change = AssetChange(asset.uri, force=True)
        change.differences.append({"path": ["labels", source, annotation_id], "after": entry, "index": index})
        write_assets(asset.project, [change])


def _is_usable_id(value: Any) -> bool:
    return isinstance(value, str) and value.isascii() and value.isalnum() and len(value) <= _MAX_ID_CHARACTERS


def _check_room(annotations: list[Annotation]) -> None:
    if len(annotations) >= MAX_ANNOTATIONS_PER_ASSET:
        raise InvalidInput(f"An asset can have at most {MAX_ANNOTATIONS_PER_ASSET:,} annotations.")


def lock_asset(asset: Asset) -> None:
    execute("SELECT FROM assets_asset WHERE id = %s FOR NO KEY UPDATE", [asset.pk])


def lock_labels(asset: Asset) -> dict[str, list[Annotation]]:
    """Lock the asset, and return its annotations by label source."""
    lock_asset(asset)
    rows = fetch_all("SELECT source, annotations::text FROM assets_labels WHERE asset_id = %s", [asset.pk])
    return {source: jsontext.loads(text) for source, text in rows}


def locate(asset: Asset, annotation_id: str) -> tuple[list[Annotation], int]:
    """Lock the asset, and return the list that holds an annotation, and its index there."""
    for annotations in lock_labels(asset).values():
        for index, annotation in enumerate(annotations):
            if annotation["id"] == annotation_id:
                return annotations, index
    raise NotFound(f"The asset has no annotation {annotation_id[:40]!r}. It may have been deleted meanwhile.")


def replace(asset: Asset, annotations: list[Annotation], index: int, new: Annotation) -> Annotation:
    """Store `new` in the place that `locate` gave, and name the change after what differs."""
    old, annotations[index] = annotations[index], new
    if old["label"] != new["label"]:
        _name_edit("Relabel", old, asset, f" as “{new['label']}”")
    elif not is_same(old.get("bbox"), new.get("bbox")):
        _name_edit("Move or resize", old, asset)
    elif not is_same(old, new):
        _name_edit("Edit", old, asset)
    _write(asset, old["source"], annotations)
    return new


def _name_edit(verb: str, annotation: Annotation, asset: Asset, ending: str = "") -> None:
    """Describe the edit for the history and the audit log."""
    name_change(f"{verb} the “{annotation['label']}” on {asset.title}{ending}")
    sentence = _PAST_TENSES[verb] + " the “{}” on {}{} in {}"
    audit.record(asset.project, sentence, annotation["label"], asset, ending, annotation["source"])


def _write(asset: Asset, source: str, annotations: list[Annotation]) -> None:
    write_assets(asset.project, [AssetChange(asset.uri, labels={source: annotations})])
