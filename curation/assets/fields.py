"""How fields are named and typed. The catalogue and the query language share these rules."""

import functools
import re
from collections.abc import Iterable
from typing import Any

OWN_KEY = "asset"
RENAMED_OWN_KEY = "user_asset"
PROBED_FIELDS = (
    *("bytes", "sha256", "format", "missing", "width", "height", "mode", "orientation"),
    *("taken_at", "latitude", "longitude", "altitude", "camera_make", "camera_model"),
    *("frames", "duration", "frame_rate", "rotation", "codec"),
    *("points", "finite_points", "point_fields", "bounds"),
)
"""What reading the file tells. A new reading replaces them all."""
OWN_FIELDS = ("id", "type", "uri", "path", "name", "folder", "tags", "video", "frame", "time", *PROBED_FIELDS)
PLAIN_NAME = r"[^\W\d]\w*"
_PLAIN_NAME = re.compile(PLAIN_NAME)

# One pattern for Python and PostgreSQL. It admits only days that exist, so casting a match never fails.
_LEAP_YEAR = r"(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_MONTH_AND_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?"
_ZONE = r"(?:Z|[+-](?:0[0-9]|1[0-5])(?::?[0-5][0-9])?)"
DATE_PATTERN = rf"\A(?!0000)(?:[0-9]{{4}}-{_MONTH_AND_DAY}|{_LEAP_YEAR}-02-29)(?:[T ]{_TIME}{_ZONE}?)?\Z"
_DATE = re.compile(DATE_PATTERN)

_TYPE_NAMES = {bool: "boolean", int: "integer", float: "float", dict: "object", type(None): "null"}


def is_date(text: str) -> bool:
    return text[4:5] == "-" and _DATE.match(text) is not None


def type_name(value: Any) -> str:
    if isinstance(value, str):
        return "date" if is_date(value) else "string"
    return _TYPE_NAMES[type(value)]


@functools.lru_cache(maxsize=2**14)
def spell_key(key: str) -> str:
    return key if _PLAIN_NAME.fullmatch(key) and key.lower() != "not" else "`" + key.replace("`", "``") + "`"


def spell_path(keys: Iterable[str]) -> str:
    return ".".join(map(spell_key, keys))


def fields_of(document: dict[str, Any]) -> dict[tuple[str, str], int]:
    """Each (path, type) in the document, with the most lists on the way to it. Lists add nothing to a path."""
    found: dict[tuple[str, str], int] = {}

    def visit(path: str, value: Any, lists: int) -> None:
        if isinstance(value, list):
            for item in value or [None]:
                visit(path, item, lists + 1)
            return
        field = (path, type_name(value))
        if found.get(field, -1) < lists:
            found[field] = lists
        if isinstance(value, dict):
            for key, inner in value.items():
                visit(f"{path}.{spell_key(key)}", inner, lists)

    for key, value in document.items():
        visit(spell_key(key), value, 0)
    return found
