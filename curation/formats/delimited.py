"""Splits CSV and TSV text into a header and rows, as spreadsheets and people really save it."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from curation.formats.media import has_media_suffix
from scenebox.errors import InvalidInput

Row = tuple[int, list[str]]
"""The line on which it starts, and its cells."""

MAX_CELL_CHARACTERS = 64 * 2**20
_DELIMITERS = ("\t", ";", ",", "|")
_ROWS_TO_LOOK_AT = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[ \t]*(?=[\r\n])', re.IGNORECASE)
_USUAL_KEYS = re.compile(
    r"(?:image|img|file|photo|picture|video|asset|sample|frame)?(?:file)?(?:name|path|id|ur[il]|stem)?"
)
_EXCEL_TEXT = re.compile(r'="([^"]*)"')

csv.field_size_limit(MAX_CELL_CHARACTERS)


def read_delimited(text: str, notes: list[str]) -> tuple[list[str], Iterator[Row], str]:
    """Each row has as many cells as the header. Titles above the header, and empty rows, are passed over."""
    hint = _EXCEL_HINT.match(text)
    text = text[hint.end() if hint else 0 :]
    delimiter = hint[1] if hint else max(_DELIMITERS, key=lambda mark: _evidence(text, mark))
    is_proper = _is_quoted_properly(text, delimiter)
    if not is_proper and delimiter != "\t":
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|\Z)', '"', text)
    # Many TSV writers never quote, so a quote in their files is just a letter.
    rows = _rows(text, delimiter, strict=is_proper or delimiter != "\t")
    first = list(itertools.islice(rows, _ROWS_TO_LOOK_AT))
    if not first:
        raise InvalidInput("The file is empty.")
    start = _header_among([cells for _, cells in first])
    header = first[start][1]
    return header, _fitted(header, itertools.chain(first[start + 1 :], rows), delimiter, notes), delimiter


def bare_name(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())


def may_head_files(name: str) -> bool:
    return bool(name) and not name.endswith(":") and _USUAL_KEYS.fullmatch(bare_name(name) or "?") is not None


def _rows(text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if strict else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(cells := [_unwrapped(cell.strip()) for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"The row on line {line} has a quote that is not closed, or text after a closing quote ({error})."
        ) from None


def _unwrapped(cell: str) -> str:
    return found[1] if cell[:1] == "=" and (found := _EXCEL_TEXT.fullmatch(cell)) else cell


def _is_quoted_properly(text: str, delimiter: str) -> bool:
    try:
        return '"' not in text or all(True for _ in _rows(text, delimiter, strict=True))
    except InvalidInput:
        return False


def _evidence(text: str, delimiter: str) -> tuple[bool, int, int]:
    """Whether it sets file names apart, how many rows it cuts into the same number of cells, and that number."""
    lines = itertools.islice(io.StringIO(text[: 2**20], newline=None), _ROWS_TO_LOOK_AT)
    rows = [cells for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if len(cells) > 1]
    others = set(_DELIMITERS) - {delimiter}
    names = any(has_media_suffix(cell.strip()) and others.isdisjoint(cell) for cells in rows for cell in cells)
    [(width, count)] = Counter(map(len, rows)).most_common(1) or [(1, 0)]
    return names, count, width


def _header_among(rows: list[list[str]]) -> int:
    def filled(number: int) -> int:
        return sum(map(bool, rows[number][1:])) + 1  # pandas leaves the first name out.

    [(usual, _)] = Counter(map(filled, range(len(rows)))).most_common(1)
    named = (n for n, cells in enumerate(rows) if any(map(has_media_suffix, cells)) and (filled(n) > 1 or usual == 1))
    first_named = next(named, None)
    above = range(min(len(rows), 20) if first_named is None else first_named)
    if not above or max(map(filled, above)) == 1 < usual:
        raise InvalidInput("The table has no header. Put a row with the names of its columns above the first file.")
    # A title may be as wide as the header, and so may a row of units or of data.
    wide = [number for number in above if filled(number) >= min(usual, max(map(filled, above)))]
    headers = [n for n in wide if any(map(may_head_files, rows[n]))]
    wordy = [n for n in wide if not any(re.fullmatch(r"[0-9.,:/ -]+|.*:", cell) for cell in rows[n])]
    return (headers or wordy or wide)[0]


def _starts_a_row(cell: str, delimiter: str) -> bool:
    return any(has_media_suffix(line.partition(delimiter)[0]) for line in cell.split("\n")[1:])


def _fitted(header: list[str], rows: Iterator[Row], delimiter: str, notes: list[str]) -> Iterator[Row]:
    for line, cells in rows:
        if any(cells[len(header) :]):
            notes.append(
                f"Line {line} has {len(cells)} cells, and the header {len(header)}, so it is left out. "
                f"A value that holds {delimiter!r} needs quotes around it."
            )
        elif cells != header:
            if any("\n" in cell and delimiter in cell and _starts_a_row(cell, delimiter) for cell in cells):
                notes.append(f"A cell on line {line} seems to hold the next row too. Look for a stray quote.")
            yield line, (cells + [""] * (len(header) - len(cells)))[: len(header)]
