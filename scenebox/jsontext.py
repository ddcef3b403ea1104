"""Reads and writes JSON at orjson's speed, without its rounding of integers that need more than 64 bits."""

import json
from typing import Any

import orjson

# This table for `bytes.translate` turns every digit into 0, keeps points, and turns all else into spaces.
_OUTLINE_BYTES = dict.fromkeys(b"0123456789", ord("0")) | {ord("."): ord(".")}
_OUTLINE_TABLE = bytes(_OUTLINE_BYTES.get(byte, ord(" ")) for byte in range(256))
_LONG_NUMBER = b"0" * 19


def may_hold_long_integers(data: bytes) -> bool:
    """Return whether the text has a run of 19 or more digits.

    Digits after a decimal point do not count, because small floats often have that many.
    """
    outline = data.translate(_OUTLINE_TABLE)
    return outline.startswith(_LONG_NUMBER) or b" " + _LONG_NUMBER in outline


def loads(text: bytes | str) -> Any:
    """Parse JSON, keeping integers of any size exact."""
    data = text.encode() if isinstance(text, str) else text
    return json.loads(data) if may_hold_long_integers(data) else orjson.loads(data)


def dumps(value: Any, sort_keys: bool = False) -> bytes:
    """Return compact JSON in UTF-8, keeping integers of any size exact."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else 0)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys, allow_nan=False).encode()


def dumps_ascii(value: Any) -> bytes:
    """Return compact JSON in which every character outside ASCII is escaped."""
    text = dumps(value)
    return text if text.isascii() else json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
