"""Defines the array operations in which NumPy and torch batches differ. `pytorch.backend` has those for torch."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from scenebox.geometry import Size


class NumpyBackend:
    """Makes batches of NumPy arrays."""

    makes_tensors = False

    def __init__(self, channels_last: bool = False) -> None:
        self.channels_last = channels_last

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Stretch `[height, width, 4]` RGBX pixels to `(height, width)` with an antialiased bilinear filter."""
        image = Image.frombuffer("RGBX", (pixels.shape[1], pixels.shape[0]), pixels, "raw", "RGBX", 0, 1)
        return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))

    def from_numpy(self, array: np.ndarray) -> Any:
        """Return the array as this backend's type, without copying it."""
        return array

    def from_pixels(self, pixels: np.ndarray) -> Any:
        """Return `[height, width, bands]` pixels as an image of this backend, which the user may write to."""
        ordered = pixels if self.channels_last else pixels.transpose(2, 0, 1)
        return self.from_numpy(np.require(ordered, requirements=["C", "W"]))

    def resize_image(self, image: Any, size: Size) -> Any:
        """Stretch an image of any type of number and any number of bands, with an antialiased bilinear filter."""
        pixels = np.asarray(image)
        band_axis = 2 if self.channels_last else 0
        bands = np.moveaxis(pixels, band_axis, 0) if pixels.ndim == 3 else [pixels]
        pictures = [Image.fromarray(band.astype(np.float32)) for band in bands]
        planes = [np.array(picture.resize(size[::-1], Image.Resampling.BILINEAR)) for picture in pictures]
        resized = np.stack(planes, band_axis) if pixels.ndim == 3 else planes[0]
        return self.from_numpy((resized if pixels.dtype.kind == "f" else resized.round()).astype(pixels.dtype))

    def stack_alike(self, values: list[Any]) -> Any:
        """Stack arrays only if they have one type of number too. 8-bit images would be dark among 16-bit ones."""
        return self.stack(values) if len({getattr(value, "dtype", None) for value in values}) == 1 else values

    def stack(self, values: list[Any]) -> Any:
        """Stack numbers, or arrays of one shape, into one array. Return any other list as it is."""
        if all(isinstance(value, numbers.Real | np.bool_) for value in values):
            stacked = np.array(values)
        elif all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
            stacked = np.stack(values)
        else:
            return values
        return self.from_numpy(stacked) if stacked.dtype.kind in "biuf" else values

    def prepare_targets(self) -> None:
        """Import what targets need, once, before there are threads or forked workers."""

    def as_target(self, name: str, array: np.ndarray, size: Size) -> Any:
        """Return the array as the part of a target that has this name, for an image of this size."""
        return array

    def as_augment_input(self, image: Any) -> Any:
        """Return the image in the type by which an augmentation tells it from the target's arrays."""
        return image

    def as_plain(self, image: Any) -> Any:
        """Undo `as_augment_input`."""
        return image

    def run_augment(self, step: Callable[[Any, Any], Any], image: Any, target: Any, is_semantic: bool) -> Any:
        return step(image, target)

    def track_rows(self, labels: Any) -> Any:
        """Return labels from which `get_tracked_rows` can tell later which objects were kept, if that is possible."""
        return labels

    def get_tracked_rows(self, value: Any) -> tuple[Any, np.ndarray | None]:
        """Return the value without its tracking, and the rows that it has kept if those are known."""
        return value, None

    def get_geometry_role(self, name: str, value: Any) -> str | None:
        """Return "boxes", "masks" or "keypoints" if that is what this part of a target holds."""
        return name if name in ("boxes", "masks", "keypoints") else None

    def get_corners(self, boxes: Any) -> np.ndarray:
        """Return the boxes as rows of left, top, right and bottom."""
        return np.asarray(boxes)

    def replace_values(self, part: Any, array: np.ndarray, size: Size | None = None) -> Any:
        """Return the array in the type of this part of a target, and for an image of a new size if there is one."""
        return array

    def init_worker(self) -> None:
        """Prepare a new worker process, before it builds its first batch."""

    def reduce(self, value: Any) -> Any:
        """Act as pickle's `reducer_override` for batches that leave a worker. NumPy needs no special handling."""
        return NotImplemented


def get_shape(value: Any) -> tuple[int, ...]:
    """Return the shape of an array or a tensor, and an empty tuple for anything else that the user's code returns."""
    try:
        shape = tuple(value.shape)
    except Exception:  # A nested tensor raises a RuntimeError, and a dict with attributes a KeyError.
        return ()
    return shape if all(type(length) is int for length in shape) else ()
