"""Adds assets that have a place in a drive, but no file."""

import numpy as np

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from tests.support.queries import add_records

IDENTITY = np.eye(4).tolist()
INTRINSICS = [[100.0, 0.0, 99.5], [0.0, 100.0, 49.5], [0.0, 0.0, 1.0]]
CAMERA = {"type": "image", "width": 200, "height": 100}
CLOUD = {"type": "lidar", "points": 1, "view": [-10, 10, 20]}


def place_assets(project, *places):
    """Add an asset for each sequence, sensor, step and optional dict of `annotations` and facts. Return their ids."""
    numbers = range(first := project.assets.count(), first + len(places))
    extras = [dict(*place[3:]) for place in places]
    ids = add_records(
        project, [(n, {"annotations": each.pop("annotations", [])}) for n, each in zip(numbers, extras, strict=True)]
    )
    root = project.sources.get().uri
    changes = [
        AssetChange(
            f"{root}/{number}.jpg",
            properties=(CLOUD if sensor == "lidar" else CAMERA)
            | {"sequence": sequence, "sensor": sensor, "step": step, "sha256": f"{number:064}"}
            | facts,
        )
        for number, (sequence, sensor, step, *_), facts in zip(numbers, places, extras, strict=True)
    ]
    write_assets(project, changes)
    return ids
