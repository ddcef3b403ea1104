"""Stores lists of assets or objects, so that a short query can name any number of them."""

import functools
import hashlib
import zlib
from collections.abc import Iterable

import numpy as np

from curation.accounts.models import Project
from curation.core.last_use import UNUSED_DAYS, note_use, note_use_later
from curation.query.keys import Members
from curation.query.models import StoredSelection
from scenebox.errors import NotFound

_MAX_KEPT = 8


def store_selection(project: Project, members: Members, unit: str = "asset") -> int:
    """Store the members, unless an equal selection exists, and return the selection's number."""
    _, distinct = np.unique(members.keys, return_index=True)
    ordered = members.take(distinct[np.argsort(members.asset_ids[distinct], kind="stable")])
    keys = ordered.keys.astype("<i8").tobytes()
    digest = hashlib.sha256(unit.encode() + keys).hexdigest()
    content = {
        "asset_ids": lambda: zlib.compress(np.diff(ordered.asset_ids, prepend=0).astype("<i8").tobytes(), 1),
        "object_keys": keys if unit == "object" else None,
    }
    note_use(project.stored_selections.filter(digest=digest))
    return StoredSelection.objects.only("pk").get_or_create(project=project, digest=digest, defaults=content)[0].pk


def in_selection(number: int) -> str:
    return f"in_selection({number})"


def selection_query(project: Project, members: Members, unit: str = "asset") -> str:
    """Return a clause for exactly these assets, or one that narrows a query's objects to these."""
    return in_selection(store_selection(project, members, unit))


def select_assets(project: Project, ids: Iterable[int] | np.ndarray) -> str:
    return selection_query(project, Members.of_assets(ids))


def load_selection(project: Project, number: int) -> tuple[Members, bool]:
    """Return a selection's members in the order of their assets, and whether they are objects."""
    row = project.stored_selections.filter(pk=number)
    if (found := row.only("project", "digest", "used_at").first()) is None:
        raise NotFound(
            f"The project has no selection {number}. "
            f"Unless it is saved, a selection is kept for {UNUSED_DAYS} days after its last use. Select again."
        )
    note_use_later(row, found.used_at)
    return _read(number, found.digest)


@functools.lru_cache(maxsize=_MAX_KEPT)
def _read(number: int, digest: str) -> tuple[Members, bool]:
    """The digest is part of the cache's key, since a restored backup may give the number to another selection."""
    row = StoredSelection.objects.get(pk=number, digest=digest)
    asset_ids = np.frombuffer(zlib.decompress(row.asset_ids), "<i8").cumsum()
    if row.object_keys is None:
        return Members.of_assets(asset_ids), False
    return Members(np.frombuffer(row.object_keys, "<i8"), asset_ids), True
