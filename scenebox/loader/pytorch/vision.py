"""Gives targets the types by which torchvision's v2 transforms know them. This module needs torchvision."""

from collections.abc import Callable
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from scenebox.errors import InvalidInput
from scenebox.geometry import Size
from scenebox.targets import UNLABELLED

_ROLES = {"BoundingBoxes": "boxes", "Mask": "masks", "KeyPoints": "keypoints"}


class SemanticMask(tv_tensors.Mask):
    """A mask of classes, in which whatever a transform pads or turns into view is unlabelled, and not of class 0."""


def wrap(name: str, tensor: torch.Tensor, size: Size) -> torch.Tensor:
    """Return an image, or the part of a target that has this name, as its type in torchvision."""
    if name == "image":
        return tv_tensors.Image(tensor)
    if name == "boxes":
        return tv_tensors.BoundingBoxes(tensor, format="XYXY", canvas_size=size)
    if name == "masks":
        return tv_tensors.Mask(tensor)
    if name == "keypoints":
        if not hasattr(tv_tensors, "KeyPoints"):
            raise InvalidInput("torchvision moves keypoints only from version 0.23 on. Install a later one.")
        return tv_tensors.KeyPoints(tensor, canvas_size=size)
    return tensor


def get_role(value: Any) -> str | None:
    """Return "boxes", "masks" or "keypoints" if that is what the value's type says it holds."""
    return next((role for name, role in _ROLES.items() if isinstance(value, getattr(tv_tensors, name, ()))), None)


def get_corners(boxes: Any) -> torch.Tensor:
    return functional.convert_bounding_box_format(boxes, new_format=tv_tensors.BoundingBoxFormat.XYXY)


def augment_classes(step: Callable[[Any, Any], Any], image: Any, classes: Any) -> Any:
    """Run one step of `augment` on an image and its mask of classes."""
    if isinstance(classes, tv_tensors.Mask):
        # ToDtype looks its inputs up by their exact type.
        classes = classes.as_subclass(tv_tensors.Mask if isinstance(step, v2.ToDtype) else SemanticMask)
    return step(image, classes)


def _fill_with_unlabelled(operation: Callable[..., torch.Tensor]) -> None:
    """Run the operation on a mask whose values are reversed, so that the zeros it fills in come back as unlabelled."""

    @functional.register_kernel(operation, SemanticMask)
    def kernel(mask: SemanticMask, *args: Any, **options: Any) -> SemanticMask:
        if "fill" in options:
            options["fill"] = 0
        moved = operation(tv_tensors.Mask(UNLABELLED - mask), *args, **options)
        return (UNLABELLED - moved).as_subclass(SemanticMask)


for _name in ("affine", "center_crop", "crop", "elastic", "pad", "perspective", "resized_crop", "rotate"):
    _fill_with_unlabelled(getattr(functional, _name))
