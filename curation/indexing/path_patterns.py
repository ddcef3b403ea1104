"""Patterns for paths: those that give metadata, as `{drive}/{camera}/*.jpg` does, group drives, or include files."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from curation.assets.fields import OWN_KEY
from curation.formats.media import has_media_suffix
from curation.formats.readers.registry import get_suffixes
from scenebox.errors import InvalidInput

_WILDCARD = re.compile(r"(\{[^{}/]*\}|\*)")
_NUMBERS: dict[type, str] = {int: "(-?[0-9]{1,30}+)", Decimal: r"([0-9]{1,20}+(?:\.[0-9]{1,9}+)?)"}


class IncludePatterns:
    """Picks files that would be no assets by shell patterns, which match the end of a path from any folder on."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [pattern.lower().strip("/") for pattern in patterns]

    def matches(self, key: str) -> bool:
        """Return whether the file is included. One that may hold labels is only if a pattern names its suffix."""
        if not self._patterns:
            return False
        path = f"/{key.lower()}"
        ending = posixpath.splitext(path)[1] if path.endswith(get_suffixes()) or has_media_suffix(path) else ""
        return any(pattern.endswith(ending) and fnmatch.fnmatchcase(path, f"*/{pattern}") for pattern in self._patterns)


class PathPattern:
    """Matches the end of a path. A field or `*` takes as little as it can, and never a slash.

    A field such as `{frame:int}` takes a whole number.

    A faulty pattern raises `InvalidInput`.
    """

    _title = "the path pattern"

    def __init__(self, pattern: str) -> None:
        self._types: dict[str, type] = {}
        self._segments = [self._compile(segment) for segment in pattern.replace("\\", "/").strip("/").split("/")]
        if not self._types:
            raise InvalidInput(f"{self._title.capitalize()} {pattern!r} names no field. Write one as {{name}}.")

    def extract_fields(self, path: str) -> dict[str, Any] | None:
        """Return the fields, or None if the path does not fit. Without a type, `0012` keeps its zeros."""
        names = path.split("/")[-len(self._segments) :]
        if len(names) < len(self._segments):
            return None
        values: list[str] = []
        for segment, name in zip(self._segments, names, strict=True):
            if not (found := segment.fullmatch(name)):
                return None
            values += found.groups()
        return {name: type_(value) for (name, type_), value in zip(self._types.items(), values, strict=True)}

    def _compile(self, segment: str) -> re.Pattern[str]:
        first, *rest = _WILDCARD.split(segment)
        wildcards, literals = rest[::2], rest[1::2]
        if any(brace in literal for literal in (first, *literals) for brace in "{}"):
            raise InvalidInput(f"{segment!r} in {self._title} has a brace without its partner.")
        if "" in literals[:-1]:
            raise InvalidInput(f"{segment!r} in {self._title} needs some text between its fields.")
        parts = [re.escape(first)]
        for wildcard, literal in zip(wildcards, literals, strict=True):
            if wildcard != "*" and (number := _NUMBERS.get(self._add_field(wildcard[1:-1]))):
                # It joins the part before it, so that `*_{frame:int}` finds the number in `a_b_12`.
                parts[-1] += number + re.escape(literal)
            else:
                parts.append((".*?" if wildcard == "*" else "(.+?)") + re.escape(literal))
        # Atomic groups keep a pattern with many fields from backtracking for ever.
        expression = "".join(f"(?>{part})" for part in parts[:-1]) + parts[-1]
        return re.compile(expression, re.DOTALL | re.IGNORECASE)

    def _add_field(self, text: str) -> type:
        name, colon, type_name = (part.strip() for part in text.partition(":"))
        if not name or name == OWN_KEY or name in self._types:
            raise InvalidInput(f"{{{name}}} in {self._title} is empty, reserved or used twice.")
        if colon and type_name != "int":
            raise InvalidInput(f"{{{text}}} in {self._title} has an unknown type. Write {{{name}:int}} for a number.")
        self._types[name] = self._choose_type(name, is_integer=bool(colon))
        return self._types[name]

    def _choose_type(self, name: str, is_integer: bool) -> type:
        return int if is_integer else str


class SensorPath(NamedTuple):
    """Holds what a path says of its file's place in a drive."""

    folder: str
    """This is the part of the path before the pattern, which tells drives of one name apart."""
    common_folder: str
    """All the drive's sensors lie under this one."""
    sequence: str | None
    sensor: str | None
    number: Decimal


class SensorPattern(PathPattern):
    """Matches paths such as `{sequence}/{sensor}/{step}.*`. The first two fields may be left out."""

    _title = "the pattern of sensors"

    def __init__(self, pattern: str) -> None:
        super().__init__(pattern)
        if len(self._types.keys() & {"step", "timestamp"}) != 1:
            raise InvalidInput(
                "The pattern of sensors needs either {step} or {timestamp}, as in {sequence}/{sensor}/{step}.*"
            )
        self.has_times = "timestamp" in self._types
        folders = pattern.replace("\\", "/").strip("/").split("/")[:-1]
        self._common_depth = next(
            (depth for depth, name in enumerate(folders) if re.search(r"\*|\{\s*(?!\s|sequence)", name)), len(folders)
        )

    def parse(self, path: str) -> SensorPath | None:
        """Return what the path says, or None if it does not fit."""
        if not (fields := self.extract_fields(path)):
            return None
        names = path.split("/")
        depth = len(names) - len(self._segments)
        folder, common = ("/".join([*names[:end], ""]) for end in (depth, depth + self._common_depth))
        number = fields["timestamp" if self.has_times else "step"]
        return SensorPath(folder, common, fields.get("sequence"), fields.get("sensor"), number)

    def _choose_type(self, name: str, is_integer: bool) -> type:
        if name not in ("sequence", "sensor", "step", "timestamp"):
            raise InvalidInput(
                f"{{{name}}} in the pattern of sensors is not {{sequence}}, {{sensor}}, {{step}} or {{timestamp}}. "
                "Write * for a part that means nothing."
            )
        return Decimal if name in ("step", "timestamp") else str


def check_patterns(path_pattern: str | None, sensors: str | None) -> None:
    """Raise `InvalidInput` if either is given and faulty."""
    if path_pattern:
        PathPattern(path_pattern)
    if sensors:
        SensorPattern(sensors)
