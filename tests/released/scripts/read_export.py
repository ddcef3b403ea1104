"""Reads an exported table with the release's own reader, and returns each row's fields and annotations."""

from pathlib import Path


def main(path):
    from curation.formats.rows import metadata_listing
    from curation.formats.tables import FILE_COLUMN, read_table

    notes = []
    table = read_table(path, Path(path).read_bytes(), notes)
    statements = metadata_listing(path, table, FILE_COLUMN, notes).statements
    return {"rows": [[each.metadata(), each.labels(None, notes)] for each in statements], "notes": notes}
