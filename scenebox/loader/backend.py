"""Defines the array operations in which NumPy and torch batches differ. `pytorch.backend` has those for torch."""

import numbers
from typing import Any

import numpy as np
from PIL import Image


class NumpyBackend:
    """Makes batches of NumPy arrays."""

    def __init__(self, channels_last: bool = False) -> None:
        self.channels_last = channels_last

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Stretch `[height, width, 4]` RGBX pixels to `(height, width)` with an antialiased bilinear filter."""
        image = Image.frombuffer("RGBX", (pixels.shape[1], pixels.shape[0]), pixels, "raw", "RGBX", 0, 1)
        return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))

    def from_numpy(self, array: np.ndarray) -> Any:
        """Return the array as this backend's type, without copying it."""
        return array

    def stack(self, values: list[Any]) -> Any:
        """Stack numbers, or arrays of one shape, into one array. Return any other list as it is."""
        if all(isinstance(value, numbers.Real | np.bool_) for value in values):
            stacked = np.array(values)
        elif all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
            stacked = np.stack(values)
        else:
            return values
        return self.from_numpy(stacked) if stacked.dtype.kind in "biuf" else values

    def init_worker(self) -> None:
        """Prepare a new worker process, before it builds its first batch."""

    def reduce(self, value: Any) -> Any:
        """Act as pickle's `reducer_override` for batches that leave a worker. NumPy needs no special handling."""
        return NotImplemented
