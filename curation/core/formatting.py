"""Numbers and values as people read them."""

import json
import re
from typing import Any

from curation.core.dates import is_date

_LONGEST_VALUE = 200
_LOOKS_LIKE_ANOTHER_TYPE = re.compile(r"true|false|null|[-+]?[0-9.]+")


def format_count(count: int, noun: str = "asset") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_compact(count: int) -> str:
    """For places with room for four characters."""
    size, unit = (10**6, "M") if count >= 999_500 else (1_000, "k") if count >= 1_000 else (1, "")
    return f"{count / size:.{int(size > 1 and count < 9.95 * size)}f}{unit}"


def format_duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else "{} h {} min".format(*divmod(minutes, 60))


def format_percent(part: int, whole: int) -> str:
    percent = 100 * part / (whole or 1)
    return "<0.1%" if 0 < percent < 0.1 else f"{percent:.{int(0 < percent < 9.95 or 99.5 <= percent < 100)}f}%"


def format_value(value: Any) -> str:
    """Text keeps its quotes where it could be taken for something else."""
    is_bare = (
        isinstance(value, str) and value and value == value.strip() and not _LOOKS_LIKE_ANOTHER_TYPE.fullmatch(value)
    )
    text = value if is_bare else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def format_bin_edge(edge: Any) -> str:
    """Of a bin. Times are in UTC, and lose the zeros at their end."""
    if isinstance(edge, str) and is_date(edge):
        return edge.removesuffix("Z").replace("T", " ").removesuffix(" 00:00:00").removesuffix(":00")
    return f"{edge:,}" if isinstance(edge, int) and 10_000 <= abs(edge) < 10**18 else str(edge)[:24]


def format_range(start: Any, end: Any) -> str:
    return f"{format_bin_edge(start)} to {format_bin_edge(end)}"
