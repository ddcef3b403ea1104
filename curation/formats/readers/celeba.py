"""Reads CelebA's lists, from its own text files and from the CSV copies that are in circulation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from curation.formats.annotations import clean_annotation
from curation.formats.media import has_media_suffix
from curation.formats.readers.base import ParsedFile, ReadOptions, Record, Size
from curation.formats.readers.delimited import Row
from curation.formats.readers.tables import Table, build_text_table
from scenebox.geometry import Annotation

_KEY = "image_id"
_BOX = ("x_1", "y_1", "width", "height")
_SPLITS = {0: "train", 1: "val", 2: "test"}
_ALIGNED_SIZE = (178, 218)


def read_celeba_table(path: str, text: str, notes: list[str], options: ReadOptions) -> Table | None:
    """Read one of CelebA's text files, or return None if this is not one.

    Most start with a count and a header. Those of identities and partitions have neither.
    """
    name = path.rpartition("/")[2].lower()
    first_rows = [line.split() for line in text[: 2**16].splitlines() if line.strip()][:3]
    starts_with_file = bool(first_rows) and len(first_rows[0]) == 2 and has_media_suffix(first_rows[0][0])
    starts_with_count = len(first_rows) == 3 and len(first_rows[0]) == 1 and first_rows[0][0].isdecimal()
    if starts_with_file and ("identity" in name or "partition" in name):
        header, header_lines = ["identity" if "identity" in name else "partition"], 0
    elif starts_with_count and has_media_suffix(first_rows[2][0]):
        header, header_lines = [column for column in first_rows[1] if column != _KEY], 2
    else:
        return None
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()][header_lines:]
    if header_lines and int(first_rows[0][0][:18]) != len(lines):
        notes.append(f"The first line promises {first_rows[0][0][:18]} rows, and there are {len(lines):,}.")

    def read_rows() -> Iterator[Row]:
        for number, line in lines:
            cells = line.split()
            if len(cells) == len(header) + 1:
                yield number, cells
            else:
                notes.append(f"Line {number} is left out: it has {len(cells) - 1} values, not {len(header)}.")

    return build_text_table("celeba", [_KEY, *header], read_rows(), notes, options)


def is_celeba(path: str, table: Table) -> bool:
    name = path.rpartition("/")[2].lower()
    return (
        table.format == "celeba" or "celeba" in name or "eval_partition" in name or "5_o_Clock_Shadow" in table.columns
    )


def convert_celeba(table: Table, parsed: ParsedFile) -> ParsedFile:
    """Change the records so that 1 and -1 are true and false, the partition is a split, and the box is a face."""
    boolean_columns = {name for name, cells in (table.raw_cells or {}).items() if set(cells) <= {"1", "-1", ""}}
    if table.format != "celeba" and "5_o_Clock_Shadow" not in table.columns:
        boolean_columns = {name for name in boolean_columns if "-1" in (table.raw_cells or {})[name]}
    boolean_columns -= {"identity", "partition", *_BOX}
    has_boxes = set(_BOX) <= set(table.columns)
    for record in parsed.records:
        record.labels = partial(_load_face, record) if has_boxes else None
        record.metadata = partial(_convert_fields, record.metadata, boolean_columns)
    parsed.format = "celeba"
    return parsed


def _convert_fields(get_fields: Callable[[], dict[str, Any]], boolean_columns: set[str]) -> dict[str, Any]:
    fields = {name: value == 1 if name in boolean_columns else value for name, value in get_fields().items()}
    if fields.get("partition") in (0, 1, 2):
        return {"split": _SPLITS[fields["partition"]]} | fields
    return fields


def _load_face(record: Record, size: Size | None, notes: list[str]) -> list[Annotation] | None:
    if size == _ALIGNED_SIZE:
        return None  # The boxes are of the photos as they were before aligning.
    fields = record.metadata()
    return [clean_annotation({"label": "face", "bbox": [fields.get(name) for name in _BOX]}, notes)]
