"""An evaluation's two files in the store: its frozen assets, and the engine's result. Each is named by its bytes."""

import hashlib
import io
import tempfile
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as parquet
from django.db import transaction

from curation.assets.store import lock_store, may_delete, open_store, write_to_store
from curation.evaluation import engine
from curation.evaluation.models import Evaluation
from curation.query.columnar.versions import SNAPSHOT_COLUMNS, remove_snapshot_files
from curation.sets import snapshots
from scenebox.errors import IntegrityError, NotFound

ASSETS_SCHEMA = pa.schema(map(snapshots.SCHEMA.field, SNAPSHOT_COLUMNS), snapshots.SCHEMA.metadata)
"""The frozen assets have those columns of a snapshot that queries read, and that format's version."""
NAME_PATTERN = r"([0-9a-f]{64}\.(?:parquet|npz))"


def get_assets_key(project_id: int, digest: str) -> str:
    return _get_key(project_id, f"{digest}.parquet")


def get_result_key(project_id: int, digest: str) -> str:
    return _get_key(project_id, f"{digest}.npz")


def get_keys(evaluation: Evaluation) -> list[str]:
    return [_get_key(evaluation.project_id, name) for name in _get_names(evaluation)]


def write_assets(project_id: int, batches: Iterable[pa.RecordBatch]) -> str:
    """Store rows of `ASSETS_SCHEMA`, and return the file's digest."""
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with tempfile.TemporaryFile() as file:
        with parquet.ParquetWriter(file, ASSETS_SCHEMA, compression="zstd", **options) as writer:
            for batch in filter(len, batches):
                writer.write_batch(batch)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        write_to_store(project_id, get_assets_key(project_id, digest), file)
    return digest


def write_result(project_id: int, result: engine.Result) -> str:
    """Store a result, and return the file's digest."""
    content = result.to_bytes()
    digest = hashlib.sha256(content).hexdigest()
    write_to_store(project_id, get_result_key(project_id, digest), io.BytesIO(content))
    return digest


def read_result(project_id: int, digest: str) -> engine.Result:
    key = get_result_key(project_id, digest)
    try:
        content, _ = open_store().read(key)
    except NotFound:
        content = b""
    if hashlib.sha256(content).hexdigest() != digest:
        raise IntegrityError(f"The evaluation's file {key} is missing or damaged. Restore it, or evaluate again.")
    return engine.Result.from_bytes(content)


def find_used_files(project_id: int, names: list[str]) -> set[str]:
    """Return those of the names that a file of one of the project's evaluations has."""
    evaluations = Evaluation.objects.filter(project=project_id).only("assets_digest", "result_digest")
    return {name for evaluation in evaluations for name in _get_names(evaluation)}.intersection(names)


@transaction.atomic
def delete_unused_files(deleted: Evaluation) -> None:
    """Delete the files of a deleted evaluation that no other has. During a backup, they are left to a clean-up."""
    if not may_delete():
        return
    project_id, names = deleted.project_id, _get_names(deleted)
    lock_store(project_id)
    for name in set(names) - find_used_files(project_id, names):
        open_store().delete(_get_key(project_id, name))
        remove_snapshot_files(project_id, name.partition(".")[0])


def _get_names(evaluation: Evaluation) -> list[str]:
    return [f"{evaluation.assets_digest}.parquet", f"{evaluation.result_digest}.npz"]


def _get_key(project_id: int, name: str) -> str:
    return f"projects/{project_id}/evaluations/{name}"
