"""Cuts the part of an asset around one annotation out as a small picture."""

import math
from dataclasses import dataclass
from typing import IO, Any

from curation.formats import images, point_clouds, videos
from scenebox.geometry import Annotation
from scenebox.videos import get_frame_number

_MARGIN = 1.3
_MIN_PIXELS = 24
_ASPECT_RATIO = 4 / 3


@dataclass(frozen=True)
class Crop:
    """Names a region, in pixels of the upright image or, for a point cloud, in its own units with y upwards."""

    left: float
    top: float
    width: float
    height: float
    frame: int = 0

    def __str__(self) -> str:
        return f"{self.left}_{self.top}_{self.width}_{self.height}_{self.frame}"


def crop_around(annotation: Annotation, facts: dict[str, Any]) -> Crop | None:
    """Return the region that shows an annotation, or None if it has no shape that this asset can show."""
    if "points" in facts and "cuboid" in annotation:
        (x, y, _), (length, width, _) = annotation["cuboid"]["center"], annotation["cuboid"]["size"]
        span = math.hypot(length, width) * _MARGIN or 1
        return Crop(x - span / 2, y + span / 2, span, span)
    if "width" not in facts or "bbox" not in annotation:
        return None
    x, y, width, height = annotation["bbox"]
    crop_height = max(width / _ASPECT_RATIO, height, _MIN_PIXELS) * _MARGIN
    left, width = _fit_span(x + width / 2, crop_height * _ASPECT_RATIO, facts["width"])
    top, height = _fit_span(y + height / 2, crop_height, facts["height"])
    frame = get_frame_number(annotation) if "frames" in facts else None
    return Crop(left, top, width, height, frame or 0)


def make_crop(facts: dict[str, Any], file: IO[bytes], crop: Crop) -> bytes:
    """Return a JPEG thumbnail of a region of the asset."""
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


def _fit_span(center: float, wanted_length: float, image_length: int) -> tuple[int, int]:
    """Return the start and length of a span around `center`, moved and shortened to lie inside the image."""
    length = min(math.ceil(wanted_length), image_length)
    return min(max(round(center - length / 2), 0), image_length - length), length
