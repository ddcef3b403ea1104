"""The account of an index run: what became of each listed file, counted by folder and suffix."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from curation.formats.values import storable_text

ASSET, READ, SKIPPED = OUTCOMES = ("asset", "read", "skipped")
MAX_ROWS = 300
MAX_FILES_NAMED_PER_PROBLEM = 20
_MAX_SUFFIXES = 50
_MAX_SUFFIX_CHARACTERS = 20
_OTHER_SUFFIX = "other"
_AND_BELOW = "**"

Row = dict[str, Any]
"""This has a `folder`, `suffix`, `outcome`, `reason` and `count`, as a report's `files` do."""


class Outcome(NamedTuple):
    """Says what became of a file, and why."""

    name: str
    reason: str = ""


class FileCounts:
    """Counts files by outcome, folder and suffix, in a bounded number of rows.

    When there are too many, the outcome that has the most rows counts its deepest folders with the one around them,
    as `train/**`. Suffixes past a limit are counted as "other", since some are numbers.
    """

    def __init__(self) -> None:
        self._counts: dict[Outcome, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._suffixes: dict[Outcome, set[str]] = defaultdict(set)
        self._depths: dict[Outcome, int] = {}

    def add_file(self, key: str, outcome: Outcome) -> None:
        self._add(outcome, key[: key.rfind("/") + 1], posixpath.splitext(key)[1].lower(), 1)

    def add_rows(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._add(Outcome(row["outcome"], row["reason"]), row["folder"], row["suffix"], row["count"])

    def get_rows(self) -> list[Row]:
        """Return the counts in the order of their folders."""
        while sum(map(len, self._counts.values())) > MAX_ROWS:
            foldable = [outcome for outcome in self._counts if self._depths.get(outcome) != 0]
            if not foldable:
                break
            self._fold(max(foldable, key=lambda outcome: len(self._counts[outcome])))
        rows = sorted(
            (storable_text(folder), storable_text(suffix), *outcome, count)
            for outcome, counts in self._counts.items()
            for (folder, suffix), count in counts.items()
        )
        return [dict(zip(("folder", "suffix", "outcome", "reason", "count"), row, strict=True)) for row in rows]

    def _add(self, outcome: Outcome, folder: str, suffix: str, count: int) -> None:
        suffixes, counts = self._suffixes[outcome], self._counts[outcome]
        if suffix not in suffixes and (len(suffixes) >= _MAX_SUFFIXES or len(suffix) > _MAX_SUFFIX_CHARACTERS):
            suffix = _OTHER_SUFFIX
        suffixes.add(suffix)
        if folder.endswith(_AND_BELOW) and folder.count("/") < self._depths.get(outcome, folder.count("/") + 1):
            self._fold(outcome, folder.count("/"))  # Otherwise two rows would cover one folder.
            counts = self._counts[outcome]
        if outcome in self._depths:
            folder = _cut(folder, self._depths[outcome])
        counts[folder, suffix] += count
        if len(counts) > MAX_ROWS:
            self._fold(outcome)

    def _fold(self, outcome: Outcome, depth: int | None = None) -> None:
        """Count the outcome's folders at this depth, or at one less than the deepest has."""
        counts = self._counts[outcome]
        if depth is None:
            depth = max(0, max(folder.count("/") for folder, _ in counts) - 1)
        self._depths[outcome], self._counts[outcome] = depth, Counter()
        for (folder, suffix), count in counts.items():
            self._counts[outcome][_cut(folder, depth), suffix] += count


def _cut(folder: str, depth: int) -> str:
    *names, _ = folder.split("/")
    return folder if len(names) < depth else "/".join([*names[:depth], _AND_BELOW])


def count_outcomes(rows: Iterable[Row]) -> dict[str, int]:
    """Return the number of files of each outcome, and their `total`."""
    totals = dict.fromkeys(OUTCOMES, 0)
    for row in rows:
        totals[row["outcome"]] += row["count"]
    return totals | {"total": sum(totals.values())}


def group_problems(problems: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield the path and reason of each problem. One that many files of a folder share is reported once."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, reason in problems:
        groups[key[: key.rfind("/") + 1], reason].append(key)
    for (folder, reason), keys in groups.items():
        if len(keys) <= MAX_FILES_NAMED_PER_PROBLEM:
            yield from ((key, reason) for key in keys)
        else:
            yield folder, f"{len(keys):,} files, such as {keys[0][len(folder) :]}: {reason}"
