"""Joins the names in a label file to assets: by path and name, never by position, and never by a guess."""

import bisect
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Parts = tuple[str, ...]
_NO_IMAGE = "No indexed image has this name."


class Candidate(NamedTuple):
    key: str
    """The asset's path within the source."""
    uri: str
    size: tuple[int, int] | None


class AssetNames:
    def __init__(self, candidates: Iterable[Candidate]) -> None:
        self._all = sorted(candidates)
        self._by_part_before: dict[Parts, dict[str, list[Candidate]]] = {}
        folders = {candidate.key.rpartition("/")[0] for candidate in self._all}
        self._folder_words = {word for folder in folders for word in _words(folder)}

    def has_folder_named_like(self, label_file: str) -> bool:
        return not self._folder_words.isdisjoint(_words(label_file.rpartition("/")[2]))

    def match(self, label_file: str, names: Sequence[str]) -> list[Candidate | str]:
        """For each name, its asset or the reason why it has none.

        Only the nearest folder around the label file that holds any of the names is searched. If a name
        occurs in several folders there, as `1.jpg` may in `train` and `val`, one folder is chosen for all names.
        """
        paths = list(map(_parts, names))
        scope = label_file
        while True:
            scope = scope[: scope.rstrip("/").rfind("/") + 1]
            endings = [self._longest_ending(path, scope) for path in paths]
            if any(endings) or not scope:
                break
        # Where some names agree with their folders, one that contradicts them is of an image that is not there.
        if any(len(ending) > 1 for ending in endings):
            endings = [
                () if len(ending) == 1 < len(path) else ending for path, ending in zip(paths, endings, strict=True)
            ]

        found = self._resolve(label_file, set(endings) - {()}, scope)
        named_as: dict[Parts, set[Parts]] = defaultdict(set)
        for path, ending in zip(paths, endings, strict=True):
            named_as[ending].add(path)
        clash = "Several paths in the file end like this one, and none of their folders is there."
        return [
            _NO_IMAGE if not ending else clash if len(named_as[ending]) > 1 else found[ending] for ending in endings
        ]

    def _resolve(self, label_file: str, endings: set[Parts], scope: str) -> dict[Parts, Candidate | str]:
        options = {}
        for ending in endings:
            candidates = self._ending_in(ending)
            in_scope = candidates[slice(*_range_under(candidates, scope))]
            options[ending] = [("/".join(_parts(found.key)[: -len(ending)]), found) for found in in_scope]
        if all(len(found) == 1 for found in options.values()):
            return {ending: found[0][1] for ending, found in options.items()}
        chosen = _chosen_folder(label_file, Counter(folder for found in options.values() for folder, _ in found))
        return {ending: _one_of(found, chosen) for ending, found in options.items()}

    def _longest_ending(self, path: Parts, scope: str) -> Parts:
        """The most of the path's end that some asset under `scope` shares."""
        length = 0
        while length < len(path) and range(*_range_under(self._ending_in(path[-length - 1 :]), scope)):
            length += 1
        return path[len(path) - length :]

    def _ending_in(self, ending: Parts) -> list[Candidate]:
        """In the order of their keys. Each group is split once, when it is first asked for."""
        if not ending:
            return self._all
        rest = ending[1:]
        if rest not in self._by_part_before:
            groups = self._by_part_before[rest] = defaultdict(list)
            for candidate in self._ending_in(rest):
                if len(parts := _parts(candidate.key)) >= len(ending):
                    groups[parts[-len(ending)]].append(candidate)
        return self._by_part_before[rest].get(ending[0], [])


def _range_under(candidates: list[Candidate], folder: str) -> tuple[int, int]:
    stop = bisect.bisect_left(candidates, (folder[:-1] + "0",)) if folder else len(candidates)  # "0" follows "/".
    return bisect.bisect_left(candidates, (folder,)), stop


def _parts(path: str) -> Parts:
    """Windows writes backslashes, macOS decomposes accents, and pasting brings stray and no-break spaces."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").replace("\xa0", " ").strip().split("/")
    return tuple(part for part in parts if part not in ("", ".", "..")) or ("",)


def _words(path: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", path.lower()))


def _chosen_folder(label_file: str, names_in: Counter[str]) -> str | None:
    """The folder of the label file itself, else the one named like it, else the one with most of its names."""
    beside = "/".join(_parts(label_file)[:-1])
    ranked = sorted(
        ((folder == beside, len(_words(folder) & _words(label_file)), count), folder)
        for folder, count in names_in.items()
    )
    return None if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0] else ranked[-1][1]


def _one_of(candidates: list[tuple[str, Candidate]], chosen: str | None) -> Candidate | str:
    in_chosen = [candidate for folder, candidate in candidates if folder == chosen]
    if len(in_chosen) == 1:
        return in_chosen[0]
    keys = ", ".join(candidate.key for _, candidate in candidates[:4])
    return f"The name is ambiguous: it could mean {keys}, or an image that is not there. Write its folder too."
