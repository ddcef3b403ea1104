"""Decodes images straight into the array that the caller will get."""

from typing import Any

import numpy as np

from scenebox.loader.arrays import Arrays
from scenebox.loader.pixels import decode_rgbx, split_planes

_STAGING_BYTES = 2**20


class ImageBatch:
    """Images are staged a few at a time, while they fit the processor's cache: each copy costs a turn at the GIL."""

    def __init__(self, count: int, height: int, width: int, arrays: Arrays) -> None:
        self.array = np.empty(
            (count, height, width, 3) if arrays.channels_last else (count, 3, height, width), np.uint8
        )
        self._size, self._arrays = (height, width), arrays
        group = min(count, max(1, _STAGING_BYTES // (4 * height * width)))
        self._staging = np.empty((group, height, width, 4), np.uint8)
        self._staged = self._stored = 0

    def add(self, media: memoryview, facts: dict[str, Any]) -> None:
        """An image of another size is stretched to fit."""
        indexed_size, slot = (facts["height"], facts["width"]), self._staging[self._staged]
        rgbx = decode_rgbx(media, facts, slot if indexed_size == self._size else None)
        if rgbx.shape[:2] != indexed_size:
            raise ValueError(f"it decodes to {rgbx.shape[1]}x{rgbx.shape[0]}, not to the size that was indexed")
        if indexed_size != self._size:
            self._store(self._arrays.resize(rgbx, self._size)[None])
        elif rgbx.flags.owndata:
            self._store(rgbx[None])
        else:
            self._staged += 1
            if self._staged == len(self._staging) or self._stored + self._staged == len(self.array):
                self._store_staged()

    def _store_staged(self) -> None:
        staged, self._staged = self._staging[: self._staged], 0
        self._store(staged)

    def _store(self, images: np.ndarray) -> None:
        if self._staged:
            self._store_staged()
        target = self.array[self._stored : self._stored + len(images)]
        self._stored += len(images)
        if self._arrays.channels_last:
            target[...] = images[..., :3]
        else:
            split_planes(images, target)
