"""The app's kinds of job, each with its phases in order. The longer steps are in modules named for their subjects."""

from curation import storage
from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.probing import probe_assets
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.indexing import adding_files, frames, imports, moves, multi_asset_files, reports, scan, single_asset_files
from curation.indexing.containers import steps as containers
from curation.indexing.deleted_files import describe_trashed
from curation.indexing.extraction.log_frames import extract_log
from curation.indexing.import_kinds import preview_either_kind
from curation.indexing.index_run import get_indexed_folders
from curation.indexing.layouts import steps as layouts
from curation.indexing.predictions import warn_about_lost_labels
from curation.indexing.target_sets import add_found_assets
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.query.sql.statements import join_conditions, sql
from curation.sets.services import get_or_create_static_set
from scenebox.errors import InvalidInput

_FILES_PER_CHUNK = 250
_NO_MEDIA = (
    "It is not an image, and has no suffix of a video, a point cloud or a robot log. "
    'To make it an asset of the type "file", give probe=False, or index it with include.'
)


@job_step("fill_set", lambda job: bool(job.params["set"]))
def fill_set(lease: Lease) -> None:
    """Add the indexed folder's assets to the job's set, except those that are missing or were removed from it."""
    if lease.params["set"]:
        in_folder = sql(
            "asset.project_id = {} AND {} AND NOT asset.metadata -> 'asset' ? 'missing'",
            lease.project.pk,
            join_conditions(
                "OR", [sql("starts_with(asset.uri, {})", folder) for folder in get_indexed_folders(lease.job)]
            ),
        )
        asset_set = get_or_create_static_set(lease.project, lease.job.created_by, lease.params["set"])
        add_found_assets(lease, asset_set, in_folder)


INDEX = JobKind(
    "index",
    phases=(
        scan.list_source,
        containers.plan_containers,
        containers.find_lost_members,
        moves.follow_moves,
        layouts.find_datasets,
        single_asset_files.plan_pairing,
        multi_asset_files.read_label_files,
        containers.plan_member_labels,
        single_asset_files.plan_paired_reads,
        multi_asset_files.read_remaining_files,
        layouts.plan_datasets,
        layouts.finish_datasets,
        fill_set,
        reports.finish_report,
    ),
    spawned=(
        scan.read_files,
        containers.list_container,
        containers.read_members,
        containers.read_member_labels,
        single_asset_files.pair_with_assets,
        single_asset_files.read_paired_files,
        layouts.read_dataset,
    ),
    retry_from_start=False,
    result_template="indexing/results/index.html",
    actions_template="indexing/results/index_links.html",
)
ADD_FILES = JobKind(
    "add_files",
    phases=(adding_files.check_files, adding_files.release_upload, *INDEX.phases, adding_files.finish_files),
    spawned=(adding_files.copy_files, *INDEX.spawned),
    retry_from_start=False,
    result_template=INDEX.result_template,
    actions_template=INDEX.actions_template,
)
INDEXING_KINDS = (INDEX.name, ADD_FILES.name)
IMPORT_METADATA = JobKind(
    "import_metadata",
    phases=(imports.import_metadata, imports.drop_upload),
    retry_from_start=False,
    result_template="indexing/results/import_preview.html",
    actions_template="indexing/results/explore_link.html",
)
IMPORT_ANNOTATIONS = JobKind(
    "import_annotations",
    phases=(imports.import_annotations, imports.drop_upload),
    retry_from_start=False,
    result_template="indexing/results/import_preview.html",
    actions_template="indexing/results/explore_link.html",
)
PREVIEW_IMPORT = JobKind(
    "preview_import", phases=(preview_either_kind,), result_template="indexing/results/import_preview.html"
)
EXTRACT_FRAMES = JobKind(
    "extract_frames",
    phases=(frames.find_originals,),
    spawned=(frames.extract_video, extract_log),
    actions_template="indexing/results/frames_link.html",
)
NUMBER_FRAMES = JobKind(
    "number_frames", phases=(frames.find_undone_originals,), spawned=EXTRACT_FRAMES.spawned, is_audited=False
)


@job_step("plan_reads")
def plan_reads(lease: Lease) -> None:
    """Spawn chunks that read the distinct files which the records of `add_assets` name."""
    source_ids = {change["uri"]: change["source_id"] for change in lease.bulk_input()["changes"]}
    lease.spawn(read_originals, in_batches(source_ids.items(), _FILES_PER_CHUNK))
    lease.progress(total=len(source_ids))


@job_step("read_originals")
def read_originals(lease: Lease) -> None:
    """Read some files and output their properties. A file that leads out of its source fails the whole job."""
    changes = [AssetChange(uri, source_id) for uri, source_id in lease.payload]
    # Only indexing can find a container's member anew, so one that is an asset stays as it was read.
    assets = Asset.including_trash.filter(project=lease.project, uri__in=[change.uri for change in changes])
    members = set(assets.filter(version_id__startswith=storage.MEMBER_PREFIX).values_list("uri", flat=True))
    failures = probe_assets(lease.project, [change for change in changes if change.uri not in members])
    other_files = {change.uri for change in changes if change.properties.get("type") == "file"}
    existing = Asset.including_trash.filter(project=lease.project, uri__in=other_files, metadata__asset__type="file")
    failures |= dict.fromkeys(other_files.difference(existing.values_list("uri", flat=True)), InvalidInput(_NO_MEDIA))
    for uri, error in failures.items():
        if isinstance(error, storage.OutOfBounds):
            raise error
        lease.problem(uri, str(error))
    with lease.finishing([change.to_payload() for change in changes if change.uri not in failures]):
        lease.progress(done=len(changes))


@job_step("write_records")
def write_records(lease: Lease) -> None:
    """Write all the records whose files could be read, in one transaction."""
    request = lease.bulk_input()
    probed = {payload["uri"]: payload for output in lease.outputs(read_originals) for payload in output}
    payloads = [*request["changes"], *probed.values()]
    changes = [AssetChange.from_payload(payload) for payload in payloads if payload["uri"] in probed]
    unreadable = list(lease.job.problems.order_by("path").values("path", "reason"))
    with lease.finishing():
        written = write_assets(lease.project, changes)
        ids = {change.uri: str(asset_id) for change, asset_id in zip(changes, written.ids, strict=True)}
        losses = warn_about_lost_labels(request.get("unintended", []), changes, written)
        problems = losses + unreadable + request["problems"] + describe_trashed(written.in_trash)
        lease.conclude(ids=[ids.get(payload["uri"]) for payload in request["changes"]], problems=problems)


ADD_ASSETS = JobKind("add_assets", phases=(plan_reads, write_records), spawned=(read_originals,))
