"""Runs `augment` on a sample, checks that its image and target still agree, and then stretches both to `image_size`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from scenebox.errors import InvalidInput
from scenebox.geometry import Size, resize_nearest, scale_annotation
from scenebox.loader.backend import NumpyBackend, get_shape
from scenebox.loader.options import OBJECT_TARGETS, StreamOptions
from scenebox.loader.targets import are_inside, measure_areas

_PER_OBJECT = ("boxes", "labels", "iscrowd", "masks", "keypoints", "visibility")
_MAX_BANDS = 4


@dataclass
class Augmenter:
    """Takes a sample from its stored size, through the user's `augment`, to `image_size`."""

    options: StreamOptions
    backend: NumpyBackend

    def augment(self, image: Any, target: Any) -> tuple[Any, Any]:
        """Return what `augment` makes of the image and its target, or of its annotations if there is no target."""
        image = self.backend.as_augment_input(image)
        # Going step by step hides a keypoint that one step crops away, even if the next pads the image out to it.
        for step in _list_steps(self.options.augment):
            image, target = self._run_step(step, image, target)
        if isinstance(image, Image.Image) and self.options.decode != "pil":
            pixels = np.atleast_3d(np.array(image))
            image = self.backend.from_pixels(pixels)
        return self.backend.as_plain(image), target

    def finish(self, image: Any, target: Any, is_crop: bool) -> tuple[Any, Any]:
        """Check what `augment` returned, and stretch it to `image_size`."""
        options = self.options
        if options.image_size or options.target_has_geometry:
            size = self._get_size(image)
            new_size = options.image_size or size
            if options.target == "semantic":
                target = self._finish_classes(target, size, new_size)
            elif options.target in OBJECT_TARGETS:
                target = self._finish_objects(target, size, new_size)
            elif options.target is None and not is_crop:
                target = [scale_annotation(each, new_size[1] / size[1], new_size[0] / size[0]) for each in target]
            image = self._resize_image(image, new_size) if new_size != size else image
        if options.decode == "auto" and options.transforms_images:
            image = self._to_pillow(image)
        return image, target

    def _run_step(self, step: Callable[[Any, Any], Any], image: Any, target: Any) -> tuple[Any, Any]:
        count = None
        if self.options.target in OBJECT_TARGETS and isinstance(target, Mapping) and "labels" in target:
            count = len(target["labels"])
            target = {**target, "labels": self.backend.track_rows(target["labels"])}
        result = self.backend.run_augment(step, image, target, self.options.target == "semantic")
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InvalidInput(f"augment must return (image, target), and it returned {_describe(result)}.")
        image, target = result
        if count is not None and isinstance(target, dict) and "labels" in target:
            self._drop_objects(target, count)
            self._hide_keypoints(target, getattr(target.get("keypoints"), "canvas_size", None))
        return image, target

    def _drop_objects(self, target: dict[str, Any], count_before: int) -> None:
        """Drop the objects that `labels` has lost from the other arrays too, which `SanitizeBoundingBoxes` does not."""
        target["labels"], rows = self.backend.get_tracked_rows(target["labels"])
        if rows is not None and len(rows) != count_before:
            for name in (*_PER_OBJECT, "area"):
                if name in target and len(target[name]) == count_before:
                    target[name] = self.backend.replace_values(target[name], np.asarray(target[name])[rows])

    def _hide_keypoints(self, target: dict[str, Any], size: Size | None) -> None:
        if size and "keypoints" in target and "visibility" in target:
            points, visibility = np.asarray(target["keypoints"]), np.asarray(target["visibility"])
            if points.shape[:-1] == visibility.shape:
                target["visibility"] = self.backend.from_numpy(visibility * are_inside(points[..., :2], size))

    def _finish_classes(self, target: Any, size: Size, new_size: Size) -> Any:
        if get_shape(target) != size:
            raise InvalidInput(f"augment returned an image of the size {size}, and {_describe(target)} as its classes.")
        classes = resize_nearest(np.asarray(target), new_size, row_axis=0)
        return self.backend.as_target("masks", np.ascontiguousarray(classes, np.int64), new_size)

    def _finish_objects(self, target: Any, size: Size, new_size: Size) -> Any:
        if not isinstance(target, Mapping):
            raise InvalidInput(f"augment must return the target as a dict, and it returned {_describe(target)}.")
        target = {name: self.backend.get_tracked_rows(value)[0] for name, value in target.items()}
        counts = {name: len(target[name]) for name in _PER_OBJECT if name in target}
        if len(set(counts.values())) > 1:
            raise InvalidInput(f"augment must drop an object from all of the target, and it left these rows: {counts}.")
        self._hide_keypoints(target, size)
        for name, value in target.items():
            if role := self.backend.get_geometry_role(name, value):
                target[name] = self._fit_geometry(name, role, value, size, new_size)
        if "area" in target and "boxes" in target:
            masks = np.asarray(target["masks"]) if "masks" in target else None
            target["area"] = self.backend.from_numpy(measure_areas(self.backend.get_corners(target["boxes"]), masks))
        return target

    def _fit_geometry(self, name: str, role: str, value: Any, size: Size, new_size: Size) -> Any:
        array = np.asarray(value)
        own_size = array.shape[-2:] if role == "masks" else tuple(getattr(value, "canvas_size", size))
        if not array.size:  # torchvision does not always keep the size of an empty array up to date.
            array = np.zeros((0, *new_size), array.dtype) if role == "masks" else array
        elif own_size != size:
            raise InvalidInput(f"augment returned an image of the size {size}, and {name} for the size {own_size}.")
        elif new_size == size:
            return value
        elif role == "masks":
            array = resize_nearest(array, new_size, row_axis=array.ndim - 2)
        elif role == "boxes" and array.shape[-1] % 2:
            raise InvalidInput("image_size cannot stretch boxes that have an angle. Resize them in augment.")
        else:
            pair = [new_size[1] / size[1], new_size[0] / size[0]]
            columns = array.shape[-1]
            array = (array * (pair * (columns // 2) + [1] * (columns % 2))).astype(np.float32)
        return self.backend.replace_values(value, array, new_size)

    def _get_size(self, image: Any) -> Size:
        if isinstance(image, Image.Image):
            return image.height, image.width
        shape = get_shape(image)
        if len(shape) == 2:
            return shape
        if len(shape) == 3:
            bands, height, width = (shape[2], *shape[:2]) if self.backend.channels_last else shape
            other_end = height if self.backend.channels_last else width
            if bands <= _MAX_BANDS or other_end > _MAX_BANDS:
                return height, width
        layout = "[H, W, C]" if self.backend.channels_last else "[C, H, W]"
        raise InvalidInput(f"augment must return a Pillow image or one of the shape {layout}, not {_describe(image)}.")

    def _resize_image(self, image: Any, size: Size) -> Any:
        if isinstance(image, Image.Image):
            return image.resize(size[::-1], Image.Resampling.BILINEAR)
        if self.options.decode != "raw":
            return self.backend.resize_image(image, size)
        row_axis = 0 if self.backend.channels_last else image.ndim - 2
        return self.backend.from_numpy(resize_nearest(np.asarray(image), size, row_axis))

    def _to_pillow(self, image: Any) -> Any:
        """Return 8-bit RGB as the Pillow image that `asset_transform` expects, and anything else as it is."""
        if not str(getattr(image, "dtype", "")).endswith("uint8") or image.ndim != 3:
            return image
        pixels = np.asarray(image) if self.backend.channels_last else np.asarray(image).transpose(1, 2, 0)
        return Image.fromarray(pixels) if pixels.shape[2] == 3 else image


def _list_steps(augment: Any) -> list[Any]:
    """Return the steps of torchvision's `v2.Compose`, or else the function alone."""
    is_compose = type(augment).__name__ == "Compose" and type(augment).__module__.startswith(
        "torchvision.transforms.v2"
    )
    return [step for inner in augment.transforms for step in _list_steps(inner)] if is_compose else [augment]


def _describe(value: Any) -> str:
    shape = get_shape(value)
    return f"an array of the shape {shape}" if shape else f"a value of the type {type(value).__name__}"
