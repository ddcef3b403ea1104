"""Cuts objects out for a model, and keeps their vectors true to their boxes.

A vector belongs to an object's key, so it survives a new label. A deleted object matches no query, which hides its
vector until an undo brings the object back. A moved object shows other pixels, so its computed vectors are deleted.
"""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from django.db import transaction
from PIL import Image

from curation.accounts.models import Project
from curation.assets.rows import AssetRow
from curation.assets.services import describe_assets, fetch_trashed_ids
from curation.core.sql import fetch_all, id_array
from curation.enrichment.models import Space
from curation.enrichment.spaces import compute_checksum, delete_vectors, fetch_embedded_ids, locate, write_vectors
from curation.query.keys import Members, object_key
from curation.query.language.filters import SHOW_PREDICTIONS, all_of
from curation.query.services import find_members
from scenebox.geometry import Annotation

_MARGIN = 0.1
"""A crop takes in this share of the box on each side, since some context helps a model to tell what it sees."""
_MIN_SIDE = 16
_CROP_SIDE = 256
_BACKGROUND = (124, 116, 104)
"""Most encoders subtract about this colour, which is ImageNet's mean."""
_KEYS_PER_DELETE = 20_000


class FoundObject(NamedTuple):
    asset_id: int
    annotation: Annotation


Objects = dict[int, FoundObject]


def find_objects_on_images(project: Project, query: str) -> Members:
    return find_members(project, all_of(query, 'asset.type = "image"'), "object")


def read_objects(project: Project, asset_ids: Sequence[int], keys: Iterable[int]) -> Objects:
    """Return, by key, those of the objects that these assets still have."""
    wanted = set(keys)
    existing = list(project.assets.filter(pk__in=asset_ids).values_list("pk", flat=True))
    return {
        key: FoundObject(asset_id, annotation)
        for asset_id, asset in zip(existing, describe_assets(existing), strict=True)
        for annotation in asset["annotations"]
        if (key := object_key(asset_id, annotation["id"])) in wanted
    }


def cut_out(image: Image.Image, bbox: Sequence[float]) -> Image.Image | None:
    """Return a box with a little around it, or None if it lies outside the image.

    The picture is padded to a square, because many models would otherwise cut off the ends of a long object.
    """
    x, y, width, height = bbox
    if x >= image.width or y >= image.height or x + width < 0 or y + height < 0:
        return None
    left, right = _widen(x, width, image.width)
    top, bottom = _widen(y, height, image.height)
    scale = _CROP_SIDE / max(right - left, bottom - top)
    size = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    square = Image.new("RGB", (_CROP_SIDE, _CROP_SIDE), _BACKGROUND)
    corner = (_CROP_SIDE - size[0]) // 2, (_CROP_SIDE - size[1]) // 2
    square.paste(image.resize(size, box=(left, top, right, bottom)), corner)
    return square


def _widen(start: float, length: float, image_length: int) -> tuple[int, int]:
    margin = max(length * _MARGIN, (_MIN_SIDE - length) / 2)
    low = math.floor(min(max(start - margin, 0), image_length - 1))
    return low, math.ceil(max(min(start + length + margin, image_length), low + 1))


def compute_box_checksum(annotation: Annotation) -> int:
    box = annotation.get("bbox", ())
    return compute_checksum(struct.pack(f"<{len(box)}d", *(number + 0.0 for number in box)))  # -0.0 becomes 0.0.


@transaction.atomic
def write_object_vectors(space: Space, vectors: Mapping[int, np.ndarray], objects: Objects) -> int:
    """Store the vectors of these objects by their keys, and return how many were new or different."""
    owners = {
        key: (asset_id, annotation["id"], compute_box_checksum(annotation))
        for key, (asset_id, annotation) in objects.items()
    }
    return write_vectors(space, list(vectors), np.stack(list(vectors.values())), owners)


def lock_digests(project: Project, asset_ids: Sequence[int]) -> dict[int, str]:
    """Lock the assets against edits and purges, and return the digests of those that exist, by id."""
    assets = project.assets.filter(pk__in=asset_ids).select_for_update(no_key=True).order_by("pk")
    return dict(assets.values_list("pk", "metadata__asset__sha256"))


def delete_moved_vectors(project: Project, rows: Sequence[AssetRow], **_: Any) -> None:
    """Delete the models' vectors of the objects that a write has given another box."""
    statement = """
        SELECT key, asset_id, annotation_id, box FROM enrichment_objectvector
        WHERE space_id = %s AND asset_id = ANY(%s::bigint[])
    """
    spaces = project.spaces.filter(unit="object").exclude(model="").order_by("pk")
    if not spaces:
        return
    written = {(row.id, each["id"]): each for row in rows for own in row.labels.values() for each in own.annotations}
    for space in spaces:
        stored = fetch_all(statement, [space.pk, id_array(row.id for row in rows)])
        if moved := [
            key
            for key, asset_id, annotation_id, box in stored
            if (annotation := written.get((asset_id, annotation_id))) and compute_box_checksum(annotation) != box
        ]:
            delete_vectors(space, key__in=moved)


def delete_unused_vectors(space: Space) -> None:
    """Delete the vectors of deleted objects. Those on assets in the trash are kept, as those assets' labels are."""
    # The vectors are listed first, so that those which another job adds meanwhile are not taken for unused.
    embedded, trashed_ids = fetch_embedded_ids(space), fetch_trashed_ids(space.project)
    unused = embedded[~np.isin(embedded, find_members(space.project, SHOW_PREDICTIONS, "object").keys)]
    for start in range(0, len(unused), _KEYS_PER_DELETE):
        batch = locate(space, unused[start : start + _KEYS_PER_DELETE])
        with transaction.atomic():
            delete_vectors(space, key__in=batch.keys[~np.isin(batch.asset_ids, trashed_ids)].tolist())
