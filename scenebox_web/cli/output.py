"""Prints lines, tables and JSON. All text passes through here, so that none of it can steer the terminal."""

import itertools
import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TextIO

import wcwidth

from scenebox import jsontext
from scenebox.terminal import escape_control_codes

_GAP = "  "
_ROWS_MEASURED = 1_000
_MIN_CUT_WIDTH = 16
# A longer cell sticks out, since padding a thousand rows to one huge value would take gigabytes.
_MAX_PADDED_WIDTH = 200


def say(line: str, stream: TextIO | None = None) -> None:
    print(escape_control_codes(line), file=stream)


def warn(message: str) -> None:
    say(f"scenebox: warning: {message}", sys.stderr)


def print_json(value: Any) -> None:
    """Print a value as one line. It is all ASCII, so that it is safe in a terminal and the same in any locale."""
    print(jsontext.dumps_ascii(value).decode().replace("\x7f", r"\u007f"))


def print_place(query: str, position: int) -> None:
    """Print the part of a query around a fault, and a mark below the fault."""
    room = max(_MIN_CUT_WIDTH, (shutil.get_terminal_size().columns - 4) // 2)
    query = query.translate(str.maketrans("\n\r\t", "   "))
    before, after = (escape_control_codes(part) for part in (query[:position], query[position:]))
    if _measure(before) > room:
        before = "…" + _take_end(before, room - 1)
    if _measure(after) > (room := 2 * room - _measure(before)):
        after = _take_start(after, room - 1) + "…"
    print(f"  {before}{after}\n  {' ' * _measure(before)}^", file=sys.stderr)


class Figure(str):
    """A number that has been formatted. A table aligns it to the right, and never cuts it."""


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], if_empty: str = "") -> int:
    """Print rows in columns, and return how many there were. Only a terminal gets its long texts cut to fit.

    The rows are read a thousand at a time, and a column widens where later ones need it.
    """
    remaining, count = iter(rows), 0
    widths = [0] * len(headings)
    while batch := [list(map(_format_cell, row)) for row in itertools.islice(remaining, _ROWS_MEASURED)]:
        has_figures = [any(isinstance(cell, Figure) for cell in column) for column in zip(*batch, strict=True)]
        lines = batch if count else [list(map(escape_control_codes, headings)), *batch]
        for index, column in enumerate(zip(*lines, strict=True)):
            widths[index] = min(_MAX_PADDED_WIDTH, max(widths[index], *map(_measure, column)))
        is_terminal = sys.stdout.isatty()
        shown = _fit(widths, has_figures) if is_terminal else widths
        for line in lines:
            cells = map(_cut, line, shown) if is_terminal else line
            print(_GAP.join(map(_pad, cells, shown, has_figures)).rstrip(" "))
        sys.stdout.flush()
        count += len(batch)
    if not count and if_empty:
        say(if_empty, sys.stderr)
    return count


def format_time(text: str | None) -> str:
    """Return one of the API's times in this machine's time zone, to the minute."""
    return f"{datetime.fromisoformat(text).astimezone():%Y-%m-%d %H:%M}" if text else ""


def format_count(count: int | None) -> Figure:
    return Figure("-" if count is None else f"{count:,}")


def format_metric(value: float | None) -> Figure:
    return Figure("-" if value is None else f"{value:.3f}")


def format_size(size: int) -> Figure:
    """Return a number of bytes as the pages show it, where a KB has 1,024."""
    power = min(5, max(0, size.bit_length() - 1) // 10)
    return Figure(f"{size / 1024**power:.1f} {'KMGTP'[power - 1]}B" if power else f"{size} bytes")


def _format_cell(value: Any) -> str:
    if isinstance(value, Figure):
        return value
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Figure(value)
    return escape_control_codes(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _fit(widths: Sequence[int], has_figures: Sequence[bool]) -> list[int]:
    """Narrow the widest columns of text until the table fits the terminal, or they would become unreadable."""
    fitted = list(widths)
    texts = [index for index, is_figures in enumerate(has_figures) if not is_figures]
    room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
    while texts and sum(fitted) > room and fitted[widest := max(texts, key=fitted.__getitem__)] > _MIN_CUT_WIDTH:
        fitted[widest] -= 1
    return fitted


def _cut(text: str, width: int) -> str:
    """Leave out the middle of a text that is too wide, since paths differ most at their ends."""
    if isinstance(text, Figure) or _measure(text) <= width:
        return text
    return f"{_take_start(text, (width - 1) // 2)}…{_take_end(text, width // 2)}"


def _take_start(text: str, width: int) -> str:
    return "".join(_take(wcwidth.iter_graphemes(text), width))


def _take_end(text: str, width: int) -> str:
    return "".join(reversed(_take(wcwidth.iter_graphemes_reverse(text), width)))


def _take(graphemes: Iterable[str], width: int) -> list[str]:
    taken = []
    for grapheme in graphemes:
        if (width := width - _measure(grapheme)) < 0:
            break
        taken.append(grapheme)
    return taken


def _pad(text: str, width: int, is_right_aligned: bool) -> str:
    padding = " " * (width - _measure(text))
    return padding + text if is_right_aligned else text + padding


def _measure(text: str) -> int:
    """Return how many of a terminal's cells the text takes."""
    return len(text) if text.isascii() else wcwidth.wcswidth(text)
