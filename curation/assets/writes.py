"""The write path, through which every change to assets and their labels goes.

A write locks the assets' rows, applies the changes to copies in memory, and saves only what differs. It records the
differences in the history. Last, it takes the project's next revision and updates the field catalogue.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from django.db import IntegrityError, OperationalError, transaction
from django.dispatch import Signal
from psycopg.errors import DeadlockDetected, UniqueViolation

from curation import storage
from curation.accounts.models import Project
from curation.assets import history, rows
from curation.assets.annotation_ids import assign_content_ids, keep_known_ids, labels_digest
from curation.assets.catalogue import CatalogueChange
from curation.assets.changes import AssetChange
from curation.assets.differences import (
    ABSENT,
    Difference,
    annotations_from_document,
    annotations_to_document,
    apply_differences,
    find_differences,
    find_order_differences,
    get_label_sources,
    is_same,
)
from curation.assets.fields import OWN_KEY, STABLE_FIELDS
from curation.assets.merging import MergeReport, identify_incoming, merge_annotations, merge_metadata
from curation.assets.revisions import record_revision
from curation.assets.rows import AssetRow, LabelsRow
from curation.core.causes import Cause, current_cause
from curation.core.sql import fetch_all
from curation.formats.media import get_media_type
from scenebox.errors import NotFound
from scenebox.geometry import Annotation

_MAX_ATTEMPTS = 8

media_replaced = Signal()
"""This is sent inside the write, with the `project` and the `ids` of assets whose files now have other content."""


@dataclass
class WriteResult:
    """Counts what a write changed."""

    ids: list[int]
    """The asset id of each change, in the order of the changes."""
    added: int = 0
    updated: int = 0
    updated_first_time: int = 0
    """How many of the updated assets this job had not written before."""
    annotations: int = 0
    differences: dict[int, list[Difference]] = field(default_factory=dict)
    """What the history recorded, by asset id."""
    clashes: dict[str, list[Difference]] = field(default_factory=dict)
    """The differences that were left out because the asset held something else, by URI."""
    in_trash: list[int] = field(default_factory=list)
    """These assets are in the trash. They are written like any other, so that they come back up to date."""


def write_assets(project: Project, changes: Sequence[AssetChange], job_id: int | None = None) -> WriteResult:
    """Apply all the changes or none. Changes that alter nothing write nothing and take no revision."""
    attempts_left = _MAX_ATTEMPTS
    while True:
        try:
            with transaction.atomic():
                return _write(project, changes, job_id)
        except (IntegrityError, OperationalError) as error:
            # Another writer added one of our new URIs first. On the next attempt it is an existing asset.
            attempts_left -= 1
            if not attempts_left or not isinstance(error.__cause__, UniqueViolation | DeadlockDetected):
                raise


def _write(project: Project, changes: Sequence[AssetChange], job_id: int | None) -> WriteResult:
    cause = current_cause()
    before = _read_rows(project, changes)
    after = {uri: row.copy() for uri, row in before.items()}
    after |= _build_new_rows(project, {change.uri: change for change in changes if change.uri not in before}, cause)
    result = WriteResult([after[change.uri].id for change in changes])
    merges: dict[int, MergeReport] = defaultdict(MergeReport)
    for change in changes:
        row = after[change.uri]
        if change.imported:
            _merge_change(change, row, merges[row.id])
        elif clashes := _apply_change(change, row):
            result.clashes.setdefault(row.uri, []).extend(clashes)

    catalogue = CatalogueChange()
    added, rewritten, changed_ids = [], [], []
    for uri, row in after.items():
        old = before.get(uri)
        changed = _compare_rows(old, row, cause, catalogue, result)
        if changed:
            changed_ids.append(row.id)
            row.written_by_job = job_id
        if row.is_trashed:
            result.in_trash.append(row.id)
        if row.id in merges and merges[row.id].clashes:
            result.clashes.setdefault(uri, []).extend(merges[row.id].clashes)
        if old is None:
            added.append(row)
            continue
        if changed and old.written_by_job != job_id:
            result.updated_first_time += 1
        if changed or (old.fingerprint, old.version_id) != (row.fingerprint, row.version_id):
            rewritten.append(row)
    result.added = len(added)
    result.updated = len(changed_ids) - len(added)

    rows.insert_assets(project, added, cause.key)
    rows.update_assets(rewritten)
    rows.save_labels(before, after)
    rows.save_bases(before, after)
    rows.save_conflicts(project, merges, job_id)
    newly_edited = history.record_differences(cause, result.differences)
    if replaced_ids := [row.id for row in rewritten if before[row.uri].digest not in (None, row.digest)]:
        media_replaced.send(None, project=project, ids=replaced_ids)
    if changed_ids:
        record_revision(project, changed_ids, catalogue=catalogue)
    if added or result.differences:
        history.save_change(project, cause, assets=len(added) + newly_edited)
    return result


def _read_rows(project: Project, changes: Sequence[AssetChange]) -> dict[str, AssetRow]:
    """Lock the assets that exist already, and return them by URI with all that these changes need."""
    locked = rows.lock_rows(project, [change.uri for change in changes])
    sources = {name for change in changes for name in (*change.labels, *change.withdraw, *change.drop)}
    paths = [difference["path"] for change in changes for difference in change.differences]
    sources |= get_label_sources(difference for change in changes for difference in change.differences)
    # The catalogue counts no label of an asset in the trash, so moving one there or back needs all of them.
    needs_all = ["trashed"] in paths or any(change.trashed is not None for change in changes)
    if locked and (sources or needs_all):
        rows.load_labels(locked, None if needs_all else sources)
    has_imported_labels = any(labels.imported_digest for row in locked.values() for labels in row.labels.values())
    if locked and (has_imported_labels or any(change.imported for change in changes)):
        rows.load_bases(locked)
    return {row.uri: row for row in locked.values()}


def _build_new_rows(project: Project, changes: dict[str, AssetChange], cause: Cause) -> dict[str, AssetRow]:
    """Return a row for each new URI, with a fresh id and the properties that follow from the address."""
    if not changes:
        return {}
    roots = dict(project.sources.values_list("pk", "uri"))
    ids = fetch_all("SELECT nextval('assets_asset_id_seq') FROM generate_series(1, %s)", [len(changes)])
    rows = {}
    for (asset_id,), (uri, change) in zip(ids, changes.items(), strict=True):
        if change.source_id is None or change.source_id not in roots:
            raise NotFound(f"{uri} is not an asset of this project.")
        properties = {
            "id": str(asset_id),
            "type": get_media_type(uri),
            "uri": uri,
            "path": storage.relative_to(roots[change.source_id], uri),
            "name": uri.rpartition("/")[2],
            "folder": uri.split("/")[-2],
            "tags": [],
        }
        rows[uri] = AssetRow(asset_id, change.source_id, uri, {OWN_KEY: properties}, created_by_change=cause.key)
    return rows


def _apply_change(change: AssetChange, row: AssetRow) -> list[Difference]:
    """Apply what a person or a program asked for, and return those of its `differences` that clashed."""
    row.metadata = change.defaults | row.metadata | change.metadata
    for key in change.remove:
        row.metadata.pop(key, None)
    _apply_file_facts(change, row)
    for source, annotations in change.labels.items():
        known = row.labels[source].annotations if source in row.labels else []
        _set_annotations(row, source, keep_known_ids(row.id, annotations, known))
    for source in change.drop:
        _set_annotations(row, source, None)
    if change.trashed is not None:
        row.is_trashed = change.trashed
    return _apply_differences(change, row) if change.differences else []


def _apply_file_facts(change: AssetChange, row: AssetRow) -> None:
    if change.properties and change.expected_digest in ("", row.digest):
        properties = row.metadata[OWN_KEY]
        if change.properties.get("sha256", row.digest) != row.digest:
            # The file has other content now, so whatever described the old content is dropped.
            properties = {name: value for name, value in properties.items() if name in STABLE_FIELDS}
        properties = properties | change.properties
        row.metadata[OWN_KEY] = {name: value for name, value in properties.items() if value is not None}
    if change.fingerprint is not None:
        row.fingerprint, row.version_id = change.fingerprint, change.version_id


def _apply_differences(change: AssetChange, row: AssetRow) -> list[Difference]:
    sources = get_label_sources(change.differences)
    document, clashes = apply_differences(row.to_document(sources), change.differences, change.force)
    row.metadata = document["metadata"] | {OWN_KEY: row.metadata[OWN_KEY] | {"tags": list(document["tags"])}}
    row.is_trashed = document["trashed"]
    for source in sources:
        by_id = document["labels"].get(source)
        _set_annotations(row, source, None if by_id is None else annotations_from_document(source, by_id))
    return clashes


def _set_annotations(row: AssetRow, source: str, annotations: list[Annotation] | None) -> None:
    """Replace or remove a label source's annotations on a person's behalf, and keep what its file last said."""
    old = row.labels.get(source)
    if old and is_same(old.annotations, annotations):
        return
    if old and old.imported_digest and source not in row.base.labels:
        imported = _get_imported_annotations(row, source)
        if imported is not None:
            row.base.labels = row.base.labels | {source: imported}
    if annotations is None:
        row.labels.pop(source, None)
    else:
        row.labels[source] = replace(old, annotations=annotations) if old else LabelsRow(annotations)


def _get_imported_annotations(row: AssetRow, source: str) -> list[Annotation] | None:
    """Return what a file last said. It is unknown for labels that were edited before the history existed."""
    if source in row.base.labels:
        return row.base.labels[source]
    stored = row.labels.get(source)
    if stored is None or not stored.imported_digest:
        return []
    return stored.annotations if labels_digest(stored.annotations) == stored.imported_digest else None


def _merge_change(change: AssetChange, row: AssetRow, report: MergeReport) -> None:
    """Apply what the source's files say, where people have not changed it."""
    known_keys = row.metadata.keys() | row.base.metadata.keys() if change.defaults else set()
    incoming = {key: value for key, value in change.defaults.items() if key not in known_keys}
    incoming |= change.metadata | dict.fromkeys(change.remove, ABSENT)
    if incoming:
        row.metadata = merge_metadata(row.base, row.metadata, incoming, change.imported_from, report)
    _apply_file_facts(change, row)
    for source, annotations in change.labels.items():
        _merge_labels(row, source, annotations, change.imported_from, report)
    for source in change.withdraw:
        stored = row.labels.get(source)
        if stored and stored.imported_digest and is_same(stored.annotations, _get_imported_annotations(row, source)):
            del row.labels[source]
            _forget_imported_annotations(row, source)


def _merge_labels(
    row: AssetRow, source: str, annotations: list[Annotation], file_id: int | None, report: MergeReport
) -> None:
    stored = row.labels.get(source)
    if stored and file_id is None and (stored.imported_from is not None or not stored.imported_digest):
        return  # A folder's name replaces neither a file's labels nor a user's.
    incoming = assign_content_ids(row.id, annotations)
    digest = labels_digest(incoming)
    current = stored.annotations if stored else []
    base = _get_imported_annotations(row, source)
    if base is None:
        # The person's edits cannot be told from the file's, so the labels can only be compared as a whole.
        merged = current
        if stored and digest != stored.imported_digest and not is_same(current, incoming):
            report.clashes.append({"path": ["labels", source], "after": annotations_to_document(incoming)})
    elif stored and digest == stored.imported_digest:
        merged, incoming = current, base
    elif base or current:
        incoming = identify_incoming(row.id, annotations, base, current)
        merged = merge_annotations(source, base, current, incoming, report)
    else:
        merged = incoming

    was_dropped = stored is None and source in row.base.labels and not merged
    is_unchanged = stored and merged is current and (digest, file_id) == (stored.imported_digest, stored.imported_from)
    if not was_dropped and not is_unchanged:
        row.labels[source] = LabelsRow(merged, digest, file_id)
    if not was_dropped and is_same(merged, incoming) and labels_digest(merged) == digest:
        _forget_imported_annotations(row, source)
    elif row.base.labels.get(source) is not incoming:
        row.base.labels = row.base.labels | {source: incoming}


def _forget_imported_annotations(row: AssetRow, source: str) -> None:
    if source in row.base.labels:
        row.base.labels = {name: value for name, value in row.base.labels.items() if name != source}


def _compare_rows(
    old: AssetRow | None, new: AssetRow, cause: Cause, catalogue: CatalogueChange, result: WriteResult
) -> bool:
    """Enter what differs in `catalogue` and `result`, and return whether anything does that a reader could see."""
    if old is None:
        _count_in_catalogue(new, catalogue, 1, True, list(new.labels))
        result.annotations += sum(len(labels.annotations) for labels in new.labels.values())
        return True
    has_new_metadata = not is_same(old.metadata, new.metadata)
    sources = [
        source
        for source in old.labels.keys() | new.labels.keys()
        if source not in old.labels
        or source not in new.labels
        or not is_same(old.labels[source].annotations, new.labels[source].annotations)
    ]
    has_moved = old.is_trashed != new.is_trashed
    if not (has_new_metadata or sources or has_moved):
        return False
    result.annotations += sum(len(new.labels[source].annotations) for source in sources if source in new.labels)
    for row, sign in ((old, -1), (new, 1)):
        _count_in_catalogue(
            row, catalogue, sign, has_new_metadata or has_moved, list(row.labels) if has_moved else sources
        )
    # Undoing the change that added an asset removes the asset, so that change needs no entries for it.
    if new.created_by_change != cause.key:
        before, after = old.to_document(sources), new.to_document(sources)
        if differences := find_differences(before, after) + find_order_differences(before, after):
            result.differences[new.id] = differences
    return True


def _count_in_catalogue(
    row: AssetRow, catalogue: CatalogueChange, sign: int, with_metadata: bool, sources: list[str]
) -> None:
    if row.is_trashed:
        return
    if with_metadata:
        catalogue.count_metadata(row.metadata, sign)
    for source in sources:
        if source in row.labels:
            catalogue.count_labels(source, row.labels[source].annotations, sign)
