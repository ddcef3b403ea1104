"""Makes users' JSON values storable in PostgreSQL, and reports what that changed."""

import math
import re
from typing import Any

from scenebox.errors import InvalidInput

MAX_DEPTH = 32
MAX_PATH_CHARACTERS = 500
MAX_INTEGER_DIGITS = 300
_INTEGER_LIMIT = 10**MAX_INTEGER_DIGITS
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def storable_text(text: str) -> str:
    """Replace NULs and halves of surrogate pairs, which PostgreSQL cannot hold, with U+FFFD."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def storable_value(value: Any, notes: list[str], path: str = "", depth: int = 0) -> Any:
    """Return a copy that JSONB can hold. Each replacement adds a sentence to `notes`, which names its `path`."""
    if isinstance(value, str):
        text = storable_text(value)
        if text != value:
            notes.append(f"{path}: a NUL or an invalid character was replaced with U+FFFD.")
        return text
    if isinstance(value, float):
        if math.isfinite(value):
            return value + 0.0  # JSONB has no negative zero.
        notes.append(f"{path}: {value} was replaced with null.")
        return None
    if value is None or (isinstance(value, int) and abs(value) < _INTEGER_LIMIT):
        return value
    if depth >= MAX_DEPTH:
        raise InvalidInput(f"{path[:200]} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    if isinstance(value, list):
        return [storable_value(item, notes, path, depth + 1) for item in value]
    if isinstance(value, dict):
        return _storable_object(value, notes, path, depth)
    if isinstance(value, int):
        raise InvalidInput(f"{path} has more than {MAX_INTEGER_DIGITS} digits. Store it as text.")
    raise InvalidInput(f"{path} is a {type(value).__name__}, which JSON cannot hold.")


def _is_surely_storable(value: Any) -> bool:
    """Return true for the common values that need no change, which saves a slower check for each."""
    kind = type(value)
    if kind is str:
        return value.isprintable()
    return kind is bool or (kind in (int, float) and 0 < abs(value) < 1e300)


def _storable_object(values: dict[str, Any], notes: list[str], path: str, depth: int) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    max_key_length = MAX_PATH_CHARACTERS - len(path)
    for key, value in values.items():
        if _is_surely_storable(value) and key.isprintable() and len(key) < max_key_length:
            stored[key] = value
            continue
        name = storable_text(key)
        inner_path = f"{path}.{name}" if path else name
        if len(inner_path) > MAX_PATH_CHARACTERS:
            raise InvalidInput(f"The field {inner_path[:60]!r}… is longer than {MAX_PATH_CHARACTERS} characters.")
        if name != key:
            if name in values or name in stored:
                raise InvalidInput(f"Two keys would both be stored as {inner_path!r}. Rename one.")
            notes.append(f"{inner_path}: a NUL or an invalid character in the key was replaced with U+FFFD.")
        stored[name] = storable_value(value, notes, inner_path, depth + 1)
    return stored
