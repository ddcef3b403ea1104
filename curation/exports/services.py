"""The export job. Its result is a list of ZIP archives: one of labels, and others of media, made in parallel."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from django.contrib.auth.models import User

from curation.assets.models import TemporaryFile
from curation.assets.store import store_temporary_file
from curation.exports.names import FileNames
from curation.formats.writers import FORMATS, Export, Format, Sample
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.sets.jobs import COMMIT
from curation.sets.lookup import get_job_version
from curation.sets.models import AssetSet, Version
from curation.sets.originals import ReadFailure, open_original, read_originals
from curation.sets.services import start_commit
from curation.sets.snapshots import parse_annotations, read_rows
from scenebox import jsontext
from scenebox.errors import IntegrityError, NotFound

_BYTES_PER_PART, _FILES_PER_PART = 256 * 2**20, 5_000
_LARGEST_IN_MEMORY = 32 * 2**20


def start_export(version: Version, user: User, format: str, media: bool) -> Job:
    params = {"version": version.pk, "format": format, "media": media}
    return start_job(EXPORT, version.project, user, f"Export {version} as {format}", params)


def start_commit_and_export(
    asset_set: AssetSet, user: User, format: str, media: bool, label_sources: Sequence[str]
) -> Job:
    """For pages, where no client waits to ask for the export once the commit is done."""
    title = f"Export {'a selection' if asset_set.hidden else asset_set} as {format}"
    return start_commit(asset_set, user, "", label_sources, COMMIT_AND_EXPORT, title, format=format, media=media)


def part_ids(job: Job) -> list[str]:
    """Of the archives that a finished export has made."""
    return job.result.get("files", []) if job.kind in (EXPORT.name, COMMIT_AND_EXPORT.name) else []


def find_part(job: Job, number: int) -> TemporaryFile:
    if file := job.project.temporary_files.filter(pk__in=part_ids(job)[number : number + 1]).first():
        return file
    raise NotFound(f"The job {job.pk} has no part {number} of an export, or it has expired.")


@job_step("write_labels")
def write_labels(lease: Lease) -> None:
    version, format = get_job_version(lease), FORMATS[lease.params["format"]]
    indexes = version.class_indexes
    files: list[str | None] = []

    def samples() -> Iterator[Sample]:
        for row, file in zip(read_rows(version.snapshot), files, strict=True):
            lease.check()
            if file:
                yield Sample(file, jsontext.loads(row["metadata"]), parse_annotations(row, indexes), row["labelled"])

    with _archive(lease, zipfile.ZIP_DEFLATED) as (archive, stored):
        export = Export(samples, version.classes, lambda name: archive.open(name, "w", force_zip64=True))
        sizes = _name_files(version, format, export, files)
        format.write(export)
    if lease.params["media"]:
        lease.spawn(write_media, _parts(files, sizes))
    exported = sum(map(bool, files))
    problems = [{"path": path, "reason": f"{text} Cases: {n:,}."} for text, (n, path) in export.losses.items()]
    with lease.finishing({"file": stored[0], "losses": problems}):
        lease.progress(total=exported if lease.params["media"] else 0)
        lease.conclude(version=str(version), added=exported, annotations=export.annotations)


@job_step("write_media")
def write_media(lease: Lease) -> None:
    version, files = get_job_version(lease), lease.payload["files"]
    rows = read_rows(version.snapshot, range(lease.payload["start"], lease.payload["start"] + len(files)))
    folder = FORMATS[lease.params["format"]].media_folder
    wanted: Iterator[dict[str, Any]] = (
        row | {"file": f"{folder}/{file}"} for row, file in zip(rows, files, strict=True) if file
    )
    large: list[dict[str, Any]] = []

    def small() -> Iterator[dict[str, Any]]:
        for row in wanted:
            if row["bytes"] > _LARGEST_IN_MEMORY:
                large.append(row)
            else:
                yield row

    with _archive(lease, zipfile.ZIP_STORED) as (archive, stored):
        for row, content in read_originals(lease.project.pk, small()):
            _add(lease, archive, row, content)
        for row in large:
            _add(lease, archive, row, open_original(lease.project.pk, row))
    with lease.finishing(stored[0]):
        lease.progress(done=sum(map(bool, files)))


@job_step("publish_export")
def publish_export(lease: Lease) -> None:
    lease.fail_on_problems(IntegrityError, f"{get_job_version(lease)} cannot be exported, because of these originals")
    [labels] = lease.outputs(write_labels)
    lease.add_problems((problem["path"], problem["reason"]) for problem in labels["losses"])
    lease.conclude(files=[labels["file"], *lease.outputs(write_media)])


def _name_files(version: Version, format: Format, export: Export, files: list[str | None]) -> list[int]:
    """Fills `files`, with None for what the format cannot hold. Returns the sizes of the originals."""
    names, sizes = FileNames(format.has_file_per_image), []
    for row in read_rows(version.snapshot):
        sample = Sample("", jsontext.loads(row["metadata"]), [], [])
        file, is_renamed = None, False
        if format.only_images and sample.facts["type"] != "image":
            export.lose(sample, f"This format cannot hold a {sample.facts['type']} asset, which is left out.")
        else:
            file, is_renamed = names.give(sample.facts)
        if is_renamed:
            export.lose(sample, "A path that is taken, or is not safe on every system, is changed.")
        files.append(file)
        sizes.append(row["bytes"] if file else 0)
    return sizes


def _parts(files: list[str | None], sizes: list[int]) -> Iterator[dict[str, Any]]:
    start = size = 0
    for stop in range(1, len(files) + 1):
        size += sizes[stop - 1]
        if size >= _BYTES_PER_PART or stop - start >= _FILES_PER_PART or stop == len(files):
            yield {"start": start, "files": files[start:stop]}
            start, size = stop, 0


@contextmanager
def _archive(lease: Lease, compression: int) -> Iterator[tuple[zipfile.ZipFile, list[str]]]:
    """The list gets the id under which the finished archive is stored."""
    stored: list[str] = []
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", compression, compresslevel=3) as archive:
            yield archive, stored
        file.seek(0)
        stored.append(str(store_temporary_file(lease.project, f"export-{lease.job.pk}.zip", file).pk))


def _add(lease: Lease, archive: zipfile.ZipFile, row: dict[str, Any], content: bytes | IO[bytes] | ReadFailure) -> None:
    lease.check()
    if isinstance(content, ReadFailure):
        lease.problem(row["uri"], f"Asset {row['asset_id']}: {content.reason}")
    elif isinstance(content, bytes):
        archive.writestr(row["file"], content)
    else:
        with content, archive.open(row["file"], "w", force_zip64=True) as member:
            shutil.copyfileobj(content, member, 2**20)


EXPORT = JobKind(
    "export",
    phases=(write_labels, publish_export),
    spawned=(write_media,),
    actions_template="exports/results/downloads.html",
)
COMMIT_AND_EXPORT = JobKind(
    "commit_and_export",
    COMMIT.phases + EXPORT.phases,
    COMMIT.spawned + EXPORT.spawned,
    actions_template="exports/results/downloads.html",
)
