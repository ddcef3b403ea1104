"""JSON at orjson's speed, without its rounding of integers that need more than 64 bits."""

import json
from typing import Any

import orjson

_DIGITS_AND_POINTS = bytes(ord("0" if chr(c) in "0123456789" else "." if chr(c) == "." else " ") for c in range(256))
_LONG_NUMBER = b"0" * 19


def may_hold_long_integers(data: bytes) -> bool:
    """Digits after a point do not count: small floats often have that many."""
    outline = data.translate(_DIGITS_AND_POINTS)
    return outline.startswith(_LONG_NUMBER) or b" " + _LONG_NUMBER in outline


def loads(text: bytes | str) -> Any:
    data = text.encode() if isinstance(text, str) else text
    return json.loads(data) if may_hold_long_integers(data) else orjson.loads(data)


def dumps(value: Any, sort_keys: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else 0)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys, allow_nan=False).encode()


def dumps_ascii(value: Any) -> bytes:
    text = dumps(value)
    return text if text.isascii() else json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
