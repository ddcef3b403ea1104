"""What the grid shows of one asset."""

import math
import zlib
from typing import Any

from curation.formats.clouds import view_of
from scenebox.geometry import Annotation

_BOXES_PER_TILE = 100
_COLOURS = 8


def tile_of(asset: dict[str, Any]) -> dict[str, Any]:
    facts, annotations = asset["metadata"]["asset"], asset["annotations"][:_BOXES_PER_TILE]
    tile = {**facts, "labels": list(dict.fromkeys(annotation["label"] for annotation in asset["annotations"]))[:12]}
    if "points" in facts:
        left, top, side = view_of(facts)
        boxes = [_footprint(annotation, left, top) for annotation in annotations if "cuboid" in annotation]
        return tile | {"view": (side, side), "boxes": boxes, "badge": f"{facts['points']:,} points"}
    if "duration" in facts:  # Its boxes belong to other frames than the poster.
        return tile | {"badge": "▶ {}:{:02}".format(*divmod(round(facts["duration"]), 60))}
    boxes = [
        {"bbox": annotation["bbox"], "colour": _colour(annotation)}
        for annotation in annotations
        if "bbox" in annotation and min(annotation["bbox"][2:]) > 0
    ]
    return tile | {"view": "width" in facts and (facts["width"], facts["height"]), "boxes": boxes}


def _footprint(annotation: Annotation, left: float, top: float) -> dict[str, Any]:
    (x, y, _), (length, width, _), (_, _, yaw) = (annotation["cuboid"][key] for key in ("center", "size", "rotation"))
    x, y = x - left, top - y
    bbox = [x - length / 2, y - width / 2, length, width]
    return {"bbox": bbox, "turn": f"{-math.degrees(yaw)} {x} {y}", "colour": _colour(annotation)}


def _colour(annotation: Annotation) -> int:
    return zlib.crc32(annotation["label"].encode()) % _COLOURS
