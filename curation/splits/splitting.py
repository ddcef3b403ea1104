"""Validates, computes, summarizes and stores a split. One with the same options as an earlier one continues it."""

import hashlib
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets.services import fetch_trashed_ids
from curation.core.formatting import format_count
from curation.enrichment.components import merge_by_code
from curation.query.field_values import FieldValues, get_field, read_field_values
from curation.query.language.fields import SEQUENCE
from curation.query.services import matching_ids
from curation.sets.lookup import get_set_by_slug, make_slug, members_query
from curation.sets.members import lock_set_row, replace_members
from curation.sets.models import AssetSet, Version
from curation.sets.services import create_set_from_ids
from curation.splits.assignment import UNASSIGNED, AssetTable, assign_parts
from curation.splits.edits import get_written_ids, read_members
from curation.splits.groups import build_group_warnings, read_frames, read_group_values
from curation.splits.hash_keys import compute_hash_keys
from curation.splits.models import Part, Split
from scenebox import jsontext
from scenebox.errors import Conflict, InvalidInput

MAX_PARTS = 20
_MAX_PART_NAME_CHARACTERS = 50
_MAX_STRATA_REPORTED = 200
_BINS = 10
_PROGRESS_STEPS = 4
_RATIO_WARNING_THRESHOLD = 0.05
_SAME_RATIO_TOLERANCE = 0.001
_TURN_OFF = "turn off “Keep each sequence together” (by_sequence=False), which lets neighbouring frames leak"


@dataclass(frozen=True)
class ComputedSplit:
    """Holds a split that has been computed and not yet stored."""

    part_names: list[str]
    """The names are sorted, so that the order in which a user lists the parts does not affect the split."""
    ids: np.ndarray
    """These are the set's members and its former members, in ascending order. The other arrays follow them."""
    assets: AssetTable
    parts: np.ndarray
    """Each entry is an index into `part_names`."""
    strata: FieldValues
    group_warnings: list[str]
    sequence_count: int
    """This many sequences had to stay together because that is the default."""
    sequence_group_count: int
    """They lie in this many groups, since duplicates or shared values can join them."""

    @property
    def member_ids(self) -> np.ndarray:
        return self.ids[self.assets.is_member]


def normalize_ratios(ratios: Any) -> dict[str, float]:
    """Validate the parts' names and ratios, and return the ratios scaled to add up to 1."""
    if not isinstance(ratios, Mapping) or not 2 <= len(ratios) <= MAX_PARTS:
        raise InvalidInput(f'Give 2 to {MAX_PARTS} parts with their ratios, as in {{"train": 0.8, "val": 0.2}}.')
    for name, ratio in ratios.items():
        if not make_slug(name) or len(name) > _MAX_PART_NAME_CHARACTERS or not name.isprintable() or "@" in name:
            raise InvalidInput(f"A part cannot be named {name[:50]!r}: it needs a letter or digit, and no @.")
        if type(ratio) not in (int, float) or not 0 < ratio <= 100:
            raise InvalidInput(f"The ratio of {name} must be a number above 0, not {str(ratio)[:40]}.")
    if len({make_slug(name) for name in ratios}) < len(ratios):
        raise InvalidInput("Two parts have the same name.")
    total = math.fsum(ratios.values())
    if not any(math.isclose(total, whole, rel_tol=0.015) for whole in (1, 100)):
        raise InvalidInput(f"The ratios add up to {total:g}. They must add up to 1, or to 100.")
    return {name: max(round(ratio / total, 6), 1e-6) for name, ratio in ratios.items()}


def get_or_create_split(source: AssetSet | Version, options: dict[str, Any]) -> Split:
    """Return the set's split with these options. Ratios match approximately, since thirds can be typed in many ways."""
    asset_set = source.asset_set if isinstance(source, Version) else source
    for split in asset_set.splits.order_by("pk"):
        has_same_other_options = split.options | {"ratios": options["ratios"]} == options
        if has_same_other_options and _are_same_ratios(split.options["ratios"], options["ratios"]):
            return split
    digest = hashlib.sha256(jsontext.dumps(options, sort_keys=True)).hexdigest()
    split, _ = asset_set.splits.get_or_create(digest=digest, defaults={"options": options})
    return split


def _are_same_ratios(first: dict[str, float], second: dict[str, float]) -> bool:
    if first.keys() != second.keys():
        return False
    return all(abs(first[name] - second[name]) < _SAME_RATIO_TOLERANCE for name in first)


def read_assignments(split: Split) -> dict[str, np.ndarray]:
    """Return the ids that earlier runs have assigned to each part, by the part's name."""
    return {part.name: part.ids for part in split.parts.all()}


def compute_split(
    project: Project,
    source: AssetSet | Version,
    options: dict[str, Any],
    previous: dict[str, np.ndarray],
    report_progress: Callable[[int, int], None],
) -> ComputedSplit:
    """Assign every member of `source` to a part, starting from the `previous` assignments. Nothing is written."""
    part_names = sorted(options["ratios"])
    query = members_query(source)
    member_ids = matching_ids(project, query)

    def report_step(step: int) -> None:
        report_progress(len(member_ids) * step // _PROGRESS_STEPS, len(member_ids))

    ids = np.unique(np.concatenate([member_ids, *previous.values()]))
    is_member = np.isin(ids, member_ids)
    previous_parts = np.full(len(ids), UNASSIGNED)
    for name, assigned_ids in previous.items():
        previous_parts[np.searchsorted(ids, assigned_ids)] = part_names.index(name)
    report_step(1)

    group_by, by_sequence = options["group_by"], options.get("by_sequence", True)
    group_values = read_group_values(project, ids, group_by, [source], by_sequence)
    groups = np.arange(len(ids))
    for column in group_values.values():
        groups = merge_by_code(groups, column.rows, column.codes)
    if not by_sequence:
        groups = merge_by_code(groups, *read_frames(project, ids))
    report_step(2)

    strata = _read_strata(project, ids, options)
    hash_keys = compute_hash_keys(ids, options["seed"])
    assets = AssetTable(groups, previous_parts, is_member, hash_keys, strata.rows, strata.codes)
    ratios = [options["ratios"][name] for name in part_names]
    parts = assign_parts(assets, ratios, is_training=[name.lower().startswith("train") for name in part_names])
    report_step(3)

    sequence_count = sequence_group_count = 0
    if SEQUENCE.path not in group_by and (sequences := group_values.get(SEQUENCE.path)):
        is_counted = is_member[sequences.rows]
        sequence_count = len(np.unique(sequences.codes[is_counted]))
        sequence_group_count = len(np.unique(groups[sequences.rows[is_counted]]))
        _refuse_emptying(part_names, assets, parts, sequences)
    group_warnings = build_group_warnings(project, query, is_member, group_by, group_values)
    return ComputedSplit(part_names, ids, assets, parts, strata, group_warnings, sequence_count, sequence_group_count)


def _refuse_emptying(part_names: list[str], assets: AssetTable, parts: np.ndarray, sequences: FieldValues) -> None:
    """Raise if joining sequences would empty a part, as when a set was split before its sequences were known."""
    previous = assets.previous_parts[sequences.rows]
    was_assigned = previous != UNASSIGNED
    pairs = np.unique(sequences.codes[was_assigned] * MAX_PARTS + previous[was_assigned])
    is_divided = np.bincount(pairs // MAX_PARTS, minlength=len(sequences.values)) > 1
    losing_parts = previous[assets.is_member[sequences.rows] & was_assigned & is_divided[sequences.codes]]
    if len(emptied := np.setdiff1d(losing_parts, parts[assets.is_member])):
        raise Conflict(
            f"The earlier split divides sequences, and keeping those together would leave {part_names[emptied[0]]} "
            f"empty. Nothing was changed. For new sets, give another seed, or {_TURN_OFF}."
        )


def _read_strata(project: Project, ids: np.ndarray, options: dict[str, Any]) -> FieldValues:
    if not options["stratify_by"]:
        return FieldValues(np.zeros(0, np.int64), np.zeros(0, np.int64), [])
    column = read_field_values(get_field(project, options["stratify_by"]), ids, options["label_source"])
    return column if column.has_classes else column.binned(_BINS)


def summarize_split(computed: ComputedSplit, ratios: dict[str, float]) -> dict[str, Any]:
    """Return the job's result, except for the parts' sets. The parts are listed in the order of `ratios`."""
    assets = computed.assets
    order = [computed.part_names.index(name) for name in ratios]
    counts = np.bincount(computed.parts[assets.is_member], minlength=len(ratios))[order].tolist()
    parts: list[dict[str, Any]] = [
        {"name": name, "wanted": wanted, "ratio": count / max(1, sum(counts)), "count": count}
        for (name, wanted), count in zip(ratios.items(), counts, strict=True)
    ]
    was_assigned = assets.is_member & (assets.previous_parts != UNASSIGNED)
    moved = int((was_assigned & (assets.previous_parts != computed.parts)).sum())
    group_sizes = np.bincount(assets.groups[assets.is_member])

    warnings = [
        f"{part['name']} has {part['ratio']:.1%} of the assets, not {part['wanted']:.1%}. Groups are never divided "
        f"or moved, and the largest has {group_sizes.max(initial=0):,}."
        for part in parts
        if not part["count"] or abs(part["ratio"] - part["wanted"]) > _RATIO_WARNING_THRESHOLD
    ]
    if warnings and (count := computed.sequence_count):
        reason = f", which is too few for {len(parts)} parts" if count < len(parts) else ""
        if (joined := computed.sequence_group_count) < count:
            reason = f", which duplicates or shared values join into {format_count(joined, 'group')}"
        warnings.append(
            f"A sequence stays in one part, and the set has {format_count(count, 'sequence')}{reason}. "
            f"To meet the shares, add more, or {_TURN_OFF}."
        )
    if moved:
        warnings.append(f"{moved:,} of the assets had to move, because their group has come to span two parts.")
    return {
        "parts": parts,
        "strata": _summarize_strata(computed, order),
        "groups": int((group_sizes > 0).sum()),
        "sequences": computed.sequence_count,
        "kept": int(was_assigned.sum()) - moved,
        "moved": moved,
        "warnings": warnings + computed.group_warnings,
    }


def _summarize_strata(computed: ComputedSplit, part_order: list[int]) -> list[dict[str, Any]]:
    """Return how many members of each of the commonest strata each part has."""
    strata = computed.strata
    is_counted = computed.assets.is_member[strata.rows]
    table = np.zeros((len(strata.values), len(part_order)), np.int64)
    np.add.at(table, (strata.codes[is_counted], computed.parts[strata.rows[is_counted]]), 1)
    commonest = np.argsort(-table.sum(axis=1), kind="stable")[:_MAX_STRATA_REPORTED]
    return [
        {"value": strata.values[code], "counts": table[code, part_order].tolist()}
        for code in commonest
        if table[code].any()
    ]


def lock_if_unchanged(split: Split, previous: dict[str, np.ndarray]) -> bool:
    """Lock the split and its parts' sets for `save_part`. Return False if another job has continued it meanwhile."""
    locked = Split.objects.select_for_update().get(pk=split.pk)
    current = read_assignments(locked)
    if current.keys() != previous.keys() or not all(np.array_equal(current[name], previous[name]) for name in current):
        return False
    # Other writers lock their set before the project's revision. Saving the first part locks the revision, so all
    # the sets must be locked before that, or there could be a deadlock.
    part_sets = split.asset_set.project.sets.listed().filter(pk__in=locked.parts.values("asset_set"))
    for asset_set in part_sets.order_by("pk"):
        lock_set_row(asset_set)
    return True


def save_part(split: Split, computed: ComputedSplit, name: str, edited_ids: np.ndarray, user: User | None) -> AssetSet:
    """Store one part's assignment and return its set, which is updated, or created if the part has none.

    The assets with `edited_ids` neither join nor leave the set.
    """
    is_in_part = computed.parts == computed.part_names.index(name)
    part = split.parts.filter(name=name).first() or Part(split=split, name=name)
    present_ids = read_members(part)
    # An asset in the trash keeps its place, so that it is in its part again as soon as it is restored.
    trashed_ids = np.intersect1d(present_ids, fetch_trashed_ids(split.asset_set.project))
    managed_ids = np.setdiff1d(
        np.union1d(computed.ids[is_in_part & computed.assets.is_member], trashed_ids), edited_ids
    )
    member_ids = np.union1d(managed_ids, np.intersect1d(present_ids, edited_ids))
    # The record goes on disagreeing with the set about the edited assets, so that the next run keeps them too.
    written_ids = np.intersect1d(get_written_ids(part, present_ids, computed.member_ids), edited_ids)
    part.written = np.union1d(managed_ids, written_ids).astype("<i8").tobytes()
    if part.asset_set and not part.asset_set.deleted_at:
        replace_members(part.asset_set, member_ids)
    else:
        project = split.asset_set.project
        set_name = _find_free_set_name(project, f"{split.asset_set.slug[:130]}-{name}")
        part.asset_set = create_set_from_ids(project, user, set_name, member_ids)
    part.assigned = computed.ids[is_in_part].astype("<i8").tobytes()
    part.save()
    return part.asset_set


def _find_free_set_name(project: Project, name: str) -> str:
    """Return the first of `name`, `name-2`, `name-3` and so on that no set has taken."""
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if not get_set_by_slug(project, make_slug(candidate)))
