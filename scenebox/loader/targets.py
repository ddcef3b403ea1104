"""Turns a sample's annotations into the target that `target=` names, and puts the targets of a batch together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, Box, Size, draw_mask, draw_polygons
from scenebox.loader.backend import NumpyBackend
from scenebox.shards.documents import AssetInfo
from scenebox.targets import UNLABELLED, class_index, is_crowd

_NEEDED_KEYS = {
    "detection": ("bbox",),
    "instances": ("mask", "polygons"),
    "keypoints": ("keypoints",),
    "semantic": ("mask", "polygons"),
}


@dataclass
class _View:
    """The box of an image that a sample shows, and the size to which it is stretched."""

    box: Box
    size: Size

    def map_points(self, points: Any) -> np.ndarray:
        """Return `[..., 2]` points of the image in the sample's pixels."""
        left, top, right, bottom = self.box
        scale = (self.size[1] / (right - left), self.size[0] / (bottom - top))
        return (np.asarray(points, np.float64) - (left, top)) * scale

    def draw(self, out: np.ndarray, annotation: Annotation) -> None:
        """Set the pixels of the annotation's mask, or else of its polygons, to 1 in an empty array."""
        if "mask" in annotation:
            draw_mask(out, annotation["mask"], self.box)
        else:
            draw_polygons(out, (self.map_points(outline) for outline in annotation["polygons"] if outline))


@dataclass
class TargetBuilder:
    """Builds the targets of one kind, as arrays of the backend's type."""

    kind: str
    class_count: int
    backend: NumpyBackend
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        if self.kind == "semantic" and self.class_count > UNLABELLED:
            raise InvalidInput(
                f'target="semantic" keeps {UNLABELLED} for unlabelled pixels, so it takes at most {UNLABELLED} '
                f"classes, and the stream has {self.class_count:,}. Choose or merge some with "
                'get_streamable_set(classes=…), or use target="instances".'
            )

    def build(self, annotations: list[Annotation], asset: AssetInfo, box: Box | None, size: Size | None) -> Any:
        """Return the target of an asset, or of a box of it, after that is stretched to `size` if there is one."""
        if self.kind == "class":
            return _get_class(annotations)
        if self.kind == "multilabel":
            present = np.zeros(self.class_count, np.float32)
            present[[annotation["label_index"] for annotation in annotations]] = 1
            return self.backend.from_numpy(present)
        if asset["type"] != "image":
            raise InvalidInput(
                f"Its type is {asset['type']!r}, and only images have this target. "
                "Leave the others out with filter('asset.type = \"image\"')."
            )
        box = box or (0, 0, asset["width"], asset["height"])
        view = _View(box, size or (box[3] - box[1], box[2] - box[0]))
        shapes = [annotation for annotation in annotations if self._has_geometry(annotation, asset)]
        if self.kind == "semantic":
            return self.backend.as_target("masks", _paint_classes(shapes, view), view.size)
        arrays = self._describe_objects(shapes, view)
        return {name: self.backend.as_target(name, array, view.size) for name, array in arrays.items()}

    def collate(self, targets: list[Any]) -> Any:
        """Return the batch's third part: one array, or a list with a dict of objects for each image."""
        if self.kind != "semantic":
            return self.backend.stack(targets)
        sizes = sorted({tuple(target.shape) for target in targets})
        if len(sizes) > 1:
            raise InvalidInput(
                f'target="semantic" is one array for a batch, but these images have the sizes {sizes[0]} and '
                f"{sizes[-1]}. Give image_size, an augment that ends in one size, a collate_fn or batch_size=1."
            )
        return self.backend.as_target("masks", np.stack([np.asarray(target) for target in targets]), sizes[0])

    def _has_geometry(self, annotation: Annotation, asset: AssetInfo) -> bool:
        needed = _NEEDED_KEYS[self.kind]
        if not any(key in annotation for key in needed):
            self._warn_left_out(
                f"annotations that have no {' or '.join(needed)}. "
                f'To find them, query object(type = "{annotation["type"]}")'
            )
            return False
        if (
            "mask" in needed
            and "mask" in annotation
            and annotation["mask"]["size"] != [asset["height"], asset["width"]]
        ):
            self._warn_left_out("masks that are not of their image's size")
            return False
        return True

    def _describe_objects(self, shapes: list[Annotation], view: _View) -> dict[str, np.ndarray]:
        """Return arrays with a row for each object, under the names that torchvision's detection models use."""
        corners = np.array([shape["bbox"] for shape in shapes], np.float64).reshape(-1, 2, 2)
        if self.kind == "keypoints":
            # The box of one keypoint, or of several in a row, has no area, though the object is a good one.
            widening = (corners[:, 1] == 0) * 1.0
            corners += np.stack([-widening / 2, widening], axis=1)
        corners[:, 1] += corners[:, 0]
        # torchvision's SanitizeBoundingBoxes would drop a box that reaches past the edge by any amount.
        corners = view.map_points(corners).clip(0, view.size[::-1]).astype(np.float32)
        has_area = (corners[:, 1] - corners[:, 0]).min(axis=1) > 0
        if not has_area.all():
            self._warn_left_out(
                "annotations whose boxes have no area inside the image, as detection models refuse them"
            )
            shapes = [shape for shape, is_kept in zip(shapes, has_area, strict=True) if is_kept]
        target = {
            "boxes": corners[has_area].reshape(-1, 4),
            "labels": np.array([shape["label_index"] for shape in shapes], np.int64),
            "iscrowd": np.array([is_crowd(shape) for shape in shapes], np.int64),
        }
        if self.kind == "instances":
            target["masks"] = np.zeros((len(shapes), *view.size), np.uint8)
            for mask, shape in zip(target["masks"], shapes, strict=True):
                view.draw(mask, shape)
        elif self.kind == "keypoints":
            target["keypoints"], target["visibility"] = _gather_keypoints(shapes, view)
        target["area"] = measure_areas(target["boxes"], target.get("masks"))
        return target

    def _warn_left_out(self, what: str) -> None:
        self.warn(f'target="{self.kind}" leaves out {what}.')


def measure_areas(boxes: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Return each object's area in pixels: that of its mask if there are masks, and else that of its XYXY box."""
    if masks is not None:
        return np.array([np.count_nonzero(mask) for mask in masks], np.float32)
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).astype(np.float32)


def are_inside(points: np.ndarray, size: Size) -> np.ndarray:
    """Return whether each of the `[..., 2]` points lies in an image of this size."""
    # torchvision mirrors a keypoint about the centres of the outer pixels, which moves one on the edge to -1.
    x, y = points[..., 0], points[..., 1]
    return (x > -1) & (x <= size[1]) & (y > -1) & (y <= size[0])


def _get_class(annotations: list[Annotation]) -> int:
    try:
        return class_index(annotations)
    except InvalidInput as error:
        raise InvalidInput(
            f'{error} Leave such assets out with filter(), or use target="multilabel" or unit="object". To give '
            "them an index, replace target with annotation_transform=partial(targets.class_index, default=-100)."
        ) from None


def _gather_keypoints(shapes: list[Annotation], view: _View) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and their visibility. Objects with fewer keypoints than others get absent ones at the end."""
    count = max((len(shape["keypoints"]) for shape in shapes), default=0)
    rows = np.zeros((len(shapes), count, 3))
    for row, shape in zip(rows, shapes, strict=True):
        row[: len(shape["keypoints"])] = shape["keypoints"]
    points = view.map_points(rows[..., :2])
    return points.astype(np.float32), (rows[..., 2] * are_inside(points, view.size)).astype(np.float32)


def _paint_classes(shapes: list[Annotation], view: _View) -> np.ndarray:
    """Return each pixel's class. Where shapes overlap the smaller one wins, so that a tie shows on its wearer."""
    classes = np.full(view.size, UNLABELLED, np.uint8)
    covered = np.empty(view.size, bool)
    regions = []
    for shape in shapes:
        covered[...] = False
        view.draw(covered, shape)
        regions.append((np.flatnonzero(covered), shape["label_index"]))
    for pixels, index in sorted(regions, key=lambda region: -len(region[0])):
        classes.reshape(-1)[pixels] = index
    return classes.astype(np.int64)
