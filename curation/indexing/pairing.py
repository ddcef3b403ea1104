"""Finds the asset that a file such as `labels/train/1.txt` is named after."""

import os
from collections.abc import Iterable, Sequence

from curation.assets.filenames import PathParts, path_parts
from curation.formats.media import has_media_suffix, without_media_suffix
from curation.indexing.folders import USUAL_MEDIA_FOLDERS, is_for_labels, is_role, own_words, shared_length, words_in
from curation.indexing.matching import NO_ASSET, AssetNames, Candidate, Found, ambiguous, unique_by, without_suffix


def asset_name_of(file: str) -> str:
    """`a.json` and `a.jpg.json` give `a` and `a.jpg`."""
    return file.rpartition(".")[0]


def likely_folders(file: str) -> list[str]:
    """Where the asset usually lies. Looking there first is what keeps a name that every folder has cheap."""
    *folders, _ = file.split("/")
    places = [n for n in range(len(folders)) if is_for_labels(folders[n])]
    mirrored = [[*folders[:n], name, *folders[n + 1 :]] for n in places[-1:] for name in USUAL_MEDIA_FOLDERS]
    return ["/".join([*parts, ""]) for parts in (folders, *mirrored)]


def widest_folder(file: str) -> str:
    *folders, _ = file.split("/")
    places = [n for n in range(len(folders)) if is_for_labels(folders[n])]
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
    names = list(map(asset_name_of, files))
    found = AssetNames(candidates, _without_roles).match(os.path.dirname(files[0]) + "/", names)
    by_path = unique_by(lambda candidate: _without_roles(candidate.path), candidates)
    # An export's `labels/3.txt` is for the asset whose whole path is `3.jpg`, whatever else ends like it.
    whole = [by_path.get(_without_roles(name[len(widest_folder(name)) :])) for name in names]
    return [(isinstance(result, str) and exact) or result for result, exact in zip(found, whole, strict=True)]


def _without_roles(path: str) -> PathParts:
    *folders, name = without_suffix(path)
    return (*(folder for folder in folders if not is_role(folder)), name)


def _distance(folders: list[str], media_folders: list[str]) -> tuple[int, int] | None:
    shared = shared_length(folders, media_folders)
    ours, theirs = folders[shared:], media_folders[shared:]
    if not ours and not theirs:
        return -1, 0
    while ours and theirs and ours[-1] == theirs[-1]:
        ours, theirs = ours[:-1], theirs[:-1]
    if not any(map(is_for_labels, ours)):
        return None if ours or own_words(theirs) else (0, -shared)
    # `other_dataset/images` is not a counterpart of `labels`, though `images/train` and `photos_2024` are.
    if len(theirs) > 1 and not is_role(theirs[0]):
        return None
    if own_words(ours) <= words_in(theirs):
        return len(own_words(theirs) - own_words(ours)), -shared
    # `labels_v2` and `labels/train` go with plain `images`, but not with `images_v3` or `images/val`.
    return (len(own_words(ours)), -shared) if is_for_labels(ours[0]) and not own_words(theirs) else None
