"""Finds split names, as paths imply them and as lists of images state them."""

import re

from curation.formats.media import has_media_suffix
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record

_SPLIT = r"(trainval|training|train|validation|valid|val|testing|test)"
_FOLDER = re.compile(rf"(?:obj_)?{_SPLIT}(?:[_-]?[0-9]+|_data)?", re.IGNORECASE)
_IN_NAME = re.compile(rf"(?<![a-z]){_SPLIT}(?![a-z])", re.IGNORECASE)
_NAME_AND_NUMBER = re.compile(r"(.+?)\s+-?[0-9]+")


def split_from_folder(path: str) -> str | None:
    """Return the split of the innermost folder that is named like one: `val2017/1.jpg` gives "val"."""
    for folder in reversed(path.split("/")[:-1]):
        if match := _FOLDER.fullmatch(folder):
            return match[1]
    return None


def split_from_file(path: str) -> str | None:
    """Return the split in a file's own name, or else that of its folders."""
    match = _IN_NAME.search(path.rpartition("/")[2])
    return match[1] if match else split_from_folder(path)


def splits_differ(one: str | None, other: str | None) -> bool:
    """Return whether both splits are known and are different, as "val" and "valid" are not."""
    known = {name.lower()[:3] for name in (one, other) if name and name.lower() != "trainval"}
    return len(known) > 1


def read_split_list(path: str, text: str) -> ParsedFile | None:
    """Read a list with one image on each line, or return None if the file is not one.

    VOC's `ImageSets/Main/val.txt` and Darknet's `train.txt` are such lists.
    """
    *folders, _ = path.lower().split("/")
    is_voc = "imagesets" in folders[-2:]
    stem = path.rpartition("/")[2].rpartition(".")[0]
    # VOC's `cat_train.txt` is no split: it says which images hold a cat.
    match = _FOLDER.fullmatch(stem) if is_voc else _IN_NAME.search(stem)
    if not match:
        return None
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]
    names = [(number, _get_image_name(line, is_voc)) for number, line in lines if line and not line.startswith("#")]
    if not (is_voc or _FOLDER.fullmatch(stem) or any(has_media_suffix(name) for _, name in names[:5])):
        return None
    # These lists overlap with others, so they only imply a split. The rest state it, as metadata.
    if match[1].lower() == "trainval" or (is_voc and folders[-1] not in ("main", "imagesets")):
        return ParsedFile("splits", [Record(name, split=match[1], location=f"Line {n}") for n, name in names])
    get_metadata = {"split": match[1]}.copy
    return ParsedFile("splits", [Record(name, metadata=get_metadata, location=f"Line {n}") for n, name in names])


def _get_image_name(line: str, is_voc: bool) -> str:
    """Return a line without the class number that some lists put after the name."""
    match = _NAME_AND_NUMBER.fullmatch(line) if len(line) < 2_000 else None
    return match[1] if match and (has_media_suffix(match[1]) or (is_voc and "_" in match[1])) else line


def _claims(file: InputFile) -> bool:
    """A file that is named like an asset is a list only if it has several lines, and names media."""
    return not file.is_paired or ("\n" in file.text.strip() and any(map(has_media_suffix, file.text[:1_000].split())))


def _read(file: InputFile) -> ParsedFile | None:
    parsed = read_split_list(file.path, file.text)
    if parsed and not {record.name for record in parsed.records} <= set(map(str.strip, file.text.splitlines())):
        file.notes.append("The numbers after its names are not read.")
    return parsed


READER = Reader("splits", (".txt",), _claims, _read, version=2)
