"""The rules that decide which asset a name means. They go by path and name, never by position, and never guess.

`match_names` resolves the names inside a file such as COCO's. `pair_file` finds the asset that a file such as
`labels/train/1.txt` is named after. Nothing here reads the database: `finder.py` supplies the candidates.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from curation.assets.filenames import PathParts, path_parts
from curation.formats.media import has_media_suffix, without_media_suffix
from curation.formats.readers.base import Size
from curation.indexing.folders import (
    USUAL_MEDIA_FOLDERS,
    are_different_splits,
    are_siblings,
    count_shared_parts,
    get_distinctive_words,
    get_words,
    is_label_folder,
    is_role,
)


class Candidate(NamedTuple):
    """An asset that a name could mean."""

    uri: str
    path: str = ""
    id: int = 0
    size: Size | None = None
    type: str = "image"
    is_missing: bool = False


@dataclass(frozen=True)
class NoMatch:
    """Says why a name was not matched, in a sentence for the job's report."""

    reason: str


Match = Candidate | NoMatch
PathSplitter = Callable[[str], PathParts]

NO_ASSET = NoMatch("No indexed file has this name.")
"""No asset has the name at all. Any other `NoMatch` means that some asset has it, but was not chosen."""
_SEVERAL_PATHS = NoMatch(
    "The name is ambiguous: several paths in the file end like it, and none of their folders is there."
)
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z][A-Za-z0-9]*:[/\\]")
_MIN_NAMES_TO_CHOOSE_FOLDER = 20


def split_ignoring_case(path: str) -> PathParts:
    return path_parts(path.lower())


def split_ignoring_suffix(path: str) -> PathParts:
    return path_parts(without_media_suffix(path.strip().lower()))


def _split_ignoring_roles(path: str) -> PathParts:
    *folders, name = split_ignoring_suffix(path)
    return (*(folder for folder in folders if not is_role(folder)), name)


def index_unique(
    key: Callable[[Candidate], Hashable], candidates: Iterable[Candidate]
) -> dict[Hashable, Candidate | None]:
    """Return the candidates by key. A key that several of them have maps to None."""
    by_key: dict[Hashable, Candidate | None] = {}
    for candidate in candidates:
        value = key(candidate)
        by_key[value] = None if value in by_key else candidate
    return by_key


def fill_unmatched(matches: Iterable[Match], fallbacks: Iterable[Candidate | None]) -> list[Match]:
    """Replace each failed match by its fallback, where it has one."""
    return [
        fallback if fallback and isinstance(match, NoMatch) else match
        for match, fallback in zip(matches, fallbacks, strict=True)
    ]


def match_names(file: str, names: Sequence[str], candidates: Sequence[Candidate]) -> list[Match]:
    """Match each name in a file: first as written, then in any case, and then with any suffix if it has none."""
    by_uri = {candidate.uri: candidate for candidate in candidates}
    matches: list[Match] = [by_uri.get(name, NO_ASSET) for name in names]
    for split_path in (path_parts, split_ignoring_case, split_ignoring_suffix):
        eligible = [
            index
            for index, name in enumerate(names)
            if split_path is not split_ignoring_suffix or not has_media_suffix(name.strip())
        ]
        if not any(matches[index] is NO_ASSET for index in eligible):
            continue
        # A looser rule must not give away an asset that a stricter one has matched.
        taken = set(matches) if split_path is not path_parts else set()
        results = PathMatcher(candidates, split_path).match(file, [names[index] for index in eligible])
        for index, result in zip(eligible, results, strict=True):
            if matches[index] is NO_ASSET and (isinstance(result, NoMatch) or result not in taken):
                matches[index] = result
    return matches


class PathMatcher:
    """Matches names to candidates by the longest ending that their paths share, as `split_path` splits them."""

    def __init__(self, candidates: Iterable[Candidate], split_path: PathSplitter = path_parts) -> None:
        self._split_path = split_path
        self._candidates = [(split_path(candidate.uri), candidate) for candidate in sorted(candidates)]
        self._by_preceding_part: dict[PathParts, dict[str, list[tuple[PathParts, Candidate]]]] = {}

    def match(self, file: str, names: Sequence[str]) -> list[Match]:
        """Match all the names of one file. If they occur in several folders, one folder is chosen for all of them."""
        paths = list(map(self._split_path, names))
        endings = _drop_contradicted_endings(names, paths, list(map(self._find_longest_ending, paths)))
        by_ending = self._resolve_endings(file, set(endings) - {()})
        paths_by_ending: dict[PathParts, set[PathParts]] = defaultdict(set)
        for path, ending in zip(paths, endings, strict=True):
            paths_by_ending[ending].add(path)

        matches: list[Match] = []
        for name, path, ending in zip(names, paths, endings, strict=True):
            if not ending:
                matches.append(NO_ASSET)
            elif len(paths_by_ending[ending]) > 1:
                matches.append(_SEVERAL_PATHS)
            else:
                matches.append(self._check_folder(name, path, ending, by_ending[ending]))
        return matches

    def _check_folder(self, name: str, path: PathParts, ending: PathParts, match: Match) -> Match:
        """Reject a match whose folder is plainly another: `day2/1.jpg` is not `day1/1.jpg`.

        Other differences are allowed, since folders may have been renamed, or be those of another machine.
        """
        if isinstance(match, NoMatch) or len(ending) == len(path):
            return match
        asset_path = self._split_path(match.uri)
        if len(ending) == len(asset_path):
            return match
        named, actual = path[-len(ending) - 1], asset_path[-len(ending) - 1]
        is_in_source = len(self._split_path(match.path)) > len(ending)
        is_plainly_other = len(ending) == 1 and not (_ABSOLUTE.match(name) or is_role(named) or is_role(actual))
        if are_different_splits(named, actual) or (is_in_source and (are_siblings(named, actual) or is_plainly_other)):
            return NoMatch(
                f"No indexed file has this path. {match.path} has the name, but is in {actual}, not in {named}."
            )
        return match

    def _resolve_endings(self, file: str, endings: set[PathParts]) -> dict[PathParts, Match]:
        options = {
            ending: [(parts[: -len(ending)], candidate) for parts, candidate in self._find_ending_in(ending)]
            for ending in endings
        }
        if all(len(found) == 1 for found in options.values()):
            return {ending: found[0][1] for ending, found in options.items()}
        name_counts = Counter(folder for found in options.values() for folder in {folder for folder, _ in found})
        chosen = _choose_folder(self._split_path(file), name_counts)
        return {ending: _choose_candidate(found, chosen) for ending, found in options.items()}

    def _find_longest_ending(self, path: PathParts) -> PathParts:
        """Return the longest ending of the path that some candidate has too."""
        length = 0
        while length < len(path) and self._find_ending_in(path[-length - 1 :]):
            length += 1
        return path[len(path) - length :]

    def _find_ending_in(self, ending: PathParts) -> list[tuple[PathParts, Candidate]]:
        """Return the candidates whose paths have this ending. The index behind this grows as it is used."""
        if not ending:
            return self._candidates
        rest = ending[1:]
        if rest not in self._by_preceding_part:
            groups = self._by_preceding_part[rest] = defaultdict(list)
            for parts, candidate in self._find_ending_in(rest):
                if len(parts) >= len(ending):
                    groups[parts[-len(ending)]].append((parts, candidate))
        return self._by_preceding_part[rest].get(ending[0], [])


def _drop_contradicted_endings(
    names: Sequence[str], paths: list[PathParts], endings: list[PathParts]
) -> list[PathParts]:
    """Empty the ending of each name whose folders contradict those of the asset that it ends like.

    All names whose files are really there have the same prefix left over before their endings. A name whose prefix
    extends another name's prefix therefore has a folder that the asset lacks.
    """
    prefixes = [
        (bool(_ABSOLUTE.match(name)), *path[: len(path) - len(ending)])
        for name, path, ending in zip(names, paths, endings, strict=True)
    ]
    in_use = {prefix for prefix, ending in zip(prefixes, endings, strict=True) if ending}
    contradicted = {prefix for prefix in in_use if any(prefix[:length] in in_use for length in range(1, len(prefix)))}
    return [() if prefix in contradicted else ending for prefix, ending in zip(prefixes, endings, strict=True)]


def _choose_folder(file: PathParts, name_counts: Counter[PathParts]) -> PathParts | None:
    """Return the folder that a file's names refer to, or None if that is unclear.

    It is the file's own folder, else the nearest, else the one named like the file, else the one that has by far the
    most of the names.
    """

    def get_closeness(folder: PathParts) -> tuple[bool, int, int]:
        shared = count_shared_parts(folder, file[:-1])
        # A folder that lies elsewhere altogether is no nearer for sharing /home with the file.
        depth = shared if shared >= len(file) - 3 else 0
        return folder == file[:-1], depth, len(get_words(folder[shared:]) & get_words(file[shared:][-3:]))

    ranked = sorted((get_closeness(folder), count, folder) for folder, count in name_counts.items())
    closeness, count, folder = ranked.pop()
    if not ranked:
        return folder
    second_closeness, second_count, _ = ranked[-1]
    if second_closeness < closeness or count >= max(_MIN_NAMES_TO_CHOOSE_FOLDER, 2 * second_count):
        return folder
    return None


def _choose_candidate(options: list[tuple[PathParts, Candidate]], chosen_folder: PathParts | None) -> Match:
    in_chosen = [candidate for folder, candidate in options if folder == chosen_folder]
    if len(in_chosen) == 1:
        return in_chosen[0]
    if chosen_folder is None and len(options) == 1:
        return options[0][1]
    reason = _describe_ambiguity([candidate for _, candidate in options[:4]])
    return NoMatch(f"{reason} Write its folder and suffix too.")


def _describe_ambiguity(candidates: Sequence[Candidate]) -> str:
    paths = ", ".join(candidate.path or candidate.uri for candidate in candidates[:4])
    return f"The name is ambiguous: it could mean {paths}, or a file that is not there."


def get_asset_name(file: str) -> str:
    """Return the asset name that a file's name implies: `a.json` gives `a`, and `a.jpg.json` gives `a.jpg`."""
    return file.rpartition(".")[0]


def get_likely_folders(file: str) -> list[str]:
    """Return where a single-asset file's asset usually lies. Trying these first keeps a very common name cheap."""
    *folders, _ = file.split("/")
    likely = [folders]
    if (depth := _find_label_folder(folders)) is not None:
        likely += [[*folders[:depth], name, *folders[depth + 1 :]] for name in USUAL_MEDIA_FOLDERS]
    return ["/".join([*parts, ""]) for parts in likely]


def get_widest_folder(file: str) -> str:
    """Return the folder outside which a single-asset file's asset cannot lie."""
    *folders, _ = file.split("/")
    return "/".join([*folders[: _find_label_folder(folders)], ""])


def _find_label_folder(folders: list[str]) -> int | None:
    """Return the index of the innermost folder that is named for labels."""
    return max((depth for depth, name in enumerate(folders) if is_label_folder(name)), default=None)


def pair_file(file: str, candidates: Iterable[Candidate]) -> Match:
    """Find the file's asset. It lies beside the file, or where the path differs only as `images` does from `labels`."""
    *folders, name = path_parts(get_asset_name(file))
    ranked = []
    for candidate in candidates:
        *media_folders, full_name = path_parts(candidate.uri)
        media_name = full_name if has_media_suffix(name) else without_media_suffix(full_name)
        if media_name.lower() == name.lower() and (distance := _measure_distance(folders, media_folders)) is not None:
            # A video that was made from a log often has its name, and the labels are the video's.
            ranked.append(((distance, candidate.is_missing, media_name != name, candidate.type == "log"), candidate))
    if not ranked:
        return NO_ASSET
    ranked.sort()
    best = [candidate for rank, candidate in ranked if rank == ranked[0][0]]
    return best[0] if len(best) == 1 else NoMatch(_describe_ambiguity(best))


def pair_foreign_files(files: Sequence[str], candidates: Sequence[Candidate]) -> list[Match]:
    """Pair files from another machine by the ends of their paths, ignoring folders such as `images` and `labels`."""
    names = list(map(get_asset_name, files))
    matches = PathMatcher(candidates, _split_ignoring_roles).match(os.path.dirname(files[0]) + "/", names)
    by_path = index_unique(lambda candidate: _split_ignoring_roles(candidate.path), candidates)
    # An export's `labels/3.txt` is for the asset whose whole path is `3.jpg`, whatever else ends like it.
    exact = [by_path.get(_split_ignoring_roles(name[len(get_widest_folder(name)) :])) for name in names]
    return fill_unmatched(matches, exact)


def _measure_distance(label_folders: list[str], media_folders: list[str]) -> tuple[int, int] | None:
    """Return a sort key that is lower the better two folders go together, or None if they do not at all."""
    shared = count_shared_parts(label_folders, media_folders)
    labels, media = label_folders[shared:], media_folders[shared:]
    if not labels and not media:
        return -1, 0
    while labels and media and labels[-1] == media[-1]:
        labels, media = labels[:-1], media[:-1]
    if not any(map(is_label_folder, labels)):
        return None if labels or get_distinctive_words(media) else (0, -shared)
    # `other_dataset/images` is not a counterpart of `labels`, though `images/train` and `photos_2024` are.
    if len(media) > 1 and not is_role(media[0]):
        return None
    label_words, media_words = get_distinctive_words(labels), get_distinctive_words(media)
    if label_words <= get_words(media):
        return len(media_words - label_words), -shared
    # `labels_v2` and `labels/train` go with plain `images`, but not with `images_v3` or `images/val`.
    if is_label_folder(labels[0]) and not media_words:
        return len(label_words), -shared
    return None
