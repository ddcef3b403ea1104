"""Reads CVAT's XML, for images and for video. Frames count from 0, as they do in SceneBox."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

from curation.formats import cvat_shapes
from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.cells import typed_cell
from curation.formats.readers.base import ParsedFile, Record, Size, parse_size
from curation.formats.readers.markup import text_in
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_TRACKED_SHAPES = 500_000
NO_LABEL = "unlabelled"
_OWN_ATTRIBUTES = ("occluded", "z_order", "group_id", "rotation", "keyframe", "track_id", "frame")
_InputTypes = dict[tuple[str, str], str]


def read_cvat(path: str, root: Element) -> ParsedFile:
    declared = root.findall("meta/*/labels/label")
    classes = [
        name for label in declared if (name := normalize_label(text_in(label, "name"))) and not text_in(label, "parent")
    ]
    input_types = {
        (normalize_label(text_in(label, "name")), text_in(attribute, "name")): text_in(attribute, "input_type")
        for label in declared
        for attribute in label.iterfind("attributes/attribute")
    }
    task = root.find("meta/task") if root.find("meta/task") is not None else root.find("meta/job")
    subset = text_in(task, "subset")
    images = root.findall("image")
    if images or (root.find("track") is None and text_in(task, "mode") != "interpolation"):
        in_folders = len({image.get("subset") for image in images}) > 1  # A project has a folder for each subset.
        return ParsedFile("cvat", [_image(image, subset, in_folders, input_types) for image in images], classes)
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise InvalidInput("It holds the tracks of several videos. Export each task by itself.")

    found = re.search(r"step=([1-9][0-9]{0,8})", text_in(task, "frame_filter"))
    first, last = (text_in(task, end) for end in ("start_frame", "stop_frame"))
    looked_at = range(_whole(first), _whole(last) + 1, int(found[1]) if found else 1)[:MAX_TRACKED_SHAPES]
    by_frame: dict[int, list[Element]] = defaultdict(list)
    for shape in (*_tracked_shapes(root, looked_at), *root.iterfind("*[@frame]")):
        by_frame[_frame(shape)].append(shape)
    size = parse_size(text_in(root, "meta//original_size/width"), text_in(root, "meta//original_size/height"))

    def statement(name: str, shapes: list[Element]) -> Record:
        labels = partial(_annotations, shapes, input_types)
        return Record(name, labels, split=_split(subset), size=size, is_optional=not shapes)

    frames = [statement(f"frame_{frame:06}", by_frame.get(frame, [])) for frame in sorted({*looked_at, *by_frame})]
    everything = [shape for frame in sorted(by_frame) for shape in by_frame[frame]]
    video = text_in(root, "meta//source") or text_in(task, "name") or path.rpartition("/")[2].rpartition(".")[0]
    video_variant = ParsedFile("cvat", [statement(video, everything)], classes, describes_video=True)
    return ParsedFile("cvat", frames, classes, video_variant)


def _whole(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _split(subset: str) -> str | None:
    return None if subset in ("", "default") else subset


def _image(image: Element, subset_of_task: str, in_folders: bool, input_types: _InputTypes) -> Record:
    name, subset = image.get("name", ""), image.get("subset", "")
    return Record(
        f"{subset}/{name}" if subset and in_folders else name,
        partial(_annotations, list(image), input_types),
        split=_split(subset or subset_of_task),
        size=parse_size(image.get("width"), image.get("height")),
    )


def _frame(shape: Element) -> int:
    frame = shape.get("frame", "")
    if not (frame.isdecimal() and len(frame) < 10):
        raise InvalidInput(f"A track's {shape.tag} has the frame {frame[:20]!r}, which is not a frame number.")
    return int(frame)


def _tracked_shapes(root: Element, frames: range) -> Iterator[Element]:
    """A track goes on between the frames that it lists, until one of them says that it is outside."""
    count, step = 0, frames.step
    for track in root.iterfind("track"):
        listed = sorted(track, key=_frame)
        # CVAT's own files list every frame, and a track of theirs that just stops has met the end of its job.
        is_complete = len(listed) > 1 and _frame(listed[-1]) - _frame(listed[-2]) <= step
        for shape, following in zip(listed, [*listed[1:], None], strict=False):
            if shape.get("outside") == "1":
                continue
            shape.attrib |= {"label": track.get("label", ""), "track_id": track.get("id", "")}
            end = _frame(following) if following is not None else 0 if is_complete else frames.stop
            between = range(_frame(shape) + step, end, step)
            if (count := count + 1 + len(between)) > MAX_TRACKED_SHAPES:
                raise InvalidInput(f"Its tracks have more than {MAX_TRACKED_SHAPES:,} shapes, which is the limit.")
            yield shape
            for frame in between:
                share = (frame - _frame(shape)) / (end - _frame(shape))
                moved = cvat_shapes.moved(shape, shape if following is None else following, share)
                moved.attrib |= {"frame": str(frame), "keyframe": "0"}
                yield moved


def _annotations(
    shapes: list[Element], input_types: _InputTypes, size: Size | None, notes: list[str]
) -> list[Annotation]:
    def convert(shape: Element) -> dict[str, Any]:
        label = normalize_label(shape.get("label", ""))
        if not label:
            notes.append(f"A {shape.tag} has no label. It is kept as {NO_LABEL!r}.")
        attributes = {name: typed_cell(shape.attrib[name]) for name in _OWN_ATTRIBUTES if shape.get(name)}
        for attribute in shape.iterfind("attribute"):
            name, text = attribute.get("name", ""), attribute.text or ""
            is_text = input_types.get((label, name)) in ("text", "select", "radio")
            attributes.setdefault(name, text if is_text else typed_cell(text.strip()))
        return {"label": label or NO_LABEL, "attributes": attributes, **cvat_shapes.geometry(shape, size, notes)}

    return clean_annotations(shapes, notes, convert, "Shape")
