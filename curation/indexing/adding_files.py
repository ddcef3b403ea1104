"""The steps that copy uploaded files into the store, before and after the phases that index them there."""

import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from curation import storage
from curation.assets.models import Source
from curation.assets.probing import map_in_threads
from curation.assets.sources import StorageResolver
from curation.assets.store import expire_temporary_files, open_store
from curation.core.batching import in_weighed_batches
from curation.indexing import outcomes
from curation.indexing.bundles import Bundle, BundledFile
from curation.indexing.file_counts import SKIPPED, FileCounts, Outcome, group_problems
from curation.indexing.index_run import get_index_options
from curation.indexing.path_patterns import IncludePatterns
from curation.indexing.stored_files import Content, get_folder_name, may_be_original, reserve_files
from curation.indexing.target_sets import add_found_assets
from curation.indexing.uploads import find_upload
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.limits.quotas import reserving_space
from curation.query.sql.statements import sql
from curation.sets.services import get_or_create_static_set
from scenebox.errors import InvalidInput, NotFound, QuotaExceeded

_FILES_PER_CHUNK = 5_000
_BYTES_PER_CHUNK = 256 * 2**20
_FILES_AT_ONCE = 32
_BYTES_AT_ONCE = 64 * 2**20
_WRITER_THREADS = 8
_FILES_PER_REPORT = 200
_PURGED = Outcome(SKIPPED, "An asset of this name was deleted for good. To add the file again, upload it by itself.")
_NO_MEDIA = (
    "There is no image, video, point cloud or log among the files, so none was kept. To label assets that are "
    "indexed, use “Upload labels or metadata” on the Data page, import_annotations or import_metadata."
)


@contextmanager
def _open_bundle(lease: Lease) -> Iterator[Bundle]:
    with open_store().open(find_upload(lease.project, lease.params["upload"]).key) as content:
        yield Bundle(content, lease.bulk_input())


@job_step("check_uploaded_files")
def check_files(lease: Lease) -> None:
    """Read every file, so that a damaged archive leaves nothing behind. Then choose a source, and spawn the copying.

    The output has the `paths` that are kept, and counts the other `files`.
    """
    with _open_bundle(lease) as bundle:
        include = IncludePatterns(lease.params["include"])
        if not any(may_be_original(file.path) or include.matches(file.path) for file in bundle.files):
            examples = [f" {path}: {why.reason}" for path, why in bundle.left_out if why != outcomes.HIDDEN]
            raise InvalidInput(_NO_MEDIA + "".join(examples[:3]))
        contents = {}
        for number, file in enumerate(bundle.files):
            if number % _FILES_PER_REPORT == 0:
                lease.report(number, len(bundle.files))
            contents[file.path] = _summarize(file)
    lease.report(0, 0)

    output: dict[str, Any] = {}
    with _reserving_space(lease, sum(content.size for content in contents.values())), lease.finishing(output):
        destination = reserve_files(lease.project, lease.job.created_by, lease.params["name"], contents)
        source = destination.source
        left_out = bundle.left_out + [(path, _PURGED) for path in contents if path in destination.purged]
        counts = FileCounts()
        for path, outcome in left_out:
            counts.add_file(path, outcome)
        lease.add_problems(group_problems((path, why.reason) for path, why in left_out if why != outcomes.HIDDEN))
        paths = [path for path in contents if path not in destination.purged]
        output |= {"paths": paths, "files": counts.get_rows()}
        batches = in_weighed_batches(paths, _FILES_PER_CHUNK, lambda path: contents[path].size, _BYTES_PER_CHUNK)
        lease.spawn(copy_files, [{path: path in destination.originals for path in batch} for batch in batches])
        lease.progress(total=len(paths))
        lease.conclude(source=source.uri, folder=get_folder_name(source))
        Job.objects.filter(pk=lease.job.pk).update(params=_build_index_params(lease, source))


@contextmanager
def _reserving_space(lease: Lease, size: int) -> Iterator[None]:
    """Reserve what the files need beyond their upload, which goes once they are copied or refused."""
    upload = find_upload(lease.project, lease.params["upload"])
    try:
        with reserving_space(lease.project.pk, max(0, size - open_store().stat(upload.key).size)):
            yield
    except QuotaExceeded:
        expire_temporary_files(lease.project, [lease.params["upload"]])
        raise


def _summarize(file: BundledFile) -> Content:
    digest = hashlib.sha256()
    for data in file.read():
        digest.update(data)
    return Content(file.size, digest.hexdigest())


def _build_index_params(lease: Lease, source: Source) -> dict[str, Any]:
    """Return what the phases of indexing need. They read the source's earlier files too, so its options carry over."""
    runs = lease.project.jobs.filter(kind=lease.job.kind, params__source=source.pk).order_by("-pk")
    earlier = runs.values_list("params", flat=True).first() or {}
    options = {name: lease.params.get(name) or value for name, value in get_index_options(earlier).items()}
    return lease.params | options | {"source": source.pk, "root": source.uri, "prefix": "", "set": None}


@job_step("copy_uploaded_files")
def copy_files(lease: Lease) -> None:
    """Write some files. The payload says of each path whether it is an original that should be there already."""
    folder = StorageResolver(lease.project.pk).open_recorded(lease.params["root"])

    def write(item: tuple[str, IO[bytes]]) -> None:
        path, content = item
        content.seek(0)
        folder.write(path, content)

    def is_needed(path: str) -> bool:
        with suppress(NotFound):
            return not (lease.payload[path] and folder.stat(path))
        return True

    paths = list(lease.payload)
    wanted = set(itertools.compress(paths, map_in_threads(is_needed, paths, _WRITER_THREADS)))
    with _open_bundle(lease) as bundle:
        files = [file for file in bundle.files if file.path in wanted]
        for batch in in_weighed_batches(files, _FILES_AT_ONCE, lambda file: file.size, _BYTES_AT_ONCE):
            lease.check()
            with ExitStack() as cleanup:
                copies = [(file.path, cleanup.enter_context(tempfile.TemporaryFile())) for file in batch]
                for file, (_, copy) in zip(batch, copies, strict=True):
                    copy.writelines(file.read())
                map_in_threads(write, copies, _WRITER_THREADS)
    lease.progress(done=len(lease.payload))


@job_step("release_upload")
def release_upload(lease: Lease) -> None:
    """Let the upload expire, and start the count of files again for the phases of indexing."""
    with lease.finishing():
        expire_temporary_files(lease.project, [lease.params["upload"]])
        lease.progress(done=-lease.job.done, total=-lease.job.total)


@job_step("finish_uploaded_files")
def finish_files(lease: Lease) -> None:
    """Count the files that were not kept, and add those of this upload, but no earlier one's, to the job's set."""
    [output] = lease.outputs(check_files)
    counts = FileCounts()
    counts.add_rows(lease.job.result["files"] + output["files"])
    with lease.finishing():
        lease.conclude(files=counts.get_rows())
        if lease.params["target_set"]:
            root = StorageResolver(lease.project.pk).open_recorded(lease.params["root"]).root
            uris = [storage.join(root, path) for path in output["paths"]]
            # The range after a file's address holds its members, if it is a container.
            is_uploaded = sql(
                """
                asset.id IN (
                    SELECT found.id FROM unnest({}::text[]) AS file, LATERAL (
                        SELECT id FROM assets_asset WHERE project_id = {}
                            AND uri >= file COLLATE "C" AND uri < (file || '0') COLLATE "C"
                            AND (uri = file OR starts_with(uri, file || '/')) OFFSET 0
                    ) AS found
                ) AND NOT asset.metadata -> 'asset' ? 'missing'
                """,
                uris,
                lease.project.pk,
            )
            asset_set = get_or_create_static_set(lease.project, lease.job.created_by, lease.params["target_set"])
            add_found_assets(lease, asset_set, is_uploaded)
