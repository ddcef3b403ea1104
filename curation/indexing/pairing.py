"""Finds the asset that a file such as `labels/train/1.txt` is named after."""

import os
import re
from collections.abc import Iterable, Sequence

from curation.assets.names import Parts, path_parts
from curation.formats.media import has_media_suffix, without_media_suffix
from curation.formats.splits import split_of_folder, splits_differ
from curation.indexing.matching import (
    NO_ASSET,
    AssetNames,
    Candidate,
    Found,
    ambiguous,
    shared_length,
    without_suffix,
    words_in,
)

_LABEL_WORD = re.compile(
    r"labels?|labeltxt|anno(?:ts?|tations?)?|anns?|(?:xml|txt|json|sidecar|caption)s?|yolo|voc|b?boxes|gt|meta(?:data)?"
)
_MEDIA_WORD = re.compile(r"(?:image|img|jpegimage|jpe?g|png|photo|frame|video|point)s?|media|data|rgb|velodyne|lidar")
_USUAL_MEDIA_FOLDERS = ("images", "JPEGImages", "Images")


def asset_name_of(file: str) -> str:
    """`a.json` and `a.jpg.json` give `a` and `a.jpg`."""
    return file.rpartition(".")[0]


def likely_folders(file: str) -> list[str]:
    """Where the asset usually lies. Looking there first is what keeps a name that every folder has cheap."""
    *folders, _ = file.split("/")
    places = [n for n in range(len(folders)) if _is_for_labels(folders[n])]
    mirrored = [[*folders[:n], name, *folders[n + 1 :]] for n in places[-1:] for name in _USUAL_MEDIA_FOLDERS]
    return ["/".join([*parts, ""]) for parts in (folders, *mirrored)]


def widest_folder(file: str) -> str:
    *folders, _ = file.split("/")
    places = [n for n in range(len(folders)) if _is_for_labels(folders[n])]
    return "/".join([*folders[: places[-1] if places else None], ""])


def pair(file: str, candidates: Iterable[Candidate]) -> Found:
    """The asset lies beside the file, or where its path differs only as `images` does from `labels`."""
    *folders, name = path_parts(asset_name_of(file))
    ranked = []
    for candidate in candidates:
        *media_folders, full_name = path_parts(candidate.uri)
        its_name = full_name if has_media_suffix(name) else without_media_suffix(full_name)
        if its_name.lower() == name.lower() and (distance := _distance(folders, media_folders)) is not None:
            ranked.append(((distance, candidate.is_missing, its_name != name), candidate))
    ranked.sort()
    best = [candidate for rank, candidate in ranked if rank == ranked[0][0]]
    return ambiguous(best) if len(best) > 1 else best[0] if best else NO_ASSET


def pair_from_elsewhere(files: Sequence[str], candidates: Sequence[Candidate]) -> list[Found]:
    """For files from another machine: by the ends of the paths, leaving out folders like `images` and `labels`."""
    found = AssetNames(candidates, _without_roles).match(
        os.path.dirname(files[0]) + "/", list(map(asset_name_of, files))
    )
    return [guarded(file, result) for file, result in zip(files, found, strict=True)]


def guarded(file: str, found: Found) -> Found:
    """The labels of `train/1.jpg` must not land on `val/1.jpg` because only that one is there."""
    near = "/".join(file.split("/")[-3:])
    if isinstance(found, Candidate) and splits_differ(split_of_folder(near), split_of_folder(found.path)):
        return f"The only file of this name is {found.path}, which is of another split."
    return found


def is_role(folder: str) -> bool:
    words = words_in([folder])
    return bool(words) and all(_LABEL_WORD.fullmatch(word) or _MEDIA_WORD.fullmatch(word) for word in words)


def _without_roles(path: str) -> Parts:
    *folders, name = without_suffix(path)
    return (*(folder for folder in folders if not is_role(folder)), name)


def _is_for_labels(folder: str) -> bool:
    return any(map(_LABEL_WORD.fullmatch, words_in([folder])))


def _distance(folders: list[str], media_folders: list[str]) -> tuple[int, int] | None:
    shared = shared_length(folders, media_folders)
    ours, theirs = folders[shared:], media_folders[shared:]
    if not ours and not theirs:
        return -1, 0
    while ours and theirs and ours[-1] == theirs[-1]:
        ours, theirs = ours[:-1], theirs[:-1]
    own_words = {word for word in words_in(ours) if not _LABEL_WORD.fullmatch(word)}
    other_words = {word for word in words_in(theirs) if not _MEDIA_WORD.fullmatch(word)}
    if not any(map(_is_for_labels, ours)):
        return None if ours or other_words else (0, -shared)
    # `other_dataset/images` is not a counterpart of `labels`, though `images/train` and `photos_2024` are.
    if not own_words <= words_in(theirs) or (len(theirs) > 1 and not is_role(theirs[0])):
        return None
    return len(other_words - own_words), -shared
