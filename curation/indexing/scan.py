"""The first phase of indexing: list a source, read the media that is new or has changed, and record the other files."""

import functools
import posixpath
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from django.db.models import QuerySet

from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, map_in_threads, probe_assets, reader_thread_count
from curation.assets.writes import write_assets
from curation.core.sql import execute
from curation.formats.annotations import clean_annotation, normalize_label
from curation.formats.media import has_media_suffix
from curation.formats.readers import registry
from curation.formats.readers.splits import split_from_folder
from curation.formats.values import storable_text
from curation.indexing.deleted_files import find_deleted_uris
from curation.indexing.folders import get_uri_range
from curation.indexing.index_run import IndexRun
from curation.indexing.models import AuxiliaryFile
from curation.indexing.moves import hold_files, select_possible_moves
from curation.indexing.path_patterns import IncludePatterns, PathPattern
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.storage import Entry, Skipped
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, PermissionDenied

_CLASS_FIELD = "label"
_FILES_PER_CHUNK = 500
_MAX_SKIPPED_SUFFIXES = 100
_BYTES_PER_CHUNK = 128 * 2**20
_MASK_FOLDER = re.compile(r"(?:^|/)(?:Segmentation(?:Class|Object)\w*|annotations/(?:panoptic|stuff)_\w+)/(?=.*\.png$)")


@job_step("list_source")
def list_source(lease: Lease) -> None:
    """List the folder, and spawn chunks meanwhile. Each chunk covers a range of keys, and the ranges leave no gap."""
    after, prefix = lease.payload or "", lease.params["prefix"]
    include = IncludePatterns(lease.params.get("include", []))
    skipped = Counter(lease.job.result.get("skipped", {}))
    entries: list[Entry] = []
    size, reported_mask_folder = 0, ""
    run, suffixes = IndexRun(lease), registry.get_suffixes()
    exists = _build_existence_check(run)
    for item in run.storage.list(prefix, after):
        lease.check()
        if isinstance(item, Skipped):
            lease.problem(item.key, item.reason)
        elif (found := _MASK_FOLDER.search(path := item.key[len(prefix) :])) and not registry.is_claimed_media(
            path, exists
        ):
            mask_folder = item.key[: len(prefix) + found.end()]
            if mask_folder != reported_mask_folder:
                lease.problem(mask_folder, "These are masks of other images. To make them assets, index this folder.")
                reported_mask_folder = mask_folder
            count_skipped(skipped, item.key)
        elif has_media_suffix(item.key) or item.key.lower().endswith(suffixes) or include.matches(item.key):
            entries.append(item)
            size += item.size
            if len(entries) >= _FILES_PER_CHUNK or size >= _BYTES_PER_CHUNK:
                _spawn_chunk(lease, entries, after, item.key)
                lease.conclude(skipped=dict(skipped))
                lease.checkpoint(item.key)
                after, entries, size = item.key, [], 0
        else:
            count_skipped(skipped, item.key)
    _spawn_chunk(lease, entries, after, None)
    lease.conclude(skipped=dict(skipped))


def _build_existence_check(run: IndexRun) -> Callable[[str], bool]:
    """Return a function that tells whether a file, or a folder with files, lies at a path below the indexed folder."""

    @functools.lru_cache(maxsize=1_024)
    def exists(path: str) -> bool:
        key = run.lease.params["prefix"] + path
        try:
            return bool(next(run.storage.list(key), None) if key.endswith("/") else run.storage.stat(key))
        except FILE_ERRORS:
            return False

    return exists


def count_skipped(counts: Counter[str], key: str) -> None:
    """Count a file under its suffix. Past a limit, further suffixes are counted together, since some are numbers."""
    suffix = posixpath.splitext(key)[1].lower()
    counts[suffix if suffix in counts or len(counts) < _MAX_SKIPPED_SUFFIXES else "other"] += 1


def _spawn_chunk(lease: Lease, entries: list[Entry], after: str, last: str | None) -> None:
    lease.spawn(read_files, [{"entries": list(map(list, entries)), "after": after, "last": last}])
    lease.progress(total=len(entries))


class _KnownAsset(NamedTuple):
    source_id: int
    fingerprint: str
    digest: str | None
    is_missing: bool | None
    type: str
    created_by_change: uuid.UUID | None


@job_step("read_files")
def read_files(lease: Lease) -> None:
    """Bring the assets and auxiliary files in one range of keys up to date with the listing.

    The output has the id and key of label files that have vanished.
    """
    run = IndexRun(lease)
    listed = {run.storage.uri(entry[0]): Entry(*entry) for entry in lease.payload["entries"]}
    include = IncludePatterns(lease.params.get("include", []))
    media = {uri: entry for uri, entry in listed.items() if has_media_suffix(uri) or include.matches(entry.key)}
    known = _fetch_known_assets(run, media)
    exists = _build_existence_check(run)
    masks = {
        uri: entry
        for uri, entry in media.items()
        if registry.is_claimed_media(uri[len(run.folder) :], exists) and not include.matches(entry.key)
    }
    for uri in masks.keys() - known.keys():
        del media[uri]
    deleted = find_deleted_uris(lease.project, media)
    for uri in deleted:
        # A trashed asset's file is read if it has changed, since another asset's may have been moved there.
        if uri not in known or known[uri].fingerprint == media[uri].fingerprint:
            del listed[uri], media[uri]
    still_broken = _find_still_broken(run, media)

    changes, stale = [], []
    for uri, entry in media.items():
        asset = known.get(uri)
        change = AssetChange(uri, asset.source_id if asset else lease.params["source"], imported=True)
        changes.append(change)
        if uri not in still_broken and (not asset or asset.fingerprint != entry.fingerprint or asset.is_missing):
            if not has_media_suffix(uri) and (not asset or asset.type == "file"):
                change.properties = {"type": "file"}
            stale.append(change)
    failures = probe_assets(lease.project, stale, max((media[change.uri].size for change in stale), default=0))
    # Only a fault of the content is remembered, because access may be granted without the file changing.
    newly_broken = {uri: str(error) for uri, error in failures.items() if isinstance(error, InvalidInput)}
    lease.add_problems((media[uri].key, str(error)) for uri, error in failures.items() if uri not in newly_broken)
    usable = [change for change in changes if change.uri not in failures and change.uri not in still_broken]
    _apply_path_pattern(lease, usable, media, known)
    digests = {uri: asset.digest for uri, asset in known.items()}
    held = select_possible_moves(run, usable, digests)

    _mark_missing(lease, [uri for uri in (*failures, *still_broken) if uri in known])
    for batch in _find_vanished(run, media):
        _mark_missing(lease, batch)
    auxiliary = {
        uri: entry for uri, entry in listed.items() if uri not in media or uri in still_broken or uri in newly_broken
    } | masks
    vanished = _filter_to_chunk(run, run.project.auxiliary_files).exclude(uri__in=auxiliary)
    label_files = vanished.filter(rank__isnull=False).values_list("pk", "uri")[:_FILES_PER_CHUNK]
    with lease.finishing([(file_id, run.get_key(uri)) for file_id, uri in label_files] or None):
        vanished.delete()
        _record_auxiliary_files(run, auxiliary, newly_broken)
        hold_files(run, [change for change in usable if change.uri in held], digests)
        usable = [change for change in usable if change.uri not in held]
        to_write = [change for change in usable if change.properties or change.metadata]
        written = write_assets(lease.project, to_write, lease.job.pk, run.is_gone)
        unchanged = len(usable) - written.added - written.updated - len(written.in_trash)
        lease.count(added=written.added, updated=written.updated, unchanged=unchanged, annotations=written.annotations)
        if deleted:
            lease.count(deleted=len(deleted))
        lease.progress(done=len(lease.payload["entries"]))


def _fetch_known_assets(run: IndexRun, uris: Iterable[str]) -> dict[str, _KnownAsset]:
    properties = [f"metadata__asset__{name}" for name in ("sha256", "missing", "type")]
    assets = Asset.including_trash.filter(project=run.project, uri__in=uris)
    rows = assets.values_list("uri", "source_id", "fingerprint", *properties, "created_by_change")
    return {uri: _KnownAsset(*values) for uri, *values in rows}


def _filter_to_chunk(run: IndexRun, rows: Any) -> QuerySet:
    """Return the rows whose URIs lie in this chunk's range of keys."""
    after, last = run.lease.payload["after"], run.lease.payload["last"]
    rows = rows.filter(uri__gt=run.storage.uri(after) if after else run.folder)
    if last is None:
        return rows.filter(uri__lt=get_uri_range(run.folder)[1])
    return rows.filter(uri__lte=run.storage.uri(last))


def _find_still_broken(run: IndexRun, media: dict[str, Entry]) -> set[str]:
    """Return the URIs of the media files that an earlier run found broken, and that have not changed since."""
    broken = _filter_to_chunk(run, run.project.auxiliary_files).filter(format=AuxiliaryFile.BROKEN, read_with=run.stamp)
    return {
        uri
        for uri, fingerprint in broken.values_list("uri", "fingerprint")
        if uri in media and media[uri].fingerprint == fingerprint
    }


def _apply_path_pattern(
    lease: Lease, changes: list[AssetChange], media: dict[str, Entry], known: dict[str, _KnownAsset]
) -> None:
    """Add the fields from each path to its change. The field `label` also becomes a classification."""
    if not lease.params["path_pattern"]:
        return
    pattern = PathPattern(lease.params["path_pattern"])
    # Assets from before the history may have no base. If the last run had this pattern, they have had its fields.
    without_base = {uri for uri, asset in known.items() if asset.created_by_change is None and asset.fingerprint}
    is_repeated = bool(without_base) and _get_last_pattern(lease) == lease.params["path_pattern"]
    for change in changes:
        key = media[change.uri].key
        change.metadata_is_old = is_repeated and change.uri in without_base
        change.metadata = pattern.extract_fields(key) or {}
        if not change.metadata:
            lease.problem(key, "The path does not fit path_pattern, so the file is indexed without those fields.")
        elif _CLASS_FIELD in change.metadata:
            try:
                annotation = clean_annotation({"label": normalize_label(change.metadata[_CLASS_FIELD])}, [])
            except InvalidInput as error:
                lease.problem(key, str(error))
                continue
            change.labels = {GROUND_TRUTH: [annotation]}
            # The class's own folder says nothing of the split, since there are classes called "train".
            if split := split_from_folder(key.rpartition("/")[0]):
                change.defaults = {"split": split}


def _get_last_pattern(lease: Lease) -> str | None:
    """Return the path pattern of the last successful run on this folder."""
    runs = lease.project.jobs.filter(kind=lease.job.kind, state=Job.State.SUCCEEDED).order_by("-pk")
    last = runs.filter(params__source=lease.params["source"], params__prefix=lease.params["prefix"]).first()
    return last.params["path_pattern"] if last else None


def _find_vanished(run: IndexRun, listed: dict[str, Entry]) -> Iterator[list[str]]:
    """Yield batches of the URIs of this chunk's assets whose files are gone.

    Each unlisted file is looked up once more, because `add_assets` can add files that a listing passes over.
    """

    def is_gone(uri: str) -> bool:
        try:
            run.storage.stat(run.get_key(uri))
        except FILE_ERRORS as error:
            return not isinstance(error, PermissionDenied)
        return False

    in_chunk = _filter_to_chunk(run, run.project.assets).order_by("uri").values_list("uri", flat=True)
    after = ""
    while uris := list(in_chunk.filter(uri__gt=after)[: 2 * _FILES_PER_CHUNK]):
        run.lease.check()
        after = uris[-1]
        unlisted = [uri for uri in uris if uri not in listed]
        answers = map_in_threads(is_gone, unlisted, reader_thread_count([run.storage.root], 0))
        yield [uri for uri, gone in zip(unlisted, answers, strict=True) if gone]


def _mark_missing(lease: Lease, uris: list[str]) -> None:
    if uris:
        write_assets(lease.project, [AssetChange(uri, properties={"missing": True}) for uri in uris])
        lease.count(missing=len(uris))


def _record_auxiliary_files(run: IndexRun, entries: dict[str, Entry], faults: dict[str, str]) -> None:
    """Give each file a row. A new or changed file gets an empty format, so that a later phase reads it."""
    rows = [(uri, entry.size, entry.fingerprint, storable_text(faults.get(uri, ""))) for uri, entry in entries.items()]
    broken = AuxiliaryFile.BROKEN
    if rows:
        execute(
            """
            INSERT INTO indexing_companion AS known (project_id, uri, size, fingerprint, format, problems, read_with)
            SELECT %s, uri, size, fingerprint, CASE WHEN fault = '' THEN '' ELSE %s END,
                to_jsonb(array_remove(ARRAY[fault], '')), %s
            FROM unnest(%s::text[], %s::bigint[], %s::text[], %s::text[]) AS new (uri, size, fingerprint, fault)
            ON CONFLICT (project_id, uri) DO UPDATE SET size = excluded.size, fingerprint = excluded.fingerprint,
                format = excluded.format, problems = excluded.problems, lists_many = false, read_by_job = NULL,
                read_with = excluded.read_with
            WHERE known.fingerprint <> excluded.fingerprint OR excluded.format = %s
                OR (known.format = %s AND known.read_with <> excluded.read_with)
            """,
            [run.project.pk, broken, run.stamp, *map(list, zip(*rows, strict=True)), broken, broken],
        )
