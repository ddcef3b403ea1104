"""The one order of JSON values: booleans, numbers, dates, text. The SQL path sorts the same way."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from typing import Any

from curation.core.dates import is_date
from curation.formats.values import MAX_INTEGER_DIGITS
from curation.query.language.tree import Value


class Kind(IntEnum):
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
"""Keys compare as their values do. Within a kind they have one type, so that an Arrow array can hold them."""

HUGE = 2**53
"""From here on a float cannot hold every whole number, so a key is the number's digits."""
INSTANT_DIGITS = 18
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
_BEFORE_EVERY_INSTANT = -(10**17)
_LONG_FRACTION = re.compile(r"\.[0-9]{7,}")
_COMPLEMENT = str.maketrans("0123456789", "9876543210")


def to_key(value: Value | dict[str, Any]) -> Key:
    if isinstance(value, str):
        if is_date(value):
            return Kind.DATE, f"{to_microseconds(value) - _BEFORE_EVERY_INSTANT:0{INSTANT_DIGITS}}{value}"
        return Kind.TEXT, value
    if isinstance(value, bool):
        return Kind.BOOLEAN, int(value)
    if isinstance(value, dict):
        return Kind.OBJECT, 0
    if abs(value) < HUGE:
        return Kind.NUMBER, value + 0.0
    digits = str(int(Decimal(repr(abs(value)))))  # As in JSONB, a float is the decimal that it prints as.
    key = f"{len(digits):03}{digits}"
    return (Kind.HUGE, key) if value > 0 else (Kind.HUGE_NEGATIVE, key.translate(_COMPLEMENT))


def from_key(key: Key) -> Value:
    """Equal numbers have one key, so 1.0 comes back as 1."""
    kind, inner = key
    if kind == Kind.BOOLEAN:
        return bool(inner)
    if kind == Kind.NUMBER:
        return int(inner) if inner.is_integer() else inner
    if kind in NUMBERS:
        number = int(inner[3:]) if kind == Kind.HUGE else -int(inner.translate(_COMPLEMENT)[3:])
        return number if abs(number) < 10**MAX_INTEGER_DIGITS else float(number)  # No query could hold its digits.
    return inner[INSTANT_DIGITS:] if kind == Kind.DATE else inner


def to_microseconds(date: str) -> int:
    """Since 1970. Further digits are rounded as PostgreSQL rounds them."""
    moment = datetime.fromisoformat(date)
    since_epoch = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND
    fraction = _LONG_FRACTION.search(date)
    return since_epoch - moment.microsecond + round(float(fraction[0]) * 1e6) if fraction else since_epoch
