"""The export job. It makes one ZIP archive of labels, and then the archives of original files in parallel."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from curation.assets.store import store_temporary_file
from curation.exports.file_names import FileNamer
from curation.formats.writers import FORMATS, Export, Format, Losses, Sample
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.sets.jobs import COMMIT
from curation.sets.lookup import get_job_version
from curation.sets.models import Version
from curation.sets.originals import ReadFailure, open_original, read_originals
from curation.sets.snapshots import parse_annotations, read_rows
from scenebox import jsontext
from scenebox.errors import IntegrityError

_BYTES_PER_PART = 256 * 2**20
_FILES_PER_PART = 5_000
_MAX_BYTES_IN_MEMORY = 32 * 2**20
_COMPRESSION_LEVEL = 3


class _PlannedFile(NamedTuple):
    """Says where the original of one row of the snapshot goes. The path is None if the asset is left out."""

    path: str | None
    size: int


@job_step("write_labels")
def write_labels(lease: Lease) -> None:
    """Write the archive of labels, and queue a chunk for each archive of originals."""
    version = get_job_version(lease)
    format = FORMATS[lease.params["format"]]
    class_indexes = version.class_indexes
    losses = Losses()
    files = _plan_files(version, format, losses)

    def read_samples() -> Iterator[Sample]:
        for row, file in zip(read_rows(version.snapshot), files, strict=True):
            lease.check()
            if file.path:
                annotations = parse_annotations(row, class_indexes)
                yield Sample(file.path, jsontext.loads(row["metadata"]), annotations, row["labelled"])

    with tempfile.TemporaryFile() as scratch:
        with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL) as archive:
            export = Export(read_samples, version.classes, lambda name: _open_member(archive, name), losses)
            format.write(export)
        archive_id = _store_archive(lease, scratch)

    if lease.params["media"]:
        lease.spawn(write_media, _split_into_parts(files))
    exported = sum(1 for file in files if file.path)
    problems = [{"path": loss.first_path, "reason": f"{loss.reason} Cases: {loss.cases:,}."} for loss in losses]
    with lease.finishing({"file": archive_id, "losses": problems}):
        lease.progress(total=exported if lease.params["media"] else 0)
        lease.conclude(version=str(version), added=exported, annotations=export.annotation_count)


@job_step("write_media")
def write_media(lease: Lease) -> None:
    """Write one archive of originals. An original that is gone or has changed becomes a problem of the job."""
    start, paths = lease.payload["start"], lease.payload["files"]
    rows = read_rows(get_job_version(lease).snapshot, range(start, start + len(paths)))
    folder = FORMATS[lease.params["format"]].media_folder
    large_rows: list[dict[str, Any]] = []

    def read_small_rows() -> Iterator[dict[str, Any]]:
        """Yield the rows whose originals fit in memory, and set the others aside to be streamed one at a time."""
        for row, path in zip(rows, paths, strict=True):
            if not path:
                continue
            named_row = row | {"file": f"{folder}/{path}"}
            if row["bytes"] > _MAX_BYTES_IN_MEMORY:
                large_rows.append(named_row)
            else:
                yield named_row

    with tempfile.TemporaryFile() as scratch:
        with zipfile.ZipFile(scratch, "w", zipfile.ZIP_STORED) as archive:
            for row, content in read_originals(lease.project.pk, read_small_rows()):
                _add_original(lease, archive, row, content)
            for row in large_rows:
                _add_original(lease, archive, row, open_original(lease.project.pk, row))
        archive_id = _store_archive(lease, scratch)

    with lease.finishing(archive_id):
        lease.progress(done=sum(1 for path in paths if path))


@job_step("publish_export")
def publish_export(lease: Lease) -> None:
    """List the archives in the job's result, or fail the job if an original could not be read."""
    lease.fail_on_problems(IntegrityError, f"{get_job_version(lease)} cannot be exported, because of these originals")
    [labels] = lease.outputs(write_labels)
    # The losses become problems only now, since the check above would have failed the job for them.
    lease.add_problems((problem["path"], problem["reason"]) for problem in labels["losses"])
    lease.conclude(files=[labels["file"], *lease.outputs(write_media)])


def _plan_files(version: Version, format: Format, losses: Losses) -> list[_PlannedFile]:
    """Choose a path for each row of the version's snapshot, in the order of the rows."""
    namer = FileNamer(format.has_file_per_image)
    files = []
    for row in read_rows(version.snapshot):
        facts = jsontext.loads(row["metadata"])["asset"]
        if format.only_images and facts["type"] != "image":
            losses.add(facts["path"], f"This format cannot hold a {facts['type']} asset, which is left out.")
            files.append(_PlannedFile(None, 0))
            continue
        name = namer.assign(facts)
        if name.was_changed:
            losses.add(facts["path"], "A path that is taken, or is not safe on every system, is changed.")
        files.append(_PlannedFile(name.path, row["bytes"]))
    return files


def _split_into_parts(files: list[_PlannedFile]) -> Iterator[dict[str, Any]]:
    """Yield a payload of `write_media` for each run of rows that fills an archive."""
    start = size = 0
    for stop, file in enumerate(files, 1):
        size += file.size
        if size >= _BYTES_PER_PART or stop - start >= _FILES_PER_PART or stop == len(files):
            yield {"start": start, "files": [planned.path for planned in files[start:stop]]}
            start, size = stop, 0


def _add_original(
    lease: Lease, archive: zipfile.ZipFile, row: dict[str, Any], content: bytes | IO[bytes] | ReadFailure
) -> None:
    lease.check()
    if isinstance(content, ReadFailure):
        lease.problem(row["uri"], f"Asset {row['asset_id']}: {content.reason}")
    elif isinstance(content, bytes):
        archive.writestr(row["file"], content)
    else:
        with content, _open_member(archive, row["file"]) as member:
            shutil.copyfileobj(content, member, 2**20)


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # The size is not known beforehand, and only ZIP64 allows a large one.
    return archive.open(name, "w", force_zip64=True)


def _store_archive(lease: Lease, file: IO[bytes]) -> str:
    """Copy a finished archive into the store, and return the id of its `TemporaryFile`."""
    file.seek(0)
    return str(store_temporary_file(lease.project, f"export-{lease.job.pk}.zip", file).pk)


EXPORT = JobKind(
    "export",
    phases=(write_labels, publish_export),
    spawned=(write_media,),
    actions_template="exports/results/downloads.html",
)
COMMIT_AND_EXPORT = JobKind(
    "commit_and_export",
    phases=COMMIT.phases + EXPORT.phases,
    spawned=COMMIT.spawned + EXPORT.spawned,
    actions_template="exports/results/downloads.html",
)
