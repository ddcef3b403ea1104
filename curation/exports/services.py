"""Starts exports, and finds the archives that they have made."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from curation.accounts.models import Project
from curation.assets.models import TemporaryFile
from curation.assets.revisions import current_revision
from curation.assets.store import TEMPORARY_FILE_LIFETIME
from curation.exports.file_names import make_safe
from curation.exports.jobs import COMMIT_AND_EXPORT, EXPORT, make_export_key
from curation.exports.plan import SPLIT_NAME
from curation.formats.writers import FORMATS
from curation.indexing.coco_results import get_category_details
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR
from curation.jobs.models import Job
from curation.jobs.services import join_job, start_job
from curation.query.services import matching_ids
from curation.sets.jobs import get_current_version
from curation.sets.logs import members_to_commit_query, warn_about_logs
from curation.sets.lookup import find_set, is_version_reference, make_slug, members_query
from curation.sets.models import AssetSet
from curation.sets.services import get_or_create_query_set, get_version_or_commit, start_commit, validate_label_sources
from curation.sets.snapshots import are_stored
from scenebox.constants import GROUND_TRUTH, MAX_EXPORT_SPLITS
from scenebox.errors import IntegrityError, InvalidInput, NotFound, name_some

IS_MISSING = "asset.missing = true"
SetIds = dict[str | None, str]
"""This has the set or version of each split. One that is exported alone has the key None."""

PART_FINDERS: list[Callable[[AssetSet], dict[str, str]]] = []
"""The app for splits adds a function that returns, by name, the parts of the split that a set has or belongs to."""


class ExportOptions(NamedTuple):
    format: str
    media: bool = False
    label_sources: Sequence[str] = (GROUND_TRUTH,)
    exact_label_sources: bool = False
    skip_missing: bool = False


def find_split_parts(asset_set: AssetSet) -> dict[str, str]:
    return {name: set_id for find in PART_FINDERS for name, set_id in find(asset_set).items()}


def name_splits(splits: Iterable[tuple[str, str]]) -> SetIds:
    """Return each split's set under a name that files can have. A split's parts may have almost any name."""
    named: SetIds = {}
    for name, set_id in splits:
        safe_name = name if SPLIT_NAME.fullmatch(name) else make_slug(name)
        if not safe_name:
            raise InvalidInput(f"A split cannot be named {name[:50]!r}: it needs a letter or digit.")
        safe_name = make_safe(safe_name)
        if safe_name.casefold() in (str(other).casefold() for other in named):
            raise InvalidInput(f"Two splits are named {safe_name!r}.")
        named[safe_name] = set_id
        if len(named) > MAX_EXPORT_SPLITS:
            break
    if not 1 <= len(named) <= MAX_EXPORT_SPLITS:
        raise InvalidInput(f"Give 1 to {MAX_EXPORT_SPLITS} splits, each with its set.")
    return named


def start_export(
    project: Project, user: User, set_ids: SetIds, options: ExportOptions, commits_apart: bool = False
) -> Job:
    """Start a job that commits those of the sets that have changed, and then exports them all.

    If an equal export is under way, or its archives are still there, that job is returned instead.
    With `commits_apart`, a set that has changed gives only a commit job, which is what released clients expect.
    """
    label_sources = validate_label_sources(project, options.label_sources)
    members, versions, uncommitted = [], [], []
    notes: list[tuple[str, str]] = []
    for split, set_id in set_ids.items():
        found: Any
        if is_version_reference(set_id):
            exact = options.exact_label_sources
            found = get_version_or_commit(project, user, set_id, None, label_sources, exact=exact)
            asset_set = found.asset_set
        else:
            asset_set = find_set(project, set_id)
            found = get_current_version(asset_set, label_sources)
        # A client that has had the set committed comes back with the version, and must still learn of the logs.
        if not found or found.checked_revision == current_revision(project):
            notes += [(asset_set.title, warning) for warning in warn_about_logs(project, members_query(asset_set))]
        label = "a selection" if asset_set.hidden else str(found or asset_set)
        member = {"split": split, "set_id": asset_set.slug, "label": label}
        complete_set = asset_set if found else _leave_out_missing(asset_set, options.skip_missing, notes)
        if complete_set != asset_set:
            found = get_current_version(complete_set, label_sources)
        if found:
            versions.append(found)
            members.append(member | {"version": found.pk})
        else:
            uncommitted.append(complete_set)
            members.append(member | {"set": complete_set.pk})
        if split is None:
            notes += _describe_ignored_split(asset_set, options.format)
    if commits_apart and uncommitted:
        return start_commit(uncommitted[0], user, label_sources=label_sources)
    name = name_some([member["label"] for member in members], most=3)
    title = f"Export {name} as {options.format}"
    params: dict[str, Any] = {"format": options.format, "media": options.media, "members": members, "notes": notes}
    if uncommitted:
        return start_commit(uncommitted[0], user, "", label_sources, COMMIT_AND_EXPORT, title, **params)
    key = make_export_key(params, versions, get_category_details(project))
    return _reuse_finished_export(project, user, key) or start_job(EXPORT, project, user, title, params, key)


@transaction.atomic
def _reuse_finished_export(project: Project, user: User, key: str) -> Job | None:
    """Return the last day's export with this key if all its archives are there, and keep them for another day."""
    now = timezone.now()
    succeeded = project.jobs.filter(key=key, state=Job.State.SUCCEEDED, finished_at__gt=now - TEMPORARY_FILE_LIFETIME)
    if (job := succeeded.order_by("pk").last()) is None:
        return None
    rows = project.temporary_files.filter(pk__in=get_part_ids(job), expires_at__gt=now)
    archives = list(rows.order_by("pk").select_for_update())
    if len(archives) < len(get_part_ids(job)) or not are_stored([archive.key for archive in archives]):
        return None
    rows.update(expires_at=now + TEMPORARY_FILE_LIFETIME)
    join_job(job, user)
    return job


def _leave_out_missing(asset_set: AssetSet, skip_missing: bool, notes: list[tuple[str, str]]) -> AssetSet:
    """Return the set to commit. A version cannot hold a missing original, so a hidden set has the other members."""
    project, members = asset_set.project, members_query(asset_set)
    ids = matching_ids(project, f"{members_to_commit_query(asset_set)} and {IS_MISSING}").tolist()
    if not ids:
        return asset_set
    uris = list(project.assets.filter(pk__in=ids[:MAX_PROBLEMS_IN_ERROR]).order_by("uri").values_list("uri", flat=True))
    name = "the selection" if asset_set.hidden else asset_set.slug
    if not skip_missing:
        raise IntegrityError(
            f"Of the originals in {name}, {len(ids):,} have vanished or are broken: {name_some(uris, len(ids))}. "
            "Restore them and index again, or leave those assets out of the export (skip_missing=True).",
            {"problems": [{"path": uri, "reason": "The original is missing."} for uri in uris]},
        )
    notes.append((uris[0], f"An asset of {name} whose original is missing is left out. Cases: {len(ids):,}."))
    set_name = "" if asset_set.hidden else f"{asset_set.slug} without missing"
    return get_or_create_query_set(project, f"{members} and not {IS_MISSING}", set_name)


def _describe_ignored_split(asset_set: AssetSet, format: str) -> list[tuple[str, str]]:
    """Return a problem if a set of a split is exported alone, in a format whose files say what is for training."""
    writer = FORMATS[format]
    parts = find_split_parts(asset_set) if writer.label_suffix or writer.choose_folders else {}
    reason = f"This export does not follow the split into {', '.join(parts.values())}. Export those sets together."
    return [(asset_set.slug, reason)] if parts else []


def get_part_ids(job: Job) -> list[str]:
    """Return the ids of the archives that a finished export has made. Any other job has none."""
    if job.kind not in (EXPORT.name, COMMIT_AND_EXPORT.name):
        return []
    return job.result.get("files", [])


def find_part(job: Job, number: int) -> TemporaryFile:
    """Return one archive of an export, counting from 0, or raise `NotFound`."""
    file = job.project.temporary_files.filter(pk__in=get_part_ids(job)[number : number + 1]).first()
    if file is None:
        raise NotFound(f"The job {job.pk} has no part {number} of an export, or it has expired.")
    return file
