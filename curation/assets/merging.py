"""Merges what a source's files say now into what people have made of what they said before.

Only the differences between the files' old and new content are applied. Where people have changed the same value in
another way, theirs stays, and the difference is returned as a clash.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from curation.assets.annotation_ids import Matches, assign_content_ids, match_annotations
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
from scenebox.geometry import Annotation


@dataclass
class MergeBase:
    """What the source's files last said of one asset. A change replaces the dicts and never modifies them."""

    metadata: dict[str, list[list[Any]]] = field(default_factory=dict)
    """Each top-level key has a pair of origin and value for each file that gives it, with the latest pair last."""
    labels: dict[str, list[Annotation]] = field(default_factory=dict)
    """A label source is left out while its stored annotations are exactly those of the file."""


@dataclass
class MergeReport:
    """Collects what the merges of one asset found."""

    clashes: list[Difference] = field(default_factory=list)
    superseded: list[list[str]] = field(default_factory=list)
    """The files have said something new at these paths, so older conflicts there no longer hold."""


def merge_metadata(
    base: MergeBase, current: Document, incoming: Document, origin: int | None, report: MergeReport
) -> Document:
    """Return the metadata after a file has given these keys. A value of `ABSENT` withdraws a key.

    `origin` is the file's id, or None for the asset's own path. The base is updated.
    """
    before, after, records = {}, {}, dict(base.metadata)
    for key, value in incoming.items():
        pairs = records.get(key, [])
        if any(known == origin and is_same(known_value, value) for known, known_value in pairs):
            continue
        if pairs:
            before[key] = pairs[-1][1]
        if value is ABSENT:
            records.pop(key, None)
        else:
            after[key] = value
            records[key] = [*(pair for pair in pairs if pair[0] != origin), [origin, value]]
    if not before and not after:
        return current
    base.metadata = records
    if not before and current.keys().isdisjoint(after):
        return current | after
    for key in after.keys() - before.keys():
        if isinstance(after[key], dict) and isinstance(current.get(key), dict):
            before[key] = {}  # Two objects that arose apart are merged key by key.
    differences = find_differences(before, after, ["metadata"])
    merged, clashes = apply_differences({"metadata": current}, differences)
    report.superseded += [difference["path"] for difference in differences]
    report.clashes += clashes
    return merged["metadata"]


def identify_incoming(
    asset_id: int, incoming: Sequence[Annotation], base: Sequence[Annotation], current: Sequence[Annotation]
) -> list[Annotation]:
    """Give a file's annotations the ids of those that the file had before, or that people have added since."""
    matches: Matches = {}
    match_annotations(incoming, base, matches)
    match_annotations(incoming, current, matches)
    return assign_content_ids(asset_id, incoming, matches, {annotation["id"] for annotation in (*base, *current)})


def merge_annotations(
    source: str, base: list[Annotation], current: list[Annotation], incoming: list[Annotation], report: MergeReport
) -> list[Annotation]:
    """Return a label source's annotations after its file has changed from `base` to `incoming`."""
    if is_same(base, current):
        return incoming
    old, ours, new = map(annotations_to_document, (base, current, incoming))
    for annotation_id in (new.keys() & ours.keys()) - old.keys():
        old[annotation_id] = _common_part(ours[annotation_id], new[annotation_id])
    differences = find_differences(old, new, ["labels", source])
    report.superseded += [difference["path"] for difference in differences]

    applicable = []
    changed_but_deleted = {}
    for difference in differences:
        annotation_id, *part = difference["path"][2:]
        if part and annotation_id not in ours:
            # A new number or attribute is no reason to ask again about an annotation that a person has deleted.
            if part[0] in ("label", "geometry"):
                changed_but_deleted[annotation_id] = new[annotation_id]
        elif part != ["attributes", "category_id"] or ours[annotation_id]["label"] == new[annotation_id]["label"]:
            applicable.append(difference)  # The file's number for a class is wrong for an annotation of another class.
    merged, clashes = apply_differences({"labels": {source: ours}}, applicable)
    report.clashes += clashes
    for annotation_id, entry in changed_but_deleted.items():
        report.clashes.append({"path": ["labels", source, annotation_id], "after": entry})
    return annotations_from_document(source, merged["labels"][source])


def _common_part(ours: Document, theirs: Document) -> Document:
    """Return a base for an annotation that a person and a file have both added.

    It keeps only what they agree on, so that each disagreement becomes a clash of its own.
    """
    common = {key: value if is_same(value, ours[key]) else None for key, value in theirs.items()}
    return common | {"attributes": {}}
