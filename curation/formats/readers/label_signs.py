"""Tells whether a file that was not read as labels looks as if it held some, so that it is not passed over silently."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from curation.formats.readers.base import InputFile, ParsedFile
from curation.formats.readers.splits import split_from_file
from scenebox.errors import name_some

_LABEL_WORD = re.compile(
    r"(?<![a-z])(?:labels?|anno(?:ts?|tations?)?|anns?|b?boxes|bbox|gt|ground_?truth|masks?|segmentations?)(?![a-z])"
)
_LABEL_SUFFIXES = (".geojson", ".odgt", ".tfrecord", ".tfrecords", ".cls", ".lst", ".pts", ".manifest")
_NEVER_LABELS = re.compile(
    r"(?:readme|licen[cs]e|copying|notice|changelog|thumbs\.db|desktop\.ini).*"
    r"|.*\.(?:md|rst|pdf|html?|docx?|pyc?|ipynb|sh|bat|m|js|cpp|log|cache|pt|pth|ckpt|onnx|safetensors|md5|sha256)"
)
_SHAPE_KEY = re.compile(
    r"bbox(?:es)?|boxes|box[23]d|bndbox|boundingbox(?:es)?|polygons?|poly2d|polylines?|segmentation|keypoints|landmarks"
    r"|cuboids?|rle|encodedpixels|predictionstring|allpointsx"
)
_LIST_KEY = re.compile("annotations?|objects?|shapes|regions|detections|instances|labels|predictions|points|figures")
_COORDINATES = [
    {"xmin", "ymin", "xmax", "ymax"},
    {"xmin1", "ymin1", "xmax1", "ymax1"},
    {"x1", "y1", "x2", "y2"},
    {"x0", "y0", "x1", "y1"},
    {"x", "y", "w", "h"},
    {"x", "y", "width", "height"},
    {"cx", "cy", "w", "h"},
    {"xcenter", "ycenter", "width", "height"},
    {"left", "top", "width", "height"},
    {"left", "top", "right", "bottom"},
    {"label", "x", "y"},
]
# A name is a JSON key, an XML tag or a YAML key. What follows it tells a list of things from a count.
_NAME_IN_TEXT = re.compile(
    r'(?:"|<|^[ -]{0,40})(\w{1,40})(?:"\s{0,9}:|/?>|:)(?=\s{0,200}(\[\s{0,200}[\[{]|<\w)?)', re.MULTILINE
)
_XML_ATTRIBUTE = re.compile(r"""\s(\w{1,40})=["']""")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_CLASS_COLUMN = re.compile("(?:labels?|class(?:es)?|category)(?:id|name)?")
_KITTI_CALIBRATION_STARTS = ("P0: ", "calib_time: ")
_RECORDS_INSPECTED = 20
_ITEMS_INSPECTED = 3
_MAX_DEPTH = 5


def is_named_like_labels(path: str) -> bool:
    """Return whether a file's name, or that of one of the two folders around it, says that it holds labels."""
    *folders, name = path.lower().split("/")
    if _NEVER_LABELS.fullmatch(name):
        return False
    return name.endswith(_LABEL_SUFFIXES) or any(map(_LABEL_WORD.search, [name, *folders[-2:]]))


def describe_unread_labels(file: InputFile) -> str | None:
    """Return a problem for a file that no reader has taken, if its content or its name suggests labels."""
    if suspicion := describe_unread_content(file):
        return suspicion
    if file.head.startswith(_KITTI_CALIBRATION_STARTS):
        return (
            "It looks like a calibration of KITTI's, which is read only in the folders of its object benchmark. "
            "For other drives, index with sensors and give a drive.json."
        )
    if file.head.strip() and is_named_like_labels(file.path):
        return "Its name or its folder suggests labels, but it is in no format that is read, or names no indexed file."
    return None


def describe_unread_content(file: InputFile) -> str | None:
    """Do the same by the content alone, which suits an upload: all its files lie where labels do."""
    if signs := _find_signs_in_text(file.head):
        return f"It looks like labels, since it has {name_some(signs, most=4)}, but is in no format that is read."
    if _lists_images_with_numbers(file):
        hint = " VOC's lists for single classes repeat its XML files." if "imagesets/" in file.path.lower() else ""
        return f"It looks like labels, since each line has an image's name and numbers, but is not read.{hint}"
    return None


def describe_labels_in_metadata(file: InputFile, parsed: ParsedFile) -> str | None:
    """Return a problem for a file that gives only metadata, if its fields or its name suggest annotations."""
    if parsed.has_reported_labels or any(record.labels for record in parsed.records):
        return None
    sample = parsed.records[:: len(parsed.records) // _RECORDS_INSPECTED + 1]
    if signs := sorted({sign for record in sample for sign in _find_signs(record.metadata())}):
        return (
            f"It looks like labels, since it has {name_some(signs, most=4)}, but is in no format that is read. "
            "It counts as metadata, and gives no annotations."
        )
    if _is_table_of_labels(file.name.lower(), parsed):
        return (
            "It looks like a table of labels, but counts as metadata, and gives no annotations. For classifications, "
            "call it metadata.csv, with the columns file_name and label."
        )
    return None


def _lists_images_with_numbers(file: InputFile) -> bool:
    lines = [line for line in file.head.splitlines()[:_RECORDS_INSPECTED] if line.strip()]
    names, numbered_lines = [], []
    for line in lines:
        cells = re.findall(r"[^\s,;]+", line)
        words = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        if len(cells) > 1 and len(words) <= 1:
            names.append((words or cells)[0])
            numbered_lines.append(line.strip())
    if file.suffix != ".txt" or 2 * len(names) <= len(lines):
        return False
    matches = file.count_matches(names)
    if file.count_matches(numbered_lines) > matches:  # The number is part of the name, as in "photo 2".
        return False
    return "imagesets/" in file.path.lower() or 2 * matches > len(names)


def _is_table_of_labels(name: str, parsed: ParsedFile) -> bool:
    if parsed.key and (_LABEL_WORD.search(name) or name == "_classes.csv"):  # Roboflow's has a column for each class.
        return True
    has_classes = any(_CLASS_COLUMN.fullmatch(_simplify(column)) for column in parsed.columns)
    return has_classes and bool(split_from_file(name) or (name.startswith("metadata.") and parsed.key == "file_name"))


def _find_signs(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _find_coordinates(value)
        for key, inner in value.items():
            if isinstance(inner, list | dict | str) and inner and _is_sign(str(key), inner):
                yield str(key)
            elif isinstance(inner, list | dict) and depth < _MAX_DEPTH:
                yield from _find_signs(inner, depth + 1)
            elif isinstance(inner, str) and inner.startswith(("{", "[")) and _find_signs_in_text(inner[:2_000]):
                yield str(key)  # The CSV files of labeling tools hold JSON in a cell.
    elif isinstance(value, list):
        for item in itertools.islice(value, _ITEMS_INSPECTED):
            yield from _find_signs(item, depth + 1)


def _is_sign(key: str, value: list[Any] | dict[str, Any] | str) -> bool:
    name = _simplify(key)
    if _SHAPE_KEY.fullmatch(name):
        # Text counts only if it starts like a list of numbers, which a file name or a word does not.
        return not isinstance(value, str) or re.match(r"[\[({]|\S+[ ,;]+[-0-9]", value) is not None
    return isinstance(value, list) and isinstance(value[0], list | dict) and _LIST_KEY.fullmatch(name) is not None


def _find_signs_in_text(text: str) -> list[str]:
    found = _NAME_IN_TEXT.findall(text)
    signs = {
        name
        for name, opening in found
        if _SHAPE_KEY.fullmatch(_simplify(name)) or (opening and _LIST_KEY.fullmatch(_simplify(name)))
    }
    header = re.split(r'["\s,;]+', text[:2_000].partition("\n")[0])
    names = [*(name for name, _ in found), *header, *_XML_ATTRIBUTE.findall(text)]
    return sorted(signs.union(_find_coordinates(names)))


def _find_coordinates(keys: Iterable[Any]) -> list[str]:
    by_name = {_simplify(str(key)): str(key) for key in keys}
    return next(([by_name[name] for name in names] for names in _COORDINATES if names <= by_name.keys()), [])


@functools.lru_cache(maxsize=2**12)
def _simplify(key: str) -> str:
    return re.sub("[^a-z0-9]", "", key.lower())
