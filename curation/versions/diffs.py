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
_COMPARED_COLUMNS = ["sha256", "labelled", "metadata", "annotations"]


def get_or_start_diff(old: Version, new: Version, user: User | None) -> Diff | Job:
    """Return the stored diff of two versions, or else the job that computes it."""
    if diff := Diff.objects.filter(old=old.snapshot, new=new.snapshot).select_related("old", "new").first():
        return diff
    params = {"old": old.snapshot_id, "new": new.snapshot_id}
    key = f"diff:{old.snapshot_id}:{new.snapshot_id}"
    return start_job(DIFF, old.project, user, f"Compare {old} with {new}", params, key)


@job_step("match_rows")
def match_rows(lease: Lease) -> None:
    """Find the added and removed assets, and spawn chunks for the rows whose digests differ."""
    (old_ids, old_digests), (new_ids, new_digests) = map(_read_ids_and_digests, _get_job_snapshots(lease))
    _, old_rows, new_rows = np.intersect1d(old_ids, new_ids, assume_unique=True, return_indices=True)
    removed, added = np.delete(np.arange(len(old_ids)), old_rows), np.delete(np.arange(len(new_ids)), new_rows)
    differ = (old_digests[old_rows] != new_digests[new_rows]).any(axis=1)
    # Both snapshots are ordered by one hash of the id, so the rows that they share come in the same order.
    old_rows, new_rows = np.sort(old_rows[differ]), np.sort(new_rows[differ])
    changed = _build_entries(new_ids[new_rows], old_rows, new_rows, 0)
    # Chunks cover equal ranges of rows, because reading a few scattered rows costs as much as reading the range.
    parts = np.split(changed, np.searchsorted(new_rows, range(0, len(new_ids), _ROWS_PER_CHUNK)))
    lease.spawn(compare_rows, (_encode_entries(part) for part in parts if len(part)))
    lease.progress(total=len(changed))
    removed_entries = _build_entries(old_ids[removed], removed, -1, Change.removed)
    added_entries = _build_entries(new_ids[added], -1, added, Change.added)
    with lease.finishing(_encode_entries(np.concatenate([removed_entries, added_entries]))):
        pass


@job_step("compare_rows")
def compare_rows(lease: Lease) -> None:
    """Find out what has changed in each row of one chunk."""
    entries = _decode_entries(lease.payload)
    old, new = _get_job_snapshots(lease)
    sides = (
        read_row_groups(old, _COMPARED_COLUMNS, entries["old_row"]),
        read_row_groups(new, _COMPARED_COLUMNS, entries["new_row"]),
    )
    entries["changes"] = np.concatenate([_classify_changes(before, after) for before, after in _zip_tables(*sides)])
    with lease.finishing(_encode_entries(entries)):
        lease.progress(done=len(entries))


@job_step("save_diff")
def save_diff(lease: Lease) -> None:
    old, new = snapshots = _get_job_snapshots(lease)
    for snapshot in snapshots:
        if snapshot.class_counts is None:
            lists = (jsontext.loads(row["annotations"]) for row in read_rows(snapshot, columns=["annotations"]))
            snapshot.class_counts = Counter(annotation["label"] for annotations in lists for annotation in annotations)
            snapshot.save(update_fields=["class_counts"])
    parts = [_decode_entries(part) for step in (match_rows, compare_rows) for part in lease.outputs(step)]
    entries = pack_entries(np.concatenate(parts))
    with lease.finishing():
        Diff.objects.update_or_create(old=old, new=new, defaults={"entries": entries})


def _classify_changes(before: pa.Table, after: pa.Table) -> np.ndarray:
    """Return the `Change` flags of each pair of rows.

    Where the file was replaced, the facts that follow from its content do not count as changed metadata.
    """

    def differs(old: pa.ChunkedArray, new: pa.ChunkedArray) -> np.ndarray:
        return compute.not_equal(old, new).to_numpy().copy()

    media, metadata, annotations = (
        differs(before[name], after[name]) for name in ("sha256", "metadata", "annotations")
    )
    sources = differs(*(compute.binary_join(table["labelled"], "\0") for table in (before, after)))
    for row in np.flatnonzero(media):
        metadata[row] = _metadata_without_file_facts(before["metadata"][row].as_py()) != _metadata_without_file_facts(
            after["metadata"][row].as_py()
        )
    relabelled = annotations | sources
    return media * Change.media_changed | metadata * Change.metadata_changed | relabelled * Change.relabelled


def _metadata_without_file_facts(text: str) -> bytes:
    metadata = jsontext.loads(text)
    return jsontext.dumps(metadata | {OWN_KEY: [metadata[OWN_KEY].get(name) for name in STABLE_FIELDS]}, True)


def _zip_tables(old_tables: Iterator[pa.Table], new_tables: Iterator[pa.Table]) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Pair up two streams of equally many rows, which come in tables of different lengths."""
    new = None
    for old in old_tables:
        while len(old):
            new = new if new is not None and len(new) else next(new_tables)
            length = min(len(old), len(new))
            yield old[:length], new[:length]
            old, new = old[length:], new[length:]


def _get_job_snapshots(lease: Lease) -> list[Snapshot]:
    return [lease.project.snapshots.get(pk=lease.params[side]) for side in ("old", "new")]


def _read_ids_and_digests(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    ids, digests = bytearray(), bytearray()
    for group in read_row_groups(snapshot, ["asset_id", "digest"]):
        ids += group["asset_id"].to_numpy().tobytes()
        digests += b"".join(group["digest"].to_numpy())
    return np.frombuffer(ids, np.int64), np.frombuffer(digests, np.int64).reshape(-1, 4)


def _build_entries(ids: np.ndarray, old_rows: np.ndarray | int, new_rows: np.ndarray | int, changes: int) -> np.ndarray:
    entries = np.zeros(len(ids), ENTRY)
    entries["id"], entries["old_row"], entries["new_row"], entries["changes"] = ids, old_rows, new_rows, changes
    return entries


def _encode_entries(entries: np.ndarray) -> str:
    return base64.b64encode(pack_entries(entries)).decode()


def _decode_entries(text: str) -> np.ndarray:
    return unpack_entries(base64.b64decode(text))


DIFF = JobKind("diff", phases=(match_rows, save_diff), spawned=(compare_rows,), is_audited=False)
