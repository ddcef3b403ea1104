"""Patterns for paths: those that give metadata, as `{drive}/{camera}/*.jpg` does, and those that include files."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable

from curation.assets.fields import OWN_KEY
from curation.formats.media import has_media_suffix
from curation.formats.readers.registry import get_suffixes
from scenebox.errors import InvalidInput

_WILDCARD = re.compile(r"(\{[^{}/]*\}|\*)")
_INTEGER = "(-?[0-9]{1,30}+)"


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

    def __init__(self, pattern: str) -> None:
        self._types: dict[str, type[str] | type[int]] = {}
        self._segments = [self._compile(segment) for segment in pattern.replace("\\", "/").strip("/").split("/")]
        if not self._types:
            raise InvalidInput(f"The path pattern {pattern!r} names no field. Write one as {{name}}.")

    def extract_fields(self, path: str) -> dict[str, str | int] | None:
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
            raise InvalidInput(f"{segment!r} in the path pattern has a brace without its partner.")
        if "" in literals[:-1]:
            raise InvalidInput(f"{segment!r} in the path pattern needs some text between its fields.")
        parts = [re.escape(first)]
        for wildcard, literal in zip(wildcards, literals, strict=True):
            if wildcard != "*" and self._add_field(wildcard[1:-1]) is int:
                # It joins the part before it, so that `*_{frame:int}` finds the number in `a_b_12`.
                parts[-1] += _INTEGER + re.escape(literal)
            else:
                parts.append((".*?" if wildcard == "*" else "(.+?)") + re.escape(literal))
        # Atomic groups keep a pattern with many fields from backtracking for ever.
        expression = "".join(f"(?>{part})" for part in parts[:-1]) + parts[-1]
        return re.compile(expression, re.DOTALL | re.IGNORECASE)

    def _add_field(self, text: str) -> type[str] | type[int]:
        name, colon, type_name = (part.strip() for part in text.partition(":"))
        if not name or name == OWN_KEY or name in self._types:
            raise InvalidInput(f"{{{name}}} in the path pattern is empty, reserved or used twice.")
        if colon and type_name != "int":
            raise InvalidInput(
                f"{{{text}}} in the path pattern has an unknown type. Write {{{name}:int}} for a number."
            )
        self._types[name] = int if colon else str
        return self._types[name]
