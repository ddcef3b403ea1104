"""Joins the names in a file to assets: by path and name, never by position, and never by a guess."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from curation.assets.filenames import PathParts, path_parts
from curation.formats.media import has_media_suffix, without_media_suffix
from curation.formats.readers.base import Size
from curation.indexing.folders import are_other_splits, are_siblings, is_role, shared_length, words_in

NO_ASSET = "No indexed file has this name."
_CLASH = "The name is ambiguous: several paths in the file end like it, and none of their folders is there."
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z][A-Za-z0-9]*:[/\\]")
_NAMES_THAT_SETTLE_A_FOLDER = 20


class Candidate(NamedTuple):
    uri: str
    path: str = ""
    id: int = 0
    size: Size | None = None
    type: str = "image"
    is_missing: bool = False


Found = Candidate | str
"""The asset, or the reason why there is none."""
View = Callable[[str], PathParts]


def lower_case(path: str) -> PathParts:
    return path_parts(path.lower())


def without_suffix(path: str) -> PathParts:
    return path_parts(without_media_suffix(path.strip().lower()))


def unique_by(
    key: Callable[[Candidate], Hashable], candidates: Iterable[Candidate]
) -> dict[Hashable, Candidate | None]:
    """None for a key that several have."""
    by_key: dict[Hashable, Candidate | None] = {}
    for candidate in candidates:
        value = key(candidate)
        by_key[value] = None if value in by_key else candidate
    return by_key


def match_names(file: str, names: Sequence[str], candidates: Sequence[Candidate]) -> list[Found]:
    """Names are tried as written, then in any case, and then, if they have no suffix, with any."""
    by_uri = {candidate.uri: candidate for candidate in candidates}
    found: list[Found] = [by_uri.get(name, NO_ASSET) for name in names]
    for view in (path_parts, lower_case, without_suffix):
        open_ = [n for n, name in enumerate(names) if view is not without_suffix or not has_media_suffix(name.strip())]
        if not any(found[number] is NO_ASSET for number in open_):
            continue
        taken = set(found) if view is not path_parts else set()
        results = AssetNames(candidates, view).match(file, [names[number] for number in open_])
        for number, result in zip(open_, results, strict=True):
            if found[number] is NO_ASSET and (isinstance(result, str) or result not in taken):
                found[number] = result
    return found


class AssetNames:
    def __init__(self, candidates: Iterable[Candidate], view: View = path_parts) -> None:
        self._view = view
        self._all = [(view(candidate.uri), candidate) for candidate in sorted(candidates)]
        self._by_part_before: dict[PathParts, dict[str, list[tuple[PathParts, Candidate]]]] = {}

    def match(self, file: str, names: Sequence[str]) -> list[Found]:
        """If a name occurs in several folders, as `1.jpg` may in `train` and `val`, one is chosen for all names."""
        paths = list(map(self._view, names))
        endings = list(map(self._longest_ending, paths))
        # What is left before an ending is the same for all names that are really there. A name with more left
        # over contradicts the folders of the asset that it ends like.
        starts = [
            (bool(_ABSOLUTE.match(name)), *path[: len(path) - len(ending)])
            for name, path, ending in zip(names, paths, endings, strict=True)
        ]
        usual = {start for start, ending in zip(starts, endings, strict=True) if ending}
        contradicted = {start for start in usual if any(start[:length] in usual for length in range(1, len(start)))}
        endings = [() if start in contradicted else ending for start, ending in zip(starts, endings, strict=True)]

        found = self._resolve(file, set(endings) - {()})
        named_as: dict[PathParts, set[PathParts]] = defaultdict(set)
        for path, ending in zip(paths, endings, strict=True):
            named_as[ending].add(path)
        results = [NO_ASSET if not end else _CLASH if len(named_as[end]) > 1 else found[end] for end in endings]
        return list(map(self._unless_contradicted, names, paths, endings, results))

    def _unless_contradicted(self, name: str, path: PathParts, ending: PathParts, found: Found) -> Found:
        """Folders may have been renamed or be those of another machine, but `day2/1.jpg` is not `day1/1.jpg`."""
        if isinstance(found, str) or len(ending) == len(path) or len(ending) == len(whole := self._view(found.uri)):
            return found
        ours, theirs = path[-len(ending) - 1], whole[-len(ending) - 1]
        is_in_source = len(self._view(found.path)) > len(ending)
        is_plainly_other = len(ending) == 1 and not (_ABSOLUTE.match(name) or is_role(ours) or is_role(theirs))
        if are_other_splits(ours, theirs) or (is_in_source and (are_siblings(ours, theirs) or is_plainly_other)):
            return f"No indexed file has this path. {found.path} has the name, but is in {theirs}, not in {ours}."
        return found

    def _resolve(self, file: str, endings: set[PathParts]) -> dict[PathParts, Found]:
        options = {
            ending: [(parts[: -len(ending)], candidate) for parts, candidate in self._ending_in(ending)]
            for ending in endings
        }
        if all(len(found) == 1 for found in options.values()):
            return {ending: found[0][1] for ending, found in options.items()}
        names_in = Counter(folder for found in options.values() for folder in {folder for folder, _ in found})
        chosen = _chosen_folder(self._view(file), names_in)
        return {ending: _one_of(found, chosen) for ending, found in options.items()}

    def _longest_ending(self, path: PathParts) -> PathParts:
        """The most of the path's end that some asset shares."""
        length = 0
        while length < len(path) and self._ending_in(path[-length - 1 :]):
            length += 1
        return path[len(path) - length :]

    def _ending_in(self, ending: PathParts) -> list[tuple[PathParts, Candidate]]:
        """Each group is split once, when it is first asked for."""
        if not ending:
            return self._all
        rest = ending[1:]
        if rest not in self._by_part_before:
            groups = self._by_part_before[rest] = defaultdict(list)
            for parts, candidate in self._ending_in(rest):
                if len(parts) >= len(ending):
                    groups[parts[-len(ending)]].append((parts, candidate))
        return self._by_part_before[rest].get(ending[0], [])


def ambiguous(candidates: Iterable[Candidate]) -> str:
    paths = ", ".join(candidate.path or candidate.uri for candidate in list(candidates)[:4])
    return f"The name is ambiguous: it could mean {paths}, or a file that is not there."


def _chosen_folder(file: PathParts, names_in: Counter[PathParts]) -> PathParts | None:
    """The file's own folder, else the nearest, else the one named like it, else the one with far most of its names."""

    def closeness(folder: PathParts) -> tuple[bool, int, int]:
        shared = shared_length(folder, file[:-1])
        # Folders that lie elsewhere altogether are not nearer for sharing /home with the file.
        depth = shared if shared >= len(file) - 3 else 0
        return folder == file[:-1], depth, len(words_in(folder[shared:]) & words_in(file[shared:][-3:]))

    *others, (best, count, folder) = sorted((closeness(folder), count, folder) for folder, count in names_in.items())
    if not others or others[-1][0] < best:
        return folder
    return folder if count >= max(_NAMES_THAT_SETTLE_A_FOLDER, 2 * others[-1][1]) else None


def _one_of(candidates: list[tuple[PathParts, Candidate]], chosen: PathParts | None) -> Found:
    in_chosen = [candidate for folder, candidate in candidates if folder == chosen]
    if len(in_chosen) == 1 or (chosen is None and len(candidates) == 1):
        return in_chosen[0] if in_chosen else candidates[0][1]
    return ambiguous(candidate for _, candidate in candidates[:4]) + " Write its folder and suffix too."
