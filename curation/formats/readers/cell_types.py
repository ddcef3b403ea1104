"""Gives text cells their types. A column is typed as a whole, and only if no value would be damaged."""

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
_GROUPED_BY_DECIMAL_MARK = {".": re.compile(_GROUPED.format(",", ".")), ",": re.compile(_GROUPED.format(".", ","))}
_VERSION_COLUMN = re.compile("version|firmware", re.IGNORECASE)
_LOCAL_DATE = re.compile(r"(?:[0-9]{1,2}[./][0-9]{1,2}[./][0-9]{4}|[0-9]{4}/[0-9]{1,2}/[0-9]{1,2})(?: [0-9:APM ]+)?")
_BOOLEANS = {"true": True, "false": False}
_NOT_FINITE = {"nan", "inf", "-inf", "+inf", "infinity", "-infinity"}
_PLACEHOLDERS = {"na", "n/a", "#n/a", "#div/0!", "#value!", "#ref!", "null", "none", "-", "?", "unknown", *_NOT_FINITE}


def parse_cell(text: str) -> Any:
    """Return the number or boolean that a lone value spells, or else the text itself."""
    value = _parse_number(text, ".", grouped=False)
    return _BOOLEANS.get(text.lower(), text) if value is None else value


def is_plain_text(text: str) -> bool:
    """Return whether the text would be read neither as a number nor as a boolean."""
    return parse_cell(text) is text


def detect_decimal_commas(columns: Iterable[Iterable[str]], delimiter: str) -> bool | None:
    """Return whether a table writes decimals with commas, judging by its unambiguous columns.

    Return None if no column decides it, but semicolons between the cells suggest commas.
    """
    has_points = False
    for texts in map(_drop_placeholders, columns):
        if any("," in text or "." in text for text in texts):
            by_point, by_comma = _parse_numbers(texts, "."), _parse_numbers(texts, ",")
            if by_comma and not by_point:
                return True
            has_points |= bool(by_point and not by_comma)
    return None if delimiter == ";" and not has_points else False


def parse_column(name: str, texts: Sequence[str], decimal_commas: bool | None, notes: list[str]) -> dict[str, Any]:
    """Map each text of a column to its number or boolean. Texts that stay as they are, such as `NA`, are absent."""
    distinct = set(texts)
    filled = _drop_placeholders(distinct)
    if all(text.lower() in _BOOLEANS for text in filled):
        return {text: _BOOLEANS[text.lower()] for text in filled}
    if _VERSION_COLUMN.search(name) and any("." in text for text in filled):
        return {}
    by_point, by_comma = _parse_numbers(filled, "."), _parse_numbers(filled, ",")
    values = by_point or by_comma
    if by_point and by_comma and by_point != by_comma:
        # A value such as 1,234 is read only if its mark is the one that the table uses for decimals.
        example = min(text for text in filled if by_point[text] != by_comma[text])
        if decimal_commas == ("," in example):
            values = by_comma if decimal_commas else by_point
        else:
            notes.append(
                f"The column {name!r} stays text: the mark in {example!r} may be for decimals or for thousands. "
                "Write it without marks for thousands, or with a fourth decimal."
            )
            return {}
    if not values:
        _note_stray_text(name, filled, notes)
        if all(map(_LOCAL_DATE.fullmatch, filled)):
            notes.append(f"The column {name!r} stays plain text. To compare dates, write them as 2024-06-30.")
        return {}
    if merged := _find_merged_versions(values):
        notes.append(f"The column {name!r} stays text: {merged[0]!r} and {merged[1]!r} would become the same number.")
        return {}
    return values | {text: float(text) for text in distinct if text.lower() in _NOT_FINITE}


def _drop_placeholders(texts: Iterable[str]) -> set[str]:
    """Return the distinct texts that say something about the column's type."""
    return {text for text in set(texts) if text and text.lower() not in _PLACEHOLDERS}


def _parse_numbers(texts: Iterable[str], decimal_mark: str) -> dict[str, int | float] | None:
    """Map each text to its number, or return None if any is not a number."""
    values = {}
    for text in texts:
        value = _parse_number(text, decimal_mark)
        if value is None:
            return None
        values[text] = value
    return values


def _parse_number(text: str, decimal_mark: str, grouped: bool = True) -> int | float | None:
    """Return the number that the text spells exactly, or None. `grouped` allows marks between thousands."""
    text = text.replace("\u2212", "-").removeprefix("+" if decimal_mark in text else "")
    # With plain spaces alone between its groups, it may as well be a telephone number.
    has_marks = not text.isascii() or "," in text or "." in text
    if grouped and has_marks and _GROUPED_BY_DECIMAL_MARK[decimal_mark].fullmatch(text):
        text = re.sub(rf"[^0-9{decimal_mark}-]", "", text)
    if decimal_mark == ",":
        text = text.translate({ord(","): ".", ord("."): ","})
    if _INTEGER.fullmatch(text):
        return None if text == "-0" else int(text)
    if not _FLOAT.fullmatch(text):
        return None
    value = float(text)
    if not math.isfinite(value):
        return None
    if len(text) < 16 and value:
        return value
    # A longer number stays text unless a float keeps all its digits.
    written = Decimal(text)
    digits = len(written.as_tuple().digits)
    return value if written in (Decimal(repr(value)), Decimal(f"{value:.{digits - 1}e}")) else None


def _find_merged_versions(values: dict[str, int | float]) -> tuple[str, str] | None:
    """Return two texts such as 1.1 and 1.10, which may be versions and would become the same number."""
    seen: dict[float, str] = {}
    for text in sorted(text for text, value in values.items() if isinstance(value, float) and value % 1):
        other = seen.setdefault(values[text], text)
        if text == other + "0":
            return other, text
    return None


def _note_stray_text(name: str, filled: set[str], notes: list[str]) -> None:
    """Add a note if a few odd values keep a column of numbers as text. Ids with leading zeros need none."""
    strays: set[str] = set()
    for text in filled:
        if _parse_number(text, ".") is None and _parse_number(text, ",") is None:
            strays.add(text)
            if len(strays) > len(filled) / 2:
                return
    if not strays:
        notes.append(f"The column {name!r} stays text: it mixes decimal points and decimal commas.")
    elif not any(text.replace("_", "").isdigit() for text in strays):
        notes.append(f"The column {name!r} stays text, because {min(strays)[:60]!r} is not a number.")
