"""The first phase of indexing: list a source, read the media that is new or has changed, and record the other files."""

import itertools
import posixpath
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from django.db.models import QuerySet

from curation.assets.changes import AssetChange
from curation.assets.fields import PROBED_FIELDS, STABLE_FIELDS
from curation.assets.models import Asset
from curation.assets.previews import delete_previews
from curation.assets.probing import FILE_ERRORS, map_in_threads, probe_assets, reader_thread_count
from curation.assets.writes import media_replaced, write_assets
from curation.core.sql import execute
from curation.formats.annotations import clean_annotation, normalize_label
from curation.formats.media import LOG_SUFFIXES, has_media_suffix
from curation.formats.readers.splits import split_from_folder
from curation.formats.values import storable_text
from curation.indexing import outcomes
from curation.indexing.deleted_files import find_deleted_uris
from curation.indexing.file_counts import READ, FileCounts, Outcome, Row, group_problems
from curation.indexing.folders import get_folder, get_uri_range
from curation.indexing.index_run import IndexRun
from curation.indexing.models import AuxiliaryFile
from curation.indexing.moves import hold_files, select_possible_moves
from curation.indexing.outcomes import NameSorter
from curation.indexing.path_patterns import IncludePatterns, PathPattern
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.storage import Entry, Skipped, get_file_uri
from curation.storage.base import is_hidden
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, PermissionDenied

_CLASS_FIELD = "label"
_FILES_PER_CHUNK = 500
_NAMES_PER_CHUNK = 5_000
"""Files that are only counted cost little, so a chunk takes more of them."""
_BYTES_PER_CHUNK = 128 * 2**20
_MAX_LINKED_FOLDERS = 100
_PAGED_SUFFIXES = (".tif", ".tiff", ".gif", ".webp")
_OLD_MASK = (
    "It is a mask, and an earlier version made an asset of it. "
    "That asset stays until you delete it, and the mask is read as annotations too."
)
_MISREAD = (
    "An earlier version may have misread its pixels. Its previews are made again, and the next enrichment and "
    "embedding take it as new."
)


@job_step("list_source")
def list_source(lease: Lease) -> None:
    """List the folder, and then those that its links lead to, and spawn chunks meanwhile."""
    # The payload was only the key before links were followed.
    number, after = lease.payload if isinstance(lease.payload, list) else (0, lease.payload or "")
    links: list[list[str]] = list(lease.job.result.get("links", []))
    while number <= len(links):
        _list_folder(IndexRun(lease), links, number, after)
        number, after = number + 1, ""


def _list_folder(run: IndexRun, links: list[list[str]], number: int, after: str) -> None:
    """List the job's own folder, which has the number 0, or a linked one, and add to `links`.

    Each chunk covers a range of keys, and the ranges leave no gap.
    """
    lease = run.lease
    link = links[number - 1] if number else None
    sorter = _build_sorter(run, link)
    entries: list[Entry] = []
    counts = FileCounts()
    size = wanted = 0

    def spawn_chunk(last: str | None) -> None:
        payload = {"entries": list(map(list, entries)), "after": after, "last": last, "files": counts.get_rows()}
        lease.spawn(read_files, [payload | {"link": link}])
        lease.progress(total=len(entries))
        if links:
            lease.conclude(links=list(links))

    for item in run.storage.list(link[1] if link else lease.params["prefix"], after, everything=True):
        lease.check()
        if isinstance(item, Skipped):
            counts.add_file(item.key, outcomes.HIDDEN if item.is_hidden else outcomes.UNREADABLE)
            if not item.is_hidden:
                lease.problem(item.key, item.reason)
            continue
        if item.link_target.endswith("/") and (refusal := _follow_link(run, item, links, number)):
            counts.add_file(item.key, refusal)
            continue
        entries.append(item)
        if sorter.may_be_read(item.key):
            wanted, size = wanted + 1, size + item.size
        if wanted >= _FILES_PER_CHUNK or size >= _BYTES_PER_CHUNK or len(entries) >= _NAMES_PER_CHUNK:
            spawn_chunk(item.key)
            lease.checkpoint([number, item.key])
            after, entries, counts, size, wanted = item.key, [], FileCounts(), 0, 0
    spawn_chunk(None)


def _build_sorter(run: IndexRun, link: list[str] | None) -> NameSorter:
    return NameSorter(run.storage, run.lease.params["prefix"], run.lease.params.get("include", []), link)


def _follow_link(run: IndexRun, entry: Entry, links: list[list[str]], begun: int) -> Outcome | None:
    """Have the files of a linked folder listed once, under their real names. Return why not, if they are not.

    `begun` is the number of `links` whose listing has begun.
    """
    target = run.get_key(entry.link_target)
    prefixes = [run.lease.params["prefix"], *(prefix for _, prefix in links)]
    around = next((prefix for prefix in prefixes if target.startswith(prefix)), None)
    if outcomes.is_loop(run.storage, entry):
        return outcomes.LOOP
    if around is not None and not any(map(is_hidden, target[len(around) :].split("/"))):
        return None
    if around is not None:
        reason = "which is hidden"
    elif any(prefix.startswith(target) for prefix in prefixes[: begun + 1]):
        reason = "a part of which is indexed already"
    elif len(links) >= _MAX_LINKED_FOLDERS:
        reason = f"but a run follows links to at most {_MAX_LINKED_FOLDERS} folders outside its own"
    else:
        try:
            next(run.storage.list(target), None)
        except FILE_ERRORS as error:
            run.lease.problem(entry.key, str(error))
            return outcomes.FAULTY
        links[begun:] = [*(link for link in links[begun:] if not link[1].startswith(target)), [f"{entry.key}/", target]]
        return None
    run.lease.problem(entry.key, f"It is a link to {target}, {reason}. Index that folder itself.")
    return outcomes.FAULTY


class _KnownAsset(NamedTuple):
    source_id: int
    fingerprint: str
    digest: str | None
    is_missing: bool | None
    type: str
    dropped: list[str] | None
    created_by_change: uuid.UUID | None


@job_step("read_files")
def read_files(lease: Lease) -> None:
    """Bring the assets and auxiliary files in one range of keys up to date with the listing.

    The output has the id and key of label files that have `vanished`, and counts the `files` that get no row.
    """
    run = IndexRun(lease)
    listed = {run.storage.uri(entry[0]): Entry(*entry) for entry in lease.payload["entries"]}
    sorter = _build_sorter(run, lease.payload.get("link"))
    outcome_by_uri = {uri: sorter.sort(entry) for uri, entry in listed.items()}
    known = fetch_known_assets(run, [uri for uri, outcome in outcome_by_uri.items() if outcome != outcomes.AUXILIARY])
    # An asset stays one whatever its name says now, as after a run with other patterns to include.
    media = {
        uri: listed[uri]
        for uri, outcome in outcome_by_uri.items()
        if outcome == outcomes.IS_ASSET
        or (uri in known and known[uri].fingerprint and outcome != outcomes.FOLLOWED_LINK)
    }
    masks = {uri for uri in media if outcome_by_uri[uri] == outcomes.MASK}
    deleted = find_deleted_uris(lease.project, media)
    for uri in deleted:
        # A trashed asset's file is read if it has changed, since another asset's may have been moved there.
        if uri not in known or known[uri].fingerprint == media[uri].fingerprint:
            del media[uri]
    other_files = _find_other_files(run, media, known)
    still_broken = _find_still_broken(run, media) - other_files
    outdated = _find_outdated_images(lease, known)

    changes, stale = [], []
    for uri, entry in media.items():
        asset = known.get(uri)
        change = AssetChange(uri, asset.source_id if asset else lease.params["source"], imported=True)
        changes.append(change)
        is_current = asset and asset.fingerprint == entry.fingerprint and not asset.is_missing and uri not in outdated
        if uri not in still_broken and not is_current:
            if uri in other_files:
                change.properties = {"type": "file"}
            stale.append(change)
    failures = probe_assets(lease.project, stale, max((media[change.uri].size for change in stale), default=0))
    # Only a fault of the content is remembered, because access may be granted without the file changing.
    newly_broken = {uri: str(error) for uri, error in failures.items() if isinstance(error, InvalidInput)}
    lease.add_problems((media[uri].key, str(error)) for uri, error in failures.items() if uri not in newly_broken)
    usable = [change for change in changes if change.uri not in failures and change.uri not in still_broken]
    apply_path_pattern(lease, usable, media, known)
    digests = {uri: asset.digest for uri, asset in known.items()}
    held = select_possible_moves(run, usable, digests)
    # Only images that Pillow cannot hold have `bands`, and earlier versions had no other decoder.
    misread = [change.uri for change in usable if change.uri in outdated and change.properties.get("bands")]
    delete_previews(lease.project.pk, {digest for uri in misread if (digest := digests[uri])})

    mark_missing(lease, [uri for uri in (*failures, *still_broken) if uri in known])
    for batch in _find_vanished(run, media):
        mark_missing(lease, batch)
    auxiliary = {
        uri: entry
        for uri, entry in listed.items()
        if outcome_by_uri[uri].name == READ or uri in still_broken or uri in newly_broken
    }
    outcome_by_uri |= dict.fromkeys(known.keys() - auxiliary.keys(), outcomes.IS_ASSET)
    outcome_by_uri |= dict.fromkeys(_find_twins(run, media), outcomes.TWIN)
    outcome_by_uri |= dict.fromkeys(failures, outcomes.FAULTY) | dict.fromkeys(deleted, outcomes.DELETED)
    files = _count_files(
        lease, {listed[uri].key: outcome for uri, outcome in outcome_by_uri.items() if uri not in auxiliary}
    )
    _report_oddities(lease, usable, media, known, masks - deleted)
    vanished = _filter_to_chunk(run, run.project.auxiliary_files).exclude(uri__in=auxiliary)
    label_files = vanished.filter(rank__isnull=False).values_list("pk", "uri")[:_FILES_PER_CHUNK]
    with lease.finishing({"vanished": [(file_id, run.get_key(uri)) for file_id, uri in label_files], "files": files}):
        vanished.delete()
        _record_auxiliary_files(run, auxiliary, newly_broken)
        write_media(run, usable, held, digests)
        _forget_measures(run, misread)
        if deleted:
            lease.count(deleted=len(deleted))
        lease.progress(done=len(lease.payload["entries"]))


def write_media(run: IndexRun, changes: list[AssetChange], held: set[str], digests: dict[str, str | None]) -> None:
    """Write and count the changes of media files. Those that are `held` may have moved, and wait for a later phase."""
    hold_files(run, [change for change in changes if change.uri in held], digests)
    settled = [change for change in changes if change.uri not in held]
    to_write = [change for change in settled if change.properties or change.metadata]
    written = write_assets(run.project, to_write, run.lease.job.pk, run.is_gone)
    unchanged = len(settled) - written.added - written.updated - len(written.in_trash)
    run.lease.count(added=written.added, updated=written.updated, unchanged=unchanged, annotations=written.annotations)


def get_dropped_parts(change: AssetChange, known: dict[str, _KnownAsset]) -> list[str]:
    """Return a sentence for each part of a file that is left out, whether or not this run has read the file."""
    is_probed = "sha256" in change.properties
    return (change.properties.get("dropped") if is_probed else known[change.uri].dropped) or []


def _find_other_files(run: IndexRun, media: dict[str, Entry], known: dict[str, _KnownAsset]) -> set[str]:
    """Return the URIs of the files that are only hashed. A `.bin` or a log is one only on request."""
    include = IncludePatterns(run.lease.params.get("include", []))

    def is_other_file(uri: str) -> bool:
        if has_media_suffix(uri) and not uri.lower().endswith((".bin", *LOG_SUFFIXES)):
            return False
        return known[uri].type == "file" if uri in known else include.matches(media[uri].key)

    return set(filter(is_other_file, media))


def _find_outdated_images(lease: Lease, known: dict[str, _KnownAsset]) -> set[str]:
    """Return the URIs of images that may have pages or bands which the version that read them did not look for."""
    old = {uri for uri, asset in known.items() if not asset.created_by_change and uri.lower().endswith(_PAGED_SUFFIXES)}
    last = _get_last_run(lease) if old else None
    return set() if last and "files" in last.result else old


def _forget_measures(run: IndexRun, uris: list[str]) -> None:
    """Remove what was computed from the wrong pixels of these images, as for files that have other content now."""
    if not uris:
        return
    assets = Asset.including_trash.filter(project=run.project, uri__in=uris)
    changes = [
        AssetChange(asset.uri, properties=dict.fromkeys(asset.properties.keys() - {*STABLE_FIELDS, *PROBED_FIELDS}))
        for asset in assets
    ]
    media_replaced.send(None, project=run.project, ids=write_assets(run.project, changes, run.lease.job.pk).ids)
    run.lease.add_problems(group_problems((run.get_key(uri), _MISREAD) for uri in uris))


def _find_twins(run: IndexRun, media: dict[str, Entry]) -> list[str]:
    """Return the URIs of the links to files that are assets under their own names too, or are about to be."""
    targets = {uri: entry.link_target for uri, entry in media.items() if entry.link_target}
    if not targets:
        return []
    sorter = _build_sorter(run, None)
    assets = set(run.project.assets.filter(uri__in=targets.values()).values_list("uri", flat=True))
    for target in set(targets.values()) - assets:
        is_listed = target.startswith(run.folder) and not any(map(is_hidden, target[len(run.folder) :].split("/")))
        if is_listed and sorter.sort(Entry(run.get_key(target), 0, "")) == outcomes.IS_ASSET:
            assets.add(target)
    return [uri for uri, target in targets.items() if target in assets]


def _count_files(lease: Lease, outcome_by_key: dict[str, Outcome]) -> list[Row]:
    """Return the counts of these files and of those that the listing left out, and report those that need a look."""
    counts = FileCounts()
    counts.add_rows(lease.payload.get("files", []))
    for key, outcome in outcome_by_key.items():
        counts.add_file(key, outcome)
    odd = (outcomes.TWIN, outcomes.UNREAD_LABELS, outcomes.ARCHIVED_LABELS, outcomes.UNFINISHED_BAG)
    lease.add_problems(
        group_problems((key, outcome.reason) for key, outcome in outcome_by_key.items() if outcome in odd)
    )
    return counts.get_rows()


def _report_oddities(
    lease: Lease, changes: list[AssetChange], media: dict[str, Entry], known: dict[str, _KnownAsset], masks: set[str]
) -> None:
    """Report the parts of media that are dropped, also of files that were not read again, and assets that are masks."""
    problems = []
    for change in changes:
        problems += [(media[change.uri].key, sentence) for sentence in get_dropped_parts(change, known)]
        if change.uri in masks:
            problems.append((media[change.uri].key, _OLD_MASK))
    lease.add_problems(group_problems(problems))


def fetch_known_assets(run: IndexRun, uris: Iterable[str]) -> dict[str, _KnownAsset]:
    properties = [f"metadata__asset__{name}" for name in ("sha256", "missing", "type", "dropped")]
    assets = Asset.including_trash.filter(project=run.project, uri__in=uris)
    rows = assets.values_list("uri", "source_id", "fingerprint", *properties, "created_by_change")
    return {uri: _KnownAsset(*values) for uri, *values in rows}


def _filter_to_chunk(run: IndexRun, rows: Any) -> QuerySet:
    """Return the rows whose URIs lie in this chunk's range of keys."""
    after, last, link = (run.lease.payload.get(name) for name in ("after", "last", "link"))
    folder = run.storage.uri(link[1]) if link else run.folder
    rows = rows.filter(uri__gt=run.storage.uri(after) if after else folder)
    if last is None:
        return rows.filter(uri__lt=get_uri_range(folder)[1])
    return rows.filter(uri__lte=run.storage.uri(last))


def _find_still_broken(run: IndexRun, media: dict[str, Entry]) -> set[str]:
    """Return the URIs of the media files that an earlier run found broken, and that have not changed since."""
    broken = _filter_to_chunk(run, run.project.auxiliary_files).filter(format=AuxiliaryFile.BROKEN, read_with=run.stamp)
    return {
        uri
        for uri, fingerprint in broken.values_list("uri", "fingerprint")
        if uri in media and media[uri].fingerprint == fingerprint
    }


def apply_path_pattern(
    lease: Lease, changes: list[AssetChange], media: dict[str, Entry], known: dict[str, _KnownAsset]
) -> None:
    """Add the fields from each path to its change. The field `label` also becomes a classification."""
    if not lease.params["path_pattern"]:
        return
    pattern = PathPattern(lease.params["path_pattern"])
    # Assets from before the history may have no base. If the last run had this pattern, they have had its fields.
    without_base = {uri for uri, asset in known.items() if asset.created_by_change is None and asset.fingerprint}
    last = _get_last_run(lease) if without_base else None
    is_repeated = last is not None and last.params["path_pattern"] == lease.params["path_pattern"]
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


def _get_last_run(lease: Lease) -> Job | None:
    """Return the last successful run on this folder."""
    runs = lease.project.jobs.filter(kind=lease.job.kind, state=Job.State.SUCCEEDED).order_by("-pk")
    return runs.filter(params__source=lease.params["source"], params__prefix=lease.params["prefix"]).first()


def _find_vanished(run: IndexRun, listed: dict[str, Entry]) -> Iterator[list[str]]:
    """Yield batches of the URIs of this chunk's assets whose files are gone.

    Each unlisted file is looked up once more, because `add_assets` can add files that a listing passes over. While a
    container exists, a later phase decides about its members.
    """

    def is_gone(uri: str) -> bool:
        try:
            run.storage.stat(run.get_key(uri))
        except FILE_ERRORS as error:
            return not isinstance(error, PermissionDenied)
        return False

    in_chunk = _filter_to_chunk(run, run.project.assets).order_by("uri").values_list("uri", "version_id")
    after = ""
    while rows := list(in_chunk.filter(uri__gt=after)[: 2 * _FILES_PER_CHUNK]):
        run.lease.check()
        after = rows[-1][0]
        unlisted = {uri: get_file_uri(uri, version_id) for uri, version_id in rows if uri not in listed}
        files = list(set(unlisted.values()))
        answers = map_in_threads(is_gone, files, reader_thread_count([run.storage.root], 0))
        gone = set(itertools.compress(files, answers))
        yield [uri for uri, file in unlisted.items() if file in gone]


def mark_missing(lease: Lease, uris: list[str]) -> None:
    if uris:
        write_assets(lease.project, [AssetChange(uri, properties={"missing": True}) for uri in uris])
        lease.count(missing=len(uris))


def _record_auxiliary_files(run: IndexRun, entries: dict[str, Entry], faults: dict[str, str]) -> None:
    """Give each file a row. A new or changed file gets an empty format, so that a later phase reads it."""
    links = {
        uri: posixpath.relpath(entry.link_target, get_folder(uri))
        for uri, entry in entries.items()
        if entry.link_target.endswith("/")
    }
    rows = [
        (uri, entry.size, storable_text(links.get(uri, entry.fingerprint)), storable_text(faults.get(uri, "")))
        for uri, entry in entries.items()
    ]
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
    if links:
        run.project.auxiliary_files.filter(uri__in=links).update(format=AuxiliaryFile.LINK, asset_id=None)
