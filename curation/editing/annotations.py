"""Corrects, deletes and restores single annotations."""

from typing import Any

from django.db import transaction

from curation.assets.changes import MAX_ANNOTATIONS_PER_ASSET, AssetChange
from curation.assets.models import Asset
from curation.assets.writes import write_assets
from curation.core.sql import execute, fetch_all
from curation.formats.annotations import clean_annotation, clean_name, normalize_label
from curation.formats.shapes import parse_numbers
from scenebox import jsontext
from scenebox.errors import Conflict, InvalidInput
from scenebox.geometry import Annotation


@transaction.atomic
def fix_annotation(asset: Asset, annotation_id: str, label: str, bbox: list[Any] | None = None) -> None:
    """Change an annotation's label and, if `bbox` is given, its box."""
    annotations, index = _locate(asset, annotation_id)
    old = annotations[index]
    new: Annotation = old | {"label": clean_name(normalize_label(label), "label")}
    if new["label"] != old["label"]:  # The imported file's number for the old class would now be wrong.
        new["attributes"] = {name: value for name, value in old["attributes"].items() if name != "category_id"}
    if bbox is not None:
        if old["type"] != "box":
            raise InvalidInput(f"The box of a {old['type']} follows from its shape, and cannot be set.")
        new["bbox"] = parse_numbers(bbox, "The box", 4)
        if new["bbox"] != old["bbox"] and min(new["bbox"][2:]) <= 0:
            raise InvalidInput("A box needs a width and a height above zero.")
    annotations[index] = new
    _write(asset, old["source"], annotations)


@transaction.atomic
def delete_annotation(asset: Asset, annotation_id: str) -> tuple[Annotation, int]:
    """Delete an annotation. Return it and its index, which `restore_annotation` needs."""
    annotations, index = _locate(asset, annotation_id)
    deleted = annotations.pop(index)
    _write(asset, deleted["source"], annotations)
    return deleted, index


@transaction.atomic
def restore_annotation(asset: Asset, deleted: Any, index: int) -> None:
    """Put a deleted annotation back at its old index."""
    annotation = clean_annotation(deleted, [])
    annotations = _locked_labels(asset).get(annotation["source"], [])
    if len(annotations) >= MAX_ANNOTATIONS_PER_ASSET:
        raise InvalidInput(f"An asset can have at most {MAX_ANNOTATIONS_PER_ASSET:,} annotations.")
    annotations.insert(index, annotation)
    _write(asset, annotation["source"], annotations)


def _locked_labels(asset: Asset) -> dict[str, list[Annotation]]:
    """Lock the asset, and return its annotations by label source."""
    execute("SELECT FROM assets_asset WHERE id = %s FOR NO KEY UPDATE", [asset.pk])
    rows = fetch_all("SELECT source, annotations::text FROM assets_labels WHERE asset_id = %s", [asset.pk])
    return {source: jsontext.loads(text) for source, text in rows}


def _locate(asset: Asset, annotation_id: str) -> tuple[list[Annotation], int]:
    """Return the list that holds an annotation, and its index there.

    An id follows from the content, so an edit that somebody else has made meanwhile is never overwritten.
    """
    for annotations in _locked_labels(asset).values():
        for index, annotation in enumerate(annotations):
            if annotation["id"] == annotation_id:
                return annotations, index
    raise Conflict("This annotation has been changed or deleted meanwhile. Open the asset again.")


def _write(asset: Asset, source: str, annotations: list[Annotation]) -> None:
    write_assets(asset.project, [AssetChange(asset.uri, labels={source: annotations})])
