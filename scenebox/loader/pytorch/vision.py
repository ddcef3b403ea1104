"""Gives targets the types by which torchvision's v2 transforms know them. This module needs torchvision."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from scenebox.errors import InvalidInput
from scenebox.geometry import Size
from scenebox.targets import UNLABELLED

_ROLES = {"BoundingBoxes": "boxes", "Mask": "masks", "KeyPoints": "keypoints"}
_ROUNDING_PIXELS = 2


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
        if not _moves_keypoints():
            raise InvalidInput("torchvision moves keypoints rightly only from version 0.24 on. Install a later one.")
        return tv_tensors.KeyPoints(tensor, canvas_size=size)
    return tensor


@functools.cache
def _moves_keypoints() -> bool:
    """Return whether keypoints can leave an image. Version 0.23 puts them on its edge, where they stay visible."""
    if not hasattr(tv_tensors, "KeyPoints"):
        return False
    corner = tv_tensors.KeyPoints([[0.0, 0.0]], canvas_size=(4, 4))
    return functional.crop(corner, top=2, left=2, height=2, width=2).tolist() == [[-2, -2]]


def get_role(value: Any) -> str | None:
    """Return "boxes", "masks" or "keypoints" if that is what the value's type says it holds."""
    return next((role for name, role in _ROLES.items() if isinstance(value, getattr(tv_tensors, name, ()))), None)


def get_corners(boxes: Any) -> torch.Tensor:
    return functional.convert_bounding_box_format(boxes, new_format=tv_tensors.BoundingBoxFormat.XYXY)


def run_step(step: Callable[[Any, Any], Any], image: Any, target: Any, is_semantic: bool) -> Any:
    """Run one step of `augment`, and make up for what torchvision lacks or gets wrong."""
    if is_semantic and isinstance(target, tv_tensors.Mask):
        # ToDtype looks its inputs up by their exact type.
        target = target.as_subclass(tv_tensors.Mask if isinstance(step, v2.ToDtype) else SemanticMask)
    # torch cannot flip or interpolate unsigned 16-bit numbers.
    is_widened = getattr(image, "dtype", None) == torch.uint16 and type(step).__module__ == v2.Resize.__module__
    result = step(image.to(torch.int32) if is_widened else image, target)
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[0], torch.Tensor | Image.Image):
        return result
    image, target = result
    if is_widened:
        image = tv_tensors.Image(image.clamp(0, 2**16 - 1), dtype=torch.uint16)
    if isinstance(target, dict):
        _match_canvases(target.values(), image)
    return image, target


def _match_canvases(parts: Iterable[Any], image: torch.Tensor | Image.Image) -> None:
    """Mend what a rotation with `expand=True` leaves: it rounds each part's size anew, and skips empty keypoints."""
    size = (image.height, image.width) if isinstance(image, Image.Image) else tuple(image.shape[-2:])
    for part in parts:
        if canvas_size := getattr(part, "canvas_size", None):
            is_near = all(abs(own - true) <= _ROUNDING_PIXELS for own, true in zip(canvas_size, size, strict=False))
            if is_near or not part.numel():
                part.canvas_size = size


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
