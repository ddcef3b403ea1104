"""Finds a version's original wherever a copy of it is left."""

import tarfile
import tempfile
from shutil import copyfileobj
from typing import IO

from curation.assets.probing import digest_of
from curation.assets.store import open_store
from curation.sets.models import Snapshot
from curation.sets.originals import ReadFailure, SnapshotRow, open_original
from scenebox.errors import IntegrityError


def original_of(snapshot: Snapshot, number: int, row: SnapshotRow) -> IO[bytes]:
    """From its source or an object version, and as a last resort from the shard that holds row `number`."""
    if not isinstance(found := open_original(snapshot.project_id, row), ReadFailure):
        return found
    pack, passed = snapshot.packs.filter(evicted=False).first(), 0
    for entry in pack.entries.order_by("position").select_related("shard").defer("shard__block_table") if pack else ():
        if (passed := passed + entry.shard.samples) > number:
            file = _member(entry.shard.key, f"{row['asset_id']}.{row['format']}")
            if digest_of(file) == row["sha256"]:
                return file
            file.close()
            break
    raise IntegrityError(f"No copy is left of {row['uri']} as it was then. {found.reason}")


def _member(key: str, name: str) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    with open_store().open(key) as stored, tarfile.open(fileobj=stored) as shard:
        for member in shard:
            if member.name == name and (content := shard.extractfile(member)):
                copyfileobj(content, copy)
                break
    return copy
