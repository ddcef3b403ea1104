"""Reads MOTChallenge's rows: `frame, id, left, top, width, height`, and then a flag or score, a class and a visibility.

Its frames count from 1, and SceneBox's from 0. Boxes are kept as written.
"""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

from curation.formats import shapes
from curation.formats.annotations import clean_annotations
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size
from curation.formats.readers.label_maps import find_label_map
from curation.formats.readers.splits import split_from_folder
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

SEQUENCE_INFO = "seqinfo.ini"

_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_ROW_START = r"[0-9]{1,9}(?:\.0*)?SEP-?[0-9]{1,9}(?:\.0*)?"
_ANY_ROW = re.compile(rf"{_ROW_START}(?:SEP{_NUMBER}){{4,8}}".replace("SEP", r"(?:\s*,\s*|\s+)"))
# Without commas or the unused world coordinates, a row could be one of YOLO's.
_SURE_ROW = re.compile(r"(?:[^,]+,){8,9}[^,]+|.*\s-1\s+-1\s+-1")
_OWN_FILE = re.compile(r"(?:gt|det)(?:[_-]\w+)?\.txt", re.IGNORECASE)
_TRUTH = re.compile(r"(?:^|[/_-])(?:gt|ground_?truth|annotations?|labels?)(?:[/_.-]|$)", re.IGNORECASE)
_CHALLENGE = re.compile(r"MOT(?:1[5-7]|20)")
_CHALLENGE_CLASSES = (
    "pedestrian,person on vehicle,car,bicycle,motorbike,non-motorized vehicle,static person,distractor,occluder,"
    "occluder on the ground,occluder full,reflection,crowd"
)
_DIGITS = (6, 8, 7, 5, 4, 3, 1)
_Row = tuple[int, str]
"""This is a line's number and its text."""


@dataclass
class _Context:
    """Holds what all rows of a file are read with."""

    names: dict[str, str]
    is_truth: bool
    first_frame: int


def _claims(file: InputFile) -> bool:
    rows = [line for line in map(_normalize, file.head[:4_096].splitlines()[:5]) if _is_row(line)]
    is_own = _OWN_FILE.fullmatch(file.name)
    # YOLO's rows can have commas too, but only fractions.
    return any(is_own or (_SURE_ROW.fullmatch(row) and max(map(float, _split(row)[2:6])) >= 2) for row in rows)


def _normalize(line: str) -> str:
    """Undo what a spreadsheet does: quotes, and semicolons between numbers with decimal commas."""
    line = line.replace('"', "").replace("\u2212", "-").strip()
    return (line.replace(",", ".").replace(";", ",") if ";" in line else line).rstrip(", \t")


def _is_row(line: str) -> bool:
    return len(line) < 300 and _ANY_ROW.fullmatch(line) is not None


def _read(file: InputFile) -> ParsedFile:
    by_frame: dict[int, list[_Row]] = defaultdict(list)
    for number, line in enumerate(map(_normalize, file.text.splitlines()), 1):
        if _is_row(line):
            by_frame[int(float(_split(line)[0]))].append((number, line))
        elif line and not line.startswith("#"):
            file.notes.append(f"Line {number} is left out: it is not a frame, an id and four to eight numbers.")
    frames = sorted(by_frame)
    if not frames:
        raise InvalidInput("None of its lines is a row of MOT.")
    digits = max(_DIGITS, key=lambda digits: file.count_matches([f"{frame:0{digits}}" for frame in frames[-3:]]))
    is_truth = _TRUTH.search("/".join(file.path.split("/")[-2:])) is not None
    context = _Context(_find_names(file), is_truth, first_frame=min(frames[0], 1))
    # Images are numbered like the frames, unless they count from 0 where the rows count from 1.
    first = f"{frames[0]:0{digits}}"  # Asking for this too keeps the search in the sequence's own folder.
    shift = context.first_frame if file.count_matches(["0" * digits, first]) > file.count_matches([first]) else 0
    if shift:
        file.notes.append("Its frames count from 1 and the images from 0, so frame 1 is taken for the image 0.")

    def build_record(name: str, rows: list[_Row]) -> Record:
        labels = partial(_load_annotations, rows, context)
        return Record(name, labels, split=split_from_folder(file.path), is_optional=not rows, weight=len(rows))

    # A frame between two that have rows has been looked at too. Sparse labels leave longer gaps.
    has_few_gaps = frames[-1] - frames[0] < 2 * len(frames)
    labelled = range(frames[0], frames[-1] + 1) if has_few_gaps else frames
    records = [build_record(f"{frame - shift:0{digits}}", by_frame.get(frame, [])) for frame in labelled]
    parsed = ParsedFile("mot", records, list(context.names.values()), holds_predictions=not is_truth)
    if sequence := _get_sequence_name(file):
        whole = build_record(sequence, [row for frame in frames for row in by_frame[frame]])
        parsed.video_variant = ParsedFile(
            "mot", [whole], parsed.classes, describes_video=True, holds_predictions=not is_truth
        )
    return parsed


def _get_sequence_name(file: InputFile) -> str:
    """Return the name of the sequence or video, or "" if the path does not tell it."""
    if not _OWN_FILE.fullmatch(file.name):
        return posixpath.splitext(file.name)[0]
    folders = [name for name in file.path.split("/")[:-1] if name.lower() not in ("gt", "det")]
    return folders[-1] if folders else ""


def _find_names(file: InputFile) -> dict[str, str]:
    label_map = find_label_map(file)
    if label_map.names and not label_map.is_plain_list:
        return {key: name for key, name in label_map.names.items() if key.isdecimal()}
    names = list(label_map.names.values()) or (_CHALLENGE_CLASSES.split(",") if _CHALLENGE.search(file.path) else [])
    return {str(number): name for number, name in enumerate(names, 1)}


def _split(line: str) -> list[str]:
    return line.replace(",", " ").split()


def _load_annotations(rows: list[_Row], context: _Context, size: Size | None, notes: list[str]) -> list[Annotation]:
    convert = partial(_convert_row, context=context, notes=notes)
    return clean_annotations([line for _, line in rows], notes, convert, "Line", [number for number, _ in rows])


def _convert_row(line: str, context: _Context, notes: list[str]) -> dict[str, Any]:
    frame, track, *values = shapes.parse_numbers(_split(line), "The row")
    score, number, visibility, *last = values[4:] + [-1.0] * (7 - len(values))
    attributes: dict[str, Any] = {"frame": int(frame) - context.first_frame}
    if track >= 0:
        attributes["track_id"] = int(track)
    if context.is_truth and score == 0:
        attributes["ignored"] = True
    # Rows of ten numbers end in world coordinates, or in a class and two values of their dataset's own.
    if last and (visibility, last[0]) != (-1, -1):
        attributes["extra"] = [number, visibility, *last]
        notes.append("The last three numbers of its rows mean no class, and are kept as the attribute extra.")
        number = -1
    elif visibility >= 0:
        attributes["visibility"] = visibility
    key = f"{number:g}"
    if number >= 0:
        attributes["category_id"] = int(number)
        if key not in context.names:
            notes.append(f"No labels.txt names the class {key}, so its label is its number.")
    is_single_class = len(context.names) == 1 or context.names.get("1") == "pedestrian"
    label = context.names.get(key, key) if number >= 0 else context.names.get("1") if is_single_class else None
    has_score = not context.is_truth and score != -1
    return {
        "label": label or "object",
        "bbox": values[:4],
        "confidence": score if has_score else None,
        "attributes": attributes,
    }


READER = Reader("mot", (".txt",), _claims, _read, rank=26)
