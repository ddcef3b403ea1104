"""Finds out which objects a transform has kept, from how it indexes their labels."""

from typing import Any

import torch


class TrackedLabels(torch.Tensor):
    """Labels that remember the row that each came from, through indexing and through arithmetic such as `+ 1`.

    torchvision's `SanitizeBoundingBoxes` drops objects only from the boxes, labels and masks, and does not say which.
    """

    rows: torch.Tensor

    @classmethod
    def wrap(cls, labels: torch.Tensor, rows: torch.Tensor) -> "TrackedLabels":
        tracked = labels.as_subclass(cls)
        tracked.rows = rows
        return tracked

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            source = next((arg for arg in args if isinstance(arg, cls)), None)
            if source is None or type(result) is not torch.Tensor or (result.ndim, result.dtype) != (1, torch.int64):
                return result
            if func is torch.Tensor.__getitem__ and source is args[0]:
                return cls.wrap(result, source.rows[args[1]])
            return cls.wrap(result, source.rows) if result.shape == source.shape else result

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()
