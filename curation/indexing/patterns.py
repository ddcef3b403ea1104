"""`path_pattern`: metadata taken from an asset's path, as in `{drive}/{camera}/{frame}.jpg`."""

import re

from curation.assets.fields import OWN_KEY
from scenebox.errors import InvalidInput

_PART = re.compile(r"(\{[^{}/]*\}|\*)")


class PathPattern:
    """Matches the end of a path. A field or `*` takes as little as it can, and never a slash."""

    def __init__(self, pattern: str) -> None:
        self._names: list[str] = []
        self._segments = [self._compile(segment) for segment in pattern.replace("\\", "/").strip("/").split("/")]
        if not self._names:
            raise InvalidInput(f"The path pattern {pattern!r} names no field. Write one as {{name}}.")

    def fields(self, path: str) -> dict[str, str] | None:
        """Values stay text, so that `0012` keeps its zeros."""
        names = path.split("/")[-len(self._segments) :]
        if len(names) < len(self._segments):
            return None
        values: list[str] = []
        for segment, name in zip(self._segments, names, strict=True):
            if not (found := segment.fullmatch(name)):
                return None
            values += found.groups()
        return dict(zip(self._names, values, strict=True))

    def _compile(self, segment: str) -> re.Pattern[str]:
        first, *rest = _PART.split(segment)
        wildcards, literals = rest[::2], rest[1::2]
        if any(brace in literal for literal in (first, *literals) for brace in "{}"):
            raise InvalidInput(f"{segment!r} in the path pattern has a brace without its partner.")
        if "" in literals[:-1]:
            raise InvalidInput(f"{segment!r} in the path pattern needs some text between its fields.")
        expression = re.escape(first)
        for number, (wildcard, literal) in enumerate(zip(wildcards, literals, strict=True), 1):
            taken = ".*?" if wildcard == "*" else "(.+?)"
            # Atomic groups keep a pattern with many fields from backtracking for ever.
            last = number == len(wildcards)
            expression += taken + re.escape(literal) if last else f"(?>{taken}{re.escape(literal)})"
            if wildcard != "*":
                self._add_name(wildcard[1:-1].strip())
        return re.compile(expression, re.DOTALL | re.IGNORECASE)

    def _add_name(self, name: str) -> None:
        if not name or name == OWN_KEY or name in self._names:
            raise InvalidInput(f"{{{name}}} in the path pattern is empty, reserved or used twice.")
        self._names.append(name)
