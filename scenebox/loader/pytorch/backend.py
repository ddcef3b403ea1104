"""Makes batches of torch tensors: resizes, stacks, pickles and pins them."""

import copy
import functools
import sys
import warnings
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np
import torch

from scenebox.geometry import Size
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.frame_batching import collate_samples
from scenebox.loader.pytorch.tracked_labels import TrackedLabels

_LEAF_TYPES = (str, float, int, bytes, bytearray, memoryview, range)


class TorchBackend(NumpyBackend):
    """Makes batches of tensors. Targets have torchvision's types if that is installed."""

    makes_tensors = True

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Resize with an antialiased bilinear filter, as Pillow does, but three times as fast."""
        channels_last = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(channels_last, size, mode="bilinear", antialias=True)
        return resized[0].permute(1, 2, 0).contiguous().numpy()

    def from_numpy(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

    def resize_image(self, image: Any, size: Size) -> Any:
        if not isinstance(image, torch.Tensor):
            return super().resize_image(image, size)
        batch = image.reshape(1, -1, *image.shape[-2:])
        if image.dtype not in (torch.uint8, torch.float32, torch.float64):
            batch = batch.float()
        resized = torch.nn.functional.interpolate(batch, size, mode="bilinear", antialias=True)
        if resized.dtype != image.dtype and not image.is_floating_point():
            resized = resized.round()
        return resized.to(image.dtype).reshape(*image.shape[:-2], *size).contiguous()

    def stack(self, values: list[Any]) -> Any:
        if all(isinstance(value, torch.Tensor) and value.shape == values[0].shape for value in values):
            return torch.stack(values)
        return super().stack(values)

    def prepare_targets(self) -> None:
        _import_vision()

    def as_target(self, name: str, array: np.ndarray, size: Size) -> torch.Tensor:
        vision = _import_vision()
        return vision.wrap(name, torch.from_numpy(array), size) if vision else torch.from_numpy(array)

    def as_augment_input(self, image: Any) -> Any:
        vision = _import_vision()
        return vision.wrap("image", image, image.shape[-2:]) if vision and isinstance(image, torch.Tensor) else image

    def as_plain(self, image: Any) -> Any:
        return image.as_subclass(torch.Tensor) if _is_tv_tensor(image) else image

    def run_augment(self, step: Callable[[Any, Any], Any], image: Any, target: Any, is_semantic: bool) -> Any:
        vision = _import_vision()
        return vision.run_step(step, image, target, is_semantic) if vision else step(image, target)

    def track_rows(self, labels: Any) -> Any:
        return TrackedLabels.wrap(labels, torch.arange(len(labels))) if type(labels) is torch.Tensor else labels

    def get_tracked_rows(self, value: Any) -> tuple[Any, np.ndarray | None]:
        if not isinstance(value, TrackedLabels):
            return value, None
        return value.as_subclass(torch.Tensor), value.rows.numpy()

    def get_geometry_role(self, name: str, value: Any) -> str | None:
        return _import_vision().get_role(value) if _is_tv_tensor(value) else super().get_geometry_role(name, value)

    def get_corners(self, boxes: Any) -> np.ndarray:
        return np.asarray(_import_vision().get_corners(boxes) if _is_tv_tensor(boxes) else boxes)

    def replace_values(self, part: Any, array: np.ndarray, size: Size | None = None) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if not _is_tv_tensor(part):
            return tensor
        canvas = {"canvas_size": size} if size and hasattr(part, "canvas_size") else {}
        return _restore_type(tensor, type(part), vars(part) | canvas)

    def init_worker(self) -> None:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting for them would hang.

    def reduce(self, value: Any) -> Any:
        """Pickle a tensor as a NumPy array, which is sent without being copied into the pickle's stream."""
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        if _is_tv_tensor(value):
            return _restore_type, (value.as_subclass(torch.Tensor), type(value), vars(value))
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_quantized or not value.is_cpu:
            return NotImplemented
        if value.dtype is torch.uint8 and value.is_contiguous():  # Each call of torch shows in a batch of small images.
            return torch.from_numpy, (value.numpy(),)
        if value.numel() <= 1:  # Such a tensor may have any strides, and then cannot be viewed as bytes.
            return _rebuild_tiny_tensor, (value.reshape(-1).tolist(), value.dtype, tuple(value.shape))
        raw = value.detach().resolve_conj().contiguous().reshape(-1).view(torch.uint8).numpy()
        return _rebuild_tensor, (raw, value.dtype, tuple(value.shape))


def collate(samples: list[tuple[Any, Any, Any]]) -> tuple[Any, ...]:
    """Make a batch of `(images, metadata, annotations)` from the samples of `pytorch_dataset()`.

    Pass this as the `collate_fn` of a plain DataLoader, whose default cannot batch metadata and annotations that have
    no schema. Numbers, and tensors or arrays of one shape, are stacked. Anything else becomes a list. The parts of
    frames become dicts by sensor.
    """
    return collate_samples(samples, TorchBackend())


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


@functools.cache
def _import_vision() -> Any:
    """Return the module that needs torchvision, or None if that is not installed or does not fit this torch."""
    try:
        import torchvision  # noqa: F401
    except (ImportError, RuntimeError):
        return None
    from scenebox.loader.pytorch import vision

    return vision


def _rebuild_tensor(raw: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(raw).view(dtype).reshape(shape)


def _rebuild_tiny_tensor(values: list[Any], dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype).reshape(shape)


def _is_tv_tensor(value: Any) -> bool:
    """Return whether the value is one of torchvision's tensors, without importing torchvision."""
    return isinstance(value, getattr(sys.modules.get("torchvision.tv_tensors"), "TVTensor", ()))


def _restore_type(tensor: torch.Tensor, tensor_type: type[torch.Tensor], attributes: dict[str, Any]) -> torch.Tensor:
    restored = tensor.as_subclass(tensor_type)
    vars(restored).update(attributes)
    return restored


def _pin_recursively(value: Any) -> Any:
    """Pin whatever has a method `pin_memory`, at any depth of mappings and sequences, as `DataLoader` does.

    torch's own function is private, and turns torchvision's boxes and masks into plain tensors.
    """
    if value is None or isinstance(value, _LEAF_TYPES):
        return value
    if hasattr(value, "pin_memory"):
        pinned = value.pin_memory()
        return _restore_type(pinned, type(value), vars(value)) if _is_tv_tensor(value) else pinned
    if isinstance(value, Mapping):
        return _refill(value, {key: _pin_recursively(inner) for key, inner in value.items()})
    if isinstance(value, Sequence):
        return _refill(value, [_pin_recursively(inner) for inner in value])
    return value


def _refill(container: Any, content: dict[Any, Any] | list[Any]) -> Any:
    """Return a container of the same type with this content, or the content itself if that type cannot be made."""
    if type(container) is type(content):
        return content
    try:
        if isinstance(container, MutableMapping | MutableSequence):
            clone = copy.copy(container)  # A copy keeps what else the container has, such as its attributes.
            for key, inner in content.items() if isinstance(content, dict) else enumerate(content):
                clone[key] = inner
            return clone
        is_named_tuple = isinstance(container, tuple) and hasattr(container, "_fields")
        return type(container)(*content) if is_named_tuple else type(container)(content)
    except TypeError:
        return content
