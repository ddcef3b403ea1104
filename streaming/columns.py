"""The job that writes one field of a plan's samples, or their labels, into small files that a loader can draw by."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from curation.assets.store import lock_store
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.limits.quotas import holding_reservations
from curation.query.language.parser import parse_field
from curation.sets.models import Snapshot
from curation.sets.snapshots import Rows, read_rows
from scenebox import jsontext
from scenebox.constants import LABEL_COLUMN, LABEL_FRAME_COLUMN, VIDEO_COLUMN
from scenebox.geometry import Annotation, get_crop_box
from scenebox.shards.documents import AssetInfo, value_key
from scenebox.shards.plans import Column
from scenebox.shards.resize import Resize
from scenebox.videos import place_annotation
from streaming import media
from streaming.models import PackFile
from streaming.packing import get_job_plan
from streaming.planning import cut_slices, make_recipe
from streaming.resizing import resize_annotation

BUILT_IN_COLUMNS = (LABEL_COLUMN, LABEL_FRAME_COLUMN, VIDEO_COLUMN)


def build_column(snapshot: Snapshot, rows: Rows, name: str, resize: Resize | None) -> Column:
    """Return one of the `BUILT_IN_COLUMNS` for these rows, or the values of the metadata field with this path."""
    keys = () if name in BUILT_IN_COLUMNS else parse_field(name).keys
    codes_by_key: dict[Any, int] = {}
    values: list[Any] = []
    counts, codes, has_crop = [], [], []
    for row in read_rows(snapshot, rows, ["metadata"] if keys or name == VIDEO_COLUMN else ["metadata", "annotations"]):
        metadata = jsontext.loads(row["metadata"])
        if keys:
            entries = list(_find_values(metadata, keys))
        elif name != LABEL_COLUMN and (asset := metadata["asset"])["type"] != "video":
            entries = []
        elif name == VIDEO_COLUMN:
            entries = [asset["frames"], asset["bytes"]]
        elif name == LABEL_FRAME_COLUMN:
            entries = list(map(place_annotation, jsontext.loads(row["annotations"])))
        else:
            annotations = jsontext.loads(row["annotations"])
            entries = [annotation["label"] for annotation in annotations]
            has_crop += [_has_crop(annotation, metadata["asset"], resize) for annotation in annotations]
        counts.append(len(entries))
        for value in entries:
            codes.append(codes_by_key.setdefault(value_key(value), len(values)))
            if codes[-1] == len(values):
                values.append(value)
    return Column(values, np.array(counts, "<u4"), np.array(codes, "<u4"), np.array(has_crop, bool))


def _has_crop(annotation: Annotation, asset: AssetInfo, resize: Resize | None) -> bool:
    """Return whether the box touches a pixel. One without an area may touch one in the original and none in a copy."""
    if get_crop_box(annotation, asset) is None:
        return False
    if resize is None:
        return True
    width, height = resize.fit(asset["width"], asset["height"])
    box = resize_annotation({"bbox": annotation["bbox"], "attributes": {}}, asset, width, height)
    return get_crop_box(box, asset | {"width": width, "height": height}) is not None


def _find_values(value: Any, keys: Sequence[str]) -> Iterator[Any]:
    """Yield the texts, numbers and booleans at this path. As in queries, lists on the way are looked into."""
    if isinstance(value, list):
        for item in value:
            yield from _find_values(item, keys)
    elif isinstance(value, dict):
        if keys and keys[0] in value:
            yield from _find_values(value[keys[0]], keys[1:])
    elif not keys and value is not None:
        yield value


def _get_recipes(lease: Lease) -> dict[str, Any]:
    """Return the plan's slices in order, by the recipes of their column files."""
    return {make_recipe(part["recipe"], lease.params["column"]): part for part in cut_slices(get_job_plan(lease))}


@job_step("plan_column")
def plan_column(lease: Lease) -> None:
    slices = _get_recipes(lease)
    earlier = list(lease.project.pack_files.filter(kind=PackFile.Kind.COLUMN, recipe__in=slices))
    stored = media.find_stored(earlier)
    reused = {file.recipe: file.name for file in earlier if file.name in stored}
    missing = [part | {"recipe": recipe} for recipe, part in slices.items() if recipe not in reused]
    lease.spawn(write_column, missing)
    with lease.finishing(reused):
        lease.progress(total=sum(part["stop"] - part["start"] for part in missing))


@job_step("write_column")
@holding_reservations()
def write_column(lease: Lease) -> None:
    plan, part = get_job_plan(lease), lease.payload
    rows = plan.rows[part["start"] : part["stop"]]
    column = build_column(plan.snapshot, rows, lease.params["column"], plan.resize_setting)
    file = media.store_file(lease.project.pk, PackFile.Kind.COLUMN, "column", io.BytesIO(column.encode()))
    file.recipe = part["recipe"]
    with lease.finishing({file.recipe: file.name}):
        media.save_file(file)
        lease.progress(done=part["stop"] - part["start"])


@job_step("publish_column")
def publish_column(lease: Lease) -> None:
    by_recipe: dict[str, str] = {}
    for output in [*lease.outputs(plan_column), *lease.outputs(write_column)]:
        by_recipe |= output
    names = [by_recipe[recipe] for recipe in _get_recipes(lease)]
    with lease.finishing():
        lock_store(lease.project.pk)
        files = {file.name: file for file in lease.project.pack_files.filter(name__in=names)}
        if media.find_stored(files.values()) == set(names):
            plan = get_job_plan(lease)
            plan.columns[lease.params["column"]] = [[name, files[name].size] for name in names]
            plan.save(update_fields=["columns"])
            plan.files.add(*files.values())
        else:
            lease.start_over()  # A file has been removed meanwhile.


WRITE_COLUMN = JobKind("write_column", phases=(plan_column, publish_column), spawned=(write_column,))
