"""The first phase of indexing: list a source, and read the files that are new or have changed."""

from collections.abc import Iterator
from typing import Any

from curation import storage
from curation.assets.changes import AssetChange
from curation.assets.probing import FILE_ERRORS, in_threads, probe_assets, reader_count
from curation.assets.sources import open_source
from curation.assets.writes import write_assets
from curation.formats.coco import may_be_coco
from curation.formats.images import IMAGE_SUFFIXES
from curation.indexing.patterns import PathPattern
from curation.jobs.lease import Lease, in_batches
from curation.storage import Entry, Skipped
from scenebox.errors import PermissionDenied

_FILES_PER_CHUNK = 500
_BYTES_PER_CHUNK = 128 * 2**20
_LARGEST_JSON_TO_SNIFF = 2**20


def list_source(lease: Lease) -> None:
    """Hands out chunks while it lists. Each covers a range of keys, in which it also notices vanished files."""
    after = lease.payload or ""
    entries: list[Entry] = []
    size = 0
    for item in open_source(lease.params["root"]).list(lease.params["prefix"], after):
        lease.check()
        if isinstance(item, Skipped):
            lease.problem(item.key, item.reason)
        elif item.key.lower().endswith((*IMAGE_SUFFIXES, ".json")):
            entries.append(item)
            size += item.size
            if len(entries) >= _FILES_PER_CHUNK or size >= _BYTES_PER_CHUNK:
                _hand_out(lease, entries, after, item.key)
                lease.checkpoint(item.key)
                after, entries, size = item.key, [], 0
    _hand_out(lease, entries, after, None)


def read_files(lease: Lease) -> None:
    place = open_source(lease.params["root"])
    entries = [Entry(*entry) for entry in lease.payload["entries"]]
    images = {place.uri(entry.key): entry for entry in entries if not entry.key.lower().endswith(".json")}
    rows = lease.project.assets.filter(uri__in=images)
    known: dict[str, Any] = {
        uri: rest for uri, *rest in rows.values_list("uri", "source_id", "fingerprint", "metadata__asset__missing")
    }

    changes, stale = [], []
    for uri, entry in images.items():
        source_id, fingerprint, missing = known.get(uri, (lease.params["source"], None, False))
        changes.append(AssetChange(uri, source_id))
        if fingerprint != entry.fingerprint or missing:
            stale.append(changes[-1])
    failures = probe_assets(lease.project, stale, max((images[change.uri].size for change in stale), default=0))
    for uri, error in failures.items():
        lease.problem(images[uri].key, str(error))
    usable = [change for change in changes if change.uri not in failures]
    _apply_path_pattern(lease, usable, images)

    _mark_missing(lease, [uri for uri in failures if uri in known])
    for batch in in_batches(_vanished(lease, place, images), _FILES_PER_CHUNK):
        _mark_missing(lease, batch)
    label_files = _label_files(lease, place, [entry for entry in entries if entry.key.lower().endswith(".json")])
    with lease.finishing(label_files or None):
        written = write_assets(lease.project, [c for c in usable if c.facts or c.metadata], lease.job.pk)
        lease.count(
            added=written.added,
            updated=written.updated,
            unchanged=len(usable) - written.added - written.updated,
        )
        lease.progress(done=len(entries))


def _hand_out(lease: Lease, entries: list[Entry], after: str, last: str | None) -> None:
    lease.spawn(read_files, [{"entries": list(map(list, entries)), "after": after, "last": last}])
    lease.progress(total=len(entries))


def _apply_path_pattern(lease: Lease, changes: list[AssetChange], images: dict[str, Entry]) -> None:
    if not lease.params["path_pattern"]:
        return
    pattern = PathPattern(lease.params["path_pattern"])
    for change in changes:
        key = images[change.uri].key
        change.metadata = pattern.fields(key) or {}
        if not change.metadata:
            lease.problem(key, "The path does not fit path_pattern, so the image is indexed without those fields.")


def _vanished(lease: Lease, place: storage.Storage, listed: dict[str, Entry]) -> Iterator[str]:
    """Each is looked up once more: `add_assets` can add files that a listing passes over."""
    prefix, after, last = place.uri(lease.params["prefix"]), lease.payload["after"], lease.payload["last"]
    end: dict[str, Any] = {"uri__lt": prefix[:-1] + "0"} if last is None else {"uri__lte": place.uri(last)}
    in_range = lease.project.assets.filter(uri__gt=place.uri(after) if after else prefix, **end)

    def is_gone(uri: str) -> bool:
        try:
            place.stat(storage.relative_to(place.root, uri))
        except FILE_ERRORS as error:
            return not isinstance(error, PermissionDenied)
        return False

    unlisted = [uri for uri in in_range.values_list("uri", flat=True) if uri not in listed]
    for uris in in_batches(unlisted, _FILES_PER_CHUNK):
        lease.check()
        gone = in_threads(is_gone, uris, reader_count([place.root], 0))
        yield from (uri for uri, is_it in zip(uris, gone, strict=True) if is_it)


def _mark_missing(lease: Lease, uris: list[str]) -> None:
    if uris:
        write_assets(lease.project, [AssetChange(uri, facts={"missing": True}) for uri in uris])
        lease.count(missing=len(uris))


def _label_files(lease: Lease, place: storage.Storage, entries: list[Entry]) -> list[str]:
    def may_hold_labels(entry: Entry) -> bool:
        try:
            return entry.size > _LARGEST_JSON_TO_SNIFF or may_be_coco(place.read(entry.key)[0])
        except FILE_ERRORS as error:
            lease.problem(entry.key, str(error))
            return False

    found = in_threads(may_hold_labels, entries, reader_count([place.root], _LARGEST_JSON_TO_SNIFF))
    return [entry.key for entry, may in zip(entries, found, strict=True) if may]
