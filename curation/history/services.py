"""Looks up the changes of a project, of an asset and of a user, and the assets of a change."""

import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from curation.accounts.models import Project
from curation.assets.differences import Difference
from curation.assets.models import Asset, Change, ChangeEntry, MemberChange
from curation.core.sql import fetch_ids
from curation.sets.models import AssetSet
from scenebox import jsontext
from scenebox.errors import NotFound

_EMPTY = Q(asset_count=0, member_count=0)
_IS_UNDO = Q(undoes__isnull=False, action__startswith=Change.UNDO_PREFIX)


@dataclass(frozen=True)
class MembershipChange:
    """Says that an asset joined or left a set. `asset_set` is None if the set has been removed for good."""

    asset_set: AssetSet | None
    was_added: bool


@dataclass
class Effect:
    """What one change did to one asset."""

    was_added: bool = False
    differences: list[Difference] = field(default_factory=list)
    memberships: list[MembershipChange] = field(default_factory=list)


def is_expired() -> Q:
    """Return the condition for changes whose time is up. A change stays for as long as one of its undos does."""
    oldest_kept = timezone.now() - timedelta(days=settings.SCENEBOX_HISTORY_DAYS)
    is_released = Q(keep=False) | Q(is_undone=True)
    return Q(~Exists(Change.objects.filter(undoes=OuterRef("pk"))), is_released, at__lt=oldest_kept)


def get_changes(project: Project) -> QuerySet[Change]:
    """Return the project's history, newest first. An expired change is left out, since it may be half deleted."""
    return project.changes.exclude(is_expired()).order_by("-pk")


def find_change(project: Project, change_id: int) -> Change:
    if change := get_changes(project).filter(pk=change_id).first():
        return change
    raise NotFound(f"The project's history has no change {change_id}. It may have expired.")


def get_asset_changes(asset: Asset) -> QuerySet[Change]:
    """Return the changes that added or edited an asset, or changed which sets hold it, newest first."""
    parts = MemberChange.objects.filter(change__project=asset.project_id, first_id__lte=asset.pk, last_id__gte=asset.pk)
    keys = {part.change_id for part in parts.iterator(50) if asset.pk in part.asset_ids}
    keys.update(ChangeEntry.objects.filter(asset=asset.pk).values_list("change__key", flat=True))
    if asset.created_by_change:
        keys.add(asset.created_by_change)
    return get_changes(asset.project).filter(key__in=keys)


def get_effects(changes: Iterable[Change], assets: Iterable[Asset]) -> dict[tuple[uuid.UUID, int], Effect]:
    """Return what each change did to each asset, by the change's key and the asset's id."""
    keys = [change.key for change in changes]
    effects: dict[tuple[uuid.UUID, int], Effect] = defaultdict(Effect)
    ids = []
    for asset in assets:
        ids.append(asset.pk)
        if asset.created_by_change:
            effects[asset.created_by_change, asset.pk].was_added = True
    if not ids:
        return effects
    entries = ChangeEntry.objects.filter(change__key__in=keys, asset__in=ids).order_by("pk")
    for key, asset_id, text in entries.values_list("change__key", "asset_id", "differences"):
        effects[key, asset_id].differences += jsontext.loads(text)
    parts = MemberChange.objects.filter(change__key__in=keys, first_id__lte=max(ids), last_id__gte=min(ids))
    sets = AssetSet.objects.filter(pk__in=parts.values("set_id")).in_bulk()
    for part in parts.order_by("pk").iterator(50):
        for asset_id in np.intersect1d(part.asset_ids, ids).tolist():
            membership = MembershipChange(sets.get(part.set_id), part.were_added)
            effects[part.change_id, asset_id].memberships.append(membership)
    return effects


def fetch_written_ids(change: Change) -> np.ndarray:
    """Return the ascending ids of the assets that a change added or edited."""
    edited = fetch_ids("SELECT DISTINCT asset_id FROM assets_changeentry WHERE change_key = %s", [change.key])
    if len(edited) >= change.asset_count:
        return edited  # It added none. Looking for added assets takes a scan of the whole project.
    statement = "SELECT id FROM assets_asset WHERE project_id = %s AND created_by_change = %s"
    return np.union1d(edited, fetch_ids(statement, [change.project_id, change.key]))


def fetch_touched_ids(change: Change) -> np.ndarray:
    """Return the ascending ids of the assets that a change wrote, put into a set or took out of one."""
    members = [part.asset_ids for part in change.member_changes.iterator(50)]
    return np.unique(np.concatenate([fetch_written_ids(change), *members]))


def find_next_to_undo(project: Project, user: User) -> Change | None:
    """Return the user's latest change that is in effect, passing over those where an undo found nothing to do."""
    return _get_reversible_changes(project, user).exclude(_IS_UNDO).first()


def find_next_to_redo(project: Project, user: User) -> Change | None:
    """Return the user's latest undo that is in effect, unless they have done something new since."""
    newest = project.changes.filter(author=user.get_username(), undoes=None).order_by("pk").last()
    return _get_reversible_changes(project, user).filter(_IS_UNDO, pk__gt=newest.pk if newest else 0).first()


def _get_reversible_changes(project: Project, user: User) -> QuerySet[Change]:
    was_tried = Exists(Change.objects.filter(_EMPTY, undoes=OuterRef("pk"), job__state="succeeded"))
    return get_changes(project).filter(~was_tried, ~_EMPTY, author=user.get_username(), is_undone=False)
