"""Keeps the stored conflicts true while files and people go on changing the values that they are about.

A conflict gets a new id whenever either of its values changes. Whoever settles one by its id has therefore seen both.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from curation.accounts.models import Project
from curation.assets.differences import ABSENT, Difference, Document, apply_differences, get_value
from curation.assets.merging import MergeReport, is_same_apart_from_bookkeeping
from curation.assets.rows import AssetRow
from curation.core.sql import copy_rows, execute, fetch_all, id_array
from scenebox import jsontext


class _Conflict(NamedTuple):
    difference: Difference
    job_id: int | None


def update_conflicts(
    project: Project,
    rows: Iterable[AssetRow],
    edits: Mapping[int, list[Difference]],
    merges: Mapping[int, MergeReport],
    job_id: int | None,
) -> None:
    """Store a write's clashes, renew the conflicts that it touched, and delete those that no longer hold."""
    affected = edits.keys() | {asset_id for asset_id, merge in merges.items() if merge.differences or merge.clashes}
    if not affected:
        return
    outdated_ids = []
    touched: dict[int, list[_Conflict]] = defaultdict(list)
    for conflict_id, asset_id, text, found_by in fetch_all(
        """
        SELECT id, asset_id, difference, job_id FROM assets_importconflict
        WHERE asset_id = ANY(%s::bigint[]) ORDER BY id
        """,
        [id_array(affected)],
    ):
        difference, merge = jsontext.loads(text), merges.get(asset_id) or MergeReport()
        changed = (*edits.get(asset_id, ()), *merge.differences, *merge.clashes)
        if any(_contains(difference, other) or _contains(other, difference) for other in changed):
            outdated_ids.append(conflict_id)
            touched[asset_id].append(_Conflict(difference, found_by))

    new_rows = []
    for row in rows:
        merge = merges.get(row.id) or MergeReport()
        if conflicts := _combine(touched.get(row.id, []), merge, job_id):
            document = row.to_document(row.labels)
            new_rows += [
                (project.pk, row.id, _to_text(difference["path"]), _to_text(difference), found_by)
                for difference, found_by in conflicts
                if _still_holds(difference, document)
            ]
    if outdated_ids:
        execute("DELETE FROM assets_importconflict WHERE id = ANY(%s::bigint[])", [id_array(outdated_ids)])
    if new_rows:
        copy_rows("assets_importconflict (project_id, asset_id, path, difference, job_id)", new_rows)


def _combine(older: list[_Conflict], merge: MergeReport, job_id: int | None) -> list[_Conflict]:
    """Return the older conflicts with the file's latest values, and the new clashes that none of them covers."""
    clashes = {tuple(clash["path"]): clash for clash in merge.clashes}
    conflicts = []
    for difference, found_by in older:
        if clash := clashes.pop(tuple(difference["path"]), None):
            # The first `before` is kept, so that the conflict ends if the file goes back to it.
            latest = {key: value for key, value in clash.items() if key != "before"}
            first = {key: value for key, value in difference.items() if key == "before"}
            conflicts.append(_Conflict(latest | first, job_id))  # type: ignore[arg-type]
        elif not any(_contains(other, difference) for other in (*merge.differences, *merge.clashes)):
            conflicts.append(_Conflict(_apply_inside(difference, merge.differences), found_by))
    uncovered = [clash for clash in clashes.values() if not any(_contains(kept, clash) for kept, _ in conflicts)]
    return conflicts + [_Conflict(clash, job_id) for clash in uncovered]


def _apply_inside(conflict: Difference, differences: Collection[Difference]) -> Difference:
    """Return the conflict with those of the differences applied to the file's value that lie inside it."""
    inside = [difference for difference in differences if _contains(conflict, difference)]
    if not inside or "after" not in conflict:
        return conflict
    document = conflict["after"]
    for key in reversed(conflict["path"]):
        document = {key: document}
    updated = conflict.copy()
    updated["after"] = get_value(apply_differences(document, inside, force=True)[0], conflict["path"])
    return updated


def _still_holds(conflict: Difference, document: Document) -> bool:
    path, theirs = conflict["path"], conflict.get("after", ABSENT)
    if path[0] == "labels" and len(path) > 2 and get_value(document, path[: min(3, len(path) - 1)]) is ABSENT:
        return False  # A person has deleted the annotation or the label source that it lies in.
    agreeable = (get_value(document, path), conflict.get("before", ABSENT))
    return not any(is_same_apart_from_bookkeeping(theirs, value, path) for value in agreeable)


def _contains(outer: Difference, inner: Difference) -> bool:
    return inner["path"][: len(outer["path"])] == outer["path"]


def _to_text(value: list[str] | Difference) -> str:
    return jsontext.dumps(value).decode()
