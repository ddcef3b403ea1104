"""The job that compares two versions. Rows with equal digests are not read any further."""

import base64
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as compute
from django.contrib.auth.models import User

from curation.assets.fields import OWN_KEY, STABLE_FIELDS
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.sets.models import Snapshot, Version
from curation.sets.snapshots import read_row_groups, read_rows
from curation.versions.models import ENTRY, Change, Diff, pack_entries, unpack_entries
from scenebox import jsontext

_ROWS_PER_CHUNK = 50_000
_COMPARED = ["sha256", "labelled", "metadata", "annotations"]


def diff_or_job(old: Version, new: Version, user: User | None) -> Diff | Job:
    if diff := Diff.objects.filter(old=old.snapshot, new=new.snapshot).select_related("old", "new").first():
        return diff
    params, key = {"old": old.snapshot_id, "new": new.snapshot_id}, f"diff:{old.snapshot_id}:{new.snapshot_id}"
    return start_job(DIFF, old.project, user, f"Compare {old} with {new}", params, key)


@job_step("match_rows")
def match_rows(lease: Lease) -> None:
    (old_ids, old_digests), (new_ids, new_digests) = map(_ids_and_digests, _snapshots(lease))
    _, old_rows, new_rows = np.intersect1d(old_ids, new_ids, assume_unique=True, return_indices=True)
    removed, added = np.delete(np.arange(len(old_ids)), old_rows), np.delete(np.arange(len(new_ids)), new_rows)
    differ = (old_digests[old_rows] != new_digests[new_rows]).any(axis=1)
    # Both snapshots are ordered by one hash of the id, so the rows that they share come in the same order.
    old_rows, new_rows = np.sort(old_rows[differ]), np.sort(new_rows[differ])
    changed = _entries(new_ids[new_rows], old_rows, new_rows, 0)
    # By place and not by count: a few scattered rows cost as much to read as all around them.
    parts = np.split(changed, np.searchsorted(new_rows, range(0, len(new_ids), _ROWS_PER_CHUNK)))
    lease.spawn(compare_rows, (_packed(part) for part in parts if len(part)))
    lease.progress(total=len(changed))
    settled = _entries(old_ids[removed], removed, -1, Change.removed), _entries(new_ids[added], -1, added, Change.added)
    with lease.finishing(_packed(np.concatenate(settled))):
        pass


@job_step("compare_rows")
def compare_rows(lease: Lease) -> None:
    entries, (old, new) = _unpacked(lease.payload), _snapshots(lease)
    sides = read_row_groups(old, _COMPARED, entries["old_row"]), read_row_groups(new, _COMPARED, entries["new_row"])
    entries["changes"] = np.concatenate([_changes(before, after) for before, after in _side_by_side(*sides)])
    with lease.finishing(_packed(entries)):
        lease.progress(done=len(entries))


@job_step("save_diff")
def save_diff(lease: Lease) -> None:
    old, new = snapshots = _snapshots(lease)
    for snapshot in snapshots:
        if snapshot.class_counts is None:
            lists = (jsontext.loads(row["annotations"]) for row in read_rows(snapshot, columns=["annotations"]))
            snapshot.class_counts = Counter(annotation["label"] for annotations in lists for annotation in annotations)
            snapshot.save(update_fields=["class_counts"])
    parts = [_unpacked(part) for step in (match_rows, compare_rows) for part in lease.outputs(step)]
    entries = pack_entries(np.concatenate(parts))
    with lease.finishing():
        Diff.objects.update_or_create(old=old, new=new, defaults={"entries": entries})


def _changes(before: pa.Table, after: pa.Table) -> np.ndarray:
    """Where the file is another, what follows from its content is not also counted as a change of metadata."""

    def differs(old: pa.ChunkedArray, new: pa.ChunkedArray) -> np.ndarray:
        return compute.not_equal(old, new).to_numpy().copy()

    media, metadata, annotations = (
        differs(before[name], after[name]) for name in ("sha256", "metadata", "annotations")
    )
    sources = differs(*(compute.binary_join(table["labelled"], "\0") for table in (before, after)))
    for row in np.flatnonzero(media):
        metadata[row] = _lasting(before["metadata"][row].as_py()) != _lasting(after["metadata"][row].as_py())
    relabelled = annotations | sources
    return media * Change.media_changed | metadata * Change.metadata_changed | relabelled * Change.relabelled


def _lasting(text: str) -> bytes:
    metadata = jsontext.loads(text)
    return jsontext.dumps(metadata | {OWN_KEY: [metadata[OWN_KEY].get(name) for name in STABLE_FIELDS]}, True)


def _side_by_side(olds: Iterator[pa.Table], news: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Cuts the same number of rows, which come in groups of different lengths, into equal pieces."""
    new = None
    for old in olds:
        while len(old):
            new = new if new is not None and len(new) else next(news)
            length = min(len(old), len(new))
            yield old[:length], new[:length]
            old, new = old[length:], new[length:]


def _snapshots(lease: Lease) -> list[Snapshot]:
    return [lease.project.snapshots.get(pk=lease.params[side]) for side in ("old", "new")]


def _ids_and_digests(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    ids, digests = bytearray(), bytearray()
    for group in read_row_groups(snapshot, ["asset_id", "digest"]):
        ids += group["asset_id"].to_numpy().tobytes()
        digests += b"".join(group["digest"].to_numpy())
    return np.frombuffer(ids, np.int64), np.frombuffer(digests, np.int64).reshape(-1, 4)


def _entries(ids: np.ndarray, old_rows: np.ndarray | int, new_rows: np.ndarray | int, changes: int) -> np.ndarray:
    entries = np.zeros(len(ids), ENTRY)
    entries["id"], entries["old_row"], entries["new_row"], entries["changes"] = ids, old_rows, new_rows, changes
    return entries


def _packed(entries: np.ndarray) -> str:
    return base64.b64encode(pack_entries(entries)).decode()


def _unpacked(text: str) -> np.ndarray:
    return unpack_entries(base64.b64decode(text))


DIFF = JobKind("diff", phases=(match_rows, save_diff), spawned=(compare_rows,))
