"""Gives text cells their types. A column is typed as a whole, and only if no value would be damaged."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

from curation.formats.readers import dates
from curation.formats.values import MAX_INTEGER_DIGITS

_WHOLE = rf"-?(?:0|[1-9][0-9]{{0,{MAX_INTEGER_DIGITS - 1}}})"
_INTEGER = re.compile(_WHOLE)
# Without a point or a sign, `12e345` is more likely an id than a number.
_FLOAT = re.compile(rf"(?:{_WHOLE}|-?)\.[0-9]{{1,60}}(?:[eE][+-]?[0-9]{{1,3}})?|{_WHOLE}[eE][+-][0-9]{{1,3}}")
_GROUPED = r"-?[1-9][0-9]{{0,2}}(?:[{} \xa0\u202f'’][0-9]{{3}})+(?:[{}][0-9]+)?"
_GROUPED_BY_DECIMAL_MARK = {".": re.compile(_GROUPED.format(",", ".")), ",": re.compile(_GROUPED.format(".", ","))}
_VERSION_COLUMN = re.compile("version|firmware", re.IGNORECASE)
_DATE_COLUMN = re.compile(
    "date|time|day|when|taken|shot|captur|record|creat|updat|modif|acquir|collect|datum|fecha|_at$|_on$", re.IGNORECASE
)
_COUNTING_COLUMN = re.compile(r"(?i:(?<![a-z])(?:id|idx|index|no|num|number|code|zip|frame|count)s?$)|[a-z]I[dD]$")
_RECENT_YEARS = range(2010, 2036)
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_SAMPLE_CELLS = 64
_BOOLEANS = {"true": True, "false": False}
_WORDS_FOR_BOOLEANS = _BOOLEANS | {"yes": True, "no": False, "y": True, "n": False, "1": True, "0": False}
_LEADING_ZEROS = re.compile(r"(?<![^+-])0+(?=[0-9])")
_NOT_FINITE = {"nan", "inf", "-inf", "+inf", "infinity", "-infinity"}
_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_PLACEHOLDERS = {"na", "n/a", "null", "none", "-", "?", "unknown", *_ERRORS, *_NOT_FINITE}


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


def parse_column(
    name: str, texts: Sequence[str], decimal_commas: bool | None, date_order: str | None, notes: list[str]
) -> dict[str, Any]:
    """Map each text of a column to its number, boolean or ISO date. Those that stay, such as `NA`, are absent."""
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
                f"If it is for decimals, give {_suggest(name, 'number')}, and if for thousands, 'int'."
            )
            return {}
    if not values:
        if serial := _find_serial_among_dates(filled):
            notes.append(f"The column {name!r} stays text. {_describe_serial(name, serial)}")
            return {}
        _note_stray_text(name, filled, notes)
        return _parse_date_column(name, filled, date_order, notes)
    if merged := _find_merged_versions(values):
        notes.append(
            f"The column {name!r} stays text: {merged[0]!r} and {merged[1]!r} would become the same number. "
            f"If they are, give {_suggest(name, 'number')}."
        )
        return {}
    _note_serials(name, filled, notes)
    return values | {text: float(text) for text in distinct if text.lower() in _NOT_FINITE}


def parse_as(
    type_: str, name: str, texts: Collection[str], decimal_commas: bool | None, date_order: str | None, notes: list[str]
) -> dict[str, Any] | None:
    """Map each text that fits the type that the user has set to its value. Return None if dates need an order."""
    if type_ == "text":
        return {text: text for text in texts}
    if type_ == "bool":
        return {text: _WORDS_FOR_BOOLEANS[text.lower()] for text in texts if text.lower() in _WORDS_FOR_BOOLEANS}
    if type_ == "date":
        spelt = {text: dates.spell_out_digits(text) for text in texts}
        found = _parse_dates(name, spelt.values(), date_order, notes)
        return None if found is None else {text: found[spelt[text]] for text in texts if spelt[text] in found}
    by_point, by_comma = _force_numbers(texts, "."), _force_numbers(texts, ",")
    values = max((by_comma, by_point) if decimal_commas else (by_point, by_comma), key=len)
    example = min((text for text in by_point if by_comma.get(text, by_point[text]) != by_point[text]), default="")
    if example and len(by_point) == len(by_comma) and decimal_commas != ("," in example):
        # Nothing else tells what the mark means, so it is for thousands in whole numbers, and otherwise for decimals.
        values = by_comma if ("," in example) == (type_ == "number") else by_point
        notes.append(f"In the column {name!r}, {example!r} is read as {values[example]}.")
    return values if type_ == "number" else {text: int(value) for text, value in values.items() if not value % 1}


def note_untyped_text(name: str, texts: Collection[str], notes: list[str]) -> None:
    """Add a note if a format with types of its own gives dates or measures as text, which queries cannot compare."""
    if all(map(dates.looks_like_date, texts)):
        if not all(dates.is_iso(text) or dates.may_be_version(text) for text in texts):
            notes.append(f"The field {name!r} stays plain text. To compare its dates, give {_suggest(name, 'date')}.")
    elif any("." in text for text in texts) and _parse_numbers(texts, ".") and not _VERSION_COLUMN.search(name):
        notes.append(f"The field {name!r} stays plain text. To compare its numbers, give {_suggest(name, 'number')}.")


def _note_serials(name: str, numbers: set[str], notes: list[str]) -> None:
    """Add a note if a column of numbers seems to hold a spreadsheet's dates, by its name or by their narrow range."""
    if not all(map(dates.parse_serial, numbers)) or _COUNTING_COLUMN.search(name):
        return
    are_recent = all(moment and moment.year in _RECENT_YEARS for moment in map(dates.parse_serial, numbers))
    if _DATE_COLUMN.search(name) or (are_recent and len(numbers) > 1):
        notes.append(f"The column {name!r} stays numbers. {_describe_serial(name, min(numbers))}")


def _find_serial_among_dates(texts: set[str]) -> str | None:
    serials = set(filter(dates.parse_serial, texts))
    return min(serials) if serials and any(map(dates.looks_like_date, texts - serials)) else None


def _describe_serial(name: str, text: str) -> str:
    return f"If {text} is a spreadsheet's date for {dates.spell_out_digits(text)}, give {_suggest(name, 'date')}."


def _suggest(name: str, type_: str) -> str:
    return f"column_types={{{name!r}: {type_!r}}}"


def _parse_date_column(name: str, filled: set[str], order: str | None, notes: list[str]) -> dict[str, Any]:
    """Convert a column that has only dates, and add a note if a few odd values keep it as text."""
    # A sample spares the columns that plainly hold something else, which are most.
    if not any(map(dates.looks_like_date, itertools.islice(filled, _SAMPLE_CELLS))) or all(map(dates.is_iso, filled)):
        return {}
    alike = list(filter(dates.looks_like_date, filled))
    if len(alike) < len(filled) / 2 or all(map(dates.is_iso, alike)):
        return {}
    if order is None and any(map(dates.may_be_version, alike)):
        if all(len(text) >= len("01.02.24") for text in alike):
            notes.append(f"The column {name!r} stays text. If {min(alike)!r} is a date, give date_order=.")
        return {}
    values = _parse_dates(name, filled, order, notes)
    if values is not None and (strays := filled - values.keys()):
        reading = f"in the order {order}" if order else "that can be read like the others"
        notes.append(
            f"The column {name!r} stays text, because {min(strays)[:60]!r} is not a date {reading}. Write it as "
            f"2024-06-30, or give {_suggest(name, 'date')} to read the rest."
        )
        return {}
    return values or {}


def _parse_dates(name: str, texts: Collection[str], order: str | None, notes: list[str]) -> dict[str, str] | None:
    try:
        return dates.parse_dates(texts, order)
    except dates.UnclearOrder as example:
        notes.append(
            f"The column {name!r} stays text: in the date '{example}', which is the day and which the month? "
            'Give date_order="dmy", "mdy" or "ymd".'
        )
        return None


def _force_numbers(texts: Iterable[str], decimal_mark: str) -> dict[str, int | float]:
    """Read what is a number, though it may lose leading zeros, spaces or its last digits."""
    values: dict[str, int | float] = {}
    for text in texts:
        plain = _LEADING_ZEROS.sub("", text.removeprefix("+"), count=1).replace(" ", "\xa0")
        value = _parse_percentage(plain, decimal_mark) if plain.endswith("%") else _parse_number(plain, decimal_mark)
        if value is None and re.fullmatch(rf"-?[0-9]+(?:[{decimal_mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?", plain):
            value = float(plain.replace(",", "."))
        if value is not None and abs(value) != math.inf:
            values[text] = value
    return values


def _parse_percentage(text: str, decimal_mark: str) -> float | None:
    """Return `5%` as 0.05, which is also what a workbook holds."""
    value = _parse_number(text[:-1].rstrip().removeprefix("+"), decimal_mark) if text.endswith("%") else None
    return None if value is None else float(Decimal(repr(value)) / 100)


def _drop_placeholders(texts: Iterable[str]) -> set[str]:
    """Return the distinct texts that say something about the column's type."""
    return {text for text in set(texts) if text and text.lower() not in _PLACEHOLDERS}


def _parse_numbers(texts: Collection[str], decimal_mark: str) -> dict[str, int | float] | None:
    """Map each text to its number, or return None unless all are numbers or all are percentages."""
    values = {}
    are_percentages = all(text.endswith("%") for text in texts)
    for text in texts:
        value = _parse_percentage(text, decimal_mark) if are_percentages else _parse_number(text, decimal_mark)
        if value is None:
            return None
        values[text] = value
    return values


def _parse_number(text: str, decimal_mark: str, grouped: bool = True) -> int | float | None:
    """Return the number that the text spells exactly, or None. `grouped` allows marks between thousands."""
    if grouped and not text.isascii():
        text = text.translate(_FULL_WIDTH)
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
        if not any(_parse_numbers([text], mark) for mark in ".,"):
            strays.add(text)
            if len(strays) > len(filled) / 2:
                return
    remedy = f"To read what fits, give {_suggest(name, 'number')}."
    if not strays:
        has_percentages = len({text.endswith("%") for text in filled}) > 1
        mixture = "percentages and plain numbers" if has_percentages else "decimal points and decimal commas"
        notes.append(f"The column {name!r} stays text: it mixes {mixture}. {remedy}")
    elif not any(text.replace("_", "").isdigit() for text in strays):
        notes.append(f"The column {name!r} stays text, because {min(strays)[:60]!r} is not a number. {remedy}")
