"""What differs between NumPy and torch batches. `pytorch.tensors` overrides it."""

import numbers
from typing import Any

import numpy as np

from scenebox.loader.decoding import resize_with_pillow


class Arrays:
    def __init__(self, channels_last: bool = False) -> None:
        self.channels_last = channels_last

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return resize_with_pillow(pixels, size)

    def wrap(self, array: np.ndarray) -> Any:
        return array

    def stack(self, values: list[Any]) -> Any:
        """Numbers and equal-shaped arrays become one array. Anything else stays a list."""
        if all(isinstance(value, numbers.Real | np.bool_) for value in values):
            stacked = np.array(values)
        elif all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
            stacked = np.stack(values)
        else:
            return values
        return self.wrap(stacked) if stacked.dtype.kind in "biuf" else values

    def start_worker_process(self) -> None:
        """Prepares a process that will only make batches."""

    def reduce(self, value: Any) -> Any:
        """A faster way than pickle's own to send this value between processes, if there is one."""
        return NotImplemented
