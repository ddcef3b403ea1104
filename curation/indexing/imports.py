"""The jobs of `import_metadata` and `import_annotations`."""

from collections.abc import Iterable
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from curation.accounts.models import Project
from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.assets.store import expire_temporary_files
from curation.core.batching import in_batches
from curation.formats.annotations import clean_name
from curation.formats.readers.auxiliary_files import read_metadata_file
from curation.indexing.finder import NameFinder
from curation.indexing.matching import NO_ASSET
from curation.indexing.statements import (
    ASSETS_PER_WRITE,
    group_by_asset,
    in_known_spelling,
    respelled,
    shortened,
    write_what_fits,
)
from curation.indexing.uploaded_labels import UploadedLabels
from curation.indexing.uploads import find_upload, opened_upload
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from scenebox.errors import InvalidInput, name_some

_PREVIEWED = 5


def start_import(kind: JobKind, project: Project, user: User, upload: Any, **options: Any) -> Job:
    if "label_source" in options:
        clean_name(options["label_source"], "label source")
    name = find_upload(project, upload).name.rpartition("/")[2]
    title = f"{'Preview' if options['dry_run'] else 'Import'} {name}"
    return start_job(kind, project, user, title, {"upload": str(upload), **options})


def is_preview(job: Job) -> bool:
    return job.kind in (IMPORT_METADATA.name, IMPORT_ANNOTATIONS.name) and job.params["dry_run"]


@job_step("import_metadata")
def import_metadata(lease: Lease) -> None:
    notes: list[str] = []
    with opened_upload(lease.project, lease.params["upload"], unpack=False) as upload:
        finder, name = NameFinder(lease.project, upload.name), upload.name.rpartition("/")[2]
        key, encoding = lease.params["key"], lease.params["encoding"]
        try:
            data = upload.read(upload.name)
            listing = read_metadata_file(upload.shown(upload.name), data, key, encoding, finder.count_found, notes)
        except InvalidInput as error:
            raise InvalidInput(f"{name}: {error}") from None
    del data
    listing, found = finder.assets_of(listing, notes)
    said, unmatched = group_by_asset(listing, found, notes)
    if all(result is NO_ASSET for result in found):
        _refuse(f"No row of {name} names an indexed file", [(name, note) for note in shortened(notes)])
    spellings = in_known_spelling(lease.project, listing)
    lease.conclude(formats=[listing.format], key=listing.key, unmatched=unmatched)
    _write(lease, (respelled(one.change(listing, None, notes), spellings) for one in said), len(said))
    lease.add_problems((name, note) for note in shortened(notes))


@job_step("import_annotations")
def import_annotations(lease: Lease) -> None:
    with opened_upload(lease.project, lease.params["upload"], unpack=True) as upload:
        labels = UploadedLabels(lease, upload)
        _write(lease, labels.changes(), len(upload.paths) if len(upload.paths) > 1 else 0, labels.classes)
        if not labels.has_found_assets:
            name = upload.name.rpartition("/")[2]
            format = "" if lease.params["format"] == "auto" else f"{lease.params['format']} "
            _refuse(f"{name} has no {format}annotations for indexed files", list(labels.problems()))
    lease.conclude(formats=sorted(labels.formats), unmatched=labels.unmatched)
    lease.add_problems(labels.problems())


def _refuse(summary: str, problems: list[tuple[str, str]]) -> None:
    named = name_some([f"{path}: {reason.rstrip('.')}" for path, reason in problems[:3]], len(problems))
    details = {"problems": [{"path": path, "reason": reason} for path, reason in problems[:1_000]]}
    raise InvalidInput(f"{summary}. {named}".strip() + "." * bool(named), details)


def _write(lease: Lease, changes: Iterable[AssetChange], total: int, classes: list[str] | None = None) -> None:
    """A dry run makes the same writes and takes each back, so its counts are the real ones."""
    is_dry = lease.params["dry_run"]
    # An attempt that was cut off has committed some changes, which now change nothing.
    counts = {name: lease.job.result.get(name, 0) for name in ("updated", "annotations")}
    touched: set[str] = set()
    fields: dict[str, None] = {}
    preview: list[dict[str, Any]] = []
    refused: dict[str, str] = {}
    lease.progress(total=total - lease.job.total, done=-lease.job.done)
    for batch in in_batches(changes, ASSETS_PER_WRITE):
        if classes and not is_dry:
            extend_classes(lease.project, classes)
        with transaction.atomic():
            for written in write_what_fits(lease.project, batch, lease.job.pk, refused):
                counts["updated"] += written.updated_first_time
                counts["annotations"] += written.annotations
            lease.progress(done=len(batch) if total else 0)
            if is_dry:
                transaction.set_rollback(True)
            else:
                lease.conclude(**counts)
                lease.checkpoint(None)
        lease.check()
        touched.update(change.uri for change in batch)
        fields |= {name: None for change in batch for name in change.metadata}
        preview += map(_previewed, batch[: _PREVIEWED - len(preview)])
    lease.add_problems(refused.items())
    lease.conclude(
        **counts, unchanged=max(0, len(touched) - counts["updated"]), fields=list(fields)[:1_000], preview=preview
    )


@job_step("drop_upload")
def drop_upload(lease: Lease) -> None:
    """After a dry run, the same upload can be imported for real."""
    if not lease.params["dry_run"]:
        expire_temporary_files(lease.project, [lease.params["upload"]])


def _previewed(change: AssetChange) -> dict[str, Any]:
    annotations = [annotation for of_source in change.labels.values() for annotation in of_source]
    return {"uri": change.uri, "metadata": change.defaults | change.metadata, "annotations": annotations[:20]}


IMPORT_METADATA = JobKind(
    "import_metadata",
    phases=(import_metadata, drop_upload),
    retry_from_start=False,
    result_template="indexing/results/import_preview.html",
    actions_template="indexing/results/explore_link.html",
)
IMPORT_ANNOTATIONS = JobKind(
    "import_annotations",
    phases=(import_annotations, drop_upload),
    retry_from_start=False,
    result_template="indexing/results/import_preview.html",
    actions_template="indexing/results/explore_link.html",
)
