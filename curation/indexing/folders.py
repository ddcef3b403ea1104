"""What the names of folders say."""

import functools
import re
from collections.abc import Iterable, Sequence

from curation.formats.readers.splits import split_from_folder, splits_differ

USUAL_MEDIA_FOLDERS = ("images", "JPEGImages", "Images")
_LABEL_WORD = re.compile(
    r"(?:yolo|voc)?labels?(?:txt)?|anno(?:ts?|tations?)?|anns?|(?:xml|txt|json|sidecar|caption)s?"
    r"|yolo|voc|b?boxes|gt|meta(?:data)?"
)
_LISTING_WORD = re.compile(
    r"(?:table|csv|split|list|manifest|result|prediction|export|imageset|run|doc)s?|eval|info|coco|cvat"
)
_MEDIA_WORD = re.compile(r"(?:image|img|jpegimage|jpe?g|png|photo|frame|video|point)s?|media|data|rgb|velodyne|lidar")


def folder_of(file: str) -> str:
    """With its closing slash."""
    return file[: file.rfind("/") + 1]


def words_in(parts: Iterable[str]) -> set[str]:
    """`train2017` counts as `train`."""
    words = (word for part in parts for word in re.findall(r"[^\W_]+", part.lower()))
    return {split_from_folder(f"{word}/") or word for word in words}


def own_words(parts: Iterable[str]) -> set[str]:
    """Those that tell which data a folder has, and not whether it has the media or the labels."""
    return {word for word in words_in(parts) if not (_LABEL_WORD.fullmatch(word) or _MEDIA_WORD.fullmatch(word))}


@functools.lru_cache(maxsize=2**12)
def is_role(folder: str) -> bool:
    return bool(words_in([folder])) and not own_words([folder])


@functools.lru_cache(maxsize=2**12)
def is_for_labels(folder: str) -> bool:
    return any(map(_LABEL_WORD.fullmatch, words_in([folder])))


def are_siblings(one: str, other: str) -> bool:
    """Such as `day1` and `day2`: places where different files are likely to have the same names."""
    return one != other and re.sub("[0-9]+", "0", one) == re.sub("[0-9]+", "0", other)


def are_other_splits(one: str, other: str) -> bool:
    return splits_differ(split_from_folder(f"{one}/"), split_from_folder(f"{other}/"))


def shared_length(one: Sequence[str], other: Sequence[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def home_of(file: str, source: str) -> str:
    """The folder whose media a listing may mean: its own or, from one such as `annotations`, the one around that."""
    *folders, _ = file.split("/")
    first = max(len(folders) - 3, source.count("/") - 1, 1)
    for place in range(first, len(folders)):
        words = words_in([folders[place]])
        # A source's own name says so only if it says nothing else.
        is_enough = all if place < source.count("/") else any
        if words and is_enough(_LABEL_WORD.fullmatch(word) or _LISTING_WORD.fullmatch(word) for word in words):
            return "/".join([*folders[:place], ""])
    return "/".join([*folders, ""])
