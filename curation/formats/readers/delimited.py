"""Splits CSV and TSV text into a header and rows, as spreadsheets and people really save it."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from curation.formats.media import has_media_suffix
from scenebox.errors import InvalidInput

Row = tuple[int, list[str]]
"""This is the line on which a row starts, and the row's cells."""

MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_CELL_CHARACTERS = 64 * 2**20
_DELIMITERS = ("\t", ";", ",", "|")
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2**20
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[ \t]*(?=[\r\n])', re.IGNORECASE)
_USUAL_KEYS = re.compile(
    r"(?:image|img|file|photo|picture|video|asset|sample|frame)?(?:file)?(?:name|path|id|ur[il]|stem)?"
)
_NUMBER_OR_CAPTION = re.compile(r"[0-9.,:/ -]+|.*:")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')

csv.field_size_limit(MAX_CELL_CHARACTERS)


class DelimitedText(NamedTuple):
    header: list[str]
    rows: Iterator[Row]
    delimiter: str


def read_delimited(
    text: str, notes: list[str], delimiter: str | None = None, header_row: int | None = None
) -> DelimitedText:
    """Find the delimiter and the header unless they are given, and skip titles and empty rows.

    Each row is as wide as the header.
    """
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    if header_row:  # The lines above are emptied, so that they have no say and the others keep their numbers.
        text = re.sub(r"[^\r\n]*(?:\r\n?|\n|\Z)", "\n", text, count=header_row - 1) if header_row > 1 else text
    delimiter = delimiter or max(_DELIMITERS, key=lambda mark: _score_delimiter(text, mark))
    _refuse_if_too_large(text, delimiter, header_row)
    is_proper = _is_quoted_properly(text, delimiter)
    if not is_proper and delimiter != "\t":
        # Spaces after a closing quote are a common slip, and harmless.
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|\Z)', '"', text)
    # Many TSV writers never quote, so a quote in their files is just a letter.
    rows = _split_rows(text, delimiter, strict=is_proper or delimiter != "\t")
    header, body = split_off_header(rows, header_row)
    return DelimitedText(header, _fit_to_header(header, body, delimiter, notes), delimiter)


def split_off_header(rows: Iterator[Row], header_row: int | None) -> tuple[list[str], Iterator[Row]]:
    """Return the header, and the rows below it."""
    if header_row:
        number, header = next((row for row in rows if row[0] >= header_row), (0, []))
        if number != header_row:
            raise InvalidInput(f"Row {header_row:,} is empty, so it cannot be the header. header_row counts from 1.")
        return header, rows
    first_rows = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not first_rows:
        raise InvalidInput("The file is empty.")
    index = _find_header([cells for _, cells in first_rows])
    return first_rows[index][1], itertools.chain(first_rows[index + 1 :], rows)


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InvalidInput(f"A table may have at most {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells.")


def simplify_column_name(column: str) -> str:
    """Return the name in lower case and with only its letters and digits."""
    return re.sub(r"[\W_]", "", column.lower())


def is_usual_key_column(name: str) -> bool:
    """Return whether this is a usual name for a column of files, such as `image_id` or `File name`."""
    return (
        bool(name) and not name.endswith(":") and _USUAL_KEYS.fullmatch(simplify_column_name(name) or "?") is not None
    )


def _refuse_if_too_large(text: str, delimiter: str, header_row: int | None) -> None:
    """Check the limits by counting rows, which takes a small part of the time and memory that splitting them does."""
    sample: list[Row] = []
    width = rows_above = 0
    with suppress(InvalidInput):  # The sample may end inside quotes.
        strict = delimiter != "\t"
        sample.extend(itertools.islice(_split_rows(text[:_SAMPLE_CHARACTERS], delimiter, strict), _SAMPLE_ROWS))
    with suppress(InvalidInput):  # Reading the whole text explains what is wrong.
        header, body = split_off_header(iter(sample), header_row)
        width, rows_above = len(header), len(sample) - len(list(body))
    check_size(0, width)
    if (text.count("\n") + text.count("\r")) * width > MAX_CELLS:
        # Empty rows, and line breaks inside quotes, do not count.
        rows = re.finditer(rf'(?:"[^"]*+"|[^\s"{re.escape(delimiter)}])(?:[^"\r\n]++|"[^"]*+")*+', text)
        if next(itertools.islice(rows, rows_above + MAX_CELLS // width, None), None):
            check_size(MAX_CELLS // width + 1, width)


def _split_rows(text: str, delimiter: str, strict: bool) -> Iterator[Row]:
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
            cells = [_unwrap_excel_text(cell.strip()) for cell in cells]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"The row on line {line} has a quote that is not closed, or text after a closing quote ({error})."
        ) from None


def _unwrap_excel_text(cell: str) -> str:
    """Turn `="0012"`, which keeps Excel from dropping the zeros, into `0012`."""
    match = _EXCEL_TEXT.fullmatch(cell) if cell.startswith("=") else None
    return match[1] if match else cell


def _is_quoted_properly(text: str, delimiter: str) -> bool:
    try:
        return '"' not in text or all(True for _ in _split_rows(text, delimiter, strict=True))
    except InvalidInput:
        return False


def _score_delimiter(text: str, delimiter: str) -> tuple[bool, int, int]:
    """Return a key by which the likeliest delimiter sorts last.

    What counts is whether it isolates file names, then how many rows it cuts to one width, and then that width.
    """
    lines = itertools.islice(io.StringIO(text[:_SAMPLE_CHARACTERS], newline=None), _SAMPLE_ROWS)
    rows = [cells for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if len(cells) > 1]
    others = set(_DELIMITERS) - {delimiter}
    isolates_file_names = any(
        has_media_suffix(cell.strip()) and others.isdisjoint(cell) for cells in rows for cell in cells
    )
    [(width, count)] = Counter(map(len, rows)).most_common(1) or [(1, 0)]
    return isolates_file_names, count, width


def _find_header(rows: list[list[str]]) -> int:
    """Return the index of the header among a table's first rows."""
    # The first cell always counts as filled, because pandas leaves the first column's name out.
    widths = [sum(map(bool, cells[1:])) + 1 for cells in rows]
    [(usual_width, _)] = Counter(widths).most_common(1)

    def names_a_file(index: int) -> bool:
        return any(map(has_media_suffix, rows[index])) and (widths[index] > 1 or usual_width == 1)

    first_data_row = next(filter(names_a_file, range(len(rows))), min(len(rows), 20))
    widest = max(widths[:first_data_row], default=0)
    if widest == 0 or (widest == 1 and usual_width > 1):
        raise InvalidInput(
            "The table has no header. Put a row with the names of its columns above the first file, or name that "
            "row with header_row=."
        )
    # A title may be as wide as the header, and so may a row of units or of data.
    wide = [index for index in range(first_data_row) if widths[index] >= min(usual_width, widest)]
    with_key_column = [index for index in wide if any(map(is_usual_key_column, rows[index]))]
    with_only_words = [index for index in wide if not any(map(_NUMBER_OR_CAPTION.fullmatch, rows[index]))]
    return (with_key_column or with_only_words or wide)[0]


def _swallows_a_row(cell: str, delimiter: str) -> bool:
    return any(has_media_suffix(line.partition(delimiter)[0]) for line in cell.split("\n")[1:])


def _fit_to_header(header: list[str], rows: Iterator[Row], delimiter: str, notes: list[str]) -> Iterator[Row]:
    """Pad short rows, and leave out repeated headers and rows that are too long."""
    for line, cells in rows:
        if any(cells[len(header) :]):
            notes.append(
                f"Line {line} has {len(cells)} cells, and the header {len(header)}, so it is left out. "
                f"A value that holds {delimiter!r} needs quotes around it."
            )
        elif cells != header:
            if any("\n" in cell and delimiter in cell and _swallows_a_row(cell, delimiter) for cell in cells):
                notes.append(f"A cell on line {line} seems to hold the next row too. Look for a stray quote.")
            yield line, (cells + [""] * (len(header) - len(cells)))[: len(header)]
