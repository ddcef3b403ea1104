"""Reads text and JSON as editors and exporters really save them."""

import json
from collections.abc import Callable
from typing import Any

from scenebox.errors import InvalidInput


def decode_json_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"Line {line} is not UTF-8 text, so its letters cannot be told. Save it as UTF-8.") from None


def parse_json(text: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Accepts NaN and Infinity, which Python writes, so that the caller can report them where they stand."""
    try:
        return json.loads(text, object_hook=object_hook, strict=False)
    except json.JSONDecodeError as error:
        raise InvalidInput(f"Not valid JSON at line {error.lineno}, column {error.colno}: {_cause(error)}.") from None
    except RecursionError:
        raise InvalidInput("The JSON is nested too deeply.") from None
    except ValueError as error:
        raise InvalidInput(f"Not valid JSON: {error}") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = (
        error.doc[max(0, error.pos - 200) : error.pos].rstrip(),
        error.doc[error.pos : error.pos + 200].lstrip(),
    )
    if not rest or error.msg.startswith("Unterminated"):
        return "it ends too soon"
    if rest.startswith("```"):
        return "it has a Markdown code fence; remove that line"
    if rest.startswith(("//", "/*", "#")):
        return "JSON allows no comments"
    if rest.startswith("'"):
        return "JSON needs double quotes"
    if (before.endswith(",") and rest.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return "JSON allows no comma before a closing bracket"
    return error.msg
