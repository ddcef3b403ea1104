"""How fields are named and typed. The catalogue and the query language share these rules."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from curation.core.dates import is_date

OWN_KEY = "asset"
RENAMED_OWN_KEY = "user_asset"
PROBED_FIELDS = (
    *("bytes", "sha256", "format", "missing", "width", "height", "mode", "orientation"),
    *("taken_at", "latitude", "longitude", "altitude", "camera_make", "camera_model"),
    *("frames", "duration", "frame_rate", "rotation", "codec"),
    *("points", "finite_points", "point_fields", "bounds", "view"),
)
"""What reading the file tells. A new reading replaces them all."""
STABLE_FIELDS = ("id", "type", "uri", "path", "name", "folder", "tags", "video", "frame", "time")
"""These outlast a change of the file. All others describe its content, as those of teams' enrichers do."""
OWN_FIELDS = (*STABLE_FIELDS, *PROBED_FIELDS, "brightness", "contrast", "blur", "phash", "duplicate_group")
PLAIN_NAME = r"[^\W\d]\w*"
_PLAIN_NAME = re.compile(PLAIN_NAME)


_TYPE_NAMES = {bool: "boolean", int: "integer", float: "float", type(None): "null"}
Shape = tuple[tuple[str, ...] | None, tuple[Any, ...]]
"""The keys of an object, or None for a list, and the name or shape of each value's type."""


@functools.lru_cache(maxsize=2**14)
def format_key(key: str) -> str:
    return key if _PLAIN_NAME.fullmatch(key) and key.lower() != "not" else "`" + key.replace("`", "``") + "`"


def format_path(keys: Iterable[str]) -> str:
    return ".".join(map(format_key, keys))


def shape_of(value: dict[str, Any] | list[Any]) -> Shape:
    """The keys and types alone. Most documents of one write have the same, so it is worked through only once."""
    types = [
        _TYPE_NAMES.get(type(inner))
        or (("date" if is_date(inner) else "string") if isinstance(inner, str) else shape_of(inner))
        for inner in (value.values() if isinstance(value, dict) else value)
    ]
    return (tuple(value), tuple(types)) if isinstance(value, dict) else (None, tuple(dict.fromkeys(types or ["null"])))


def fields_of(shape: Shape) -> dict[tuple[str, str], int]:
    """Each (path, type) in a document, with the most lists on the way to it. Lists add nothing to a path."""
    found: dict[tuple[str, str], int] = {}

    def visit(path: str, inner: str | Shape, lists: int) -> None:
        if not isinstance(inner, str) and inner[0] is None:
            for item in inner[1]:
                visit(path, item, lists + 1)
            return
        field = (path, inner if isinstance(inner, str) else "object")
        found[field] = max(lists, found.get(field, 0))
        if not isinstance(inner, str):
            for key, item in zip(inner[0] or (), inner[1], strict=True):
                visit(f"{path}.{format_key(key)}", item, lists)

    for key, inner in zip(shape[0] or (), shape[1], strict=True):
        visit(format_key(key), inner, 0)
    return found
