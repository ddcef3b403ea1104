"""Finds an original as it was in a version, wherever a copy of it is left."""

import tarfile
import tempfile
from shutil import copyfileobj
from typing import IO

from curation.accounts.models import Project
from curation.assets.probing import file_digest
from curation.assets.store import open_store
from curation.sets.lookup import find_version
from curation.sets.models import Snapshot
from curation.sets.originals import ReadFailure, SnapshotRow, open_original
from curation.sets.snapshots import read_rows
from scenebox.errors import IntegrityError
from streaming.models import Shard

_FILE_COLUMNS = ["asset_id", "source", "uri", "version_id", "sha256", "bytes", "format"]


def open_version_original(snapshot: Snapshot, row_number: int, row: SnapshotRow) -> IO[bytes]:
    """Open the original from its source or an object version or, as a last resort, from the shard that holds it."""
    if not isinstance(found := open_original(snapshot.project_id, row), ReadFailure):
        return found
    if shard := _find_shard(snapshot, row_number):
        file = _extract(shard.key, f"{row['asset_id']}.{row['format']}")
        if file_digest(file) == row["sha256"]:
            return file
        file.close()
    raise IntegrityError(f"No copy is left of {row['uri']} as it was then. {found.reason}")


def open_original_in_row(project: Project, version: str, row_number: int) -> IO[bytes]:
    """Open the original of one row of the version that a reference such as `train@v2` names."""
    snapshot = find_version(project, version).snapshot
    [row] = read_rows(snapshot, [row_number], _FILE_COLUMNS)
    return open_version_original(snapshot, row_number, row)


def _find_shard(snapshot: Snapshot, row_number: int) -> Shard | None:
    pack = snapshot.packs.filter(evicted=False).first()
    if pack is None:
        return None
    rows_so_far = 0
    for entry in pack.entries.order_by("position").select_related("shard").defer("shard__block_table"):
        rows_so_far += entry.shard.samples
        if rows_so_far > row_number:
            return entry.shard
    return None


def _extract(key: str, name: str) -> IO[bytes]:
    """Copy one member of a stored shard into a temporary file, which stays empty if there is no such member."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    with open_store().open(key) as stored, tarfile.open(fileobj=stored) as shard:
        for member in shard:
            if member.name == name and (content := shard.extractfile(member)):
                copyfileobj(content, copy)
                break
    return copy
