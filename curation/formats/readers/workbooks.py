"""Reads the sheets of Excel and OpenDocument workbooks as rows of text, so that they are typed as CSV is."""

import datetime
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from curation.formats.media import has_media_suffix
from curation.formats.readers.delimited import MAX_CELLS, Row, check_size, split_off_header
from scenebox.errors import InvalidInput, name_some

MAX_UNPACKED_BYTES = 2**30
SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_READ_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, RuntimeError, EOFError, OSError)
_THOUSANDS = re.compile(r"\s*-?[1-9][0-9]{0,2}\.[0-9]{3}\s*")
_ODS_CONTENT = "content.xml"
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# The library gives these cells as empty ones, which would lose them without a word.
_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
    rb'|<table:table-cell(?=[^<>]*table:formula=)(?:(?![^<>]*value-type=)[^<>]*/>|[^<>]*value-type="error")'
)


class _Merge(NamedTuple):
    """Names merged cells. Rows count from 1, as people see them, and columns from 0."""

    rows: range
    columns: range


@dataclass
class Sheet:
    """Holds the rows of a sheet that are not empty, by their numbers."""

    name: str
    rows: dict[int, list[str]]
    merges: list[_Merge]
    has_sure_points: bool = True
    """This is false if a cell holds text such as `1.400`, whose point may be for thousands."""

    def split(self, header_row: int | None) -> tuple[list[str], list[Row]]:
        """Return the header and the rows below it. Each of some merged cells gets their value."""
        rows = self.rows
        merges = [merge for merge in self.merges if merge.rows[0] in rows]
        for merge in merges:
            for number in filter(rows.__contains__, merge.rows):
                rows[number][merge.columns[0]] = rows[merge.rows[0]][merge.columns[0]]
        # Values spread sideways only after this, because a title across the sheet would look like a header.
        header, below = split_off_header(iter(rows.items()), header_row)
        body = {number: cells for number, cells in below if cells != header}
        for merge in merges:
            for cells in filter(None, map(body.get, merge.rows)):
                if cells.count("") < len(cells) - 1:  # A lone value is a heading between the rows.
                    cells[merge.columns.start : merge.columns.stop] = [cells[merge.columns[0]]] * len(merge.columns)
        used = [index for index, name in enumerate(header) if name or any(cells[index] for cells in body.values())]
        return [header[i] for i in used], [(number, [cells[i] for i in used]) for number, cells in body.items()]


def read_sheets(data: bytes, wanted: str | None, notes: list[str]) -> Iterator[Sheet]:
    """Yield the wanted sheet, or else each one that is visible and not empty."""
    try:
        ods_merges = _inspect_archive(data, notes) if data.startswith(b"PK") else None
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in _choose_sheets(workbook, wanted, notes):
            sheet = _read_sheet(workbook, name, ods_merges, notes)
            if sheet.rows:
                yield sheet
    except BaseException as error:
        # A panic in the library's Rust code is no `Exception`, and its class cannot be imported.
        if not (isinstance(error, _READ_ERRORS) or type(error).__name__ == "PanicException"):
            raise
        raise InvalidInput(
            f"The workbook cannot be read ({str(error)[:200]}). It may be protected by a password, be cut short, or "
            f"span more than {MAX_CELLS:,} cells. Save it again, or save the sheet as CSV."
        ) from None


def _choose_sheets(workbook: CalamineWorkbook, wanted: str | None, notes: list[str]) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted:
        if found := [sheet.name for sheet in sheets if sheet.name.strip().lower() == wanted.lower()]:
            return found[:1]
        raise InvalidInput(f"There is no sheet {wanted!r}. The sheets are: {name_some(workbook.sheet_names)}.")
    if hidden := [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible]:
        notes.append(f"These hidden sheets are not read: {name_some(hidden)}. Name one with sheet= to read it.")
    return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]


def _read_sheet(
    workbook: CalamineWorkbook, name: str, ods_merges: dict[str, list[_Merge]] | None, notes: list[str]
) -> Sheet:
    source = workbook.get_sheet_by_name(name, load_merged_cells=ods_merges is None)
    if source.start is None or source.end is None:
        return Sheet(name, {}, [])
    check_size(source.height - 1, source.width)
    rows: dict[int, list[str]] = {}
    errors: list[str] = []
    has_sure_points = True
    # The library yields the empty rows above the first cell, but not the empty columns to its left.
    all_values: Iterator[list[Any]] = source.iter_rows(preserve_errors=True)
    for number, values in enumerate(all_values, 1):
        if values.count("") < len(values) and any(cells := list(map(_format_cell, values))):
            rows[number] = cells
            has_sure_points &= not any(isinstance(value, str) and _THOUSANDS.fullmatch(value) for value in values)
            errors += [f"{value.value} in row {number}" for value in values if isinstance(value, CellError)]
    if errors:
        notes.append(f"The sheet {name!r} has errors in place of values: {name_some(errors, most=5)}.")
    if ods_merges is None:
        ranges = source.merged_cell_ranges
        merges = [_Merge(range(top + 1, bottom + 2), range(left, right + 1)) for (top, left), (bottom, right) in ranges]
    else:
        merges = ods_merges.get(name, [])
    return Sheet(name, rows, _clip_merges(merges, source.start[1], source.width, source.end[0] + 1), has_sure_points)


def _clip_merges(merges: list[_Merge], first_column: int, width: int, last_row: int) -> list[_Merge]:
    """Return the merges as far as they lie among the cells, with columns that count from the first filled one."""
    clipped = [
        _Merge(
            range(rows.start, min(rows.stop, last_row + 1)),
            range(columns.start - first_column, min(columns.stop - first_column, width)),
        )
        for rows, columns in merges
        if columns.start >= first_column
    ]
    if sum(len(rows) * len(columns) for rows, columns in clipped) > width * last_row:
        raise InvalidInput("The workbook has merged cells that overlap. Save it again.")
    return [merge for merge in clipped if merge.rows and merge.columns]


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        value = int(value)
    return repr(value).lower()


def _inspect_archive(data: bytes, notes: list[str]) -> dict[str, list[_Merge]] | None:
    """Check the size and the formulas. For OpenDocument, return the merged cells, which the library does not give."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [part for part in archive.infolist() if not has_media_suffix(part.filename)]
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise InvalidInput(f"A workbook may unpack to at most {MAX_UNPACKED_BYTES:,} bytes. Save the sheet as CSV.")
        if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
            raise InvalidInput("This is an archive, and no workbook. Unpack it.")
        merges, lost = None, 0
        for part in parts:
            with archive.open(part) as member:
                content = member.read(part.file_size + 1)
            lost += sum(1 for _ in _FORMULA_WITHOUT_RESULT.finditer(content))
            if part.filename == _ODS_CONTENT:
                merges = _find_ods_merges(content) if b"-spanned" in content else {}
    if lost:
        notes.append(
            f"Formulas without a saved result are read as empty cells, and it has {lost:,}. Open it in a spreadsheet, "
            "correct any errors, and save it."
        )
    return merges


def _find_ods_merges(content: bytes) -> dict[str, list[_Merge]]:
    merges: dict[str, list[_Merge]] = defaultdict(list)
    sheet, number = "", 1
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_ODS}table":
            sheet, number = element.get(f"{_ODS}name", ""), 1
        elif event == "end" and element.tag == f"{_ODS}table-row":
            column = 0
            for cell in element:
                height, width = (int(cell.get(f"{_ODS}number-{side}-spanned", 1)) for side in ("rows", "columns"))
                if height * width > 1:
                    merges[sheet].append(_Merge(range(number, number + height), range(column, column + width)))
                column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
            number += int(element.get(f"{_ODS}number-rows-repeated", 1))
            element.clear()
    return merges
