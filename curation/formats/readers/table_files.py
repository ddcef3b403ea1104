"""Reads a file with tables that name assets, as metadata or as labels."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from curation.formats.media import has_media_suffix
from curation.formats.readers import image_folders, open_images, workbooks
from curation.formats.readers.base import InputFile, ParsedFile, Reader, convert_parse_errors
from curation.formats.readers.box_tables import explain_doubt, find_box_columns, read_box_rows
from curation.formats.readers.celeba import is_celeba, read_celeba_table
from curation.formats.readers.splits import read_split_list
from curation.formats.readers.table_records import NoKeyColumn, choose_key, read_metadata_rows
from curation.formats.readers.tables import (
    ANNOTATIONS_COLUMN,
    LABELLED_COLUMN,
    Table,
    build_text_table,
    find_column_types,
    read_table,
)
from curation.formats.text import decode_text
from scenebox.errors import InvalidInput, name_some

WORKBOOK_FORMATS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_TableReader = Callable[[InputFile, Table], ParsedFile]


@convert_parse_errors()
def read_metadata_file(file: InputFile, key: str | None) -> ParsedFile:
    """Read a file that the user has given as metadata, whatever its name."""
    table = None
    if file.suffix == ".txt":
        text_notes: list[str] = []
        text = decode_text(file.data, text_notes, file.options.encoding, is_certain=True)
        table = read_celeba_table(file.path, text, text_notes, file.options)
        if table is None and not _is_delimited(file, text) and (splits := read_split_list(file.path, text)):
            file.notes += text_notes
            return splits
        if table:  # Otherwise `read_table` decodes the text again, and adds the same notes.
            file.notes += text_notes
    read = partial(_read_as_metadata, key=key)
    if _is_workbook(file):
        parsed = _read_workbook(file, read)
    else:
        parsed = read(file, table or read_table(file.path, file.data, file.notes, file.options, is_explicit=True))
    for name, type_ in (file.options.column_types or {}).items():
        if parsed.columns and not find_column_types(parsed.columns, replace(file.options, column_types={name: type_})):
            raise InvalidInput(
                f"column_types names no column with {name!r}. They are: {name_some(parsed.columns, most=30)}."
            )
    return parsed


def _read_as_metadata(file: InputFile, table: Table, key: str | None) -> ParsedFile:
    if not table.rows:
        raise NoKeyColumn("The table has no rows. " + " ".join(file.notes[:1]))
    key = choose_key(table, key, file.count_matches)
    columns = None if is_celeba(file.path, table) else find_box_columns(table, key)
    if (columns and columns.label) or image_folders.has_objects(table):
        file.notes.append("It holds boxes, which are kept as metadata. import_annotations reads them as annotations.")
    return read_metadata_rows(file.path, table, key, file.notes)


def _read_table_file(file: InputFile) -> ParsedFile:
    if _is_workbook(file):
        return _read_workbook(file, _read_rows)
    return _read_rows(file, read_table(file.path, file.data, file.notes, file.options))


def _read_text_file(file: InputFile) -> ParsedFile | None:
    if table := read_celeba_table(file.path, file.text, file.notes, file.options):
        return _read_rows(file, table)
    return _read_table_file(file) if _is_delimited(file, file.text) else None


def _read_rows(file: InputFile, table: Table) -> ParsedFile:
    """Read a table as labels if it holds any, and otherwise as metadata."""
    if parsed := open_images.read_open_images(file, table):
        return parsed
    key = choose_key(table, None, file.count_matches, is_explicit=False)
    if ANNOTATIONS_COLUMN in table.columns or LABELLED_COLUMN in table.columns:
        return read_metadata_rows(file.path, table, key, file.notes)
    columns = find_box_columns(table, key)
    if columns and is_celeba(file.path, table) and columns.format != "xyxy":
        columns = None  # CelebA's own reader knows which images its boxes are for.
    doubt = columns and explain_doubt(table, key, columns, file.options)
    if columns and not doubt and not image_folders.has_objects(table):
        return read_box_rows(table, key, columns, file.options, file.notes)
    if not file.options.box_format and image_folders.has_box_lists(table):
        doubt = (
            "Its lists of boxes are kept as metadata, since they do not say what their numbers mean. "
            'To read them, give box_format="xywh", "xyxy" or "cxcywh".'
        )
    elif parsed := image_folders.read_image_folder(file, table, key):
        file.notes += [doubt] if doubt else []
        return parsed
    parsed = read_metadata_rows(file.path, table, key, file.notes)
    if doubt:
        file.notes.append(doubt)
        parsed.has_reported_labels = True
    return parsed


def _is_workbook(file: InputFile) -> bool:
    """Some programs save text under the name `.xls`, so only its content counts there."""
    return file.data.startswith(workbooks.SIGNATURES) or file.suffix in (".xlsx", ".xlsm", ".xlsb", ".ods")


def _read_workbook(file: InputFile, read: _TableReader) -> ParsedFile:
    """Read every sheet that names assets, and report the others. If none can be read, raise the first one's error."""
    format = file.suffix[1:] if file.suffix[1:] in WORKBOOK_FORMATS else "xlsx"
    results: list[ParsedFile] = []
    errors: dict[str, InvalidInput] = {}
    for sheet in workbooks.read_sheets(file.data, file.options.sheet, file.notes):
        part, title = replace(file, notes=[]), f"Sheet {sheet.name!r}"
        try:
            header, rows = sheet.split(file.options.header_row)
            table = build_text_table(format, header, rows, part.notes, file.options, None, "Row", sheet.has_sure_points)
            table.row_label = f"{title}, row"
            results.append(read(part, table))
            file.notes += [note if note.startswith(title) else f"{title}: {note}" for note in part.notes]
        except InvalidInput as error:
            errors[sheet.name] = error
    if not results:
        raise next(iter(errors.values()), InvalidInput("The workbook has no visible sheet with any cells."))
    file.notes += [f"The sheet {name!r} is not read. {error}" for name, error in errors.items()]
    return replace(
        results[0],
        records=[record for parsed in results for record in parsed.records],
        columns=list(dict.fromkeys(column for parsed in results for column in parsed.columns)),
        is_all_scored=all(parsed.is_all_scored for parsed in results),
    )


def _is_delimited(file: InputFile, text: str) -> bool:
    """Return whether a text file starts like a table: a header, and then rows of cells that name media files."""
    marks = re.escape(file.options.delimiter) if file.options.delimiter else "[,;\t]"
    first = (file.options.header_row or 1) - 1
    rows = [re.split(marks, line.replace('"', "")) for line in text[:10_000].splitlines()[first : first + 10]]
    has_names = any(len(cells) > 1 and any(has_media_suffix(cell.strip()) for cell in cells) for cells in rows[1:])
    return has_names and not any(has_media_suffix(cell.strip()) for cell in rows[0])


def _claims(file: InputFile) -> bool:
    is_lock_file = file.name.startswith("~$")  # Excel keeps one beside each workbook that is open.
    return not is_lock_file and not open_images.is_class_descriptions(file)


TEXT_READER = Reader("text_table", (".txt",), lambda file: not file.is_paired, _read_text_file)
READER = Reader(
    "table",
    (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", *(f".{format}" for format in WORKBOOK_FORMATS)),
    _claims,
    _read_table_file,
)
