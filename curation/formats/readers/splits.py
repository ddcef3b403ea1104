"""Split names, as paths imply them and as lists of images state them."""

import re

from curation.formats.media import has_media_suffix
from curation.formats.readers.base import ParsedFile, Record

_SPLIT = r"(trainval|training|train|validation|valid|val|testing|test)"
_FOLDER = re.compile(rf"(?:obj_)?{_SPLIT}(?:[_-]?[0-9]+|_data)?", re.IGNORECASE)
_IN_NAME = re.compile(rf"(?<![a-z]){_SPLIT}(?![a-z])", re.IGNORECASE)
_NAME_AND_NUMBER = re.compile(r"(.+?)\s+-?[0-9]+")


def split_from_folder(path: str) -> str | None:
    """Of the innermost folder that is named like one: `val2017/1.jpg` gives "val"."""
    return next((found[1] for folder in path.split("/")[-2::-1] if (found := _FOLDER.fullmatch(folder))), None)


def split_from_file(path: str) -> str | None:
    found = _IN_NAME.search(path.rpartition("/")[2])
    return found[1] if found else split_from_folder(path)


def splits_differ(one: str | None, other: str | None) -> bool:
    known = {name.lower()[:3] for name in (one, other) if name and name.lower() != "trainval"}
    return len(known) > 1


def read_split_list(path: str, text: str) -> ParsedFile | None:
    """A file such as VOC's `ImageSets/Main/val.txt` or Darknet's `train.txt`, with one image on each line."""
    *folders, _ = path.lower().split("/")
    is_voc = "imagesets" in folders[-2:]
    stem = path.rpartition("/")[2].rpartition(".")[0]
    # VOC's `cat_train.txt` is no split: it says which images hold a cat.
    found = _FOLDER.fullmatch(stem) if is_voc else _IN_NAME.search(stem)
    if not found:
        return None
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]
    names = [(number, _name_in(line, is_voc)) for number, line in lines if line and not line.startswith("#")]
    if not (is_voc or _FOLDER.fullmatch(stem) or any(has_media_suffix(name) for _, name in names[:5])):
        return None
    if found[1].lower() == "trainval" or (is_voc and folders[-1] not in ("main", "imagesets")):
        return ParsedFile("splits", [Record(name, split=found[1], location=f"Line {n}") for n, name in names])
    stated = {"split": found[1]}.copy
    return ParsedFile("splits", [Record(name, metadata=stated, location=f"Line {n}") for n, name in names])


def _name_in(line: str, is_voc: bool) -> str:
    found = _NAME_AND_NUMBER.fullmatch(line) if len(line) < 2_000 else None
    return found[1] if found and (has_media_suffix(found[1]) or (is_voc and "_" in found[1])) else line
