"""The export job. It makes one ZIP archive of labels, and then the archives of original files in parallel."""

import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from typing import IO, Any

from curation.assets.store import store_temporary_file
from curation.exports.plan import Plan, PlannedFile, PlannedVersion
from curation.formats.writers import FORMATS, Export, Losses, Sample
from curation.formats.writers.image_rules import convert_image, has_oversized_chunk
from curation.indexing.coco_results import get_category_details
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.jobs.sharing import make_key
from curation.limits.quotas import check_space
from curation.sets.jobs import COMMIT
from curation.sets.lookup import NEXT_SET, find_version, get_job_set, get_job_version, get_version_by_key
from curation.sets.models import Version
from curation.sets.originals import ReadFailure, open_original, read_originals
from curation.sets.snapshots import read_rows
from scenebox import __version__
from scenebox.errors import IntegrityError, InvalidInput, name_some

ARCHIVE_NAME = "export-{}.zip"
"""An archive is named after the id of its job."""
_BYTES_PER_PART = 256 * 2**20
_FILES_PER_PART = 5_000
_MAX_BYTES_IN_MEMORY = 32 * 2**20
_COMPRESSION_LEVEL = 3


@job_step("commit_next_set")
def commit_next_set(lease: Lease) -> None:
    """Note the version that was just committed, and go through the commit's phases again if another set waits."""
    committed = lease.job.result.get("committed", {}) | {str(get_job_set(lease).pk): lease.job.result["version"]}
    lease.conclude(committed=committed)
    sets = [member["set"] for member in lease.params.get("members", []) if "set" in member]
    if waiting := [pk for pk in sets if str(pk) not in committed]:
        lease.conclude(**{NEXT_SET: waiting[0]})
        lease.start_over()


@job_step("write_labels")
def write_labels(lease: Lease) -> None:
    """Write the archive of labels, and queue a chunk for each archive of originals."""
    versions, format, losses = _get_versions(lease), FORMATS[lease.params["format"]], Losses()
    class_details = get_category_details(lease.project)
    plan = Plan(versions, format, lease.params["media"], losses)
    if lease.params["media"]:
        check_space(lease.project.pk, sum(file.size for file in plan.get_files() if file.path and not file.is_repeat))

    def read_samples(splits: Collection[str | None] | None = None) -> Iterator[Sample]:
        for sample in plan.read_samples(splits):
            lease.check()
            yield sample

    with tempfile.TemporaryFile() as scratch:
        with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL) as archive:
            export = Export(
                name=_get_name(lease),
                samples=read_samples,
                splits=list(dict.fromkeys(file.split for file in plan.get_files())),
                has_set_per_split=None not in versions,
                classes=plan.classes,
                class_details=class_details,
                create=lambda name: _open_member(archive, name),
                losses=losses,
            )
            _report_odd_splits(export, versions)
            format.write(export)
        archive_id = _store_archive(lease, scratch)

    if lease.params["media"]:
        lease.spawn(write_media, (part for planned in plan.versions for part in _split_into_parts(planned)))
    exported = sum(not file.is_repeat for file in plan.get_files())
    problems = [{"path": path, "reason": reason} for path, reason in lease.params.get("notes", [])]
    for loss in losses:
        cases = f" Cases: {loss.cases:,}." if loss.cases else ""
        problems.append({"path": loss.first_path, "reason": loss.reason + cases})
    key = make_export_key(lease.params, list(versions.values()), class_details)
    with lease.finishing({"file": archive_id, "losses": problems, "key": key}):
        lease.progress(total=exported if lease.params["media"] else 0)
        lease.conclude(
            version=str(versions[None]) if None in versions else None,
            splits={split: str(version) for split, version in versions.items() if split},
            set_ids=[member["set_id"] for member in lease.params.get("members", [])],
            added=exported,
            annotations=export.annotation_count,
        )


def make_export_key(params: dict[str, Any], versions: list[Version], class_details: dict[str, Any]) -> str:
    """Return the key that equal exports have. Besides versions, which never change, they read only `class_details`."""
    members = [(member["split"], member["set_id"]) for member in params.get("members", [])]
    options = [params.get(name) for name in ("format", "media", "notes")]
    return make_key(EXPORT, __version__, options, members, [(each.pk, str(each)) for each in versions], class_details)


def _get_versions(lease: Lease) -> dict[str | None, Version]:
    """Return the version of each split. One that is exported alone has the key None."""
    if "members" not in lease.params:  # An earlier release began this job.
        return {None: get_job_version(lease)}
    return {
        member["split"]: get_version_by_key(lease.project, member["version"])
        if "version" in member
        else find_version(lease.project, lease.job.result["committed"][str(member["set"])])
        for member in lease.params["members"]
    }


def _get_name(lease: Lease) -> str:
    labels = [member["label"] for member in lease.params.get("members", [])]
    return name_some(labels, most=3) if labels else str(get_job_version(lease))


def _report_odd_splits(export: Export, versions: dict[str | None, Version]) -> None:
    for split in versions:
        if split and split not in export.splits:
            export.report(f"The split {split} has nothing that the format can hold, and is left out.")
    if len({tuple(version.label_sources) for version in versions.values()}) > 1:
        held = [f"{version} has {name_some(version.label_sources) or 'none'}" for version in versions.values()]
        export.report(f"The splits hold different label sources: {'; '.join(held)}.")


@job_step("write_media")
def write_media(lease: Lease) -> None:
    """Write one archive of originals. An original that is gone or has changed becomes a problem of the job."""
    start, paths = lease.payload["start"], lease.payload["files"]
    version_key, converted = lease.payload.get("version"), set(lease.payload.get("converted", []))
    version = get_version_by_key(lease.project, version_key) if version_key else get_job_version(lease)
    rows = read_rows(version.snapshot, range(start, start + len(paths)))
    folder = FORMATS[lease.params["format"]].media_folder
    large_rows: list[dict[str, Any]] = []

    def read_small_rows() -> Iterator[dict[str, Any]]:
        """Yield the rows whose originals fit in memory, and set the others aside to be streamed one at a time."""
        for row, path in zip(rows, paths, strict=True):
            if not path:
                continue
            named_row = row | {"file": posixpath.join(folder, path), "is_converted": path in converted}
            if row["bytes"] > _MAX_BYTES_IN_MEMORY and path not in converted:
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
    lease.fail_on_problems(IntegrityError, f"These originals stop the export of {_get_name(lease)}")
    [labels] = lease.outputs(write_labels)
    # The losses become problems only now, since the check above would have failed the job for them.
    lease.add_problems((problem["path"], problem["reason"]) for problem in labels["losses"])
    if count := lease.job.result.get("oversized_chunks"):
        reason = "Pillow would refuse a PNG with over 1 MB of colour profile or text, so it is converted to plain RGB."
        lease.problem(_get_name(lease), f"{reason} Cases: {count:,}.")
    lease.conclude(files=[labels["file"], *lease.outputs(write_media)])
    lease.share_result(labels.get("key", ""))  # An earlier release may have written the labels.


def _split_into_parts(planned: PlannedVersion) -> Iterator[dict[str, Any]]:
    """Yield a payload of `write_media` for each run of rows that fills an archive."""
    files = [PlannedFile(None) if file.is_repeat else file for file in planned.files]
    start = size = 0
    for stop, file in enumerate(files, 1):
        size += file.size
        if size >= _BYTES_PER_PART or stop - start >= _FILES_PER_PART or stop == len(files):
            paths = [each.path for each in files[start:stop]]
            converted = [each.path for each in files[start:stop] if each.is_converted]
            if any(paths):
                yield {"version": planned.version.pk, "start": start, "files": paths, "converted": converted}
            start, size = stop, 0


def _add_original(
    lease: Lease, archive: zipfile.ZipFile, row: dict[str, Any], content: bytes | IO[bytes] | ReadFailure
) -> None:
    lease.check()
    if isinstance(content, bytes):
        content = _convert_if_needed(lease, row, content)
    if isinstance(content, ReadFailure):
        lease.problem(row["uri"], f"Asset {row['asset_id']}: {content.reason}")
    elif isinstance(content, bytes):
        archive.writestr(row["file"], content)
    else:
        with content, _open_member(archive, row["file"]) as member:
            shutil.copyfileobj(content, member, 2**20)


def _convert_if_needed(lease: Lease, row: dict[str, Any], content: bytes) -> bytes | ReadFailure:
    rules = FORMATS[lease.params["format"]].image_rules
    try:
        if row["is_converted"]:
            return convert_image(content, row["file"])
        # No fact tells of this, so the plan could not foresee it.
        if rules and rules.may_convert and has_oversized_chunk(content):
            lease.count(oversized_chunks=1)
            return convert_image(content, row["file"])
    except (InvalidInput, OSError, ValueError) as error:
        return ReadFailure(f"The image cannot be converted: {error}")
    return content


def _store_archive(lease: Lease, file: IO[bytes]) -> str:
    """Copy a finished archive into the store, and return the id of its `TemporaryFile`."""
    return str(store_temporary_file(lease.project, ARCHIVE_NAME.format(lease.job.pk), file).pk)


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # The size is not known beforehand, and only ZIP64 allows a large one.
    return archive.open(name, "w", force_zip64=True)


EXPORT = JobKind(
    "export",
    phases=(write_labels, publish_export),
    spawned=(write_media,),
    actions_template="exports/results/downloads.html",
)
COMMIT_AND_EXPORT = JobKind(
    "commit_and_export",
    phases=(*COMMIT.phases, commit_next_set, *EXPORT.phases),
    spawned=COMMIT.spawned + EXPORT.spawned,
    actions_template="exports/results/downloads.html",
)
