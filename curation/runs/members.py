"""Says which assets a loader's inputs hold: all those of a version, or those that its filter chose."""

from contextlib import suppress

import numpy as np
from django.db import transaction
from django.db.models import Q, QuerySet

from curation.assets.models import Asset
from curation.core import bitmaps
from curation.core.sql import fetch_ids, id_array
from curation.runs.models import LoaderInput, Selection, SelectionBlock
from curation.sets.models import MemberBlock, Snapshot
from curation.sets.snapshots import Rows, read_row_groups
from scenebox.errors import IntegrityError

_BLOCKS_PER_INSERT = 1_000


def get_rows(snapshot: Snapshot, selection: Selection | None) -> Rows:
    """Return the numbers of the snapshot's rows that the selection has, or all of them."""
    if selection is None:
        return range(snapshot.asset_count)
    return snapshot.plans.filter(selection=selection.digest).defer("parts", "columns")[0].rows


def get_member_ids(snapshot: Snapshot, selection: Selection | None) -> np.ndarray:
    """Return the ascending ids of the selection's assets, or of all the snapshot's."""
    if selection is None:
        return snapshot.get_member_ids()
    list_members(selection)
    return bitmaps.from_blocks(selection.blocks.values_list("block", "bits"))


def list_members(selection: Selection) -> None:
    """Store the ids of the selection's assets, unless that has been done. It reads one column of the snapshot."""
    if selection.is_listed:
        return
    with transaction.atomic():
        if not Selection.objects.select_for_update(no_key=True).filter(pk=selection.pk, is_listed=False):
            return
        groups = read_row_groups(selection.snapshot, ["asset_id"], get_rows(selection.snapshot, selection))
        ids = np.sort(np.concatenate([np.empty(0, np.int64), *(group["asset_id"].to_numpy() for group in groups)]))
        blocks = (SelectionBlock(selection=selection, block=block, bits=bits) for block, bits in bitmaps.to_blocks(ids))
        SelectionBlock.objects.bulk_create(blocks, _BLOCKS_PER_INSERT)
        selection.is_listed = True
        selection.save(update_fields=["is_listed"])


def find_inputs_with(asset: Asset) -> QuerySet[LoaderInput]:
    """Return the inputs from which the asset could be drawn.

    If a damaged snapshot keeps a filter from being read, its whole version counts.
    """
    inputs = LoaderInput.objects.filter(version__project=asset.project_id, is_drawn=True)
    snapshots = inputs.values_list("version__snapshot", flat=True).distinct()
    inputs = inputs.filter(version__snapshot__in=_find_holders(MemberBlock, "snapshot_id", list(snapshots), asset))
    selections = list(Selection.objects.filter(pk__in=inputs.values("selection")))
    for selection in selections:
        with suppress(IntegrityError):
            list_members(selection)
    holders = _find_holders(SelectionBlock, "selection_id", [selection.pk for selection in selections], asset)
    return inputs.filter(Q(selection=None) | Q(selection__is_listed=False) | Q(selection__in=holders))


def _find_holders(model: type[MemberBlock | SelectionBlock], column: str, owners: list[int], asset: Asset) -> list[int]:
    """Return those of the owners whose bitmap has the asset."""
    if not owners:
        return []
    statement = f"""
        SELECT {column} FROM {model._meta.db_table}, (SELECT %s::bigint) AS wanted (id)
        WHERE {column} = ANY(%s::bigint[]) AND {bitmaps.holds_sql("wanted.id")}
    """
    return fetch_ids(statement, [asset.pk, id_array(owners)]).tolist()
