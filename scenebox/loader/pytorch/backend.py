"""Makes batches of torch tensors: resizes, stacks, pickles and pins them."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from scenebox.loader.backend import NumpyBackend


class TorchBackend(NumpyBackend):
    """Makes batches of tensors."""

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Resize with an antialiased bilinear filter, as Pillow does, but three times as fast."""
        channels_last = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(channels_last, size, mode="bilinear", antialias=True)
        return resized[0].permute(1, 2, 0).contiguous().numpy()

    def from_numpy(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

    def stack(self, values: list[Any]) -> Any:
        if all(isinstance(value, torch.Tensor) and value.shape == values[0].shape for value in values):
            return torch.stack(values)
        return super().stack(values)

    def init_worker(self) -> None:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting for them would hang.

    def reduce(self, value: Any) -> Any:
        """Pickle a plain tensor as a NumPy array, which is sent without being copied into the pickle's stream."""
        is_plain = type(value) is torch.Tensor and value.layout == torch.strided and not value.is_quantized
        if not is_plain or not value.is_cpu or value.numel() <= 1:
            return NotImplemented
        raw = value.detach().resolve_conj().contiguous().reshape(-1).view(torch.uint8).numpy()
        return _rebuild_tensor, (raw, value.dtype, tuple(value.shape))


def collate(samples: list[tuple[Any, Any, Any]]) -> tuple[Any, ...]:
    """Make a batch of `(images, metadata, annotations)` from the samples of `pytorch_dataset()`.

    Pass this as the `collate_fn` of a plain DataLoader, whose default cannot batch metadata and annotations that have
    no schema. Numbers, and tensors or arrays of one shape, are stacked. Anything else becomes a list.
    """
    return tuple(TorchBackend().stack(list(column)) for column in zip(*samples, strict=True))


def create_pin_memory_fn() -> Callable[[Any], Any] | None:
    """Return a function that pins a batch for the current CUDA device. Without a device, warn and return None."""
    if not torch.cuda.is_available():
        warnings.warn("pin_memory is set, but there is no CUDA device, so nothing is pinned.", stacklevel=3)
        return None
    device = torch.cuda.current_device()

    def pin(batch: Any) -> Any:
        with torch.cuda.device(device):  # A new thread would otherwise open a context on the first GPU.
            return _pin_recursively(batch)

    return pin


def _rebuild_tensor(raw: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(raw).view(dtype).reshape(shape)


def _pin_recursively(value: Any) -> Any:
    """Pin the tensors in a value, at any depth of dicts, lists and tuples."""
    if hasattr(value, "pin_memory"):
        return value.pin_memory()
    if type(value) is dict:
        return {key: _pin_recursively(inner) for key, inner in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_pin_recursively, value))
    return type(value)(map(_pin_recursively, value)) if type(value) in (list, tuple) else value
