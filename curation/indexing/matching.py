"""Joins the names in a label file to assets: by path and name, never by position, and never by a guess."""

import bisect
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Candidate(NamedTuple):
    key: str
    """The asset's path within the source."""
    uri: str
    size: tuple[int, int] | None


class AssetNames:
    def __init__(self, candidates: Iterable[Candidate]) -> None:
        self._by_name: dict[str, list[Candidate]] = defaultdict(list)
        for candidate in sorted(candidates):
            self._by_name[_parts(candidate.key)[-1]].append(candidate)

    def match(self, label_file: str, names: Sequence[str]) -> list[Candidate | str]:
        """For each name, its asset or the reason why it has none.

        Only the nearest folder around the label file that holds any of the names is searched. If a name
        occurs in several folders there, as `1.jpg` may in `train` and `val`, one folder is chosen for all names.
        """
        paths = list(map(_parts, names))
        scope = label_file
        while True:
            scope = scope[: scope.rstrip("/").rfind("/") + 1]
            found = [self._closest(path, scope) for path in paths]
            if any(found) or not scope:
                break
        if all(len(candidates) < 2 for candidates in found):
            return [candidates[0][1] if candidates else "No indexed image has this name." for candidates in found]
        chosen = _chosen_folder(label_file, Counter(folder for candidates in found for folder, _ in candidates))
        return [_one_of(candidates, chosen) for candidates in found]

    def _closest(self, path: list[str], scope: str) -> list[tuple[str, Candidate]]:
        """The assets whose path ends most like this one, each with the folder that the shared part is in."""
        named = self._by_name.get(path[-1], [])
        scored = []
        for position in range(bisect.bisect_left(named, (scope,)), len(named)):
            candidate = named[position]
            if not candidate.key.startswith(scope):
                break
            parts = _parts(candidate.key)
            shared = 1
            while shared < min(len(parts), len(path)) and parts[-1 - shared] == path[-1 - shared]:
                shared += 1
            scored.append((shared, "/".join(parts[:-shared]), candidate))
        most = max((shared for shared, _, _ in scored), default=0)
        return [(folder, candidate) for shared, folder, candidate in scored if shared == most]


def _parts(path: str) -> list[str]:
    """Windows writes backslashes, and macOS decomposes accents."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")] or [""]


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
    if not candidates:
        return "No indexed image has this name."
    keys = ", ".join(candidate.key for _, candidate in candidates[:4])
    return f"The name is ambiguous: it could mean {keys}, or an image that is not there. Write its folder too."
