"""What a value means that somebody has typed into a form."""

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
    """Automatically, a value takes the type that its field has, or else the one that it looks like."""
    types, bare = field_types - {"null"}, text.strip()
    if kind == "text":
        return text.replace("\r\n", "\n")
    if kind == "json":
        return _json(bare)
    if kind == "number":
        return parse_number(bare)
    if not bare:
        raise InvalidInput("Give a value. To store empty text, choose the type Text.")
    if "list" in types and bare[0] == "[":
        return _json(bare)
    if (types := types - {"list"}) and types <= {"string", "date"}:
        return bare
    if types and types <= {"integer", "float"}:
        return parse_number(bare, " The field holds numbers; to store this anyway, choose its type.")
    if bare.lower() in _BOOLEANS:
        return _BOOLEANS[bare.lower()]
    if types == {"boolean"}:
        raise InvalidInput(f"The field holds true or false. To store {bare[:40]!r} anyway, choose its type.")
    return parse_number(bare) if _NUMBER.fullmatch(bare) else _json(bare) if bare[0] in "[{" else bare


def parse_number(text: str, hint: str = "") -> int | float:
    text = text.strip().replace("−", "-")
    if not _NUMBER.fullmatch(text):
        raise InvalidInput(f"{text[:40]!r} is not a number. Write it like 1234.5, without commas.{hint}")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not valid JSON ({error}). To store it as it is, choose the type Text.") from None
