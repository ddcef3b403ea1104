"""Finds sets and versions by the names that users give."""

import json
import re
import unicodedata

from django.db.models import Q

from curation.accounts.models import Project
from curation.core.last_use import UNUSED_DAYS, note_use_later
from curation.jobs.lease import Lease
from curation.query.columnar.versions import SNAPSHOT_COLUMNS, SnapshotSource
from curation.query.language.fields import suggest_names
from curation.query.language.parser import did_you_mean
from curation.query.language.resolver import LiveSet
from curation.query.language.tree import StoredMembers
from curation.sets.models import AssetSet, MemberBlock, SetMember, Snapshot, SnapshotPart, Version
from curation.sets.snapshots import read_row_groups
from scenebox.errors import InvalidInput, NotFound

NEXT_SET = "next_set"
"""A job that commits several sets in turn has this in its result, with the key of the one that it has come to."""
PICKED_PREFIX = "_picked-"
QUERY_PREFIX = "_query-"
UNUSED_VERSION_DAYS = 90
"""A hidden set that has versions is kept for this long after its last use."""
_VERSION_REFERENCE = re.compile(r"(.+)@[vV]([0-9]{1,9})", re.DOTALL)


def make_slug(name: str) -> str:
    """Return a set's id for a name, keeping the letters of any script.

    Django's `slugify` drops vowel signs, which would give distinct words the same id.
    """
    characters = unicodedata.normalize("NFKC", name).lower()
    kept = "".join(c if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in characters)
    return "-".join(kept.split()).lstrip("_-")  # A leading underscore is kept for hidden sets.


def to_slug(set_id: str) -> str:
    """Return the id that a reference to a set stands for. SceneBox's own ids stay as they are."""
    return set_id if re.fullmatch(r"_(query|picked)-[0-9a-f]+|_deleted-[^\0]+", set_id) else make_slug(set_id)


def is_version_reference(reference: str) -> bool:
    return _VERSION_REFERENCE.fullmatch(reference) is not None


def find_set(project: Project, set_id: str, or_deleted: bool = False) -> AssetSet:
    """Return the set with this id, this original name or this present name. Raise `NotFound` with suggestions."""
    if is_version_reference(set_id):
        raise InvalidInput(f"{set_id} is a version, and versions never change. Name the set alone.")
    slug = to_slug(set_id)
    if asset_set := get_set_by_slug(project, slug):
        if asset_set.deleted_at and not or_deleted:
            raise NotFound(f"The set {asset_set} has been deleted. It is in the trash, and its versions remain.")
        if asset_set.hidden:
            note_use_later(project.sets.filter(pk=asset_set.pk), asset_set.used_at)
        return asset_set
    if slug.startswith(PICKED_PREFIX):
        raise NotFound(
            f"The selection {slug[:40]!r} is gone. Unless it is saved, a selection is kept for {UNUSED_DAYS} days. "
            "Follow the link or make the call that gave it again."
        )
    if slug.startswith(QUERY_PREFIX):
        raise NotFound(
            f"The query {slug[:40]!r} is gone. Unless a run or something saved names them, a bare query's versions "
            f"are kept for {UNUSED_VERSION_DAYS} days after their last use. Stream or export the query again."
        )
    if slug.startswith("_deleted-"):
        name = slug.split("-", 2)[-1][:200]
        raise NotFound(f"The set that was called {name!r} is gone. To use another of that name, write {name!r}.")
    suggestions = suggest_names(slug, project.sets.listed().values_list("slug", flat=True)[:5_000])
    hint = did_you_mean(suggestions)
    raise NotFound(f"The project has no set {set_id[:200]!r}.{hint}", {"suggestions": suggestions})


def find_deleted_set(project: Project, set_id: str) -> AssetSet:
    """Return the set in the trash that has this id or had it last. Failing that, do as `find_set` does."""
    asset_set = get_set_by_slug(project, slug := make_slug(set_id))
    if asset_set is None or not asset_set.deleted_at:
        displaced = project.sets.filter(slug__startswith="_deleted-", slug__endswith=slug).order_by("-deleted_at")
        for other in displaced:
            if get_former_slug(other) == slug:
                return other
    return find_set(project, set_id, or_deleted=True)


def get_former_slug(asset_set: AssetSet) -> str:
    """Return the id that a set in the trash has given up to another set, or "" if it still has its own."""
    return asset_set.slug.split("-", 2)[2] if asset_set.slug.startswith("_deleted-") else ""


def get_set_by_slug(project: Project, slug: str) -> AssetSet | None:
    """Return the set with this id or alias. An id wins over another set's alias."""
    found = list(project.sets.filter(Q(slug=slug) | Q(alias=slug))) if slug else []
    return max(found, key=lambda asset_set: asset_set.slug == slug, default=None)


def suggest_references(project: Project, text: str, limit: int) -> list[str]:
    """Return the set ids that contain the text or, once the text has an @, that set's versions."""
    name, at, _ = text.partition("@")
    if at:
        versions = project.versions.filter(asset_set__slug=make_slug(name)).select_related("asset_set")
        return list(map(str, versions.order_by("-number")[:limit]))
    sets = project.sets.listed().filter(Q(slug__contains=make_slug(name)) | Q(name__icontains=name))
    return list(sets.order_by("slug").values_list("slug", flat=True)[:limit])


def find_version(project: Project, reference: str) -> Version:
    found = _VERSION_REFERENCE.fullmatch(reference)
    if not found:
        raise NotFound(f"{reference[:200]!r} does not name a version. Write it as name@v1.")
    asset_set = find_set(project, found[1], or_deleted=True)
    versions = asset_set.versions.select_related("snapshot")
    if version := versions.filter(number=int(found[2])).first():
        return version
    if project.deleted_versions.filter(set_slug=asset_set.slug, number=int(found[2])).exists():
        raise NotFound(f"The version {reference} has been deleted.")
    newest = versions.order_by("number").last()
    raise NotFound(f"There is no {reference}. " + (f"The newest is {newest}." if newest else "The set has no version."))


def find_set_or_version(project: Project, reference: str) -> AssetSet | Version:
    return find_version(project, reference) if is_version_reference(reference) else find_set(project, reference)


def resolve_members(project: Project, reference: str) -> StoredMembers | LiveSet:
    """Tell the query language where the members of the set or version in `in_set(...)` come from."""
    if is_version_reference(reference):
        snapshot = find_version(project, reference).snapshot
        return StoredMembers(MemberBlock._meta.db_table, "snapshot_id", snapshot.pk, snapshot.digest)
    asset_set = find_set(project, reference)
    if asset_set.live:
        return LiveSet(asset_set.slug, asset_set.query, asset_set.hidden)
    return StoredMembers(SetMember._meta.db_table, "asset_set_id", asset_set.pk)


def find_snapshot_source(project: Project, reference: str) -> SnapshotSource:
    """Tell the query engine how to read a version."""
    version = find_version(project, reference)
    snapshot = version.snapshot
    return SnapshotSource(
        str(version),
        project.pk,
        snapshot.digest,
        snapshot.asset_count,
        read_from=lambda start: read_row_groups(snapshot, list(SNAPSHOT_COLUMNS), range(start, snapshot.asset_count)),
    )


def snapshot_exists(project_id: int, digest: str) -> bool:
    return Snapshot.objects.filter(project_id=project_id, digest=digest).exists()


def members_query(reference: str | AssetSet | Version) -> str:
    """Return the query that matches the members of a set or version."""
    return f"in_set({json.dumps(str(reference), ensure_ascii=False)})"


def get_newest_version(asset_set: AssetSet, label_sources: list[str]) -> Version | None:
    return asset_set.versions.filter(label_sources=label_sources).order_by("number").last()


def find_used_snapshot_files(project_id: int, digests: list[str]) -> set[str]:
    """Return those of the digests that name a file of one of the project's snapshots."""
    whole = Snapshot.objects.filter(project=project_id, digest__in=digests)
    parts = SnapshotPart.objects.filter(snapshot__project=project_id, digest__in=digests)
    return {*whole.values_list("digest", flat=True), *parts.values_list("digest", flat=True)}


def get_job_set(lease: Lease) -> AssetSet:
    asset_set = lease.project.sets.filter(pk=lease.job.result.get(NEXT_SET, lease.params["set"])).first()
    if asset_set is None:
        raise NotFound("The set has been deleted.")
    return asset_set


def get_job_version(lease: Lease) -> Version:
    """Return the version that the job was started with, or that an earlier phase of the job committed."""
    if "version" not in lease.params:
        return find_version(lease.project, lease.job.result["version"])
    return get_version_by_key(lease.project, lease.params["version"])


def get_version_by_key(project: Project, key: int) -> Version:
    if version := project.versions.select_related("snapshot", "asset_set").filter(pk=key).first():
        return version
    raise NotFound("The version has been deleted.")
