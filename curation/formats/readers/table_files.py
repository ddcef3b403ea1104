"""Reads a table that names assets, as metadata or as boxes."""

import re

from curation.formats.media import has_media_suffix
from curation.formats.readers.base import InputFile, ParsedFile, Reader, convert_parse_errors
from curation.formats.readers.celeba import read_celeba_table
from curation.formats.readers.splits import read_split_list
from curation.formats.readers.table_records import (
    CountMatches,
    choose_key,
    find_box_columns,
    read_box_rows,
    read_metadata_rows,
)
from curation.formats.readers.tables import Table, read_table
from curation.formats.text import decode_text
from scenebox.errors import InvalidInput


def _read_table_file(file: InputFile) -> ParsedFile:
    return _read_rows(file, read_table(file.path, file.data, file.notes, file.options.encoding))


def _read_text_file(file: InputFile) -> ParsedFile | None:
    if table := read_celeba_table(file.path, file.text, file.notes):
        return _read_rows(file, table)
    return _read_table_file(file) if _is_delimited(file.text) else None


def _read_rows(file: InputFile, table: Table) -> ParsedFile:
    key = choose_key(table, None, file.count_matches, is_explicit=False)
    columns = find_box_columns(table, key)
    return read_box_rows(table, key, columns) if columns else read_metadata_rows(file.path, table, key, file.notes)


@convert_parse_errors()
def read_metadata_file(
    path: str, data: bytes, key: str | None, encoding: str | None, count_matches: CountMatches, notes: list[str]
) -> ParsedFile:
    """Read a file that the user has given as metadata, whatever its name."""
    table = None
    if path.lower().endswith(".txt"):
        text_notes: list[str] = []
        text = decode_text(data, text_notes, encoding)
        table = read_celeba_table(path, text, text_notes)
        if table is None and not _is_delimited(text) and (splits := read_split_list(path, text)):
            return splits
        if table:  # Otherwise `read_table` decodes the text again, and adds the same notes.
            notes += text_notes
    table = table or read_table(path, data, notes, encoding)
    if not table.rows:
        raise InvalidInput("The table has no rows. " + " ".join(notes[:1]))
    key = choose_key(table, key, count_matches)
    if find_box_columns(table, key):
        notes.append("It has a row for each box. import_annotations reads such a table as annotations.")
    return read_metadata_rows(path, table, key, notes)


def _is_delimited(text: str) -> bool:
    """Return whether a text file starts like a table: a header, and then rows of cells that name media files."""
    rows = [re.split("[,;\t]", line) for line in text[:10_000].splitlines()[:10]]
    has_names = any(len(cells) > 1 and any(has_media_suffix(cell.strip()) for cell in cells) for cells in rows[1:])
    return has_names and not any(has_media_suffix(cell.strip()) for cell in rows[0])


TEXT_READER = Reader("text_table", (".txt",), lambda file: not file.is_paired, _read_text_file)
READER = Reader("table", (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet"), lambda _: True, _read_table_file)
