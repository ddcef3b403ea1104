"""Finds spaces and writes their vectors. Users know a space as "embeddings" with a name."""

import hashlib
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from django.db import transaction

from curation.accounts.models import Project
from curation.core.sql import copy_rows, execute, fetch_all, fetch_ids, id_array, id_arrays
from curation.enrichment.models import Layout, Space
from curation.formats.values import storable_text
from curation.query.keys import Members
from scenebox.constants import MAX_DIMENSIONS
from scenebox.errors import Conflict, InvalidInput, NotFound, name_some

MAX_VECTORS = 5_000_000
_NO_SPACES_MESSAGES = {
    "asset": "The project has no embeddings yet. Compute them, or bring your own with add_embeddings.",
    "object": 'The project has no embeddings of objects yet. Compute them in Crops, or with unit="object".',
}


def find_space(
    project: Project, name: str | None, for_text: bool = False, unit: str | None = "asset", for_image: bool = False
) -> Space:
    """Return the named space, or else the only one with vectors. `for_text` prefers those whose model reads text.

    It must have vectors of the `unit`, unless that is None. `for_image` prefers those that have a model.
    """
    spaces = list(project.spaces.order_by("name"))
    if name and spaces:
        for space in spaces:
            if space.name != name:
                continue
            if unit not in (None, space.unit):
                raise InvalidInput(f"The embeddings “{name}” are of {space.unit}s, and this needs some of {unit}s.")
            return space
        names = name_some([space.name for space in spaces])
        raise NotFound(f"The project has no embeddings named {storable_text(name)[:100]!r}. It has: {names}.")

    spaces = [space for space in spaces if unit in (None, space.unit)]
    candidates = [space for space in spaces if space.count]
    if for_text:
        candidates = [space for space in candidates if space.takes_text] or candidates
    if for_image:
        candidates = [space for space in candidates if space.model] or candidates
    if not candidates:
        raise NotFound(_NO_SPACES_MESSAGES[unit or "asset"])
    if len(candidates) > 1:
        names = name_some([space.name for space in spaces])
        raise InvalidInput(f"The project has several embeddings. Name one of them: {names}.")
    return candidates[0]


def get_or_create_space(project: Project, name: str, model: str = "", unit: str = "asset") -> Space:
    """Return the space of this name. Raise `Conflict` if its vectors have another origin, since those never mix."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise InvalidInput("Name the embeddings with up to 100 letters, digits, spaces, dots, dashes and underscores.")
    space, _ = project.spaces.get_or_create(name=name, defaults={"model": model, "unit": unit})
    if space.unit != unit:
        raise Conflict(f"The embeddings “{name}” are of {space.unit}s. Choose another name.")
    if space.model != model:
        origin = f"come from the model {space.model}" if space.model else "were brought by users"
        raise Conflict(f"The embeddings “{name}” {origin}. Choose another name.")
    return space


def fetch_embedded_ids(space: Space) -> np.ndarray:
    """Return the keys of the assets or objects that have a vector in the space."""
    return fetch_ids(f"SELECT {space.key_column} FROM {space.table} WHERE space_id = %s", [space.pk])


def locate(space: Space, keys: Sequence[int] | np.ndarray) -> Members:
    """Return these keys with the ids of their assets. An object whose vector has gone meanwhile is left out."""
    if space.unit == "asset":
        return Members.of_assets(keys)
    statement = """
        SELECT string_agg(int8send(key) || int8send(asset_id), '' ORDER BY ordinal)
        FROM unnest(%s::bigint[]) WITH ORDINALITY AS wanted (key, ordinal) JOIN enrichment_objectvector USING (key)
        WHERE space_id = %s
    """
    packed = b"".join(fetch_all(statement, [batch, space.pk])[0][0] or b"" for batch in id_arrays(keys))
    return Members(*np.frombuffer(packed, ">i8").astype(np.int64).reshape(-1, 2).T)


def name_keys(space: Space, keys: Sequence[int]) -> list[str]:
    """Return the ids by which users know these keys: an asset's own, or `ASSET:ANNOTATION`."""
    if space.unit == "asset":
        return list(map(str, keys))
    statement = """
        SELECT key, asset_id || ':' || annotation_id FROM enrichment_objectvector
        WHERE space_id = %s AND key = ANY(%s::bigint[])
    """
    names = {key: name for batch in id_arrays(keys) for key, name in fetch_all(statement, [space.pk, batch])}
    if len(names) < len(keys):
        raise Conflict(f"The embeddings “{space}” are changing. Ask again.")
    return [names[key] for key in keys]


@transaction.atomic
def write_vectors(
    space: Space, ids: Sequence[int], vectors: np.ndarray, owners: Mapping[int, tuple[int, str, int]] | None = None
) -> int:
    """Store the vectors by key, and return how many were new or different. Of two for one key, the later counts.

    For objects, `owners` has each key's asset id, annotation id and the checksum of its box.
    """
    locked = _lock_space(space)
    names = ["{}:{}".format(*owners[id_]) for id_ in ids] if owners else ids
    unit_vectors = normalize_vectors(vectors, locked.dimensions, names)
    numbers = {id_: bytes(vector) for id_, vector in zip(ids, unit_vectors, strict=True)}
    checksums = {id_: compute_checksum(data) for id_, data in numbers.items()}
    key = space.key_column
    rows_with_ids = f"{space.table} WHERE space_id = %s AND {key} = ANY(%s::bigint[])"
    stored_checksums = dict(fetch_all(f"SELECT {key}, checksum FROM {rows_with_ids}", [space.pk, id_array(numbers)]))
    changed_ids = [id_ for id_ in numbers if stored_checksums.get(id_) != checksums[id_]]
    if not changed_ids:
        return 0

    replaced = execute(f"DELETE FROM {rows_with_ids}", [space.pk, id_array(changed_ids)])
    locked.count += len(changed_ids) - replaced
    if locked.count > MAX_VECTORS:
        raise InvalidInput(f"One set of embeddings holds at most {MAX_VECTORS:,} vectors.")
    rows = ((space.pk, id_, checksums[id_], numbers[id_], *(owners[id_] if owners else ())) for id_ in changed_ids)
    owner_columns = ", asset_id, annotation_id, box" if owners else ""
    copy_rows(f"{space.table} (space_id, {key}, checksum, numbers{owner_columns})", rows)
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
        delete_vectors(space, asset_id__in=ids)


def delete_all_vectors(project: Project, ids: Sequence[int]) -> None:
    """Delete the vectors of the assets and their objects in every space, and the maps that were computed from them."""
    for space in project.spaces.order_by("pk"):
        if delete_vectors(space, asset_id__in=ids):
            Layout.objects.filter(space=space).delete()


def delete_vectors(space: Space, **lookup: Sequence[int]) -> int:
    """Delete the vectors that match, and return their number. Call this in a transaction."""
    locked = _lock_space(space)
    deleted, _ = (locked.object_vectors if locked.unit == "object" else locked.vectors).filter(**lookup).delete()
    if deleted:
        locked.count -= deleted
        locked.stamp = uuid.uuid4()
        locked.save()
    return deleted


def compute_checksum(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def _lock_space(space: Space) -> Space:
    """Lock the space's row until the transaction ends, and return its current state."""
    locked = Space.objects.select_for_update(no_key=True).filter(pk=space.pk).first()
    if locked is None:
        raise NotFound(f"The embeddings “{space}” have been deleted.")
    return locked
