"""Writes YOLO labels in Ultralytics' layout. A class's number is its position in the project's class list.

Ultralytics drops a whole image for one row that it dislikes, so every row is brought inside the image.
"""

import re
from typing import Any

import numpy as np

from curation.formats.media import without_media_suffix
from curation.formats.shapes import Points
from curation.formats.writers.base import NOISE_PIXELS, Export, Sample, format_number, get_user_attributes
from curation.formats.writers.outlines import clip_outline, join_outlines, trace_outlines
from curation.formats.writers.split_lists import SplitLists
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, draw_mask

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")


def write(export: Export, row_kind: str | None = None) -> None:
    """Write the labels. A `row_kind` of "box", "polygon" or "pose" makes all rows alike, and leaves out the scores.

    Without one, each row keeps its kind. They are poses if every shape has keypoints.
    """
    keypoint_counts = _count_keypoints(export, row_kind) if row_kind in ("pose", None) else {}
    longest_pose = max(map(max, keypoint_counts.values()), default=0)
    if row_kind == "pose" and not longest_pose:
        raise InvalidInput("No annotation has keypoints, so there are no poses to export. Export as yolo-boxes.")
    rows, lists = _RowBuilder(export, row_kind, longest_pose), SplitLists(export)
    for sample in export.samples():
        lists.add(sample)
        if sample.is_repeat:
            continue
        text = rows.build_file(sample)
        if sample.labelled:
            export.write(f"labels/{without_media_suffix(sample.file)}.txt", text)
        else:
            export.report_loss(sample, "An unlabelled image has no label file, and trainers take it for background.")
    if len(rows.first_sample_by_kind) > 1:
        export.report_loss(
            rows.first_sample_by_kind["polygon"],
            "Boxes and polygons are mixed. To train, export as yolo-boxes or yolo-polygons.",
        )
    if not export.classes:
        export.report("There are no classes, and Ultralytics refuses a dataset without any.")
    poses = _describe_poses(export, keypoint_counts, longest_pose) if longest_pose else {}
    lists.write(names=dict(enumerate(export.classes)), **poses)


def _count_keypoints(export: Export, row_kind: str | None) -> dict[str, set[int]]:
    """Return the numbers of keypoints by class. Unless poses are asked for, one shape without any makes it empty."""
    counts: dict[str, set[int]] = {}
    for sample in export.samples():
        for annotation in sample.annotations:
            if "keypoints" in annotation:
                counts.setdefault(annotation["label"], set()).add(len(annotation["keypoints"]))
            elif row_kind is None and "bbox" in annotation:
                return {}
    return counts


def _describe_poses(export: Export, counts: dict[str, set[int]], longest: int) -> dict[str, Any]:
    """Return the keys of `data.yaml` that describe the keypoints."""
    names = {label: export.get_class_details(label, lengths).get("keypoints") for label, lengths in counts.items()}
    config: dict[str, Any] = {"kpt_shape": [longest, 3]}
    flips = [_find_mirror_images(each) if each and len(each) == longest else None for each in names.values()]
    if flips[0] and all(flip == flips[0] for flip in flips):
        config["flip_idx"] = flips[0]
    if numbered := {number: names[label] for number, label in enumerate(export.classes) if names.get(label)}:
        config["kpt_names"] = numbered
    return config


def _find_mirror_images(names: list[Any]) -> list[int] | None:
    """Return the index that each keypoint takes when an image is flipped, if the names say which side each is on."""
    lower_case = [str(name).lower() for name in names]
    mirrored = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in lower_case]
    if mirrored == lower_case or set(mirrored) != set(lower_case) or len(set(mirrored)) < len(names):
        return None
    return [lower_case.index(name) for name in mirrored]


class _RowBuilder:
    """Turns annotations into rows, and reports what the rows lose."""

    def __init__(self, export: Export, row_kind: str | None, keypoint_count: int) -> None:
        self._export, self._row_kind, self._keypoint_count = export, row_kind, keypoint_count
        self.first_sample_by_kind: dict[str, Sample] = {}

    def build_file(self, sample: Sample) -> str:
        self._sample, self._size = sample, (sample.facts["width"], sample.facts["height"])
        lines, seen = [], set()
        for annotation in self._export.take_shapes(sample, "YOLO"):
            if (values := self._build_row(annotation)) is None:
                self._report("A shape that lies outside its image, or has a negative size, is left out.")
                self._export.annotation_count -= 1
                continue
            row = [annotation["label_index"], *values]
            if (as_trainers_see_it := np.array(row, np.float32).tobytes()) in seen:
                self._report("A shape is in its image twice, and Ultralytics keeps only one.")
            seen.add(as_trainers_see_it)
            lines.append(" ".join(format_number(value, 12) for value in row) + "\n")
        return "".join(lines)

    def _report(self, reason: str) -> None:
        self._export.report_loss(self._sample, reason)

    def _build_row(self, annotation: Annotation) -> list[float] | None:
        """Return the numbers that follow the class, or None if nothing of the shape is in the image."""
        outlines = [] if self._keypoint_count or self._row_kind == "box" else self._get_outlines(annotation)
        points = self._clip_outlines(outlines) if outlines else self._clip_box(annotation["bbox"])
        if not points:
            return None
        values = [value / side for point in points for value, side in zip(point, self._size, strict=True)]
        self.first_sample_by_kind.setdefault("polygon" if len(points) > 2 else "box", self._sample)
        if self._keypoint_count:
            values += self._build_keypoints(annotation.get("keypoints", []))
        if "keypoints" in annotation and not self._keypoint_count:
            self._report("These rows cannot hold keypoints, which are left out. yolo-poses has them.")
        elif not outlines and annotation["type"] not in ("box", "keypoints"):
            self._report(f"These rows cannot hold a {annotation['type']}, which is written as its box.")
        if get_user_attributes(annotation).keys() - {"iscrowd"} or annotation["attributes"].get("iscrowd"):
            self._report("YOLO cannot hold an annotation's attributes.")
        if annotation["confidence"] is not None and self._row_kind:
            self._report("A confidence is left out, since trainers do not take it. The format yolo has it.")
        elif annotation["confidence"] is not None:
            self._report(
                "A confidence is written as a last column, so Ultralytics skips the image. "
                "To train, export as yolo-boxes, yolo-polygons or yolo-poses."
            )
            values.append(annotation["confidence"])
        return values

    def _get_outlines(self, annotation: Annotation) -> list[Points]:
        if outlines := [outline for outline in annotation.get("polygons", []) if len(outline) >= 3]:
            return outlines
        if self._row_kind != "polygon":
            return []
        if "mask" in annotation:
            pixels = np.zeros(self._size[::-1], bool)
            draw_mask(pixels, annotation["mask"])
            return trace_outlines(pixels)
        if annotation["type"] == "box":
            self._report("A box is written as a polygon of its four corners.")
        return []

    def _clip_outlines(self, outlines: list[Points]) -> Points:
        if len(outlines) > 1:
            self._report("YOLO cannot hold a polygon of several parts, which are joined by lines of no width.")
        clipped = [part for outline in outlines if len(part := clip_outline(outline, *self._size)) >= 3]
        if clipped and clipped != outlines:
            self._report_if_outside([point for outline in outlines for point in outline])
        return join_outlines(clipped) if clipped else []

    def _clip_box(self, box: list[float]) -> Points:
        """Return the centre and the size of the box's part in the image, or its corners if the rows are polygons."""
        x, y, width, height = box
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, self._size[0]), min(y + height, self._size[1])
        if right < left or bottom < top or (right == left and width) or (bottom == top and height):
            return []
        self._report_if_outside([[x, y], [x + width, y + height]])
        if self._row_kind == "polygon":
            return [[left, top], [right, top], [right, bottom], [left, bottom]]
        return [[(left + right) / 2, (top + bottom) / 2], [right - left, bottom - top]]

    def _is_outside(self, x: float, y: float) -> bool:
        return max(-x, -y, x - self._size[0], y - self._size[1]) > NOISE_PIXELS

    def _report_if_outside(self, points: Points) -> None:
        if any(self._is_outside(x, y) for x, y in points):
            self._report("A shape that reaches outside its image is cut at the edge.")

    def _build_keypoints(self, keypoints: Points) -> list[float]:
        if len(keypoints) < self._keypoint_count:
            self._report(
                f"Every row needs {self._keypoint_count} keypoints, so those that a shape lacks are unlabelled."
            )
        values: list[float] = []
        for x, y, visibility in keypoints:
            if not self._is_outside(x, y):
                values += [min(max(x / self._size[0], 0), 1), min(max(y / self._size[1], 0), 1), max(visibility, 0)]
                continue
            if visibility > 0:
                self._report("A keypoint outside its image is written as unlabelled.")
            values += [0, 0, 0]
        return values + [0] * (3 * self._keypoint_count - len(values))
