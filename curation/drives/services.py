"""Lists a project's sequences, and finds the assets of one frame."""

from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.assets.services import describe_assets, find_asset
from curation.query.columnar.arrays import mark_run_starts
from curation.query.empty_results import note_match_count
from curation.query.engine import NO_TIME
from curation.query.services import find_drive_rows
from scenebox.errors import Conflict, NotFound


def list_sequences(project: Project, query: str = "", version: str = "") -> list[dict[str, Any]]:
    """Describe each sequence by those of its assets that match, in the order of the names."""
    rows = find_drive_rows(project, query, version, with_times=True, needs_step=False)
    assert rows.times is not None
    note_match_count(query, len(rows.ids))
    order = np.lexsort((rows.steps, rows.sequence_codes))
    codes, steps, times = rows.sequence_codes.take(order), rows.steps.take(order), rows.times.take(order)
    starts = np.flatnonzero(mark_run_starts(codes))
    starts_frame = (mark_run_starts(codes) | mark_run_starts(steps)) & (steps != NO_TIME)
    sensors: list[list[str]] = [[] for _ in rows.sequences]
    for pair in np.unique(rows.sequence_codes * len(rows.sensors) + rows.sensor_codes).tolist():
        sequence, sensor = divmod(pair, len(rows.sensors))
        sensors[sequence].append(rows.sensors[sensor])
    columns: dict[str, list[Any]] = {
        "name": rows.sequences,
        "sensors": sensors,
        "frames": np.bincount(codes[starts_frame], minlength=len(starts)).tolist(),
        "assets": np.bincount(codes).tolist(),
    }
    for name, values in (("step", steps), ("time", times)):
        # `NO_TIME` is the least integer, so it is the greatest value only where there is no other.
        last = np.maximum.reduceat(values, starts)
        first = np.minimum.reduceat(np.where(values == NO_TIME, last.take(codes), values), starts)
        for end, ends in (("first", first), ("last", last)):
            columns[f"{end}_{name}"] = [None if value == NO_TIME else value for value in ends.tolist()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def get_frame(project: Project, asset_id: str) -> dict[str, dict[str, Any]]:
    """Describe the assets of an asset's frame, by their sensors. Those in the trash are left out."""
    asset = find_asset(project, asset_id)
    sequence, step = asset.properties.get("sequence"), asset.properties.get("step")
    if sequence is None or step is None:
        missing = "sequence" if sequence is None else "step"
        raise NotFound(f"{asset.title} is in no frame, because it has no asset.{missing}.")
    members = project.assets.filter(metadata__asset__sequence=sequence, metadata__asset__step=step)
    frame: dict[str, dict[str, Any]] = {}
    for described in describe_assets(sorted(members.values_list("pk", flat=True))):
        own = described["metadata"]["asset"]
        first = frame.setdefault(own.get("sensor", ""), described)
        if first is not described:
            raise Conflict(
                f"Step {step} of the sequence {sequence!r} has two assets of the sensor {own.get('sensor', '')!r}: "
                f"{first['metadata']['asset']['uri']} and {own['uri']}. Delete one of them."
            )
    return dict(sorted(frame.items()))
