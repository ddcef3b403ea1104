"""Merges what a source's files say now into what people have made of what they said before.

Only the differences between the files' old and new content are applied. Where people have changed the same value in
another way, theirs stays, and the difference is reported as a clash.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from curation.assets.annotation_ids import Matches, assign_content_ids, labels_digest, match_annotations
from curation.assets.changes import AssetChange
from curation.assets.differences import (
    ABSENT,
    Difference,
    Document,
    annotations_from_document,
    annotations_to_document,
    apply_differences,
    find_differences,
    is_same,
)
from curation.assets.rows import AssetRow, LabelsRow
from scenebox.geometry import Annotation

FileCheck = Callable[[int | None], bool]
"""This says whether the file with this id has vanished from its source. None stands for the asset's own path."""

_BOOKKEEPING = {"coco_id": None, "category_id": "label", "area": "geometry"}
"""Exporters fill in these attributes, so they never clash. Some only restate another part of the annotation."""


@dataclass
class MergeReport:
    """Collects what the merges of one asset found."""

    differences: list[Difference] = field(default_factory=list)
    """All that the files have changed, whether or not it was applied."""
    clashes: list[Difference] = field(default_factory=list)


def merge_change(change: AssetChange, row: AssetRow, is_gone: FileCheck, report: MergeReport) -> None:
    """Apply to the row what a file has changed and people have not, and update the row's base."""
    if change.metadata or change.defaults or change.remove:
        _merge_metadata(change, row, is_gone, report)
    for key, value in change.misread.items() if change.misread else ():
        if (
            key not in row.base.metadata
            and key not in change.defaults
            and is_same(row.metadata.get(key, ABSENT), value)
        ):
            del row.metadata[key]
    for source in change.labels:
        _merge_labels(change, row, source, report)
    for source in change.withdraw:
        stored = row.labels.get(source)
        if stored and stored.imported_digest and is_same(stored.annotations, _get_base_annotations(row, source)):
            del row.labels[source]
            _set_base_annotations(row, source, None)


def keep_base_annotations(row: AssetRow, source: str, is_dropped: bool) -> None:
    """Copy imported annotations into the base, before a person's change replaces or drops them."""
    stored = row.labels.get(source)
    if stored and stored.imported_digest:
        base = _get_base_annotations(row, source)
        # A dropped label source needs some base, or the next run would take it for new.
        _set_base_annotations(row, source, stored.annotations if base is None and is_dropped else base)


def is_same_apart_from_bookkeeping(first: Any, second: Any, path: Sequence[str]) -> bool:
    """Compare two values of a document at this path. Annotations may differ in their exporter's own attributes."""
    return is_same(_strip_bookkeeping(first, path), _strip_bookkeeping(second, path))


def _strip_bookkeeping(value: Any, path: Sequence[str]) -> Any:
    if path[0] != "labels" or len(path) > 3 or value is ABSENT:
        return value
    if len(path) == 2:
        return {key: _strip_bookkeeping(entry, [*path, key]) for key, entry in value.items()}
    return value | {"attributes": {key: item for key, item in value["attributes"].items() if key not in _BOOKKEEPING}}


def _merge_metadata(change: AssetChange, row: AssetRow, is_gone: FileCheck, report: MergeReport) -> None:
    before = _get_base_values(row, change)
    _record_values(change, row, is_gone)
    _record_defaults(change, row, is_gone)
    after = _get_base_values(row, change)
    if change.metadata_is_old:
        return
    for key in after.keys() - before.keys():
        if key in row.metadata and key not in row.base.metadata:
            del after[key]  # A default never replaces a value that came from elsewhere.
        elif isinstance(after[key], dict) and isinstance(row.metadata.get(key), dict):
            before[key] = {}  # Two objects that arose apart are merged key by key.
    if not before and row.metadata.keys().isdisjoint(after):
        row.metadata = row.metadata | after
    elif differences := find_differences(before, after, ["metadata"]):
        merged, clashes = apply_differences({"metadata": row.metadata}, differences)
        row.metadata = merged["metadata"]
        report.differences += differences
        report.clashes += clashes


def _get_base_values(row: AssetRow, change: AssetChange) -> Document:
    """Return what the files say, taken together, of the keys that the change names."""
    values = {}
    for key in (*change.defaults, *change.metadata, *change.remove):
        if pairs := row.base.metadata.get(key):
            values[key] = pairs[-1][1]
        elif pair := row.base.defaults.get(key):
            values[key] = pair[1]
    return values


def _record_values(change: AssetChange, row: AssetRow, is_gone: FileCheck) -> None:
    """Enter the file's values in the base. A value that is new becomes the one that counts."""
    file_id, updates = change.imported_from, {}
    for key, value in change.metadata.items():
        pairs = row.base.metadata.get(key)
        if not pairs:
            updates[key] = [[file_id, value]]
            continue
        equal = [index for index, (_, known) in enumerate(pairs) if is_same(known, value)]
        if any(pairs[index][0] == file_id for index in equal):
            continue
        if equal and all(origin != file_id for origin, _ in pairs):
            # A file gets a new id when it is renamed or comes back. It takes its old place, so that it wins nothing.
            updates[key] = [*pairs[: equal[-1] + 1], [file_id, value], *pairs[equal[-1] + 1 :]]
            if len(equal) > 1:
                del updates[key][equal[0]]
        else:
            others = [pair for pair in pairs if pair[0] != file_id and not is_gone(pair[0])]
            updates[key] = [*others, [file_id, value]]
    if updates:
        row.base.metadata = row.base.metadata | updates


def _record_defaults(change: AssetChange, row: AssetRow, is_gone: FileCheck) -> None:
    """Enter the file's defaults in the base. Only the file that gave a default, or its successor, can change it."""
    file_id = change.imported_from
    former_owners = {row.labels[source].imported_from for source in change.labels if source in row.labels} - {None}
    for key, value in change.defaults.items():
        pair = row.base.defaults.get(key)
        if pair and is_same(pair, [file_id, value]):
            continue
        if pair is None or pair[0] == file_id or former_owners & {0, pair[0]} or is_gone(pair[0]):
            row.base.defaults = row.base.defaults | {key: [file_id, value]}
    for key in change.remove:
        if key in row.base.defaults and row.base.defaults[key][0] == file_id:
            row.base.defaults = {name: pair for name, pair in row.base.defaults.items() if name != key}


def _get_base_annotations(row: AssetRow, source: str) -> list[Annotation] | None:
    """Return what a file last said. It is unknown for labels that were edited before bases were kept."""
    if source in row.base.labels:
        return row.base.labels[source]
    stored = row.labels.get(source)
    if stored is None or not stored.imported_digest:
        return []
    return stored.annotations if labels_digest(stored.annotations) == stored.imported_digest else None


def _set_base_annotations(row: AssetRow, source: str, annotations: list[Annotation] | None) -> None:
    if row.base.labels.get(source) is annotations:
        return
    others = {name: value for name, value in row.base.labels.items() if name != source}
    row.base.labels = others if annotations is None else others | {source: annotations}


def _merge_labels(change: AssetChange, row: AssetRow, source: str, report: MergeReport) -> None:
    annotations, file_id, stored = change.labels[source], change.imported_from, row.labels.get(source)
    if stored is None and source in row.base.labels:
        if file_id is not None:
            _merge_into_dropped(change, row, source, report)
        return
    if stored and file_id is None and (stored.imported_from is not None or not stored.imported_digest):
        return  # A folder's name replaces neither a file's labels nor a user's.
    incoming = assign_content_ids(row.id, annotations)
    digest = labels_digest(incoming)
    if stored is None:
        row.labels[source] = LabelsRow(incoming, digest, file_id)
        return
    current, base = stored.annotations, _get_base_annotations(row, source)
    is_unchanged = digest == stored.imported_digest
    if is_unchanged and base is not None:
        if file_id != stored.imported_from:
            row.labels[source] = LabelsRow(current, digest, file_id)
        return

    base = base and _follow_replacements(base, current)
    incoming = _identify_incoming(row.id, annotations, base or [], current)
    if is_unchanged or change.labels_are_old:
        merged = current
    elif base is None:
        # The person's edits cannot be told from the file's, so the labels can only be compared as a whole.
        merged, path, theirs = current, ["labels", source], annotations_to_document(incoming)
        if not is_same_apart_from_bookkeeping(annotations_to_document(current), theirs, path):
            report.clashes.append({"path": path, "after": theirs})
    else:
        merged = _merge_annotations(source, base, current, incoming, report)
    row.labels[source] = LabelsRow(merged, digest, file_id)
    is_own_base = is_same(merged, incoming) and labels_digest(merged) == digest
    _set_base_annotations(row, source, None if is_own_base else incoming)


def _merge_into_dropped(change: AssetChange, row: AssetRow, source: str, report: MergeReport) -> None:
    """Leave a label source deleted. If its file has really changed, that is one clash."""
    base, path = row.base.labels[source], ["labels", source]
    incoming = _identify_incoming(row.id, change.labels[source], base, [])
    if is_same(base, incoming):
        return
    _set_base_annotations(row, source, incoming)
    old, new = annotations_to_document(base), annotations_to_document(incoming)
    report.differences += find_differences(old, new, path)
    if not change.labels_are_old and not is_same_apart_from_bookkeeping(old, new, path):
        report.clashes.append({"path": path, "before": old, "after": new})


def _follow_replacements(base: list[Annotation], current: Sequence[Annotation]) -> list[Annotation]:
    """Give the base's annotations the ids of those that replaced them, as a correction sent without ids does."""
    current_ids = {annotation["id"] for annotation in current}
    matches = {index: annotation["id"] for index, annotation in enumerate(base) if annotation["id"] in current_ids}
    if len(matches) in (len(base), len(current)):
        return base
    match_annotations(base, current, matches)
    return [annotation | {"id": matches.get(index, annotation["id"])} for index, annotation in enumerate(base)]


def _identify_incoming(
    asset_id: int, incoming: Sequence[Annotation], base: Sequence[Annotation], current: Sequence[Annotation]
) -> list[Annotation]:
    """Give a file's annotations the ids of those that the file had before, or that people have added since."""
    matches: Matches = {}
    match_annotations(incoming, base, matches)
    match_annotations(incoming, current, matches)
    return assign_content_ids(asset_id, incoming, matches, {annotation["id"] for annotation in (*base, *current)})


def _merge_annotations(
    source: str, base: list[Annotation], current: list[Annotation], incoming: list[Annotation], report: MergeReport
) -> list[Annotation]:
    """Return a label source's annotations after its file has changed from `base` to `incoming`."""
    old, ours, new = map(annotations_to_document, (base, current, incoming))
    for annotation_id in (new.keys() & ours.keys()) - old.keys():
        old[annotation_id] = _get_common_part(ours[annotation_id], new[annotation_id])
    differences = find_differences(old, new, ["labels", source])
    report.differences += differences
    if is_same(base, current):
        return incoming

    applicable: list[Difference] = []
    bookkeeping: list[Difference] = []
    changed_but_deleted = {}
    for difference in differences:
        annotation_id, *part = difference["path"][2:]
        if part[:1] == ["attributes"] and part[1] in _BOOKKEEPING:
            bookkeeping.append(difference)
        elif part and annotation_id not in ours:
            # A new attribute is no reason to ask again about an annotation that a person has deleted.
            if part[0] in ("label", "geometry"):
                changed_but_deleted[annotation_id] = difference["path"][:3]
        elif annotation_id not in new and annotation_id in ours:
            is_unedited = is_same_apart_from_bookkeeping(ours[annotation_id], old[annotation_id], difference["path"])
            applicable.append(
                {"path": difference["path"], "before": ours[annotation_id]} if is_unedited else difference
            )
        else:
            applicable.append(difference)
    document, clashes = apply_differences({"labels": {source: ours}}, applicable)
    report.clashes += clashes
    report.clashes += [
        {"path": path, "before": old[key], "after": new[key]} for key, path in changed_but_deleted.items()
    ]
    merged = document["labels"][source]
    fitting = [difference for difference in bookkeeping if _fits(difference, merged, new)]
    document, _ = apply_differences(document, fitting)
    return annotations_from_document(source, document["labels"][source])


def _fits(bookkeeping: Difference, merged: Document, incoming: Document) -> bool:
    """Return whether an exporter's attribute is still true. Its number for a class is wrong for another class."""
    annotation_id, _, name = bookkeeping["path"][2:5]
    part = _BOOKKEEPING[name]
    if annotation_id not in merged:
        return False
    return part is None or is_same(merged[annotation_id][part], incoming[annotation_id][part])


def _get_common_part(ours: Document, theirs: Document) -> Document:
    """Return a base for an annotation that a person and a file have both added.

    It keeps only what they agree on, so that each disagreement becomes a clash of its own.
    """
    common = {key: value if is_same(value, ours[key]) else None for key, value in theirs.items()}
    return common | {"attributes": {}}
