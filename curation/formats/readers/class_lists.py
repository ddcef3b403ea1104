"""Reads lists with an image and its classes on each line, such as ImageNet's `train.txt`."""

import re
from functools import partial
from typing import NamedTuple

from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.media import has_media_suffix
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size, suggests_predictions
from curation.formats.readers.label_maps import find_label_map
from curation.formats.readers.splits import split_from_file, split_from_folder
from scenebox.errors import name_some
from scenebox.geometry import Annotation

_SUFFIX = re.compile(r"\.\w{2,5}(?=[\s,;]|$)")
_CLASS = re.compile(r"-?[0-9]{1,9}(?:\.0)?|[^\W\d][\w-]*")
_NUMBER = re.compile(r"-?[0-9]{1,9}(?:\.0)?")
_NO_CLASS = "-1"
_LINES_INSPECTED = 20
_NAMES_TRIED = 1_000


class _Line(NamedTuple):
    number: int
    name: str
    cells: list[str]


def _split_lines(text: str) -> list[_Line]:
    """Cut each line after the name of its image, which may have spaces. Without such a name, all of it is the name."""
    lines = []
    for number, line in enumerate(map(str.strip, text.replace('"', "").splitlines()), 1):
        if line and not line.startswith("#"):
            ends = (match.end() for match in _SUFFIX.finditer(line) if has_media_suffix(f"a{match[0]}"))
            end = next(ends, len(line))
            lines.append(_Line(number, line[:end], re.findall(r"[^\s,;]+", normalize_label(line[end:]))))
    return lines


def _claims(file: InputFile) -> bool:
    if "imagesets/" in file.path.lower() and not split_from_folder(f"{file.name.rpartition('.')[0]}/"):
        return False  # VOC's `cat_train.txt` says with 1 and -1 which images hold a cat.
    lines = _split_lines(file.head)[:_LINES_INSPECTED]
    with_cells = sum(bool(line.cells) for line in lines)
    # One line that is named like an asset is more likely its caption.
    return 2 * with_cells > len(lines) and (len(lines) > 1 or not file.is_paired)


def _read(file: InputFile) -> ParsedFile | None:
    lines, split = _split_lines(file.text), split_from_file(file.name)
    if not split and not file.count_matches([line.name for line in lines[:_NAMES_TRIED]]):
        return None  # It may be a log.
    has_classes = _has_classes(lines)
    if not has_classes:
        file.notes.append("What follows the name in each line is not read, since it is not one class.")
    elif any(len(line.cells) > 1 for line in lines):
        file.notes.append("The columns after each line's class are not read.")
    names = _find_names(file, lines) if has_classes else {}
    # As in a plain list, `trainval` overlaps with the others, and so only implies a split.
    get_fields = ({"split": split} if split and split.lower() != "trainval" else {}).copy
    records = []
    for line in lines:
        key = _get_key(line) if has_classes else None
        labels = partial(_load_class, key, names.get(key, key)) if key else None
        records.append(Record(line.name, labels, get_fields, split, location=f"Line {line.number}"))
    if not has_classes:
        return ParsedFile("splits", records)
    return ParsedFile("class_list", records, list(names.values()), holds_predictions=suggests_predictions(file.name))


def _has_classes(lines: list[_Line]) -> bool:
    """Return whether the lines go on with a class. A box, a sentence, a row of flags or a mask's name is none."""
    rows = [line.cells for line in lines if line.cells]
    # Tiny ImageNet has a box after each class's name.
    return all(
        bool(
            _CLASS.fullmatch(first)
            and (not rest or (not _NUMBER.fullmatch(first) and all(map(_NUMBER.fullmatch, rest))))
        )
        for first, *rest in rows
    )


def _get_key(line: _Line) -> str | None:
    cell = line.cells[0] if line.cells else _NO_CLASS
    key = str(int(float(cell))) if _NUMBER.fullmatch(cell) else normalize_label(cell)
    return None if key == _NO_CLASS else key


def _find_names(file: InputFile, lines: list[_Line]) -> dict[str, str]:
    """Return the name of each number, from a label map, or else from the images' folders if each class has its own."""
    pairs = {(key, _get_folder_name(line.name)) for line in lines if (key := _get_key(line)) and key.isdecimal()}
    numbers = {key for key, _ in pairs}
    if not numbers:
        return {}
    if words := {key for line in lines if (key := _get_key(line)) and not _NUMBER.fullmatch(key)}:
        file.notes.append(f"Among its numbered classes, these words become classes too: {name_some(sorted(words))}.")
    label_map = find_label_map(file)
    names = {key: name for key, name in label_map.names.items() if key.isdecimal()}
    if label_map.is_plain_list and "0" not in numbers and str(len(names)) in numbers:
        file.notes.append(f"Its classes count from 1, so 1 is taken for the first name in {label_map.path}.")
        names = {str(int(key) + 1): name for key, name in names.items()}
    if not names and 1 < len(pairs) == len(numbers) == len({folder for _, folder in pairs if folder}):
        names = dict(sorted(pairs, key=lambda pair: int(pair[0])))
    if not names:
        file.notes.append("No classes.txt or synsets.txt names the classes, so labels are their numbers.")
    else:
        file.notes += [
            f"The class {key} has no name, so its label is its number." for key in sorted(numbers - set(names), key=int)
        ]
    return names


def _get_folder_name(path: str) -> str:
    return normalize_label(path.replace("\\", "/").rpartition("/")[0].rpartition("/")[2])


def _load_class(key: str, label: str, size: Size | None, notes: list[str]) -> list[Annotation]:
    return clean_annotations(
        [{"label": label, "attributes": {"category_id": int(key)} if key.isdecimal() else {}}], notes
    )


READER = Reader("class_list", (".txt",), _claims, _read)
