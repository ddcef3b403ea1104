"""The part of an asset around one annotation, as a small picture."""

import math
from dataclasses import dataclass
from typing import IO, Any

from curation.formats import images, point_clouds, videos
from scenebox.geometry import Annotation

_MARGIN = 1.3
_LEAST_PIXELS = 24
_SHAPE = 4 / 3


@dataclass(frozen=True)
class Crop:
    """In upright pixels or, for a point cloud, in its own units with y upwards."""

    left: float
    top: float
    width: float
    height: float
    frame: int = 0

    def __str__(self) -> str:
        return f"{self.left}_{self.top}_{self.width}_{self.height}_{self.frame}"


def crop_around(annotation: Annotation, facts: dict[str, Any]) -> Crop | None:
    """None if the annotation has no place in this asset."""
    if "points" in facts and "cuboid" in annotation:
        (x, y, _), (length, width, _) = annotation["cuboid"]["center"], annotation["cuboid"]["size"]
        span = math.hypot(length, width) * _MARGIN or 1
        return Crop(x - span / 2, y + span / 2, span, span)
    if "width" not in facts or "bbox" not in annotation:
        return None
    x, y, width, height = annotation["bbox"]
    tall = max(width / _SHAPE, height, _LEAST_PIXELS) * _MARGIN
    left, width = _fitted(x + width / 2, tall * _SHAPE, facts["width"])
    top, height = _fitted(y + height / 2, tall, facts["height"])
    return Crop(left, top, width, height, get_frame_number(annotation) or 0 if "frames" in facts else 0)


def get_frame_number(annotation: Annotation) -> int | None:
    frame = annotation["attributes"].get("frame")
    return int(frame) if type(frame) in (int, float) and 0 <= frame < 2**31 else None


def make_crop(facts: dict[str, Any], file: IO[bytes], crop: Crop) -> bytes:
    box = (crop.left, crop.top, crop.left + crop.width, crop.top + crop.height)
    if facts["type"] == "image":
        picture = images.decode_region(file.read(), facts["width"], box)
    elif facts["type"] == "video":
        left, top, right, bottom = map(round, box)
        picture = videos.read_frame(file, facts, crop.frame).crop((left, top, right, bottom))
    else:
        view = {"view": (crop.left, crop.top, crop.width)}
        picture = point_clouds.render_top_view(file, facts | view, images.THUMBNAIL_SIDE // 2)
    return images.encode_thumbnail(picture)


def _fitted(middle: float, wanted: float, whole: int) -> tuple[int, int]:
    length = min(math.ceil(wanted), whole)
    return min(max(round(middle - length / 2), 0), whole - length), length
