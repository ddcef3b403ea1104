"""Turns the two ends of a range in the sidebar into bounds and back. Both ends count, unless `<` or `>` comes first."""

from datetime import date, timedelta

from curation.core.dates import is_date
from curation.core.parsing import parse_number
from curation.query.language.fields import FieldRef
from curation.query.language.filters import Filter
from curation.query.language.tree import Value
from curation.query.language.values import NUMBERS
from scenebox.errors import InvalidInput

_ONE_DAY = timedelta(days=1)
_FIRST_DAY, _LAST_DAY = date.min.isoformat(), date.max.isoformat()


def parse_range(start: str, end: str, field: FieldRef) -> Filter:
    """Return the filter for the ends as they were typed. An empty one is open, and a day at the end counts whole."""
    bounds: list[tuple[str, Value]] = []
    if start:
        bounds.append(_parse_bound(start, ">", field))
    if end:
        sign, value = _parse_bound(end, "<", field)
        if sign == "<=" and value == _LAST_DAY:
            value = f"{value} 23:59:59.999999"
        elif sign == "<=" and _is_day(value):
            sign, value = "<", (date.fromisoformat(str(value)) + _ONE_DAY).isoformat()
        bounds.append((sign, value))
    return Filter(bounds=tuple(bounds))


def format_bound(sign: str, value: Value, field: FieldRef) -> str:
    """Return the text for one end of a range, which `parse_range` reads as the same bound on this field."""
    if sign == "<" and _is_day(value) and value != _FIRST_DAY:
        return (date.fromisoformat(str(value)) - _ONE_DAY).isoformat()
    if sign == "<=" and _is_day(value):
        return f"{value} 00:00"
    if sign == "<" and type(value) is int and "float" not in field.types:
        return str(value - 1)
    return str(value) if "=" in sign else f"{sign} {value}"


def _parse_bound(text: str, sign: str, field: FieldRef) -> tuple[str, Value]:
    is_strict = text.startswith(sign) and not text.startswith(f"{sign}=")
    text = text.removeprefix(f"{sign}=").removeprefix(sign).strip()
    operator = sign if is_strict else f"{sign}="
    if field.histogram_kinds == NUMBERS:
        return operator, parse_number(text)
    if not is_date(text):
        raise InvalidInput(f"{text[:40]!r} is not a date. Write it like 2024-06-01 or 2024-06-01 12:30.")
    return operator, text


def _is_day(value: Value) -> bool:
    return isinstance(value, str) and len(value) == len(_FIRST_DAY) and is_date(value)
