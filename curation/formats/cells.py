"""Gives text cells their types. A whole column decides together, and only where nothing would be damaged."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from curation.formats.values import MAX_INTEGER_DIGITS

_WHOLE = rf"-?(?:0|[1-9][0-9]{{0,{MAX_INTEGER_DIGITS - 1}}})"
_INTEGER = re.compile(_WHOLE)
# Without a point or a sign, `12e345` is more likely an id than a number.
_FLOAT = re.compile(rf"(?:{_WHOLE}|-?)\.[0-9]{{1,60}}(?:[eE][+-]?[0-9]{{1,3}})?|{_WHOLE}[eE][+-][0-9]{{1,3}}")
_GROUPED = r"-?[1-9][0-9]{{0,2}}(?:[{} \xa0\u202f'’][0-9]{{3}})+(?:[{}][0-9]+)?"
_GROUPED_WITH = {".": re.compile(_GROUPED.format(",", ".")), ",": re.compile(_GROUPED.format(".", ","))}
_VERSION_COLUMN = re.compile("version|firmware", re.IGNORECASE)
_LOCAL_DATE = re.compile(r"(?:[0-9]{1,2}[./][0-9]{1,2}[./][0-9]{4}|[0-9]{4}/[0-9]{1,2}/[0-9]{1,2})(?: [0-9:APM ]+)?")
_BOOLEANS = {"true": True, "false": False}
_NOT_FINITE = {"nan", "inf", "-inf", "+inf", "infinity", "-infinity"}
_PLACEHOLDERS = {"na", "n/a", "#n/a", "#div/0!", "#value!", "#ref!", "null", "none", "-", "?", "unknown", *_NOT_FINITE}


def typed_cell(text: str) -> Any:
    """For a value that stands alone."""
    value = _number(text, ".", grouped=False)
    return _BOOLEANS.get(text.lower(), text) if value is None else value


def is_plain_text(text: str) -> bool:
    """False for text that could be read as a number or as true or false."""
    return typed_cell(text) is text


def decimal_commas_in(columns: Iterable[Iterable[str]], delimiter: str) -> bool | None:
    """Goes by columns that can be read in only one way. None if there are only semicolons to suggest commas."""
    has_points = False
    for texts in map(_telling, columns):
        if any("," in text or "." in text for text in texts):
            by_point, by_comma = _all_numbers(texts, "."), _all_numbers(texts, ",")
            if by_comma and not by_point:
                return True
            has_points |= bool(by_point and not by_comma)
    return None if delimiter == ";" and not has_points else False


def column_values(name: str, texts: Sequence[str], decimal_commas: bool | None, notes: list[str]) -> dict[str, Any]:
    """The value of each text that is to be more than text. Placeholders such as `NA` stay as they are."""
    distinct = set(texts)
    telling = _telling(distinct)
    if all(text.lower() in _BOOLEANS for text in telling):
        return {text: _BOOLEANS[text.lower()] for text in telling}
    if _VERSION_COLUMN.search(name) and any("." in text for text in telling):
        return {}
    by_point, by_comma = _all_numbers(telling, "."), _all_numbers(telling, ",")
    values = by_point or by_comma
    if by_point and by_comma and by_point != by_comma:
        example = min(text for text in telling if by_point[text] != by_comma[text])
        if decimal_commas == ("," in example):
            values = by_comma if decimal_commas else by_point
        else:
            notes.append(
                f"The column {name!r} stays text: the mark in {example!r} may be for decimals or for thousands. "
                "Write it without marks for thousands, or with a fourth decimal."
            )
            return {}
    if not values:
        _note_stray_text(name, telling, notes)
        if all(map(_LOCAL_DATE.fullmatch, telling)):
            notes.append(f"The column {name!r} stays plain text. To compare dates, write them as 2024-06-30.")
        return {}
    if twins := _same_number(values):
        notes.append(f"The column {name!r} stays text: {twins[0]!r} and {twins[1]!r} would become the same number.")
        return {}
    return values | {text: float(text) for text in distinct if text.lower() in _NOT_FINITE}


def _telling(texts: Iterable[str]) -> set[str]:
    return {text for text in set(texts) if text and text.lower() not in _PLACEHOLDERS}


def _all_numbers(texts: Iterable[str], point: str) -> dict[str, int | float] | None:
    values = {}
    for text in texts:
        if (value := _number(text, point)) is None:
            return None
        values[text] = value
    return values


def _number(text: str, point: str, grouped: bool = True) -> int | float | None:
    text = text.replace("\u2212", "-").removeprefix("+" if point in text else "")
    # With plain spaces alone between its groups, it may as well be a telephone number.
    if (
        grouped
        and not (text.isascii() and "," not in text and "." not in text)
        and _GROUPED_WITH[point].fullmatch(text)
    ):
        text = re.sub(rf"[^0-9{point}-]", "", text)
    if point == ",":
        text = text.translate({ord(","): ".", ord("."): ","})
    if _INTEGER.fullmatch(text):
        return None if text == "-0" else int(text)
    if not _FLOAT.fullmatch(text) or not math.isfinite(value := float(text)):
        return None
    if len(text) < 16 and value:
        return value
    written = Decimal(text)
    digits = len(written.as_tuple().digits)
    return value if written in (Decimal(repr(value)), Decimal(f"{value:.{digits - 1}e}")) else None


def _same_number(values: dict[str, int | float]) -> tuple[str, str] | None:
    """Version numbers such as 1.1 and 1.10."""
    seen: dict[float, str] = {}
    for text in sorted(text for text, value in values.items() if isinstance(value, float) and value % 1):
        if (other := seen.setdefault(values[text], text)) != text and text == other + "0":
            return other, text
    return None


def _note_stray_text(name: str, telling: set[str], notes: list[str]) -> None:
    """Nobody is surprised that ids with leading zeros stay text, but a slip among numbers is worth a word."""
    strays: set[str] = set()
    for text in telling:
        if _number(text, ".") is None and _number(text, ",") is None:
            strays.add(text)
            if len(strays) > len(telling) / 2:
                return
    if not strays:
        notes.append(f"The column {name!r} stays text: it mixes decimal points and decimal commas.")
    elif not any(text.replace("_", "").isdigit() for text in strays):
        notes.append(f"The column {name!r} stays text, because {min(strays)[:60]!r} is not a number.")
