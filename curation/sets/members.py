"""Changes the members of static sets."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from django.db import transaction

from curation.accounts.models import Project
from curation.assets.revisions import record_revision
from curation.assets.services import check_asset_ids
from curation.core.sql import fetch_ids, id_arrays
from curation.query.services import matching_ids
from curation.query.sql.statements import Sql, sql, time_limit
from curation.sets.models import AssetSet
from scenebox.errors import Conflict, InvalidInput, NotFound

_INSERT = "INSERT INTO sets_setmember (asset_set_id, asset_id) SELECT {}, unnest({}::bigint[])"
_DELETE = "DELETE FROM sets_setmember WHERE asset_set_id = {} AND asset_id = ANY({}::bigint[])"
_MAX_IDS_LOGGED = 10_000
"""A larger change is logged without its ids, and the query cache then reloads the set's members."""


@transaction.atomic
def get_or_create_picked_set(project: Project, ids: np.ndarray) -> AssetSet:
    """Return a hidden set of these assets, which lets a query name more assets than its text could list.

    The set never changes. Creating it takes no revision, since nothing can depend on it yet.
    """
    ids = np.unique(ids).astype("<i8")
    slug = "_picked-" + hashlib.sha256(ids.tobytes()).hexdigest()[:16]
    asset_set, is_new = project.sets.get_or_create(slug=slug, defaults={"name": slug, "hidden": True, "locked": True})
    if is_new:
        for batch in id_arrays(ids):
            sql(_INSERT, asset_set.pk, batch).run()
    return asset_set


@transaction.atomic
def replace_members(asset_set: AssetSet, ids: np.ndarray) -> None:
    lock_set_row(asset_set)
    present = fetch_ids("SELECT asset_id FROM sets_setmember WHERE asset_set_id = %s", [asset_set.pk])
    for statement, changed in ((_DELETE, np.setdiff1d(present, ids)), (_INSERT, np.setdiff1d(ids, present))):
        if len(changed):
            _change_members_by_id(asset_set, statement, changed)


def add_members(asset_set: AssetSet, query: str | None = None, ids: Sequence[str] | None = None) -> int:
    """Add assets to a static set, and return how many were new to it."""
    return _change_members_by_id(
        asset_set, f"{_INSERT} ON CONFLICT DO NOTHING", resolve_ids(asset_set.project, query, ids)
    )


def add_initial_members(asset_set: AssetSet, ids: np.ndarray) -> None:
    """Fill a set that is still empty, which needs no check for duplicates."""
    _change_members_by_id(asset_set, _INSERT, ids)


def add_matching(asset_set: AssetSet, condition: Sql) -> int:
    """Add the assets that meet an SQL condition, and return how many were new to the set."""
    statement = """
        INSERT INTO sets_setmember (asset_set_id, asset_id)
        SELECT {}, id FROM assets_asset AS asset WHERE {} ON CONFLICT DO NOTHING
    """
    return _change_members(asset_set, [sql(statement, asset_set.pk, condition)])


def remove_members(asset_set: AssetSet, query: str | None = None, ids: Sequence[str] | None = None) -> int:
    """Take assets out of a static set, and return how many were in it."""
    return _change_members_by_id(asset_set, _DELETE, resolve_ids(asset_set.project, query, ids))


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


def _change_members_by_id(asset_set: AssetSet, statement: str, ids: np.ndarray) -> int:
    statements = (sql(statement, asset_set.pk, batch) for batch in id_arrays(ids))
    return _change_members(asset_set, statements, ids.tolist() if len(ids) <= _MAX_IDS_LOGGED else ())


def _change_members(asset_set: AssetSet, statements: Iterable[Sql], logged_ids: Sequence[int] = ()) -> int:
    refuse_if_live(asset_set)
    with time_limit():
        refuse_if_locked(lock_set_row(asset_set))
        if changed := sum(statement.run() for statement in statements):
            record_revision(asset_set.project, logged_ids, changed_set=asset_set.pk)
    return changed


def refuse_if_live(asset_set: AssetSet) -> None:
    if asset_set.live:
        raise InvalidInput(f"{asset_set} is a live set: its query decides its members. Use a static set.")


def refuse_if_locked(asset_set: AssetSet) -> None:
    if asset_set.locked:
        raise Conflict(f"The set {asset_set} is locked. A curator can unlock it on its page.")
