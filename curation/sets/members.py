"""Changes the members of static sets."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from django.db import transaction

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.history import record_members, select_ever_removed
from curation.assets.revisions import record_revision
from curation.assets.services import check_asset_ids, is_valid_id
from curation.core import bitmaps
from curation.core.causes import current_cause, name_change
from curation.core.formatting import format_count
from curation.core.last_use import note_use
from curation.core.sql import fetch_ids, id_arrays
from curation.query.services import Page, matching_ids
from curation.query.sql.statements import Sql, sql, time_limit
from curation.sets.lookup import PICKED_PREFIX
from curation.sets.models import AssetSet, MemberBlock, Version
from scenebox.errors import Conflict, InvalidInput, NotFound

_INSERT = "INSERT INTO sets_setmember (asset_set_id, asset_id) SELECT {}, unnest({}::bigint[])"
_DELETE = "DELETE FROM sets_setmember WHERE asset_set_id = {} AND asset_id = ANY({}::bigint[])"
_SELECT_MEMBERS = "SELECT asset_id FROM sets_setmember WHERE asset_set_id = %s AND asset_id = ANY(%s::bigint[])"
_BLOCKS_PER_FETCH = 50
_MAX_IDS_LOGGED = 10_000
"""A larger change is logged without its ids, and the query cache then reloads the set's members."""


@transaction.atomic
def get_or_create_picked_set(project: Project, ids: np.ndarray) -> AssetSet:
    """Return a hidden set of these assets, which lets a query name more assets than its text could list.

    The set never changes. Creating it takes no revision, since nothing can depend on it yet. Unless something saved
    names it, it is removed `UNUSED_DAYS` after its last use.
    """
    ids = np.unique(ids).astype("<i8")
    slug = PICKED_PREFIX + hashlib.sha256(ids.tobytes()).hexdigest()[:16]
    note_use(project.sets.filter(slug=slug))
    asset_set, is_new = project.sets.get_or_create(slug=slug, defaults={"name": slug, "hidden": True, "locked": True})
    if is_new:
        for batch in id_arrays(ids):
            sql(_INSERT, asset_set.pk, batch).run()
    return asset_set


@transaction.atomic
def replace_members(asset_set: AssetSet, ids: np.ndarray) -> None:
    lock_set_row(asset_set)
    present = fetch_ids("SELECT asset_id FROM sets_setmember WHERE asset_set_id = %s", [asset_set.pk])
    for changed, add in ((np.setdiff1d(present, ids), False), (np.setdiff1d(ids, present), True)):
        if len(changed):
            change_members(asset_set, changed, add)


def add_members(asset_set: AssetSet, query: str | None = None, ids: Sequence[str] | None = None) -> int:
    """Add assets to a static set, and return how many were new to it."""
    return change_members(asset_set, resolve_ids(asset_set.project, query, ids), add=True)


def add_initial_members(asset_set: AssetSet, ids: np.ndarray) -> None:
    """Fill a set that is still empty, which needs no check for duplicates."""
    name_change(f"Fill the new set “{asset_set.name}” with {format_count(len(ids))}")
    with time_limit():
        _write_members(asset_set, ids, add=True)


@transaction.atomic
def add_unless_removed(asset_set: AssetSet, condition: Sql) -> np.ndarray:
    """Add the assets that meet an SQL condition, except those that were removed from the set. Return their ids."""
    statement = sql("SELECT id FROM assets_asset AS asset WHERE deleted_at IS NULL AND {}", condition)
    ids = fetch_ids(statement.text, statement.params)
    lock_set_row(asset_set)  # No removal can slip in after the earlier ones have been read.
    removed = select_ever_removed(asset_set.pk, ids)
    left_out = np.setdiff1d(removed, _select_members(asset_set, removed))
    change_members(asset_set, ids[~np.isin(ids, left_out)], add=True)
    return left_out


def remove_members(asset_set: AssetSet, query: str | None = None, ids: Sequence[str] | None = None) -> int:
    """Take assets out of a static set, and return how many were in it."""
    return change_members(asset_set, resolve_ids(asset_set.project, query, ids), add=False)


def find_version_page(version: Version, limit: int, cursor: str | None) -> Page:
    """Return a page of a version's asset ids. Unlike a query, it includes those that have been deleted since."""
    if cursor and not is_valid_id(cursor):
        raise InvalidInput("The cursor is damaged.")
    after = int(cursor or 0)
    blocks = version.snapshot.member_blocks.filter(block__gte=bitmaps.get_block(after)).order_by("block")
    ids: list[int] = []
    for block in blocks.values_list("block", "bits")[: limit + 2].iterator(_BLOCKS_PER_FETCH):
        ids += [asset_id for asset_id in bitmaps.from_blocks([block]).tolist() if asset_id > after]
        if len(ids) > limit:
            break
    return Page(ids[:limit], next_cursor=str(ids[limit - 1]) if len(ids) > limit else None)


def count_in_snapshots(project: Project, ids: np.ndarray) -> Counter[int]:
    """Return how many of the assets each of the project's snapshots holds, by its id. Zeros are left out."""
    wanted = {block: int.from_bytes(bits) for block, bits in bitmaps.to_blocks(np.sort(ids))}
    blocks = MemberBlock.objects.filter(snapshot__project=project, block__in=wanted)
    counts: Counter[int] = Counter()
    for snapshot_id, block, bits in blocks.values_list("snapshot_id", "block", "bits").iterator(1_000):
        counts[snapshot_id] += (wanted[block] & int.from_bytes(bits)).bit_count()
    return +counts


def lock_set_row(asset_set: AssetSet) -> AssetSet:
    """Lock the set's database row, and return the set as it is now. This has nothing to do with `locked`."""
    locked = AssetSet.objects.select_for_update(no_key=True).filter(pk=asset_set.pk, deleted_at=None).first()
    if locked is None:
        raise NotFound(f"The set {asset_set} has been deleted.")
    return locked


def resolve_ids(project: Project, query: str | None, ids: Sequence[str] | None) -> np.ndarray:
    """Return the ascending ids that a caller names, by exactly one of `query` and `ids`."""
    if query is not None and ids is None:
        return matching_ids(project, query)
    if ids is not None and query is None:
        return np.array(sorted(set(check_asset_ids(project, ids))), np.int64)
    raise InvalidInput("Give either a query or ids.")


def change_members(asset_set: AssetSet, ids: np.ndarray, add: bool) -> int:
    """Add or remove assets that are known to be the project's, and return how many that changed."""
    audit.name_attempt("add assets to the set “{}”" if add else "remove assets from the set “{}”", asset_set)
    refuse_if_live(asset_set)
    with time_limit():
        refuse_if_locked(lock_set_row(asset_set))
        # The history must name exactly the assets whose membership changes. The row lock keeps that answer true.
        present_ids = _select_members(asset_set, ids)
        changed = np.setdiff1d(ids, present_ids) if add else present_ids
        verb, preposition = ("Add", "to") if add else ("Remove", "from")
        name_change(f"{verb} {format_count(len(changed))} {preposition} “{asset_set.name}”")
        _write_members(asset_set, changed, add)
        if len(changed):
            sentence = "added {} to the set “{}”" if add else "removed {} from the set “{}”"
            audit.record(asset_set.project, sentence, format_count(len(changed)), asset_set)
    return len(changed)


def _select_members(asset_set: AssetSet, ids: np.ndarray) -> np.ndarray:
    present = [fetch_ids(_SELECT_MEMBERS, [asset_set.pk, batch]) for batch in id_arrays(ids)]
    return np.concatenate([np.empty(0, np.int64), *present])


def _write_members(asset_set: AssetSet, ids: np.ndarray, add: bool) -> None:
    if not len(ids):
        return
    for batch in id_arrays(ids):
        sql(_INSERT if add else _DELETE, asset_set.pk, batch).run()
    record_revision(asset_set.project, ids.tolist() if len(ids) <= _MAX_IDS_LOGGED else (), changed_set=asset_set.pk)
    record_members(asset_set.project, current_cause(), asset_set.pk, ids, were_added=add)


def refuse_if_live(asset_set: AssetSet) -> None:
    if asset_set.live:
        raise InvalidInput(f"{asset_set} is a live set: its query decides its members. Use a static set.")


def refuse_if_locked(asset_set: AssetSet) -> None:
    if asset_set.locked:
        raise Conflict(f"The set {asset_set} is locked. A curator can unlock it on its page.")
