"""Makes, renames, locks and deletes sets."""

import hashlib
from collections.abc import Sequence

import numpy as np
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.utils import timezone

from curation.accounts.models import Project
from curation.assets.ledger import record_revision
from curation.formats.values import storable_text
from curation.query.parser import parse_query
from curation.query.sql import matching
from curation.query.tree import InSet, walk
from curation.sets.lookup import find_set, names_a_version, set_with_slug, slug_of
from curation.sets.members import add_ids, chosen_ids, lock_set, refuse_if_live, refuse_if_locked
from curation.sets.models import AssetSet
from scenebox.errors import Conflict, InvalidInput, NotFound

MAX_NAME_CHARACTERS = 200


def new_slug(project: Project, name: str, renamed: AssetSet | None = None) -> str:
    """The id that a set of this name would get."""
    slug = slug_of(name)
    if not slug or max(len(name), len(slug)) > MAX_NAME_CHARACTERS or storable_text(name) != name:
        raise InvalidInput(f"A set's name needs a letter or digit, and at most {MAX_NAME_CHARACTERS} characters.")
    if names_a_version(name):
        raise InvalidInput(f"{name!r} looks like a version. Choose a name that does not end in @v and a number.")
    if (other := set_with_slug(project, slug)) and other != renamed:
        if other.deleted_at:
            raise Conflict(f"The versions of a deleted set still use {slug!r}. Restore it, or choose another name.")
        raise _taken(slug)
    return slug


def create_set(
    project: Project,
    user: User | None,
    name: str,
    query: str | None = None,
    ids: Sequence[str] | None = None,
    live: bool = False,
) -> AssetSet:
    """With neither `query` nor `ids`, the set starts empty."""
    if live and (query is None or ids is not None):
        raise InvalidInput("A live set is a saved query, so it needs a query and takes no ids.")
    slug = new_slug(project, name)
    if live:
        matching(project, query or "")
    chosen = None if live or (query is None and ids is None) else chosen_ids(project, query, ids)
    asset_set = AssetSet(project=project, name=name.strip(), slug=slug, live=live, query=query or "", created_by=user)
    return _saved_with(asset_set, chosen)


def set_of_ids(project: Project, user: User | None, name: str, ids: np.ndarray) -> AssetSet:
    """For distinct ids that are known to be the project's."""
    return _saved_with(AssetSet(project=project, name=name.strip(), slug=new_slug(project, name), created_by=user), ids)


@transaction.atomic
def _saved_with(asset_set: AssetSet, ids: np.ndarray | None) -> AssetSet:
    try:
        asset_set.save()
    except IntegrityError:
        raise _taken(asset_set.slug) from None
    if ids is not None:
        add_ids(asset_set, ids)
    return asset_set


def static_set_named(project: Project, user: User | None, set_id: str) -> AssetSet:
    """Makes the set if it is not there yet."""
    try:
        asset_set = find_set(project, set_id)
    except NotFound:
        try:
            asset_set = create_set(project, user, set_id)
        except Conflict:
            asset_set = find_set(project, set_id)
    refuse_if_live(asset_set)
    refuse_if_locked(asset_set)
    return asset_set


def hidden_set_for(project: Project, query: str) -> AssetSet:
    """The live set that holds the versions of a bare query."""
    matching(project, query)
    slug = "_query-" + hashlib.sha256(query.strip().encode()).hexdigest()[:16]
    defaults = {"name": slug, "live": True, "hidden": True, "query": query.strip()}
    return project.sets.get_or_create(slug=slug, defaults=defaults)[0]


@transaction.atomic
def change_query(asset_set: AssetSet, query: str) -> None:
    if not asset_set.live or asset_set.hidden:
        raise InvalidInput(f"{asset_set} is not a live set, so it has no query to change.")
    matching(asset_set.project, query, within_set=asset_set.slug)
    refuse_if_locked(lock_set(asset_set))
    asset_set.query = query
    asset_set.save(update_fields=["query"])
    record_revision(asset_set.project, changed_set=asset_set.pk)


@transaction.atomic
def rename_set(asset_set: AssetSet, name: str) -> None:
    """The id stays, since programs, queries and versions hold it."""
    refuse_if_locked(lock_set(asset_set))
    asset_set.alias, asset_set.name = new_slug(asset_set.project, name, asset_set), name.strip()
    asset_set.save(update_fields=["alias", "name"])


def set_locked(asset_set: AssetSet, locked: bool) -> None:
    if asset_set.hidden and not locked:
        raise InvalidInput(f"{asset_set} is SceneBox's own, and cannot be unlocked.")
    asset_set.locked = locked
    asset_set.save(update_fields=["locked"])


@transaction.atomic
def delete_set(asset_set: AssetSet) -> None:
    """Never deletes an asset or a version. A set with versions keeps its id, so `name@v1` never means anything else."""
    refuse_if_locked(lock_set(asset_set))
    set_pk = asset_set.pk
    if asset_set.versions.exists():
        asset_set.deleted_at = timezone.now()
        asset_set.save(update_fields=["deleted_at"])
    else:
        asset_set.delete()
    record_revision(asset_set.project, changed_set=set_pk)


@transaction.atomic
def restore_set(asset_set: AssetSet) -> None:
    asset_set.deleted_at = None
    asset_set.save(update_fields=["deleted_at"])
    record_revision(asset_set.project, changed_set=asset_set.pk)


def live_sets_using(asset_set: AssetSet) -> list[AssetSet]:
    """Those that would stop working without it."""
    names = {asset_set.slug, asset_set.alias}
    return [
        other
        for other in asset_set.project.sets.listed().filter(live=True, query__icontains="in_set")
        if any(isinstance(node, InSet) and slug_of(node.reference) in names for node in walk(parse_query(other.query)))
    ]


def _taken(slug: str) -> Conflict:
    return Conflict(f"The set id {slug!r} is taken. Choose another name.")
