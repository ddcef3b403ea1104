"""Reads text and JSON as editors and exporters really save them."""

import json
import re
from collections.abc import Callable
from typing import Any

from bs4 import UnicodeDammit

from scenebox.errors import InvalidInput

_NOT_ASCII = re.compile(r"[^\0-\x7f]")


def decode_text(data: bytes, notes: list[str], encoding: str | None = None, is_certain: bool = False) -> str:
    """Decode a file. If it is not Unicode and no `encoding` is given, a note names the one that was used.

    `encoding` applies only to files that are not Unicode, so that it can be given for a mixed folder. `is_certain`
    says that it was given for this very file.
    """
    if not data:
        return ""
    candidates = [encoding] if encoding and is_certain else [json.detect_encoding(data), encoding or "windows-1252"]
    decoded = UnicodeDammit(data, user_encodings=candidates)
    text, used = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    # The library's last resort is a statistical guess, which can take any bytes for UTF-16.
    is_unicode = used.startswith("utf") and decoded.detector.chardet_encoding is None
    is_as_named = not encoding or used == decoded.find_codec(encoding)
    if (text and decoded.contains_replacement_characters) or not (is_unicode or is_as_named):
        raise InvalidInput(f"It cannot be read as {(encoding or 'text')[:40]}. Name its encoding with encoding=.")
    if not (is_unicode or encoding):
        notes.append(
            f"It is not UTF-8, and was read as {used.capitalize()}. If {_find_sample_word(text)!r} is wrong, "
            "name its encoding with encoding=, or save it as UTF-8."
        )
    return text.lstrip("\ufeff").rstrip("\x1a")  # DOS programs end a file with the second character.


def _find_sample_word(text: str) -> str:
    """Return the first word that depends on the encoding."""
    position = found.start() if (found := _NOT_ASCII.search(text)) else 0
    words = re.findall(r"[0-9A-Za-z\x80-\U0010ffff]+", text[max(0, position - 20) : position + 20])
    return next((word for word in words if not word.isascii()), text[:20])


def decode_json_text(data: bytes) -> str:
    """Decode the body of a request, which must be Unicode. Files go through `decode_text`."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"Line {line} is not UTF-8 text, so its letters cannot be told. Save it as UTF-8.") from None


def parse_json(text: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse JSON, or raise `InvalidInput` with the likely cause.

    NaN and Infinity, which Python writes, are accepted, so that the caller can report where they stand.
    """
    try:
        return json.loads(text, object_hook=object_hook, strict=False)
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"Not valid JSON at line {error.lineno}, column {error.colno}: {_explain_json_error(error)}."
        ) from None
    except RecursionError:
        raise InvalidInput("The JSON is nested too deeply.") from None
    except ValueError as error:
        raise InvalidInput(f"Not valid JSON: {error}") from None


def _explain_json_error(error: json.JSONDecodeError) -> str:
    before = error.doc[max(0, error.pos - 200) : error.pos].rstrip()
    rest = error.doc[error.pos : error.pos + 200].lstrip()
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
