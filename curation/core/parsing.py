"""Turns the text that somebody has typed into a form into a JSON value."""

import json
import re
from collections.abc import Set
from typing import Any

from scenebox.errors import InvalidInput

VALUE_KINDS = {"auto": "Automatic", "text": "Text", "number": "Number", "json": "JSON"}
# A zero before other digits marks a code, such as 007.
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]{0,299})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_BOOLEANS = {"true": True, "false": False}


def parse_value(text: str, kind: str = "auto", field_types: Set[str] = frozenset()) -> Any:
    """Return the value that the text means, as one of `VALUE_KINDS`."""
    if kind == "text":
        return text.replace("\r\n", "\n")
    if kind == "json":
        return _parse_json(text.strip())
    if kind == "number":
        return parse_number(text)
    return _infer_value(text.strip(), field_types)


def _infer_value(text: str, field_types: Set[str]) -> Any:
    """Give the text the type that its field already has, or else the type that it looks like."""
    if not text:
        raise InvalidInput("Give a value. To store empty text, choose the type Text.")
    if "list" in field_types and text.startswith("["):
        return _parse_json(text)
    types = field_types - {"null", "list"}
    if types and types <= {"string", "date"}:
        return text
    if types and types <= {"integer", "float"}:
        return parse_number(text, " The field holds numbers; to store this anyway, choose its type.")
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if types == {"boolean"}:
        raise InvalidInput(f"The field holds true or false. To store {text[:40]!r} anyway, choose its type.")
    if _NUMBER.fullmatch(text):
        return parse_number(text)
    return _parse_json(text) if text.startswith(("[", "{")) else text


def parse_number(text: str, hint: str = "") -> int | float:
    """Return the number that the text means, or raise `InvalidInput` with `hint` at the end of its message."""
    text = text.strip().replace("−", "-")
    if not _NUMBER.fullmatch(text):
        raise InvalidInput(f"{text[:40]!r} is not a number. Write it like 1234.5, without commas.{hint}")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not valid JSON ({error}). To store it as it is, choose the type Text.") from None
