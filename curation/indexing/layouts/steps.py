"""The phases of indexing that find datasets of drives, read those that have changed, and clear those that are gone."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from django.db import transaction
from django.db.models import Q

from curation.assets.changes import AssetChange
from curation.assets.fields import DRIVE_FIELDS
from curation.assets.models import Asset
from curation.core.batching import in_batches
from curation.core.sql import fetch_all
from curation.formats.readers import drive_files, mot, nuscenes
from curation.indexing.asset_records import ASSETS_PER_WRITE, MAX_NOTES_PER_FILE
from curation.indexing.folders import get_uri_range
from curation.indexing.index_run import IndexRun
from curation.indexing.layouts.base import Layout, Listing
from curation.indexing.layouts.kitti import KittiLayout
from curation.indexing.layouts.mot import MotLayout
from curation.indexing.layouts.nuscenes import NuScenesLayout
from curation.indexing.layouts.plain_folders import PlainLayout
from curation.indexing.models import Dataset
from curation.jobs.lease import Lease, job_step

_LAYOUTS: dict[str, type[Layout]] = {each.name: each for each in (KittiLayout, NuScenesLayout, MotLayout, PlainLayout)}
_NAMES = (
    *(drive_files.NAME, mot.SEQUENCE_INFO, "gt/gt.txt", "det/det.txt"),
    *(f"{table}.json" for table in nuscenes.REQUIRED_TABLES),
)
_SIGN = f"/({'|'.join(map(re.escape, _NAMES))})$"
_KITTI_SIGN = r"/(calib|label_2)/[^/]+\.txt$"


@job_step("find_datasets")
def find_datasets(lease: Lease) -> None:
    """Find the datasets by their files' names. The output has the ids of those `found` and those `gone`."""
    run = IndexRun(lease)
    listing = _list_signs(run)
    found = [
        Dataset.objects.defer("packed_ids").get_or_create(project=run.project, layout=name, uri=folder)[0].pk
        for name, layout in _LAYOUTS.items()
        for folder in layout.find(run, listing)
    ]
    in_folders = Q(*(Q(uri__startswith=folder) for folder in run.folders), _connector=Q.OR)
    gone = run.project.datasets.filter(in_folders).exclude(pk__in=found)
    if not lease.params.get("sensors"):  # What a pattern gave stays, as the fields of `path_pattern` do.
        gone = gone.exclude(layout=PlainLayout.name)
    with lease.finishing({"found": found, "gone": list(gone.values_list("pk", flat=True))}):
        pass


def _list_signs(run: IndexRun) -> Listing:
    """Return the files that show a layout. Of KITTI's many, only the folders are wanted."""
    listing: Listing = defaultdict(set)
    for indexed in run.folders:
        for folder, name in fetch_all(
            """
            SELECT DISTINCT substring(uri FROM '^.*/'), CASE WHEN uri ~ %s THEN substring(uri FROM '[^/]*$') ELSE '' END
            FROM indexing_companion WHERE project_id = %s AND uri >= %s AND uri < %s AND uri ~ %s ORDER BY 1
            """,
            [_SIGN, run.project.pk, *get_uri_range(indexed), f"{_SIGN}|{_KITTI_SIGN}"],
        ):
            listing[folder].add(name)
    return listing


def _get_datasets(lease: Lease, which: str) -> list[Dataset]:
    # A job that began before an upgrade has no such output.
    ids = [dataset_id for output in lease.outputs(find_datasets) for dataset_id in output[which]]
    return list(lease.project.datasets.filter(pk__in=ids).defer("packed_ids").order_by("uri")) if ids else []


@job_step("plan_datasets", lambda job: job.project.datasets.exists())
def plan_datasets(lease: Lease) -> None:
    """Spawn chunks for the datasets in a known layout that have changed."""
    datasets = [dataset for dataset in _get_datasets(lease, "found") if dataset.layout != PlainLayout.name]
    run = IndexRun(lease)
    for dataset in datasets:
        lease.check()
        layout = _LAYOUTS[dataset.layout](run, dataset)
        if dataset.context != layout.summarize():
            lease.spawn(read_dataset, [{"dataset": dataset.pk, "part": part} for part in layout.split()])


@job_step("read_dataset")
def read_dataset(lease: Lease) -> None:
    """Read one part of a dataset. The output has what `finish_datasets` puts into its row."""
    if dataset := lease.project.datasets.defer("packed_ids").filter(pk=lease.payload["dataset"]).first():
        layout = _LAYOUTS[dataset.layout](IndexRun(lease), dataset)
        layout.read(lease.payload["part"])
        with lease.finishing(_describe_outcome(layout)):
            pass


def _describe_outcome(layout: Layout) -> dict[str, Any]:
    outcome = {"ids": layout.asset_ids, "problems": layout.problems, "is_complete": layout.is_complete}
    return outcome | {"dataset": layout.dataset.pk}


@job_step("finish_datasets", lambda job: job.project.datasets.exists())
def finish_datasets(lease: Lease) -> None:
    """Group the other assets by the pattern, take the fields from those that are in no drive now, and save the rows."""
    found, gone = _get_datasets(lease, "found"), _get_datasets(lease, "gone")
    if not found and not gone:
        return
    run = IndexRun(lease)
    outcomes: dict[int, list[dict[str, Any]]] = defaultdict(list, {dataset.pk: [] for dataset in gone})
    for outcome in lease.outputs(read_dataset):
        outcomes[outcome["dataset"]].append(outcome)
    for dataset in found:
        if dataset.layout == PlainLayout.name:
            layout = PlainLayout(run, dataset)
            if outcomes or dataset.context != layout.summarize():
                layout.read(_collect_ids(run.project.datasets.exclude(layout=PlainLayout.name), outcomes))
                outcomes[dataset.pk].append(_describe_outcome(layout))

    changed = [dataset for dataset in (*found, *gone) if dataset.pk in outcomes]
    new_ids = {dataset.pk: _collect_ids([dataset], outcomes) for dataset in changed}
    lost = {dataset.pk: set(dataset.asset_ids.tolist()) - new_ids[dataset.pk] for dataset in changed}
    held = _collect_ids(run.project.datasets.all(), outcomes) if any(lost.values()) else set()
    for dataset in changed:
        # A dataset may be away with its disk, so its missing assets keep their names for when it is back.
        new_ids[dataset.pk] |= _release(run, lost[dataset.pk] - held, spares_missing=not outcomes[dataset.pk])
    for dataset in changed:
        _fill_row(run, dataset, new_ids[dataset.pk], outcomes[dataset.pk])
    with lease.finishing():
        for dataset in changed:
            row = run.project.datasets.filter(pk=dataset.pk)
            if outcomes[dataset.pk] or new_ids[dataset.pk]:
                row.update(packed_ids=dataset.packed_ids, context=dataset.context, problems=dataset.problems)
            else:
                row.delete()
        lease.add_problems((path, reason) for dataset in found for path, reason in dataset.problems)


def _collect_ids(datasets: Iterable[Dataset], outcomes: dict[int, list[dict[str, Any]]]) -> set[int]:
    """Return the ids of the datasets' assets: as this run has found them, or else as they were."""
    ids: set[int] = set()
    for dataset in datasets:
        if dataset.pk in outcomes:
            ids.update(asset_id for outcome in outcomes[dataset.pk] for asset_id in outcome["ids"])
        else:
            ids.update(dataset.asset_ids.tolist())
    return ids


def _release(run: IndexRun, asset_ids: set[int], spares_missing: bool) -> set[int]:
    """Take the assets out of their drives, and return the ids of those that were spared. Labels stay."""
    spared = set()
    for batch in in_batches(sorted(asset_ids), ASSETS_PER_WRITE):
        rows = Asset.including_trash.filter(pk__in=batch).values_list("pk", "uri", "metadata__asset__missing")
        spared |= {asset_id for asset_id, _, is_missing in rows if is_missing and spares_missing}
        changes = [AssetChange(uri, properties=dict.fromkeys(DRIVE_FIELDS)) for pk, uri, _ in rows if pk not in spared]
        with transaction.atomic():
            run.write(changes)
            run.lease.checkpoint(None)
    return spared


def _fill_row(run: IndexRun, dataset: Dataset, asset_ids: set[int], outcomes: list[dict[str, Any]]) -> None:
    run.lease.check()
    dataset.packed_ids = np.array(sorted(asset_ids), "<i8").tobytes()
    is_complete = outcomes and all(outcome["is_complete"] for outcome in outcomes)
    dataset.context = _LAYOUTS[dataset.layout](run, dataset).summarize() if is_complete else ""
    problems = [problem for outcome in outcomes for problem in outcome["problems"]]
    dataset.problems = problems[:MAX_NOTES_PER_FILE]
    if excess := len(problems) - len(dataset.problems):
        dataset.problems.append(
            (run.shorten(dataset.uri) or "./", f"There are {excess:,} more problems in its drives.")
        )
