"""Finds spaces and writes their vectors. Users know a space as "embeddings" with a name."""

import hashlib
import re
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from django.db import transaction

from curation.accounts.models import Project
from curation.core.sql import copy_rows, execute, fetch_all, fetch_ids, id_array
from curation.enrichment.models import Layout, Space
from curation.formats.values import storable_text
from scenebox.constants import MAX_DIMENSIONS
from scenebox.errors import Conflict, InvalidInput, NotFound, name_some

MAX_VECTORS = 5_000_000
_NO_SPACES_MESSAGE = "The project has no embeddings yet. Compute them, or bring your own with add_embeddings."


def find_space(project: Project, name: str | None, for_text: bool = False) -> Space:
    """Return the named space, or else the only one with vectors. `for_text` prefers those whose model reads text."""
    spaces = list(project.spaces.order_by("name"))
    if not spaces:
        raise NotFound(_NO_SPACES_MESSAGE)
    names = name_some([space.name for space in spaces])
    if name:
        for space in spaces:
            if space.name == name:
                return space
        raise NotFound(f"The project has no embeddings named {storable_text(name)[:100]!r}. It has: {names}.")

    candidates = [space for space in spaces if space.count]
    if for_text:
        candidates = [space for space in candidates if space.takes_text] or candidates
    if not candidates:
        raise NotFound(_NO_SPACES_MESSAGE)
    if len(candidates) > 1:
        raise InvalidInput(f"The project has several embeddings. Name one of them: {names}.")
    return candidates[0]


def get_or_create_space(project: Project, name: str, model: str = "") -> Space:
    """Return the space of this name. Raise `Conflict` if its vectors have another origin, since those never mix."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise InvalidInput("Name the embeddings with up to 100 letters, digits, spaces, dots, dashes and underscores.")
    space, _ = project.spaces.get_or_create(name=name, defaults={"model": model})
    if space.model != model:
        origin = f"come from the model {space.model}" if space.model else "were brought by users"
        raise Conflict(f"The embeddings “{name}” {origin}. Choose another name.")
    return space


def fetch_embedded_ids(space: Space) -> np.ndarray:
    """Return the ids of the assets that have a vector in the space."""
    return fetch_ids("SELECT asset_id FROM enrichment_vector WHERE space_id = %s", [space.pk])


@transaction.atomic
def write_vectors(space: Space, ids: Sequence[int], vectors: np.ndarray) -> int:
    """Store the vectors, and return how many were new or different. Of two for one asset, the later counts."""
    locked = _lock_space(space)
    unit_vectors = normalize_vectors(vectors, locked.dimensions, ids)
    numbers = {id_: bytes(vector) for id_, vector in zip(ids, unit_vectors, strict=True)}
    checksums = {id_: _compute_checksum(data) for id_, data in numbers.items()}
    rows_with_ids = "enrichment_vector WHERE space_id = %s AND asset_id = ANY(%s::bigint[])"
    stored_checksums = dict(fetch_all(f"SELECT asset_id, checksum FROM {rows_with_ids}", [space.pk, id_array(numbers)]))
    changed_ids = [id_ for id_ in numbers if stored_checksums.get(id_) != checksums[id_]]
    if not changed_ids:
        return 0

    replaced = execute(f"DELETE FROM {rows_with_ids}", [space.pk, id_array(changed_ids)])
    locked.count += len(changed_ids) - replaced
    if locked.count > MAX_VECTORS:
        raise InvalidInput(f"One set of embeddings holds at most {MAX_VECTORS:,} vectors.")
    rows = ((space.pk, id_, checksums[id_], numbers[id_]) for id_ in changed_ids)
    copy_rows("enrichment_vector (space_id, asset_id, checksum, numbers)", rows)
    locked.dimensions = vectors.shape[1]
    locked.stamp = uuid.uuid4()
    locked.save()
    return len(changed_ids)


def normalize_vectors(vectors: np.ndarray, dimensions: int, names: Sequence[Any]) -> np.ndarray:
    """Validate the vectors and scale them to length 1, as little-endian float32.

    `dimensions` is 0 for a space that has none yet. An error message refers to the vectors by their `names`.
    """
    if not 2 <= vectors.shape[1] <= MAX_DIMENSIONS or dimensions not in (0, vectors.shape[1]):
        expected = dimensions or f"2 to {MAX_DIMENSIONS:,}"
        raise InvalidInput(f"Each vector must have {expected} numbers here, not {vectors.shape[1]:,}.")
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(vectors.astype(np.float64), axis=1)
    invalid_rows = np.flatnonzero(~np.isfinite(lengths) | (lengths == 0)).tolist()
    if invalid_rows:
        invalid_names = name_some([str(names[row]) for row in invalid_rows])
        raise InvalidInput(f"The vector of {invalid_names} is all zeros, or holds NaN or infinity.")
    return (vectors / lengths[:, None]).astype("<f4")


def delete_computed_vectors(project: Project, ids: Sequence[int], **_: Any) -> None:
    """Delete the models' vectors of assets whose files were replaced. Vectors that users brought stay, as labels do."""
    for space in project.spaces.exclude(model="").order_by("pk"):
        _delete_vectors(space, ids)


def delete_all_vectors(project: Project, ids: Sequence[int]) -> None:
    """Delete the assets' vectors in every space, and the maps that were computed from them."""
    for space in project.spaces.order_by("pk"):
        if _delete_vectors(space, ids):
            Layout.objects.filter(space=space).delete()


def _delete_vectors(space: Space, ids: Sequence[int]) -> int:
    locked = _lock_space(space)
    deleted, _ = locked.vectors.filter(asset_id__in=ids).delete()
    if deleted:
        locked.count -= deleted
        locked.stamp = uuid.uuid4()
        locked.save()
    return deleted


def _compute_checksum(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def _lock_space(space: Space) -> Space:
    """Lock the space's row until the transaction ends, and return its current state."""
    locked = Space.objects.select_for_update(no_key=True).filter(pk=space.pk).first()
    if locked is None:
        raise NotFound(f"The embeddings “{space}” have been deleted.")
    return locked
