"""Reads dates as people and spreadsheets spell them, and writes them in ISO 8601, which queries compare."""

import datetime
import re
from collections.abc import Collection

from scenebox.constants import DATE_ORDERS

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_DAY, _MONTH, _YEAR = r"(?P<d>[0-9]{1,2})(?:st|nd|rd|th)?", r"(?P<m>[^\W\d_]{3,10})\.?", "(?P<y>[12][0-9]{3})"
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-5][0-9])(?:[.,](?P<fraction>[0-9]{1,9}))?)?"
    r"|(?=\s?[ap]\.?m))(?:\s?(?P<half>[ap])\.?m\.?)?"
    r"\s?(?P<utc>z|utc|gmt)?(?:(?P<offset>[+-](?:0[0-9]|1[0-5])):?(?P<offset_minute>[0-5][0-9])?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_TIME = rf"(?:(?:t|,? (?:at )?){_CLOCK})?"
_FORMS = [
    re.compile(_WEEKDAY + form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}(?P<mark>[-/:]|\. ?)(?P<m>[0-9]{{1,2}})(?P=mark){_DAY}\.?{_TIME}",
        rf"(?P<a>[0-9]{{1,2}})(?P<mark>[-/]|\. ?)(?P<b>[0-9]{{1,2}})(?P=mark)(?P<c>(?:[12][0-9])?[0-9]{{2}}){_TIME}",
        rf"{_DAY}(?:\.? (?:of )?|[-/.]|){_MONTH}(?:,? |[-/]|){_YEAR}{_TIME}",
        rf"{_DAY}(?P<mark>[-/ ]){_MONTH}(?P=mark)(?P<y>[0-9]{{2}}){_TIME}",
        rf"{_MONTH}[-/ ]{_DAY}(?:,? |[-/,]){_YEAR}{_TIME}",
        rf"{_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}{_TIME}",
        rf"{_YEAR}年(?P<m>[0-9]{{1,2}})月{_DAY}日{_TIME}",
        rf"{_MONTH} {_DAY} {_CLOCK} {_YEAR}",
    )
]
_COMPACT = re.compile(r"([0-9]{4})([0-9]{2})([0-9]{2})(?:[T_ -]?([0-9]{2})([0-9]{2})([0-9]{2})(Z?))?")
_ISO = re.compile(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_LIKE_VERSION = re.compile(r"[0-9]{1,2}([.-])[0-9]{1,2}\1[0-9]{2}|[0-9]{4}\.(?:[0-9]\.[0-9]{1,2}|[0-9]{2}\.[0-9])")
_FOREIGN = re.compile(rf"[0-9]{{1,2}}\.? (?:de )?{_MONTH} (?:de )?{_YEAR}(?:,? [0-9:]{{4,8}})?")
_MAX_CHARACTERS = 80
_CENTURY_PIVOT = 69
_SERIAL = re.compile(r"[2-6][0-9]{4}(?:[.,][0-9]{1,20})?")
_SERIAL_ZERO = datetime.datetime(1899, 12, 30)


class UnclearOrder(Exception):
    """The dates can be read in more than one order. The message names an example."""


def is_iso(text: str) -> bool:
    return _ISO.fullmatch(text) is not None


def looks_like_date(text: str) -> bool:
    """Return whether the text is spelt as dates are, even if there is no such day or the month's name is foreign."""
    month = found.groupdict().get("m", "1") if (found := _match(text)) else ""
    return month.isdecimal() or month.lower() in _MONTH_NUMBERS or _FOREIGN.fullmatch(text) is not None


def may_be_version(text: str) -> bool:
    """Return whether the text is like `1.2.24`, which is as likely to be a version or a part's number as a date."""
    return _LIKE_VERSION.fullmatch(text) is not None


def parse_serial(text: str) -> datetime.datetime | None:
    """Return the moment that a spreadsheet shows as this number once the cell has lost its format, as in `45456.5`."""
    if not _SERIAL.fullmatch(text):
        return None
    return _SERIAL_ZERO + datetime.timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))


def spell_out_digits(text: str) -> str:
    """Write `20240613`, `20240613_120000` and `45456` as dates. Only the user can say that such digits are dates."""
    if moment := parse_serial(text):
        return moment.date().isoformat() if text.isdecimal() else moment.isoformat()
    if not (found := _COMPACT.fullmatch(text)):
        return text
    return ("{}-{}-{}T{}:{}:{}{}" if found[4] else "{}-{}-{}").format(*found.groups())


def parse_dates(texts: Collection[str], order: str | None) -> dict[str, str]:
    """Map each text that is a date to its ISO form.

    Without an `order`, the one that fits the most texts applies to all. `UnclearOrder` is raised if several do.
    """
    fixed: dict[str, str] = {}
    readings: dict[str, dict[str, str]] = {each: {} for each in ([order] if order else DATE_ORDERS)}
    for text in texts:
        found = _match(text)
        if found and "a" in found.re.groupindex:
            for each, values in readings.items():
                if value := _format(found, dict(zip(each, found.group("a", "b", "c"), strict=True))):
                    values[text] = value
        elif found and (value := _format(found, found.groupdict())):
            fixed[text] = text if is_iso(text) else value
    most = max(map(len, readings.values()))
    first, *others = (values for values in readings.values() if len(values) == most)
    if unclear := [text for text in first if any(other.get(text) != first[text] for other in others)]:
        raise UnclearOrder(min(unclear))
    return fixed | first


def _match(text: str) -> re.Match[str] | None:
    if len(text) > _MAX_CHARACTERS:
        return None
    plain = " ".join(text.split())
    return next(filter(None, (form.fullmatch(plain) for form in _FORMS)), None)


def _format(found: re.Match[str], parts: dict[str, str]) -> str | None:
    """Return the ISO form of the parts `d`, `m` and `y` with the match's time, or None if there is no such moment."""
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 2000 if year < _CENTURY_PIVOT else 1900
    month = int(parts["m"]) if parts["m"].isdecimal() else _MONTH_NUMBERS.get(parts["m"].lower(), 0)
    try:
        return datetime.date(year, month, int(parts["d"])).isoformat() + _format_time(found) if year > 99 else None
    except ValueError:
        return None


def _format_time(found: re.Match[str]) -> str:
    if found["hour"] is None:
        return ""
    hour = int(found["hour"])
    if found["half"] and hour <= 12:
        hour = hour % 12 + (12 if found["half"].lower() == "p" else 0)
    time = datetime.time(hour, int(found["minute"] or 0), int(found["second"] or 0))
    fraction = f".{found['fraction']}" if found["fraction"] else ""
    if found["offset"]:
        return f"T{time}{fraction}{found['offset']}:{found['offset_minute'] or '00'}"
    return f"T{time}{fraction}{'Z' if found['utc'] else ''}"
