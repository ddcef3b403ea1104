"""Assigns groups of assets to the parts of a split. This is arithmetic on arrays, without a database.

Users rely on the split that a seed gives, so even the order of the floating-point operations must stay.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

UNASSIGNED = -1


@dataclass(frozen=True)
class AssetTable:
    """Describes the assets to split. The first four arrays have a row for each asset."""

    groups: np.ndarray
    """A group is named by the first of its rows."""
    previous_parts: np.ndarray
    """This is the part that an earlier run gave the asset, or `UNASSIGNED`."""
    is_member: np.ndarray
    """An asset that has left the set adds to no part's size, but it still holds its group in its part."""
    hash_keys: np.ndarray
    stratum_rows: np.ndarray
    """An asset can be in several strata, so these are pairs: row `stratum_rows[i]` is in stratum `strata[i]`."""
    strata: np.ndarray


class _StratumCounts(NamedTuple):
    """Says that group `groups[i]` has `counts[i]` members in stratum `strata[i]`. It is sorted by group."""

    groups: np.ndarray
    strata: np.ndarray
    counts: np.ndarray


def assign_parts(assets: AssetTable, ratios: list[float], is_training: list[bool]) -> np.ndarray:
    """Return each asset's part, as an index into `ratios`.

    A group stays in its previous part. One that now spans several goes to a training part, or else to the largest.
    """
    first_rows, group_of_row = np.unique(assets.groups, return_inverse=True)
    group_parts = np.full(len(first_rows), UNASSIGNED)
    # The part with the highest priority comes last, so it overwrites the others.
    for part in sorted(range(len(ratios)), key=lambda part: (is_training[part], ratios[part], -part)):
        group_parts[group_of_row[assets.previous_parts == part]] = part
    is_new = group_parts == UNASSIGNED

    _assign_new_groups(group_parts, _count_strata(assets, group_of_row), assets.hash_keys[first_rows], ratios)
    group_sizes = np.bincount(group_of_row[assets.is_member], minlength=len(first_rows))
    _fill_empty_parts(group_parts, group_sizes, is_new, len(ratios))
    return group_parts[group_of_row]


def _count_strata(assets: AssetTable, group_of_row: np.ndarray) -> _StratumCounts:
    """Count each group's members by stratum. All are also in an added stratum 0, which balances the parts' sizes."""
    members = np.flatnonzero(assets.is_member)
    is_counted = assets.is_member[assets.stratum_rows]
    rows = np.concatenate([members, assets.stratum_rows[is_counted]])
    strata = np.concatenate([np.zeros(len(members), np.int64), 1 + assets.strata[is_counted]])
    stratum_count = strata.max(initial=0) + 1
    pairs, counts = np.unique(group_of_row[rows] * stratum_count + strata, return_counts=True)
    return _StratumCounts(pairs // stratum_count, pairs % stratum_count, counts)


def _assign_new_groups(
    group_parts: np.ndarray, stratum_counts: _StratumCounts, hash_keys: np.ndarray, ratios: list[float]
) -> None:
    """Fill in `group_parts` greedily: each new group goes to the part that is furthest behind in the group's strata."""
    groups, strata, counts = stratum_counts
    shares = counts / np.bincount(strata, counts)[strata]
    # This table holds the share of each stratum that each part has got so far.
    reached = np.zeros((strata.max(initial=0) + 1, len(ratios)))
    is_assigned = group_parts[groups] != UNASSIGNED
    np.add.at(reached, (strata[is_assigned], group_parts[groups[is_assigned]]), shares[is_assigned])

    # Groups that hold much of some stratum go first, so that small ones can even out the ratios afterwards.
    weights = np.zeros(len(group_parts))
    np.maximum.at(weights, groups, shares)
    new_groups = np.flatnonzero(group_parts == UNASSIGNED)
    order = np.argsort(-weights[new_groups] * (1 + hash_keys[new_groups]), kind="stable")

    # The loop reads single numbers, for which lists are much faster than arrays.
    starts = np.searchsorted(groups, np.arange(len(group_parts) + 1)).tolist()
    reached_list, stratum_list, share_list = reached.tolist(), strata.tolist(), shares.tolist()
    for group in new_groups[order].tolist():
        entries = [(reached_list[stratum_list[i]], share_list[i]) for i in range(starts[group], starts[group + 1])]
        costs = [
            sum([share * (by_part[part] + share / 2) for by_part, share in entries]) / ratio
            for part, ratio in enumerate(ratios)
        ]
        best_part = costs.index(min(costs))
        group_parts[group] = best_part
        for by_part, share in entries:
            by_part[best_part] += share


def _fill_empty_parts(group_parts: np.ndarray, group_sizes: np.ndarray, is_new: np.ndarray, part_count: int) -> None:
    """Move to each empty part the smallest new group that another part can spare."""
    has_members = group_sizes > 0
    for part in range(part_count):
        groups_per_part = np.bincount(group_parts[has_members], minlength=part_count)
        if groups_per_part[part]:
            continue
        spare_groups = np.flatnonzero(is_new & has_members & (groups_per_part[group_parts] > 1))
        if len(spare_groups):
            group_parts[spare_groups[group_sizes[spare_groups].argmin()]] = part
