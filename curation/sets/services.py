"""Creates, renames, locks, deletes and commits sets."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.models import Field
from curation.assets.revisions import current_revision, record_revision
from curation.core.formatting import format_count
from curation.core.last_use import note_use
from curation.core.readable import readable_title
from curation.formats.values import storable_text
from curation.jobs.lease import Lease
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.language.fields import suggest_names
from curation.query.services import count_assets
from curation.query.sql.compiler import compile_query
from curation.sets.jobs import COMMIT, get_current_version
from curation.sets.lookup import (
    QUERY_PREFIX,
    find_set,
    find_version,
    get_former_slug,
    get_set_by_slug,
    is_version_reference,
    make_slug,
    members_query,
)
from curation.sets.members import add_initial_members, lock_set_row, refuse_if_live, refuse_if_locked, resolve_ids
from curation.sets.models import AssetSet, Version
from curation.sets.references import disown_references, redirect_references
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import Conflict, InvalidInput, NotFound, name_some

MAX_NAME_CHARACTERS = 200


class Origin(NamedTuple):
    """Says how a set was made, and among the matches of which query its members were chosen."""

    kind: str = ""
    query: str = ""


_UNKNOWN = Origin()


def get_available_slug(project: Project, name: str, renamed: AssetSet | None = None) -> str:
    """Return the id that a set of this name would get. Raise if the name is not valid or the id is taken."""
    slug = make_slug(name)
    if not slug or max(len(name), len(slug)) > MAX_NAME_CHARACTERS or storable_text(name) != name:
        raise InvalidInput(f"A set's name needs a letter or digit, and at most {MAX_NAME_CHARACTERS} characters.")
    if is_version_reference(name):
        raise InvalidInput(f"{name!r} looks like a version. Choose a name that does not end in @v and a number.")
    if (other := get_set_by_slug(project, slug)) and other != renamed:
        if not other.deleted_at:
            raise _slug_taken_error(slug)
        if other.versions.exists():
            raise Conflict(f"The versions of a deleted set still use {slug!r}. Restore it, or choose another name.")
    return slug


def _claim_slug(project: Project, slug: str) -> None:
    """Make an id or alias ready for another set. What has been saved with it goes on meaning the earlier set.

    A set in the trash gives its names up, unless it has versions.
    """
    trashed = project.sets.filter(Q(slug=slug) | Q(alias=slug), deleted_at__isnull=False)
    for other in trashed.select_for_update():
        if not other.versions.exists():
            new_slug = f"_deleted-{other.pk}-{other.slug}"[:MAX_NAME_CHARACTERS]
            for old_slug in _get_own_slugs(other):
                redirect_references(project, old_slug, new_slug)
            other.slug, other.alias = new_slug, ""
            other.save(update_fields=["slug", "alias"])
    if not get_set_by_slug(project, slug):
        disown_references(project, slug)


def _get_own_slugs(asset_set: AssetSet) -> set[str]:
    """Return the id and the alias that find this set. Another set's id can hide an alias."""
    return {slug for slug in (asset_set.slug, asset_set.alias) if get_set_by_slug(asset_set.project, slug) == asset_set}


def create_set(
    project: Project,
    user: User | None,
    name: str,
    query: str | None = None,
    ids: Sequence[str] | None = None,
    live: bool = False,
    origin: Origin = _UNKNOWN,
) -> AssetSet:
    """Create a set. With neither `query` nor `ids`, it starts empty."""
    if live and (query is None or ids is not None):
        raise InvalidInput("A live set is a saved query, so it needs a query and takes no ids.")
    slug = get_available_slug(project, name)
    if live:
        compile_query(project, query or "", within_set=slug)
    member_ids = None if live or (query is None and ids is None) else resolve_ids(project, query, ids)
    asset_set = AssetSet(project=project, name=name.strip(), slug=slug, live=live, query=query or "", created_by=user)
    return _save_with_members(asset_set, member_ids, origin)


def create_set_from_ids(
    project: Project, user: User | None, name: str, ids: np.ndarray, origin: Origin = _UNKNOWN
) -> AssetSet:
    """Create a static set from ids that are known to be distinct and to belong to the project."""
    asset_set = AssetSet(project=project, name=name.strip(), slug=get_available_slug(project, name), created_by=user)
    return _save_with_members(asset_set, ids, origin)


@transaction.atomic
def _save_with_members(asset_set: AssetSet, ids: np.ndarray | None, origin: Origin) -> AssetSet:
    asset_set.origin, asset_set.origin_query = origin
    _claim_slug(asset_set.project, asset_set.slug)
    try:
        asset_set.save()
    except IntegrityError:
        raise _slug_taken_error(asset_set.slug) from None
    if ids is not None:
        add_initial_members(asset_set, ids)
    if asset_set.live:
        sentence, content = "made the live set “{}” of {}", _describe_query(asset_set.query)
    else:
        sentence, content = "made the set “{}” with {}", format_count(0 if ids is None else len(ids))
    audit.record_result(asset_set.project, sentence, asset_set, content, action="Make a set")
    return asset_set


def _describe_query(query: str) -> str:
    return f"the matches of {readable_title(query)}" if query.strip() else "all assets"


def get_or_create_static_set(project: Project, user: User | None, set_id: str) -> AssetSet:
    """Return a set that assets can be added to, creating it if it does not exist."""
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


def get_or_create_query_set(project: Project, query: str, name: str = "") -> AssetSet:
    """Return the hidden live set that owns the versions of a bare query. It gets `name` if that is free."""
    compile_query(project, query)
    query = query.strip()
    if name and (named := _get_or_create_named_query_set(project, query, name)):
        return named
    # If a name in the query has moved to another set, the first owner has been rewritten to keep the set it meant.
    for number in itertools.count():
        slug = QUERY_PREFIX + hashlib.sha256(query.encode() + b"\0" * number).hexdigest()[:16]
        note_use(project.sets.filter(slug=slug))
        defaults = {"name": slug, "live": True, "hidden": True, "query": query}
        asset_set, _ = project.sets.get_or_create(slug=slug, defaults=defaults)
        if asset_set.query == query:
            break
    return asset_set


@transaction.atomic
def _get_or_create_named_query_set(project: Project, query: str, name: str) -> AssetSet | None:
    slug = make_slug(name)
    if max(len(name), len(slug)) > MAX_NAME_CHARACTERS:
        return None
    if not (found := get_set_by_slug(project, slug)):
        disown_references(project, slug)
        defaults = {"name": name, "live": True, "hidden": True, "query": query}
        found, _ = project.sets.get_or_create(slug=slug, defaults=defaults)
    return found if found.hidden and found.query == query and not found.deleted_at else None


@transaction.atomic
def change_query(asset_set: AssetSet, query: str) -> None:
    if not asset_set.live or asset_set.hidden:
        raise InvalidInput(f"{asset_set} is not a live set, so it has no query to change.")
    compile_query(asset_set.project, query, within_set=asset_set.slug)
    refuse_if_locked(lock_set_row(asset_set))
    asset_set.query = query
    asset_set.save(update_fields=["query"])
    audit.record(asset_set.project, "changed the live set “{}” to hold {}", asset_set, _describe_query(query))
    record_revision(asset_set.project, changed_set=asset_set.pk)


@transaction.atomic
def rename_set(asset_set: AssetSet, name: str) -> None:
    """Change a set's name. Its id stays, and saved queries that used the previous name hold the id from now on."""
    audit.name_attempt("rename the set “{}”", asset_set)
    project, stored = asset_set.project, lock_set_row(asset_set)
    refuse_if_locked(stored)
    alias = get_available_slug(project, name, asset_set)
    _claim_slug(project, alias)
    for old_slug in _get_own_slugs(stored) - {alias}:
        redirect_references(project, old_slug, stored.slug)
    asset_set.alias, asset_set.name = alias, name.strip()
    asset_set.save(update_fields=["alias", "name"])
    audit.record(project, "renamed the set “{}” to “{}”", stored.title, asset_set)
    record_revision(project, changed_set=asset_set.pk)  # A name is part of what a query's answer depends on.


@transaction.atomic
def set_locked(asset_set: AssetSet, locked: bool) -> None:
    if asset_set.hidden and not locked:
        raise InvalidInput(f"{asset_set} is SceneBox's own, and cannot be unlocked.")
    asset_set.locked = locked
    asset_set.save(update_fields=["locked"])
    audit.record(asset_set.project, "{} the set “{}”", "locked" if locked else "unlocked", asset_set)


@transaction.atomic
def delete_set(asset_set: AssetSet) -> None:
    """Move a set to the trash. No asset or version goes.

    A set with versions keeps its id, so `name@v1` never means anything else. Any other gives it up to a new set.
    """
    audit.name_attempt("delete the set “{}”", asset_set)
    refuse_if_locked(lock_set_row(asset_set))
    set_pk = asset_set.pk
    if asset_set.hidden and not asset_set.versions.exists():
        asset_set.delete()  # It holds nobody's work, and is made again when it is needed.
        audit.record(asset_set.project, "deleted the hidden set “{}”", asset_set)
    else:
        asset_set.deleted_at = timezone.now()
        asset_set.save(update_fields=["deleted_at"])
        audit.record(asset_set.project, "moved the set “{}” to the trash", asset_set)
    record_revision(asset_set.project, changed_set=set_pk)


@transaction.atomic
def restore_set(asset_set: AssetSet) -> AssetSet:
    """Bring a set back from the trash, and return it. If another set has its id now, it gets a numbered name."""
    project = asset_set.project
    restored = project.sets.select_for_update().filter(pk=asset_set.pk).first()
    if restored is None:
        raise NotFound(f"The set “{asset_set.name}” has been removed for good.")
    if not restored.deleted_at:
        return restored
    if former_slug := get_former_slug(restored):
        slug_in_trash, restored.slug = restored.slug, former_slug
        name, number = restored.name[: MAX_NAME_CHARACTERS - 10], 1
        while get_set_by_slug(project, restored.slug):
            number += 1
            restored.name = f"{name} {number}"
            restored.slug = make_slug(restored.name)
        if make_slug(restored.name) != restored.slug and not get_set_by_slug(project, make_slug(restored.name)):
            restored.alias = make_slug(restored.name)
            disown_references(project, restored.alias)
        disown_references(project, restored.slug)
        redirect_references(project, slug_in_trash, restored.slug)
    restored.deleted_at = None
    restored.save()
    audit.record(project, "restored the set “{}” from the trash", restored)
    record_revision(project, changed_set=restored.pk)
    return restored


def _slug_taken_error(slug: str) -> Conflict:
    return Conflict(f"The set id {slug!r} is taken. Choose another name.")


def start_set_job(
    kind: JobKind, project: Project, user: User, name: str, query: str, title: str, params: dict[str, Any]
) -> Job:
    """Start a job that chooses among a query's matches and ends with `finish_with_set`.

    A name that is taken or a faulty query is refused now, and not after the work.
    """
    get_available_slug(project, name)
    count_assets(project, query)
    return start_job(kind, project, user, f"{title} as “{name.strip()}”", params | {"name": name, "query": query})


def finish_with_set(lease: Lease, ids: np.ndarray) -> None:
    """End a job from `start_set_job` by creating its set with these members."""
    origin = Origin(AssetSet.OriginKind.JOB, lease.params["query"])
    with lease.finishing():
        asset_set = create_set_from_ids(lease.project, lease.job.created_by, lease.params["name"], np.sort(ids), origin)
        lease.conclude(set=asset_set.slug, added=len(ids))


def validate_label_sources(project: Project, label_sources: Sequence[str]) -> list[str]:
    """Return the names in order. A misspelt one is refused, because training would quietly get no labels."""
    known = {
        GROUND_TRUTH,
        *project.fields.filter(scope=Field.Scope.LABEL_SOURCE).values_list("path", flat=True),
    }
    for name in label_sources:
        if name not in known:
            others = suggest_names(name, known) or sorted(known)
            raise InvalidInput(f"The project has no label source {name!r}. It has: {name_some(others)}.")
    return sorted(set(label_sources))


def start_commit(
    asset_set: AssetSet,
    user: User | None,
    message: str = "",
    label_sources: Sequence[str] = (GROUND_TRUTH,),
    kind: JobKind | None = None,
    title: str = "",
    **more_params: Any,
) -> Job:
    """Start the job that commits a set. Its result names the version, which is not new if the set has not changed.

    Another `kind` of job may be given, which starts with the phases of `COMMIT` and then does more.
    """
    project, kind = asset_set.project, kind or COMMIT
    compile_query(project, members_query(asset_set))  # A broken live set is refused now, not in a job.
    params = {
        "set": asset_set.pk,
        "label_sources": validate_label_sources(project, label_sources),
        "message": message,
        **more_params,
    }
    # With the revision in the key, nobody joins a job that read the set before their last edit.
    key = f"{kind.name}:{current_revision(project)}:{hashlib.sha256(repr(params).encode()).hexdigest()}"
    return start_job(
        kind, project, user, title or f"Commit {asset_set.title if asset_set.hidden else asset_set}", params, key
    )


def get_version_or_commit(
    project: Project,
    user: User,
    set_id: str | None,
    query: str | None,
    label_sources: Sequence[str],
    force: bool = False,
    exact: bool = False,
) -> Version | Job:
    """Return the version that a caller means, or else the commit job whose result will name it.

    Older clients always send the default label sources, so those accept any version unless `exact` is set.
    """
    sources = validate_label_sources(project, label_sources)
    if set_id is not None and query is None and is_version_reference(set_id):
        version = find_version(project, set_id)
        if sources != version.label_sources and (exact or sources != [GROUND_TRUTH]):
            raise InvalidInput(f"{version} holds the label sources {version.label_sources}, not {sources}.")
        return version
    if set_id is not None and query is None:
        asset_set = find_set(project, set_id)
    elif query is not None and set_id is None:
        asset_set = get_or_create_query_set(project, query)
    else:
        raise InvalidInput("Give either set_id or query.")
    if force:
        # This makes no new version of an unchanged set, but mends a snapshot that is lost or damaged.
        return start_commit(asset_set, user, label_sources=sources, reads_everything=True)
    return get_current_version(asset_set, sources) or start_commit(asset_set, user, label_sources=sources)
