"""Reads a JSON list of objects one at a time, so that memory does not grow with the file.

ijson would refuse the NaN that Python's exporters write, and files with a byte order mark.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from scenebox.errors import InvalidInput

MAX_ROW_CHARACTERS = 2**24
_BLOCK_BYTES = 2**20
_SEPARATOR = re.compile(r"[\s,]*")


def iter_rows(file: IO[bytes]) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each object with its text, or raise `InvalidInput` where the file turns out to be no such list."""
    blocks, decoder = _iter_text(file), json.JSONDecoder(strict=False)
    text = next(blocks, "").lstrip()
    if not text.startswith("["):
        raise InvalidInput("It is not a JSON list.")
    position, count = 1, 0
    while True:
        position = found.end() if (found := _SEPARATOR.match(text, position)) else position
        if text.startswith("]", position):
            break
        try:
            row, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            # The row may only be cut by the end of the block.
            if len(text) - position > MAX_ROW_CHARACTERS or (more := next(blocks, None)) is None:
                raise InvalidInput(f"Row {count + 1:,} is cut off, is too long, or is not valid JSON.") from None
            text, position = text[position:] + more, 0
            continue
        count += 1
        if not isinstance(row, dict):
            raise InvalidInput(f"Row {count:,} is not an object.")
        yield row, text[position:end]
        position = end
    if text[position + 1 :].strip("\x1a \t\r\n") or any(map(str.strip, blocks)):
        raise InvalidInput("More follows the end of its list.")


def _iter_text(file: IO[bytes]) -> Iterator[str]:
    data = file.read(_BLOCK_BYTES)
    decoder = codecs.getincrementaldecoder(json.detect_encoding(data))()
    while data:
        try:
            yield decoder.decode(data)
        except UnicodeDecodeError:
            raise InvalidInput("It is not UTF-8 text. Save it as UTF-8.") from None
        data = file.read(_BLOCK_BYTES)
