"""The job that splits a set, or continues a split that was made with the same options."""

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.enrichment.components import merge_by_code
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.field_values import FieldValues, get_field, read_field_values
from curation.query.services import matching_ids
from curation.sets import services as sets
from curation.sets.lookup import find_set_or_version, get_set_by_slug, make_slug, members_query
from curation.sets.members import lock_set_row, replace_members
from curation.sets.models import AssetSet, Version
from curation.sets.services import validate_label_sources
from curation.splits.assignment import UNASSIGNED, Assets, assign
from curation.splits.chance import lots_of
from curation.splits.models import Part, Split
from curation.splits.ties import blind_spots, ties_of
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

MAX_PARTS = 20
_BINS, _STRATA_REPORTED, _STEPS = 10, 200, 4
_NOTABLE_MISS, _SAME_RATIO = 0.05, 0.001


def start_split(
    project: Project,
    user: User | None,
    set_id: str,
    ratios: Any,
    group_by: Sequence[str] = (),
    stratify_by: str | None = None,
    seed: int = 0,
    label_source: str = GROUND_TRUTH,
) -> Job:
    chosen = find_set_or_version(project, set_id)
    for name in filter(None, [*group_by, stratify_by]):
        get_field(project, name)
    validate_label_sources(project, [label_source])
    ratios = _checked_ratios(ratios)
    options = {"ratios": ratios, "group_by": sorted(set(group_by)), "stratify_by": stratify_by or None, "seed": seed}
    params = {"set_id": str(chosen), "options": options | {"label_source": label_source}, "parts": list(ratios)}
    return start_job(SPLIT, project, user, f"Split {chosen}", params)


@job_step("split")
def split(lease: Lease) -> None:
    project, options = lease.project, lease.params["options"]
    chosen = find_set_or_version(project, lease.params["set_id"])
    record = _record_of(chosen.asset_set if isinstance(chosen, Version) else chosen, options)
    before = {part.name: part.ids for part in record.parts.all()}
    names = sorted(options["ratios"])

    members = matching_ids(project, members_query(chosen))
    ids = np.unique(np.concatenate([members, *before.values()]))
    is_member, earlier = np.isin(ids, members), np.full(len(ids), UNASSIGNED)
    for name, assigned in before.items():
        earlier[np.searchsorted(ids, assigned)] = names.index(name)
    lease.report(len(members) // _STEPS, len(members))
    groups, ties = np.arange(len(ids)), ties_of(project, ids, options["group_by"], [chosen])
    for column in ties.values():
        groups = merge_by_code(groups, column.rows, column.codes)
    lease.report(len(members) * 2 // _STEPS, len(members))
    strata = _strata(project, ids, options)
    assets = Assets(groups, earlier, is_member, lots_of(ids, options["seed"]), strata.rows, strata.codes)
    parts = assign(
        assets, [options["ratios"][name] for name in names], [name.lower().startswith("train") for name in names]
    )
    lease.report(len(members) * 3 // _STEPS, len(members))

    outcome = _outcome(lease.params["parts"], names, options, assets, parts, strata)
    outcome["warnings"] += blind_spots(project, members_query(chosen), is_member, ties)
    with lease.finishing():
        stored = Split.objects.select_for_update().get(pk=record.pk).parts.all()
        if {part.name: part.ids.tobytes() for part in stored} != {name: was.tobytes() for name, was in before.items()}:
            lease.start_over()  # Another job has continued this split meanwhile.
            return
        # The first change locks the project's revision, and other writers lock their set before that.
        for asset_set in project.sets.listed().filter(pk__in=stored.values("asset_set")).order_by("pk"):
            lock_set_row(asset_set)
        for entry in outcome["parts"]:
            is_in = parts == names.index(entry["name"])
            entry["set"] = _save(lease, record, entry["name"], ids[is_in], ids[is_in & is_member]).slug
        lease.conclude(**outcome)


def _record_of(whole: AssetSet, options: dict[str, Any]) -> Split:
    """Thirds can be written with more or fewer digits, and are still the same split."""
    ratios = options["ratios"]
    for earlier in whole.splits.order_by("pk"):
        theirs = earlier.options["ratios"]
        are_same = theirs.keys() == ratios.keys() and all(
            abs(theirs[name] - ratios[name]) < _SAME_RATIO for name in ratios
        )
        if are_same and earlier.options | {"ratios": ratios} == options:
            return earlier
    digest = hashlib.sha256(jsontext.dumps(options, sort_keys=True)).hexdigest()
    return whole.splits.get_or_create(digest=digest, defaults={"options": options})[0]


def _checked_ratios(given: Any) -> dict[str, float]:
    if not isinstance(given, Mapping) or not 2 <= len(given) <= MAX_PARTS:
        raise InvalidInput(f'Give 2 to {MAX_PARTS} parts with their ratios, as in {{"train": 0.8, "val": 0.2}}.')
    for name, ratio in given.items():
        if not make_slug(name) or len(name) > 50 or not name.isprintable() or "@" in name:
            raise InvalidInput(f"A part cannot be named {name[:50]!r}: it needs a letter or digit, and no @.")
        if type(ratio) not in (int, float) or not 0 < ratio <= 100:
            raise InvalidInput(f"The ratio of {name} must be a number above 0, not {str(ratio)[:40]}.")
    if len(set(map(make_slug, given))) < len(given):
        raise InvalidInput("Two parts have the same name.")
    total = math.fsum(given.values())
    if not any(math.isclose(total, whole, rel_tol=0.015) for whole in (1, 100)):
        raise InvalidInput(f"The ratios add up to {total:g}. They must add up to 1, or to 100.")
    return {name: max(round(ratio / total, 6), 1e-6) for name, ratio in given.items()}


def _strata(project: Project, ids: np.ndarray, options: dict[str, Any]) -> FieldValues:
    if not options["stratify_by"]:
        return FieldValues(np.zeros(0, np.int64), np.zeros(0, np.int64), [])
    column = read_field_values(get_field(project, options["stratify_by"]), ids, options["label_source"])
    return column if column.has_classes else column.binned(_BINS)


def _outcome(
    in_order: list[str],
    names: list[str],
    options: dict[str, Any],
    assets: Assets,
    parts: np.ndarray,
    strata: FieldValues,
) -> dict[str, Any]:
    order, is_member = [names.index(name) for name in in_order], assets.is_member
    counts = np.bincount(parts[is_member], minlength=len(names))[order].tolist()
    described = [
        {"name": name, "wanted": options["ratios"][name], "ratio": count / max(1, sum(counts)), "count": count}
        for name, count in zip(in_order, counts, strict=True)
    ]
    table, counted = np.zeros((len(strata.values), len(names)), np.int64), is_member[strata.rows]
    np.add.at(table, (strata.codes[counted], parts[strata.rows[counted]]), 1)
    commonest = np.argsort(-table.sum(axis=1), kind="stable")[:_STRATA_REPORTED]
    was_assigned = is_member & (assets.earlier != UNASSIGNED)
    moved = int((was_assigned & (assets.earlier != parts)).sum())
    sizes = np.bincount(assets.groups[is_member])
    warnings = [
        f"{each['name']} has {each['ratio']:.1%} of the assets, not {each['wanted']:.1%}. Groups are never divided "
        f"or moved, and the largest has {sizes.max(initial=0):,}."
        for each in described
        if not each["count"] or abs(each["ratio"] - each["wanted"]) > _NOTABLE_MISS
    ]
    if moved:
        warnings.append(f"{moved:,} of the assets had to move, because their group has come to span two parts.")
    return {
        "parts": described,
        "strata": [
            {"value": strata.values[at], "counts": table[at, order].tolist()} for at in commonest if table[at].any()
        ],
        "groups": int((sizes > 0).sum()),
        "kept": int(was_assigned.sum()) - moved,
        "moved": moved,
        "warnings": warnings,
    }


def _save(lease: Lease, record: Split, name: str, assigned: np.ndarray, members: np.ndarray) -> AssetSet:
    part = record.parts.filter(name=name).first() or Part(split=record, name=name)
    if part.asset_set and not part.asset_set.deleted_at:
        replace_members(part.asset_set, members)
    else:
        titles = (f"{record.asset_set.slug[:130]}-{name}" + f"-{n}" * (n > 1) for n in itertools.count(1))
        title = next(title for title in titles if not get_set_by_slug(lease.project, make_slug(title)))
        part.asset_set = sets.create_set_from_ids(lease.project, lease.job.created_by, title, members)
    part.assigned = assigned.astype("<i8").tobytes()
    part.save()
    return part.asset_set


SPLIT = JobKind("split", phases=(split,), result_template="splits/results/split.html")
