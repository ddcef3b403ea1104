"""Reads CVAT's XML, for images and for video. Frames count from 0, as they do in SceneBox."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from curation.formats import shapes
from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.readers.base import ParsedFile, Reader, Record, Size, parse_size
from curation.formats.readers.cell_types import parse_cell
from curation.formats.readers.markup import get_root_tag, get_text, parse_xml
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, encode_mask

MAX_TRACKED_SHAPES = 500_000
NO_LABEL = "unlabelled"
_BUILT_IN_ATTRIBUTES = ("occluded", "z_order", "group_id", "rotation", "keyframe", "track_id", "frame")
_BOX = ("xtl", "ytl", "xbr", "ybr")
_ELLIPSE = ("cx", "cy", "rx", "ry")
_MASK = ("left", "top", "width", "height")
_CUBOID = [axis + corner + face for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]
_InputTypes = dict[tuple[str, str], str]
"""This maps a label and an attribute's name to the kind of input that CVAT shows for it."""


def read_cvat(path: str, root: Element) -> ParsedFile:
    declared = root.findall("meta/*/labels/label")
    classes = [
        name
        for label in declared
        if (name := normalize_label(get_text(label, "name"))) and not get_text(label, "parent")
    ]
    input_types = {
        (normalize_label(get_text(label, "name")), get_text(attribute, "name")): get_text(attribute, "input_type")
        for label in declared
        for attribute in label.iterfind("attributes/attribute")
    }
    task = root.find("meta/task") if root.find("meta/task") is not None else root.find("meta/job")
    subset = get_text(task, "subset")
    images = root.findall("image")
    if images or (root.find("track") is None and get_text(task, "mode") != "interpolation"):
        in_folders = len({image.get("subset") for image in images}) > 1  # A project has a folder for each subset.
        return ParsedFile("cvat", [_read_image(image, subset, in_folders, input_types) for image in images], classes)
    return _read_video(path, root, task, classes, input_types)


def _read_video(
    path: str, root: Element, task: Element | None, classes: list[str], input_types: _InputTypes
) -> ParsedFile:
    """Return a record for each frame, and as the `video_variant` one record for the whole video."""
    split = _get_split(get_text(task, "subset"))
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise InvalidInput("It holds the tracks of several videos. Export each task by itself.")

    step_match = re.search(r"step=([1-9][0-9]{0,8})", get_text(task, "frame_filter"))
    step = int(step_match[1]) if step_match else 1
    first = _parse_frame_bound(get_text(task, "start_frame"))
    last = _parse_frame_bound(get_text(task, "stop_frame"))
    labelled_frames = range(first, last + 1, step)[:MAX_TRACKED_SHAPES]
    by_frame: dict[int, list[Element]] = defaultdict(list)
    for shape in (*_expand_tracks(root, labelled_frames), *root.iterfind("*[@frame]")):
        by_frame[_get_frame(shape)].append(shape)
    size = parse_size(get_text(root, "meta//original_size/width"), get_text(root, "meta//original_size/height"))

    def build_record(name: str, elements: list[Element]) -> Record:
        labels = partial(_load_annotations, elements, input_types)
        return Record(name, labels, split=split, size=size, is_optional=not elements)

    frames = [
        build_record(f"frame_{frame:06}", by_frame.get(frame, [])) for frame in sorted({*labelled_frames, *by_frame})
    ]
    all_shapes = [shape for frame in sorted(by_frame) for shape in by_frame[frame]]
    video = get_text(root, "meta//source") or get_text(task, "name") or path.rpartition("/")[2].rpartition(".")[0]
    video_variant = ParsedFile("cvat", [build_record(video, all_shapes)], classes, describes_video=True)
    return ParsedFile("cvat", frames, classes, video_variant)


def _parse_frame_bound(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _get_split(subset: str) -> str | None:
    return None if subset in ("", "default") else subset


def _read_image(image: Element, subset_of_task: str, in_folders: bool, input_types: _InputTypes) -> Record:
    name, subset = image.get("name", ""), image.get("subset", "")
    return Record(
        f"{subset}/{name}" if subset and in_folders else name,
        partial(_load_annotations, list(image), input_types),
        split=_get_split(subset or subset_of_task),
        size=parse_size(image.get("width"), image.get("height")),
    )


def _get_frame(shape: Element) -> int:
    frame = shape.get("frame", "")
    if not (frame.isdecimal() and len(frame) < 10):
        raise InvalidInput(f"A track's {shape.tag} has the frame {frame[:20]!r}, which is not a frame number.")
    return int(frame)


def _expand_tracks(root: Element, frames: range) -> Iterator[Element]:
    """Yield a shape for each frame of each track. A track goes on until a frame marks it as outside."""
    count, step = 0, frames.step
    for track in root.iterfind("track"):
        listed = sorted(track, key=_get_frame)
        # CVAT's own files list every frame, and a track of theirs that just stops has met the end of its job.
        is_complete = len(listed) > 1 and _get_frame(listed[-1]) - _get_frame(listed[-2]) <= step
        for shape, following in zip(listed, [*listed[1:], None], strict=False):
            if shape.get("outside") == "1":
                continue
            shape.attrib |= {"label": track.get("label", ""), "track_id": track.get("id", "")}
            if following is not None:
                end = _get_frame(following)
            elif is_complete:
                end = _get_frame(shape)
            else:
                end = frames.stop
            between = range(_get_frame(shape) + step, end, step)
            count += 1 + len(between)
            if count > MAX_TRACKED_SHAPES:
                raise InvalidInput(f"Its tracks have more than {MAX_TRACKED_SHAPES:,} shapes, which is the limit.")
            yield shape
            for frame in between:
                share = (frame - _get_frame(shape)) / (end - _get_frame(shape))
                moved = _interpolate(shape, shape if following is None else following, share)
                moved.attrib |= {"frame": str(frame), "keyframe": "0"}
                yield moved


def _load_annotations(
    elements: list[Element], input_types: _InputTypes, size: Size | None, notes: list[str]
) -> list[Annotation]:
    def convert(shape: Element) -> dict[str, Any]:
        label = normalize_label(shape.get("label", ""))
        if not label:
            notes.append(f"A {shape.tag} has no label. It is kept as {NO_LABEL!r}.")
        attributes = {name: parse_cell(shape.attrib[name]) for name in _BUILT_IN_ATTRIBUTES if shape.get(name)}
        for attribute in shape.iterfind("attribute"):
            name, text = attribute.get("name", ""), attribute.text or ""
            is_text = input_types.get((label, name)) in ("text", "select", "radio")
            attributes.setdefault(name, text if is_text else parse_cell(text.strip()))
        return {"label": label or NO_LABEL, "attributes": attributes, **_parse_geometry(shape, size, notes)}

    return clean_annotations(elements, notes, convert, "Shape")


def _parse_geometry(shape: Element, size: Size | None, notes: list[str]) -> dict[str, Any]:
    """Return the geometry of one of CVAT's shapes. Ellipses and rotated boxes become polygons."""
    turn = math.radians(shapes.parse_number(shape.get("rotation") or 0, "rotation"))
    match shape.tag:
        case "tag":
            return {}
        case "box" if not turn:
            return {"bbox": shapes.box_from_corners(_parse_numbers(shape, _BOX))}
        case "box":
            left, top, right, bottom = _parse_numbers(shape, _BOX)
            corners = [
                ((right - left) / 2 * x, (bottom - top) / 2 * y) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))
            ]
            return {"polygons": [shapes.rotate_points(corners, (left + right) / 2, (top + bottom) / 2, turn)]}
        case "ellipse":
            x, y, radius_x, radius_y = _parse_numbers(shape, _ELLIPSE)
            return {"polygons": [shapes.trace_ellipse(x, y, radius_x, radius_y, turn)]}
        case "polygon":
            return {"polygons": [_parse_points(shape)]}
        case "polyline":
            return {"points": _parse_points(shape)}
        case "points":
            return {"keypoints": [[x, y, 2] for x, y in _parse_points(shape)]}
        case "skeleton":
            return {
                "keypoints": [[*_parse_points(joint)[0], _get_visibility(joint)] for joint in shape.iterfind("points")]
            }
        case "cuboid":
            notes.append("A cuboid drawn on an image is kept as eight keypoints.")
            return {
                "keypoints": [[x, y, 2] for x, y in shapes.parse_points(_parse_numbers(shape, _CUBOID), "The cuboid")]
            }
        case "mask":
            return {"mask": _parse_mask(shape, size)}
    raise InvalidInput(f"<{shape.tag[:40]}> is not a shape.")


def _interpolate(shape: Element, following: Element, share: float) -> Element:
    """Return the shape `share` of the way to the following one. If their points do not pair up, it stays put."""
    between = Element(shape.tag, shape.attrib)
    between.extend(shape)

    def blend(start: list[float], end: list[float]) -> list[str]:
        return [f"{a + (b - a) * share:.4f}" for a, b in zip(start, end, strict=True)]

    if names := {"box": _BOX, "ellipse": _ELLIPSE}.get(shape.tag):
        between.attrib |= dict(
            zip(names, blend(_parse_numbers(shape, names), _parse_numbers(following, names)), strict=True)
        )
    elif shape.get("points"):
        start, end = _parse_points(shape), _parse_points(following)
        if len(start) == len(end):
            between.set("points", ";".join(",".join(blend(a, b)) for a, b in zip(start, end, strict=True)))
    return between


def _parse_numbers(shape: Element, names: Sequence[str]) -> list[float]:
    return [shapes.parse_number(shape.get(name, ""), name) for name in names]


def _parse_points(shape: Element) -> shapes.Points:
    return shapes.parse_points(re.split("[,;]", shape.get("points", "").strip("; ")), "points")


def _get_visibility(joint: Element) -> int:
    """Return COCO's flag for a keypoint: 0 if it is absent, 1 if it is hidden, and 2 if it is visible."""
    if joint.get("outside") == "1":
        return 0
    return 1 if joint.get("occluded") == "1" else 2


def _parse_mask(shape: Element, size: Size | None) -> dict[str, list[int]]:
    """Convert CVAT's runs, along the rows of the mask's own box, to ours, down the columns of the whole image."""
    left, top, width, height = map(int, _parse_numbers(shape, _MASK))
    runs = shapes.parse_mask({"size": [height, width], "counts": shape.get("rle", "").split(",")})["counts"]
    if size is None or min(left, top) < 0 or left + width > size[0] or top + height > size[1]:
        raise InvalidInput("The mask does not lie inside the image.")
    pixels = np.zeros(size[::-1], bool)
    pixels[top : top + height, left : left + width] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(height, width)
    return encode_mask(pixels)


READER = Reader(
    "cvat",
    (".xml",),
    lambda file: get_root_tag(file.head) == "annotations",
    lambda file: read_cvat(file.path, parse_xml(file.data, file.notes, file.options.encoding)),
    rank=20,
)
