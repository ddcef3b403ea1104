"""How JSON values are ordered, and how text is matched against a glob. Both engines follow these rules.

Booleans sort first, followed by numbers, dates and text.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from typing import Any

from curation.core.dates import is_date
from curation.formats.values import MAX_INTEGER_DIGITS
from curation.query.language.tree import Value


class Kind(IntEnum):
    """The kinds of value, in sort order. Their names are stored in the cache's files."""

    BOOLEAN = 0
    HUGE_NEGATIVE = 1
    NUMBER = 2
    HUGE = 3
    DATE = 4
    TEXT = 5
    OBJECT = 6


NUMBERS = (Kind.HUGE_NEGATIVE, Kind.NUMBER, Kind.HUGE)
SCALARS = (Kind.BOOLEAN, *NUMBERS, Kind.DATE, Kind.TEXT)
Key = tuple[Kind, Any]
"""A key is a kind and a payload, and sorts as its value does. One kind's payloads fit one type of Arrow array."""

HUGE = 2**53
"""From this size on, a float cannot hold every whole number, so the payload is a string of the number's digits."""
LENGTH_DIGITS = 3
"""Such a payload starts with the number of those digits, written in this many."""
INSTANT_DIGITS = 18
"""A date's payload starts with its instant in this many digits, and continues with the date as it was written."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
_BEFORE_EVERY_INSTANT = -(10**17)
_LONG_FRACTION = re.compile(r"\.[0-9]{7,}")
_COMPLEMENT = str.maketrans("0123456789", "9876543210")

_GLOB_PART = re.compile(r"\*+|\?|\[!?+\]?+[^\]]{0,500}+\]|.", re.DOTALL)
_CLASS_MEMBER = re.compile(r"(.)-(.)|(.)", re.DOTALL)
_MATCHES_NOTHING = "$."


def to_key(value: Value | dict[str, Any]) -> Key:
    """Return the key by which a value is compared and sorted."""
    if isinstance(value, str):
        if is_date(value):
            return Kind.DATE, f"{to_microseconds(value) - _BEFORE_EVERY_INSTANT:0{INSTANT_DIGITS}}{value}"
        return Kind.TEXT, value
    if isinstance(value, bool):
        return Kind.BOOLEAN, int(value)
    if isinstance(value, dict):
        return Kind.OBJECT, 0
    if abs(value) < HUGE:
        return Kind.NUMBER, value + 0.0  # The addition makes a float, and turns -0.0 into 0.0.
    digits = str(int(Decimal(repr(abs(value)))))  # As in JSONB, a float is the decimal that it prints as.
    payload = f"{len(digits):0{LENGTH_DIGITS}}{digits}"  # The length comes first, so that longer numbers sort later.
    if value > 0:
        return Kind.HUGE, payload
    return Kind.HUGE_NEGATIVE, payload.translate(_COMPLEMENT)


def from_key(key: Key) -> Value:
    """Return the value that a key stands for. Equal numbers share a key, so 1.0 comes back as 1."""
    kind, payload = key
    if kind == Kind.BOOLEAN:
        return bool(payload)
    if kind == Kind.NUMBER:
        return int(payload) if payload.is_integer() else payload
    if kind in NUMBERS:
        if kind == Kind.HUGE:
            number = int(payload[LENGTH_DIGITS:])
        else:
            number = -int(payload.translate(_COMPLEMENT)[LENGTH_DIGITS:])
        # A query cannot spell a longer integer, so such a number is given as a float.
        return number if abs(number) < 10**MAX_INTEGER_DIGITS else float(number)
    return payload[INSTANT_DIGITS:] if kind == Kind.DATE else payload


def to_microseconds(date: str) -> int:
    """Return the microseconds from 1970 to a date. Further digits are rounded as PostgreSQL rounds them."""
    moment = datetime.fromisoformat(date)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    microseconds = (moment - EPOCH) // MICROSECOND
    if fraction := _LONG_FRACTION.search(date):
        return microseconds - moment.microsecond + round(float(fraction[0]) * 1e6)
    return microseconds


def glob_to_regex(glob: str) -> str:
    """Translate a glob, as `fnmatch` reads it, to a regular expression that both PostgreSQL and Arrow understand.

    The caller must set the flag that lets a dot match a line break.
    """
    return "^" + "".join(_translate_glob_part(part) for part in _GLOB_PART.findall(glob)) + "$"


def _translate_glob_part(part: str) -> str:
    if part.startswith("*"):
        return ".*"
    if part == "?":
        return "."
    if len(part) == 1:
        return _escape(part)
    is_negated = part.startswith("[!")
    members = ""
    for first, last, single in _CLASS_MEMBER.findall(part[2:-1] if is_negated else part[1:-1]):
        if single:
            members += _escape(single)
        elif first <= last:
            members += f"{_escape(first)}-{_escape(last)}"
    if not members:
        return "." if is_negated else _MATCHES_NOTHING
    return f"[^{members}]" if is_negated else f"[{members}]"


def _escape(character: str) -> str:
    return "\\" + character if character in r"\.^$*+?()[]{}|-:=&~" else character
