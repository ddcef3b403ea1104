"""Interprets the names of folders, such as `images`, `labels` and `train2017`.

A folder here is a URI that ends in a slash. A role word says whether a folder holds media or labels. A distinctive
word is any other: it says which data the folder holds.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

from curation.formats.readers.splits import split_from_folder, splits_differ

USUAL_MEDIA_FOLDERS = ("images", "JPEGImages", "Images")
_LABEL_WORD = re.compile(
    r"(?:yolo|voc)?labels?(?:txt)?|anno(?:ts?|tations?)?|anns?|(?:xml|txt|json|sidecar|caption)s?"
    r"|yolo|voc|b?boxes|gt|meta(?:data)?"
)
_TABLE_WORD = re.compile(
    r"(?:table|csv|split|list|manifest|result|prediction|export|imageset|run|doc)s?|eval|info|coco|cvat|det"
)
_MEDIA_WORD = re.compile(
    r"(?:image|img|jpegimage|jpe?g|png|photo|frame|video|point)s?|media|data|rgb|velodyne|lidar"
    r"|leftimg8bit|trainvaltest"
)


def get_folder(file: str) -> str:
    """Return the folder that holds the file, with its closing slash."""
    return file[: file.rfind("/") + 1]


def iter_parent_folders(file: str, outermost: str = "") -> Iterator[str]:
    """Yield the file's folder and each folder around it, ending with `outermost`."""
    folder = get_folder(file)
    while len(folder) > len(outermost):
        yield folder
        folder = get_folder(folder[:-1])
    yield outermost


def get_uri_range(folder: str) -> tuple[str, str]:
    """Return the half-open range, in byte order, of all URIs under the folder. An empty folder means all URIs."""
    if not folder:
        return "", "\U0010ffff"
    return folder, folder[:-1] + "0"  # The character "0" directly follows "/".


def get_words(names: Iterable[str]) -> set[str]:
    """Return the lower-case words in the names. Splits get their usual name, so `train2017` gives `train`."""
    words = (word for name in names for word in re.findall(r"[^\W_]+", name.lower()))
    return {split_from_folder(f"{word}/") or word for word in words}


def get_distinctive_words(names: Iterable[str]) -> set[str]:
    """Return the words in the names that are not role words."""
    return {word for word in get_words(names) if not (_LABEL_WORD.fullmatch(word) or _MEDIA_WORD.fullmatch(word))}


@functools.lru_cache(maxsize=2**12)
def is_role(name: str) -> bool:
    """Return whether a folder's name says only that it holds media or labels, as `images` and `yolo_labels` do."""
    return bool(get_words([name])) and not get_distinctive_words([name])


@functools.lru_cache(maxsize=2**12)
def is_label_folder(name: str) -> bool:
    return any(map(_LABEL_WORD.fullmatch, get_words([name])))


def are_siblings(one: str, other: str) -> bool:
    """Return whether two names differ only in numbers. Different files in `day1` and `day2` often share a name."""
    return one != other and re.sub("[0-9]+", "0", one) == re.sub("[0-9]+", "0", other)


def are_different_splits(one: str, other: str) -> bool:
    return splits_differ(split_from_folder(f"{one}/"), split_from_folder(f"{other}/"))


def count_shared_parts(one: Sequence[str], other: Sequence[str]) -> int:
    """Return how many leading parts two paths have in common."""
    for index, (part, other_part) in enumerate(zip(one, other, strict=False)):
        if part != other_part:
            return index
    return min(len(one), len(other))


def get_dataset_folder(file: str, source: str) -> str:
    """Return the folder whose media a multi-asset file describes.

    That is the file's own folder or, if it lies in one such as `annotations`, the folder around that one.
    """
    *folders, _ = file.split("/")
    first = max(len(folders) - 3, source.count("/") - 1, 1)
    for depth in range(first, len(folders)):
        words = get_words([folders[depth]])
        # The source's own name counts only if it has no other words.
        combine = all if depth < source.count("/") else any
        if words and combine(_LABEL_WORD.fullmatch(word) or _TABLE_WORD.fullmatch(word) for word in words):
            return "/".join([*folders[:depth], ""])
    return "/".join([*folders, ""])


def build_suffix_pattern(suffixes: Iterable[str]) -> str:
    """Return a regular expression that finds the names with one of these suffixes, and none if there are none."""
    return "(" + "|".join(map(re.escape, [*suffixes] or ["/"])) + ")$"
