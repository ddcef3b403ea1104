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
from curation.assets.annotation_ids import keep_known_ids
from curation.assets.catalogue import CatalogueChange
from curation.assets.changes import AssetChange
from curation.assets.conflicts import update_conflicts
from curation.assets.differences import (
    Difference,
    annotations_from_document,
    apply_differences,
    find_differences,
    find_order_differences,
    get_label_sources,
    is_same,
)
from curation.assets.fields import OWN_KEY, STABLE_FIELDS
from curation.assets.merging import FileCheck, MergeReport, keep_base_annotations, merge_change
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
labels_rewritten = Signal()
"""This is sent inside the write, with the `project` and the changed `rows` whose labels may now differ."""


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


def write_assets(
    project: Project, changes: Sequence[AssetChange], job_id: int | None = None, is_gone: FileCheck = lambda _: False
) -> WriteResult:
    """Apply all the changes or none. Changes that alter nothing write nothing and take no revision.

    `is_gone` tells the merge of imported changes which of the files that they replace have vanished.
    """
    attempts_left = _MAX_ATTEMPTS
    while True:
        try:
            with transaction.atomic():
                return _write(project, changes, job_id, is_gone)
        except (IntegrityError, OperationalError) as error:
            # Another writer added one of our new URIs first. On the next attempt it is an existing asset.
            attempts_left -= 1
            if not attempts_left or not isinstance(error.__cause__, UniqueViolation | DeadlockDetected):
                raise


def _write(project: Project, changes: Sequence[AssetChange], job_id: int | None, is_gone: FileCheck) -> WriteResult:
    cause = current_cause()
    before = _read_rows(project, changes)
    after = {uri: row.copy() for uri, row in before.items()}
    after |= _build_new_rows(project, {change.uri: change for change in changes if change.uri not in before}, cause)
    result = WriteResult([after[change.uri].id for change in changes])
    merges: dict[int, MergeReport] = defaultdict(MergeReport)
    _move_rows(project, [change for change in changes if change.move_to], after)
    for change in changes:
        row = after[change.uri]
        if change.imported:
            _apply_file_facts(change, row)
            merge_change(change, row, is_gone, merges[row.id])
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
    rows.update_addresses([row for uri, row in after.items() if row.uri != uri])
    rows.save_labels(before, after)
    rows.save_bases(before, after)
    newly_edited = history.record_differences(cause, result.differences)
    if replaced_ids := [old.id for uri, old in before.items() if old.digest not in (None, after[uri].digest)]:
        media_replaced.send(None, project=project, ids=replaced_ids)
    if labelled := [row for row in rewritten if row.labels]:
        labels_rewritten.send(None, project=project, rows=labelled)
    if changed_ids:
        record_revision(project, changed_ids, catalogue=catalogue)
    # This follows the revision's lock, so that the ids of conflicts become visible in order.
    update_conflicts(project, after.values(), result.differences, merges, job_id)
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
        address = _describe_address(roots[change.source_id], uri)
        properties = {"id": str(asset_id), "type": get_media_type(uri), **address, "tags": []}
        rows[uri] = AssetRow(asset_id, change.source_id, uri, {OWN_KEY: properties}, created_by_change=cause.key)
    return rows


def _move_rows(project: Project, moves: list[AssetChange], rows_by_uri: dict[str, AssetRow]) -> None:
    roots = dict(project.sources.values_list("pk", "uri")) if moves else {}
    for change in moves:
        row = rows_by_uri[change.uri]
        row.uri, row.source_id = change.move_to, change.source_id or row.source_id
        row.metadata[OWN_KEY] = row.metadata[OWN_KEY] | _describe_address(roots[row.source_id], row.uri)


def _describe_address(root: str, uri: str) -> dict[str, str]:
    folder, name = uri.split("/")[-2:]
    return {"uri": uri, "path": storage.relative_to(root, uri), "name": name, "folder": folder}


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
    keep_base_annotations(row, source, is_dropped=annotations is None)
    if annotations is None:
        row.labels.pop(source, None)
    else:
        row.labels[source] = replace(old, annotations=annotations) if old else LabelsRow(annotations)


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
