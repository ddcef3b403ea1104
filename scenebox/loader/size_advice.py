"""Works out whether smaller copies would serve a loader, from the sizes of the images that it reads and delivers."""

import math
from collections.abc import Mapping
from typing import Any

from PIL import Image

from scenebox.geometry import Size
from scenebox.loader.backend import get_shape

_LARGE_IMAGE_PIXELS = 100_000
_WORTHWHILE_SAVING = 2
# This leaves room for a crop, and gives the usual 256 for 224.
_MARGIN = 8 / 7
_SIDE_STEP = 32
_MAX_BANDS = 4
_MAX_DEPTH = 4


class ShortSideAdvisor:
    """Suggests a `short_side` whose copies are large enough for every image that it has been shown."""

    def __init__(self) -> None:
        self._originals: list[Size] = []
        self._needed_side = 0.0

    def add(self, original: Size, delivered: Size) -> None:
        scale = min(1, max(delivered[0] / original[0], delivered[1] / original[1]))
        self._originals.append(original)
        self._needed_side = max(self._needed_side, scale * min(original))

    @property
    def suggestion(self) -> int | None:
        """Return the side, unless the images are small or copies would save less than half of their pixels."""
        side = _SIDE_STEP * math.ceil(round(self._needed_side * _MARGIN) / _SIDE_STEP)
        pixels = sum(height * width for height, width in self._originals)
        pixels_of_copies = sum(math.prod(size) * min(1, side / min(size)) ** 2 for size in self._originals)
        are_large = pixels > _LARGE_IMAGE_PIXELS * len(self._originals)
        return side if are_large and pixels >= _WORTHWHILE_SAVING * pixels_of_copies else None


def find_image_size(batch: Any, depth: int = 0) -> Size | None:
    """Return the size of the image that a batch begins with, however it was collated, or None if it has none."""
    if isinstance(batch, Image.Image):
        return batch.height, batch.width
    if isinstance(batch, Mapping | list | tuple):
        parts = list(batch.values()) if isinstance(batch, Mapping) else batch[:1]
        sizes = (find_image_size(part, depth + 1) for part in parts) if depth < _MAX_DEPTH else ()
        return next(filter(None, sizes), None)
    shape = get_shape(batch)
    if len(shape) < 3:
        return None
    if shape[-1] <= _MAX_BANDS:
        return (shape[-3], shape[-2]) if min(shape[-3:-1]) > _MAX_BANDS else None
    return (shape[-2], shape[-1]) if shape[-3] <= _MAX_BANDS else None
