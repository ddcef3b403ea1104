"""Reads text and JSON as editors and exporters really save them."""

import codecs
import json
import re
from collections.abc import Callable
from typing import Any

from scenebox.errors import InvalidInput

_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{4}")
# These are bytes that Windows-1252 text never has, and pairs that point to damaged UTF-8.
_NOT_WINDOWS_1252 = re.compile(rb"[\0\x81\x8d\x8f\x90\x9d]|[\xc2\xc3][\x80-\xbf]")


def decode_text(data: bytes, notes: list[str], encoding: str | None = None) -> str:
    """Decode text in the named encoding, or else in any form of Unicode.

    Text that is not Unicode but looks Western is read as Windows-1252, with a note that says so.
    """
    if encoding:
        try:
            return data.decode("utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
        except (LookupError, ValueError) as error:
            raise InvalidInput(f"The file cannot be read as {encoding[:40]!r}: {error}") from None
    try:
        text = decode_json_text(data).lstrip("\ufeff")
    except InvalidInput as error:
        # Other scripts come as whole words of high bytes, and no guess among their encodings is safe.
        if _NON_LATIN_WORD.search(data) or _NOT_WINDOWS_1252.search(data):
            raise InvalidInput(f"{error} import_metadata also takes encoding=.") from None
        text = data.decode("cp1252")
        word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)
        notes.append(
            f"It is not UTF-8, and was read as Windows-1252. If {word and word[0]!r} is wrong, save it as UTF-8."
        )
    return text.rstrip("\x1a")  # DOS programs end a file with this character.


def decode_json_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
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
