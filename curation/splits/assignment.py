"""Deals groups of assets out to the parts of a split. It knows no database."""

from dataclasses import dataclass

import numpy as np

UNASSIGNED = -1


@dataclass(frozen=True)
class Assets:
    """Each array has an entry for each asset, but the two of strata, which hold pairs."""

    groups: np.ndarray
    """The first row of its group."""
    earlier: np.ndarray
    """Its part so far."""
    is_member: np.ndarray
    """One that has left the set counts for nothing, and still holds its group on its side."""
    lots: np.ndarray
    stratum_rows: np.ndarray
    strata: np.ndarray


def assign(assets: Assets, ratios: list[float], trains: list[bool]) -> np.ndarray:
    """Each asset's part. A group that has come to span several goes to one that trains, or else to the largest."""
    firsts, group_of = np.unique(assets.groups, return_inverse=True)
    parts = np.full(len(firsts), UNASSIGNED)
    for part in sorted(range(len(ratios)), key=lambda part: (trains[part], ratios[part], -part)):
        parts[group_of[assets.earlier == part]] = part
    sizes = np.bincount(group_of[assets.is_member], minlength=len(firsts))
    is_new = parts == UNASSIGNED
    _deal(parts, *_contents(assets, group_of), assets.lots[firsts], ratios)
    for part in range(len(ratios)):
        filled = np.bincount(parts[sizes > 0], minlength=len(ratios))
        if not filled[part] and len(spare := np.flatnonzero(is_new & (sizes > 0) & (filled[parts] > 1))):
            parts[spare[sizes[spare].argmin()]] = part
    return parts[group_of]


def _contents(assets: Assets, group_of: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group, stratum and count, by group. Every member is also in stratum 0, which stands for the parts' sizes."""
    members, counted = np.flatnonzero(assets.is_member), assets.is_member[assets.stratum_rows]
    rows = np.concatenate([members, assets.stratum_rows[counted]])
    strata = np.concatenate([np.zeros(len(members), np.int64), 1 + assets.strata[counted]])
    width = strata.max(initial=0) + 1
    pairs, counts = np.unique(group_of[rows] * width + strata, return_counts=True)
    return pairs // width, pairs % width, counts


def _deal(
    parts: np.ndarray,
    groups: np.ndarray,
    strata: np.ndarray,
    counts: np.ndarray,
    lots: np.ndarray,
    ratios: list[float],
) -> None:
    """The groups that weigh most in some stratum go first, each to the part that is furthest behind in its strata."""
    shares = counts / np.bincount(strata, counts)[strata]
    reached, is_dealt = np.zeros((strata.max(initial=0) + 1, len(ratios))), parts[groups] != UNASSIGNED
    np.add.at(reached, (strata[is_dealt], parts[groups[is_dealt]]), shares[is_dealt])
    weights = np.zeros(len(parts))
    np.maximum.at(weights, groups, shares)
    waiting = np.flatnonzero(parts == UNASSIGNED)
    starts = np.searchsorted(groups, np.arange(len(parts) + 1)).tolist()
    so_far, stratum_list, share_list, choices = reached.tolist(), strata.tolist(), shares.tolist(), range(len(ratios))
    for group in waiting[np.argsort(-weights[waiting] * (1 + lots[waiting]), kind="stable")].tolist():
        entries = [(so_far[stratum_list[at]], share_list[at]) for at in range(starts[group], starts[group + 1])]
        costs = [sum([share * (have[p] + share / 2) for have, share in entries]) / ratios[p] for p in choices]
        parts[group] = part = costs.index(min(costs))
        for have, share in entries:
            have[part] += share
