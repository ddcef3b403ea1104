"""Batches as torch tensors."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from scenebox.loader.backend import Arrays


class TorchBackend(Arrays):
    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Antialiased like Pillow's bilinear filter, and three times as fast."""
        channels_last = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(channels_last, size, mode="bilinear", antialias=True)
        return resized[0].permute(1, 2, 0).contiguous().numpy()

    def wrap(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

    def stack(self, values: list[Any]) -> Any:
        if all(isinstance(value, torch.Tensor) and value.shape == values[0].shape for value in values):
            return torch.stack(values)
        return super().stack(values)

    def start_worker_process(self) -> None:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting for them would hang.

    def reduce(self, value: Any) -> Any:
        """As a NumPy array, which pickle sends without copying it into its stream."""
        is_plain = type(value) is torch.Tensor and value.layout == torch.strided and not value.is_quantized
        if not is_plain or not value.is_cpu or value.numel() <= 1:
            return NotImplemented
        raw = value.detach().resolve_conj().contiguous().reshape(-1).view(torch.uint8).numpy()
        return _tensor_from, (raw, value.dtype, tuple(value.shape))


def _tensor_from(raw: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(raw).view(dtype).reshape(shape)


def collate(samples: list[tuple[Any, Any, Any]]) -> tuple[Any, ...]:
    """A `collate_fn` for a plain DataLoader, whose own cannot batch schemaless metadata and annotations."""
    return tuple(TorchBackend().stack(list(column)) for column in zip(*samples, strict=True))


def pinning_step() -> Callable[[Any], Any] | None:
    if not torch.cuda.is_available():
        warnings.warn("pin_memory is set, but there is no CUDA device, so nothing is pinned.", stacklevel=3)
        return None
    device = torch.cuda.current_device()

    def pin(batch: Any) -> Any:
        with torch.cuda.device(device):  # A new thread would otherwise open a context on the first GPU.
            return _pinned(batch)

    return pin


def _pinned(value: Any) -> Any:
    if hasattr(value, "pin_memory"):
        return value.pin_memory()
    if type(value) is dict:
        return {key: _pinned(inner) for key, inner in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_pinned, value))
    return type(value)(map(_pinned, value)) if type(value) in (list, tuple) else value
