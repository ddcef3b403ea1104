"""Finds spaces, and writes their vectors."""

import hashlib
import re
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from django.db import transaction

from curation.accounts.models import Project
from curation.assets.services import check_asset_ids
from curation.core.sql import copy_rows, execute, fetch_all, id_array
from curation.enrichment.models import Space
from curation.formats.values import storable_text
from scenebox.constants import MAX_DIMENSIONS
from scenebox.errors import Conflict, InvalidInput, NotFound, name_some

MAX_VECTORS = 5_000_000


def find_space(project: Project, name: str | None, for_text: bool = False) -> Space:
    """Without a name, the only one that could be meant."""
    spaces = list(project.spaces.order_by("name"))
    if name:
        found = [space for space in spaces if space.name == name]
    else:
        found = [space for space in spaces if space.count]
        found = [space for space in found if space.takes_text and for_text] or found
    if len(found) == 1:
        return found[0]
    if not spaces or not (name or found):
        raise NotFound("The project has no embeddings yet. Compute them, or bring your own with add_embeddings.")
    known = name_some([space.name for space in spaces])
    if found:
        raise InvalidInput(f"The project has several embeddings. Name one of them: {known}.")
    raise NotFound(f"The project has no embeddings named {storable_text(name or '')[:100]!r}. It has: {known}.")


def space_for(project: Project, name: str, model: str = "") -> Space:
    """Makes it if it is not there. Vectors of different origins are never mixed."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise InvalidInput("Name the embeddings with up to 100 letters, digits, spaces, dots, dashes and underscores.")
    space, _ = project.spaces.get_or_create(name=name, defaults={"model": model})
    if space.model != model:
        origin = f"come from the model {space.model}" if space.model else "were brought by users"
        raise Conflict(f"The embeddings “{name}” {origin}. Choose another name.")
    return space


@transaction.atomic
def add_vectors(project: Project, name: str, ids: Sequence[Any], vectors: np.ndarray) -> int:
    return write_vectors(space_for(project, name), check_asset_ids(project, ids), vectors)


@transaction.atomic
def write_vectors(space: Space, ids: Sequence[int], vectors: np.ndarray) -> int:
    """Returns how many were new or different. Of two for one asset, the later counts."""
    locked = _lock(space)
    rows = dict(zip(ids, map(bytes, normalised(vectors, locked.dimensions, ids)), strict=True))
    sums = {id_: int.from_bytes(hashlib.blake2b(row, digest_size=8).digest(), signed=True) for id_, row in rows.items()}
    chosen = "enrichment_vector WHERE space_id = %s AND asset_id = ANY(%s::bigint[])"
    stored = dict(fetch_all(f"SELECT asset_id, checksum FROM {chosen}", [space.pk, id_array(rows)]))
    if not (changed := [id_ for id_ in rows if stored.get(id_) != sums[id_]]):
        return 0
    locked.count += len(changed) - execute(f"DELETE FROM {chosen}", [space.pk, id_array(changed)])
    if locked.count > MAX_VECTORS:
        raise InvalidInput(f"One set of embeddings holds at most {MAX_VECTORS:,} vectors.")
    columns = "enrichment_vector (space_id, asset_id, checksum, numbers)"
    copy_rows(columns, ((space.pk, id_, sums[id_], rows[id_]) for id_ in changed))
    locked.dimensions, locked.stamp = vectors.shape[1], uuid.uuid4()
    locked.save()
    return len(changed)


def normalised(vectors: np.ndarray, dimensions: int, names: Sequence[Any]) -> np.ndarray:
    if not 2 <= vectors.shape[1] <= MAX_DIMENSIONS or dimensions not in (0, vectors.shape[1]):
        wanted = dimensions or f"2 to {MAX_DIMENSIONS:,}"
        raise InvalidInput(f"Each vector must have {wanted} numbers here, not {vectors.shape[1]:,}.")
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(vectors.astype(np.float64), axis=1)
    if faulty := [str(names[row]) for row in np.flatnonzero(~np.isfinite(lengths) | (lengths == 0)).tolist()]:
        raise InvalidInput(f"The vector of {name_some(faulty)} is all zeros, or holds NaN or infinity.")
    return (vectors / lengths[:, None]).astype("<f4")


def forget_computed(project: Project, ids: Sequence[int], **_: Any) -> None:
    """For assets whose files have changed. Vectors that users brought stay, as their labels do."""
    for space in project.spaces.exclude(model="").order_by("pk"):
        locked = _lock(space)
        if removed := locked.vectors.filter(asset_id__in=ids).delete()[0]:
            locked.count, locked.stamp = locked.count - removed, uuid.uuid4()
            locked.save()


def _lock(space: Space) -> Space:
    if locked := Space.objects.select_for_update(no_key=True).filter(pk=space.pk).first():
        return locked
    raise NotFound(f"The embeddings “{space}” have been deleted.")
