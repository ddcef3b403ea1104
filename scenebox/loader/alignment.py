"""Notices transforms that move an image's pixels and leave its shapes where they were.

torchvision's transforms pass a list of annotations through untouched, and `asset_transform` never sees one. Neither
does harm if only labels reach the training loop, so the verdict waits for the finished batch.
"""

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from PIL import Image

from scenebox.errors import InvalidInput
from scenebox.loader.backend import get_shape
from scenebox.loader.options import StreamOptions
from scenebox.loader.seeding import find_reachable

_RESIZES = {"Resize", "RandomResize", "RandomShortestSize", "ScaleJitter"}
_MOVES = {
    *("RandomHorizontalFlip", "RandomVerticalFlip", "RandomRotation", "RandomAffine", "RandomPerspective"),
    *("CenterCrop", "RandomCrop", "RandomResizedCrop", "RandomIoUCrop", "FiveCrop", "TenCrop"),
    *("Pad", "RandomZoomOut", "ElasticTransform", "AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"),
}
_REMEDY = (
    'To move both, give it as augment= together with a target=, such as target="detection". '
    'If you need only labels, use target="class" or target="multilabel".'
)


class Misalignment(NamedTuple):
    """Says what has left a sample's shapes behind."""

    message: str
    is_certain: bool


class AlignmentCheck:
    """Knows which of a loader's functions hold geometric transforms of torchvision, and watches what they return."""

    def __init__(self, options: StreamOptions, makes_tensors: bool, has_clips: bool) -> None:
        self._get_sizes = _get_clip_sizes if has_clips else _get_sizes
        self._target_has_geometry = options.target_has_geometry
        self._moves: dict[str, list[str]] = {}
        self._is_certain: dict[str, bool] = {}
        for option in ("augment", "transform", "asset_transform"):
            function = getattr(options, option)
            reachable = find_reachable([function], _is_geometric)
            self._moves[option] = _name_steps(reachable, _MOVES)
            # A function of the user's may run such a step on some samples only, and move their shapes by itself.
            certain_steps = reachable if option == "augment" else _list_own_steps(function)
            self._is_certain[option] = option != "asset_transform" and bool(
                _name_steps(certain_steps, _MOVES | _RESIZES)
            )
        if options.target_has_geometry and (moves := self._moves["asset_transform"]):
            raise InvalidInput(
                f"asset_transform has {moves[0]}, which would move the pixels and not the target. Give it as augment=."
            )
        if not makes_tensors and (_is_torchvision(options.augment) or self._is_certain["augment"]):
            raise InvalidInput("torchvision passes over NumPy arrays, so this augment needs pytorch_dataloader().")

    def watch(self, option: str, image: Any, annotations: Any) -> Callable[[Any, Any], Misalignment | None]:
        """Return a function that judges the image and annotations that the option's function makes of these."""
        sizes = self._get_sizes(image)
        # torchvision copies lists and dicts, but hands the very same numbers on.
        numbers_before = _list_box_numbers(annotations)

        def judge(new_image: Any, new_annotations: Any) -> Misalignment | None:
            new_sizes = self._get_sizes(new_image)
            is_resized = bool(sizes and new_sizes) and not sizes & new_sizes
            if option == "asset_transform":
                if is_resized and self._target_has_geometry:
                    raise InvalidInput(
                        "asset_transform resizes the image and not its target. Use image_size or augment."
                    )
                is_resized = False  # The shapes still say truly where things lie, in the pixels of the stored image.
            if not self._moves[option] and not is_resized:
                return None
            ids_after = set(map(id, _list_box_numbers(new_annotations)))
            if not ids_after or not ids_after.issubset(map(id, numbers_before)):
                return None
            action = f"has {self._moves[option][0]}" if self._moves[option] else "changes the image's size"
            message = f"{option} {action}, which moves the pixels, but the annotations' shapes stay where they were."
            return Misalignment(f"{message} {_REMEDY}", self._is_certain[option])

        return judge


def holds_only_labels(value: Any) -> bool:
    """Return whether this part of a sample is a name, a number or a flat series of those."""
    if isinstance(value, list | tuple | set):
        return all(isinstance(item, str | numbers.Number) for item in value)
    if isinstance(value, Mapping):
        return False
    return value is None or isinstance(value, str | numbers.Number) or getattr(value, "ndim", 2) <= 1


def _get_sizes(image: Any) -> set[tuple[int, ...]]:
    """Return the heights and widths that an image may have, as an array's channels may come first or last."""
    if isinstance(image, Image.Image):
        return {(image.height, image.width)}
    shape = get_shape(image)
    return {shape[:2], shape[-2:]} if len(shape) in (2, 3) else set()


def _get_clip_sizes(clip: Any) -> set[tuple[int, ...]]:
    has_frames = isinstance(clip, list) or len(get_shape(clip)) == 4
    return _get_sizes(clip[0]) if has_frames and len(clip) else set()


def _list_box_numbers(annotations: Any) -> list[Any]:
    """Return the numbers of each annotation's box, which every shape in an image has."""
    if not isinstance(annotations, list):
        return []
    boxes = [annotation.get("bbox") for annotation in annotations if isinstance(annotation, dict)]
    return [number for box in boxes if isinstance(box, list) for number in box]


def holds_boxes(value: Any) -> bool:
    """Return whether there is an annotation with a shape, or a detection target, at any depth of the value."""
    if isinstance(value, Mapping):
        return "bbox" in value or "boxes" in value or any(map(holds_boxes, value.values()))
    return isinstance(value, list | tuple) and any(map(holds_boxes, value))


def find_moves(function: Any) -> list[str]:
    """Return the names of torchvision's flips, crops and other moves that a function refers to. Resizing is none."""
    return _name_steps(find_reachable([function], _is_geometric), _MOVES)


def is_all_torchvision(function: Any) -> bool:
    """Return whether a function is made of torchvision's own steps alone, so that what it does is known."""
    # A preset, such as `weights.transforms()`, resizes and crops without any steps that could be seen.
    kind = type(function)
    is_known = _is_torchvision(function) and kind.__name__ != "Lambda" and not kind.__module__.endswith("._presets")
    return is_known and all(map(is_all_torchvision, getattr(function, "transforms", ())))


def _is_torchvision(value: Any) -> bool:
    return type(value).__module__.startswith("torchvision.transforms")


def _is_geometric(value: Any) -> bool:
    return bool(_name_steps([value], _MOVES | _RESIZES))


def _name_steps(steps: Iterable[Any], names: set[str]) -> list[str]:
    """Return the names of the steps that are of these classes of torchvision and can ever run."""
    return [
        base.__name__
        for step in steps
        for base in type(step).__mro__
        if base.__name__ in names and base.__module__.startswith("torchvision.") and getattr(step, "p", 1) != 0
    ]


def _list_own_steps(transform: Any) -> list[Any]:
    """Return what torchvision's containers hold, without looking into the user's own classes and functions."""
    if not _is_torchvision(transform):
        return []
    return [transform, *(step for inner in getattr(transform, "transforms", ()) for step in _list_own_steps(inner))]
