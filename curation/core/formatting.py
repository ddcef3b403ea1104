"""Formats numbers and values for people to read."""

import json
import re
from typing import Any

from curation.core.dates import is_date

_MAX_VALUE_CHARACTERS = 200
_MAX_EDGE_CHARACTERS = 24
_LOOKS_LIKE_ANOTHER_TYPE = re.compile(r"true|false|null|[-+]?[0-9.]+")


def format_count(count: int, noun: str = "asset") -> str:
    """Return "1 asset" or "1,200 assets"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_compact(count: int) -> str:
    """Return a count in at most four characters, such as "950", "1.2k" or "34M"."""
    if count < 1_000:
        return str(count)
    size, unit = (10**6, "M") if count >= 999_500 else (1_000, "k")
    decimals = 1 if count < 9.95 * size else 0
    return f"{count / size:.{decimals}f}{unit}"


def format_duration(seconds: float) -> str:
    """Return a time such as "1.5 s", "2 min 5 s" or "1 h 20 min"."""
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min"


def format_percent(part: int, whole: int) -> str:
    """Return a percentage, with a decimal where it is small or close to 100."""
    percent = 100 * part / (whole or 1)
    if 0 < percent < 0.1:
        return "<0.1%"
    decimals = 1 if 0 < percent < 9.95 or 99.5 <= percent < 100 else 0
    return f"{percent:.{decimals}f}%"


def format_value(value: Any) -> str:
    """Return a metadata value as short text. A string keeps its quotes where it could be taken for another type."""
    is_plain_text = (
        isinstance(value, str) and value and value == value.strip() and not _LOOKS_LIKE_ANOTHER_TYPE.fullmatch(value)
    )
    text = value if is_plain_text else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_CHARACTERS else text[: _MAX_VALUE_CHARACTERS - 1] + "…"


def format_bin_edge(edge: Any) -> str:
    """Return the edge of a histogram's bin. Times are in UTC, and lose the zeros at their end."""
    if isinstance(edge, str) and is_date(edge):
        return edge.removesuffix("Z").replace("T", " ").removesuffix(" 00:00:00").removesuffix(":00")
    if isinstance(edge, int) and 10_000 <= abs(edge) < 10**18:
        return f"{edge:,}"
    return str(edge)[:_MAX_EDGE_CHARACTERS]


def format_range(start: Any, end: Any) -> str:
    return f"{format_bin_edge(start)} to {format_bin_edge(end)}"
