"""Starts splits, leak reports and samples, and combines sets. Bad input is refused here, before any job exists."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets.revisions import current_revision
from curation.jobs.models import Job
from curation.jobs.services import start_job, start_shared_job
from curation.query.field_values import get_field
from curation.sets.lookup import find_set_or_version, members_query
from curation.sets.models import AssetSet
from curation.sets.services import Origin, create_set, start_set_job, validate_label_sources
from curation.splits.jobs import LEAK_REPORT, SAMPLE, SPLIT
from curation.splits.models import Split
from curation.splits.splitting import normalize_ratios
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

SET_OPERATORS = {"union": " or ", "intersection": " and ", "difference": " and not "}
"""Maps each operation on sets to the operator of the query language that performs it."""


def start_split(
    project: Project,
    user: User | None,
    set_id: str,
    ratios: Any,
    group_by: Sequence[str] = (),
    stratify_by: str | None = None,
    seed: int = 0,
    label_source: str = GROUND_TRUTH,
    by_sequence: bool = True,
) -> Job:
    """Start a job that splits a set or version, or that continues its earlier split with the same options."""
    source = find_set_or_version(project, set_id)
    for name in [*group_by, stratify_by]:
        if name:
            get_field(project, name)
    validate_label_sources(project, [label_source])
    ratios = normalize_ratios(ratios)
    options = {
        "ratios": ratios,
        "group_by": sorted(set(group_by)),
        "stratify_by": stratify_by or None,
        "seed": seed,
        "label_source": label_source,
    }
    if not by_sequence:  # The default is left out, so that splits from before this option are found and continued.
        options["by_sequence"] = False
    params = {"set_id": str(source), "options": options, "parts": list(ratios)}
    return start_job(SPLIT, project, user, f"Split {source}", params)


def find_parts(asset_set: AssetSet) -> dict[str, str]:
    """Return, by name, the sets of the newest split of this set, or else of the split that it is a part of."""
    split = asset_set.splits.order_by("pk").last() or Split.objects.filter(parts__asset_set=asset_set).first()
    if split is None:
        return {}
    parts = split.parts.filter(asset_set__isnull=False, asset_set__deleted_at=None).order_by("pk")
    return dict(parts.values_list("name", "asset_set__slug"))


def start_leak_report(
    project: Project, user: User | None, first: str, second: str, group_by: Sequence[str] = (), by_sequence: bool = True
) -> Job:
    """Start a job that lists the assets of `second` which leak from `first`. Each names a set or a version."""
    first = str(find_set_or_version(project, first))
    second = str(find_set_or_version(project, second))
    for name in group_by:
        get_field(project, name)
    params = {"sets": [first, second], "group_by": list(group_by), "by_sequence": by_sequence}
    title = f"Look for leaks between {first} and {second}"
    return start_shared_job(LEAK_REPORT, project, user, title, params, current_revision(project))


def start_sample(
    project: Project,
    user: User,
    name: str,
    set_id: str,
    count: int,
    seed: int = 0,
    balance_by: str | None = None,
    label_source: str = GROUND_TRUTH,
) -> Job:
    """Start a job that creates the set `name` from a sample of a set or version."""
    if count < 1:
        raise InvalidInput("A sample has at least one asset.")
    if balance_by:
        get_field(project, balance_by)
    validate_label_sources(project, [label_source])
    source = find_set_or_version(project, set_id)
    params = {"count": count, "seed": seed, "balance_by": balance_by, "label_source": label_source}
    return start_set_job(SAMPLE, project, user, name, members_query(source), f"Sample {count:,} of {source}", params)


def combine_sets(
    project: Project, user: User, name: str, operation: str, set_ids: Sequence[str], live: bool = False
) -> AssetSet:
    """Create a set from the union, intersection or difference of others. A difference is the first without the rest."""
    if operation not in SET_OPERATORS or len(set_ids) < 2:
        raise InvalidInput(f"Give two or more sets, and one of the operations {', '.join(SET_OPERATORS)}.")
    queries = [members_query(find_set_or_version(project, set_id)) for set_id in set_ids]
    query = SET_OPERATORS[operation].join(queries)
    return create_set(project, user, name, query, live=live, origin=Origin(operation, query))
