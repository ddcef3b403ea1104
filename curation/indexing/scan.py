"""The first phase of indexing: list a source, read the media that is new or has changed, and note the other files."""

import re
from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet

from curation import storage
from curation.assets.changes import AssetChange
from curation.assets.probing import FILE_ERRORS, map_in_threads, probe_assets, reader_thread_count
from curation.assets.writes import write_assets
from curation.core.sql import execute
from curation.formats.annotations import clean_annotation, normalize_label
from curation.formats.media import has_media_suffix
from curation.formats.readers.splits import split_from_folder
from curation.formats.values import storable_text
from curation.indexing.finder import uri_range
from curation.indexing.models import Companion
from curation.indexing.patterns import PathPattern
from curation.indexing.run import IndexRun
from curation.jobs.lease import Lease, job_step
from curation.storage import Entry, Skipped
from scenebox.constants import COMPANION_SUFFIXES, GROUND_TRUTH
from scenebox.errors import InvalidInput, PermissionDenied

CLASS_FIELD = "label"
_FILES_PER_CHUNK = 500
_BYTES_PER_CHUNK = 128 * 2**20
_MASK_FOLDER = re.compile(r"(?:^|/)(?:Segmentation(?:Class|Object)\w*|annotations/(?:panoptic|stuff)_\w+)/(?=.*\.png$)")


@job_step("list_source")
def list_source(lease: Lease) -> None:
    """Hands out chunks while it lists. Each covers a range of keys, in which it also notices vanished files."""
    after, prefix = lease.payload or "", lease.params["prefix"]
    entries: list[Entry] = []
    size, mask_folder = 0, ""
    for item in IndexRun(lease).place.list(prefix, after):
        lease.check()
        if isinstance(item, Skipped):
            lease.problem(item.key, item.reason)
        elif masks := _MASK_FOLDER.search(item.key[len(prefix) :]):
            if mask_folder != (mask_folder := prefix + masks.string[: masks.end()]):
                lease.problem(mask_folder, "These are masks of other images. To make them assets, index this folder.")
        elif has_media_suffix(item.key) or item.key.lower().endswith(COMPANION_SUFFIXES):
            entries.append(item)
            size += item.size
            if len(entries) >= _FILES_PER_CHUNK or size >= _BYTES_PER_CHUNK:
                _hand_out(lease, entries, after, item.key)
                lease.checkpoint(item.key)
                after, entries, size = item.key, [], 0
    _hand_out(lease, entries, after, None)


@job_step("read_files")
def read_files(lease: Lease) -> None:
    run = IndexRun(lease)
    listed = {run.place.uri(entry[0]): Entry(*entry) for entry in lease.payload["entries"]}
    media = {uri: entry for uri, entry in listed.items() if has_media_suffix(uri)}
    rows = lease.project.assets.filter(uri__in=media)
    known: dict[str, Any] = {
        uri: rest for uri, *rest in rows.values_list("uri", "source_id", "fingerprint", "metadata__asset__missing")
    }
    were_broken = _in_range(run, lease.project.companions).filter(format=Companion.BROKEN)
    broken = {
        uri
        for uri, was in were_broken.values_list("uri", "fingerprint")
        if uri in media and media[uri].fingerprint == was
    }

    changes, stale = [], []
    for uri, entry in media.items():
        source_id, fingerprint, missing = known.get(uri, (lease.params["source"], None, False))
        changes.append(AssetChange(uri, source_id))
        if (fingerprint != entry.fingerprint or missing) and uri not in broken:
            stale.append(changes[-1])
    failures = probe_assets(lease.project, stale, max((media[change.uri].size for change in stale), default=0))
    # Only a fault of the content is remembered: access may be granted without the file changing.
    newly_broken = {uri: str(error) for uri, error in failures.items() if isinstance(error, InvalidInput)}
    lease.add_problems((media[uri].key, str(error)) for uri, error in failures.items() if uri not in newly_broken)
    usable = [change for change in changes if change.uri not in failures and change.uri not in broken]
    _apply_path_pattern(lease, usable, media)

    _mark_missing(lease, [uri for uri in (*failures, *broken) if uri in known])
    for batch in _vanished(run, media):
        _mark_missing(lease, batch)
    with lease.finishing():
        others = {
            uri: entry for uri, entry in listed.items() if uri not in media or uri in broken or uri in newly_broken
        }
        _note_companions(run, others, newly_broken)
        written = write_assets(lease.project, [c for c in usable if c.properties or c.metadata], lease.job.pk)
        unchanged = len(usable) - written.added - written.updated
        lease.count(added=written.added, updated=written.updated, unchanged=unchanged, annotations=written.annotations)
        lease.progress(done=len(listed))


def _hand_out(lease: Lease, entries: list[Entry], after: str, last: str | None) -> None:
    lease.spawn(read_files, [{"entries": list(map(list, entries)), "after": after, "last": last}])
    lease.progress(total=len(entries))


def _in_range(run: IndexRun, rows: Any) -> QuerySet:
    after, last = run.lease.payload["after"], run.lease.payload["last"]
    end = {"uri__lt": uri_range(run.folder)[1]} if last is None else {"uri__lte": run.place.uri(last)}
    return rows.filter(uri__gt=run.place.uri(after) if after else run.folder, **end)


def _apply_path_pattern(lease: Lease, changes: list[AssetChange], media: dict[str, Entry]) -> None:
    if not lease.params["path_pattern"]:
        return
    pattern = PathPattern(lease.params["path_pattern"])
    for change in changes:
        key = media[change.uri].key
        change.metadata = pattern.fields(key) or {}
        if not change.metadata:
            lease.problem(key, "The path does not fit path_pattern, so the file is indexed without those fields.")
        elif CLASS_FIELD in change.metadata:
            try:
                annotation = clean_annotation({"label": normalize_label(change.metadata[CLASS_FIELD])}, [])
            except InvalidInput as error:
                lease.problem(key, str(error))
                continue
            change.labels, change.imported = {GROUND_TRUTH: [annotation]}, True
            # The class's own folder says nothing of the split: there are classes called "train".
            if split := split_from_folder(key.rpartition("/")[0]):
                change.defaults = {"split": split}


def _vanished(run: IndexRun, listed: dict[str, Entry]) -> Iterator[list[str]]:
    """Each is looked up once more: `add_assets` can add files that a listing passes over."""

    def is_gone(uri: str) -> bool:
        try:
            run.place.stat(storage.relative_to(run.place.root, uri))
        except FILE_ERRORS as error:
            return not isinstance(error, PermissionDenied)
        return False

    in_range, after = _in_range(run, run.project.assets).order_by("uri").values_list("uri", flat=True), ""
    while uris := list(in_range.filter(uri__gt=after)[: 2 * _FILES_PER_CHUNK]):
        run.lease.check()
        after, unlisted = uris[-1], [uri for uri in uris if uri not in listed]
        gone = map_in_threads(is_gone, unlisted, reader_thread_count([run.place.root], 0))
        yield [uri for uri, is_it in zip(unlisted, gone, strict=True) if is_it]


def _mark_missing(lease: Lease, uris: list[str]) -> None:
    if uris:
        write_assets(lease.project, [AssetChange(uri, properties={"missing": True}) for uri in uris])
        lease.count(missing=len(uris))


def _note_companions(run: IndexRun, entries: dict[str, Entry], broken: dict[str, str]) -> None:
    """A file that is new or has changed gets an empty format, which makes a later phase read it."""
    vanished = _in_range(run, run.project.companions).exclude(uri__in=entries)
    for uri in vanished.filter(rank__isnull=False).values_list("uri", flat=True)[:_FILES_PER_CHUNK]:
        run.lease.problem(run.key_of(uri), "The file has vanished. The labels that came from it are kept.")
    vanished.delete()
    rows = [(uri, entry.size, entry.fingerprint, storable_text(broken.get(uri, ""))) for uri, entry in entries.items()]
    if rows:
        execute(
            """
            INSERT INTO indexing_companion AS known (project_id, uri, size, fingerprint, format, problems)
            SELECT %s, uri, size, fingerprint, CASE WHEN fault = '' THEN '' ELSE %s END,
                to_jsonb(array_remove(ARRAY[fault], ''))
            FROM unnest(%s::text[], %s::bigint[], %s::text[], %s::text[]) AS new (uri, size, fingerprint, fault)
            ON CONFLICT (project_id, uri) DO UPDATE SET size = excluded.size, fingerprint = excluded.fingerprint,
                format = excluded.format, problems = excluded.problems, lists_many = false, read_by_job = NULL
            WHERE known.fingerprint <> excluded.fingerprint
            """,
            [run.project.pk, Companion.BROKEN, *map(list, zip(*rows, strict=True))],
        )
