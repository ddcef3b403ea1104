"""CelebA's lists, in its own text files and in the CSV copies that go round."""

from functools import partial
from typing import Any

from curation.formats.annotations import clean_annotation
from curation.formats.media import has_media_suffix
from curation.formats.readers.base import ParsedFile, Record, Size
from curation.formats.readers.tables import Table, table_of_text
from scenebox.geometry import Annotation

_KEY = "image_id"
_BOX = ("x_1", "y_1", "width", "height")
_SPLITS = {0: "train", 1: "val", 2: "test"}
_ALIGNED_SIZE = (178, 218)


def read_celeba_table(path: str, text: str, notes: list[str]) -> Table | None:
    """Most lists start with a count and a header. Those of identities and partitions have neither."""
    name = path.rpartition("/")[2].lower()
    start = [line.split() for line in text[: 2**16].splitlines() if line.strip()][:3]
    if start and len(start[0]) == 2 and has_media_suffix(start[0][0]) and ("identity" in name or "partition" in name):
        header, skipped = ["identity" if "identity" in name else "partition"], 0
    elif len(start) == 3 and "".join(start[0]).isdecimal() and len(start[0]) == 1 and has_media_suffix(start[2][0]):
        header, skipped = [column for column in start[1] if column != _KEY], 2
    else:
        return None
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()][skipped:]
    if skipped and int(start[0][0][:18]) != len(lines):
        notes.append(f"The first line promises {start[0][0][:18]} rows, and there are {len(lines):,}.")

    def rows() -> Any:
        for number, line in lines:
            if len(cells := line.split()) == len(header) + 1:
                yield number, cells
            else:
                notes.append(f"Line {number} is left out: it has {len(cells) - 1} values, not {len(header)}.")

    return table_of_text("celeba", [_KEY, *header], rows(), notes)


def is_celeba(path: str, table: Table) -> bool:
    name = path.rpartition("/")[2].lower()
    return (
        table.format == "celeba" or "celeba" in name or "eval_partition" in name or "5_o_Clock_Shadow" in table.columns
    )


def as_celeba(table: Table, listing: ParsedFile) -> ParsedFile:
    """Makes 1 and -1 true and false, the partition a split, and the box a face."""
    signs = {name for name, cells in (table.written or {}).items() if set(cells) <= {"1", "-1", ""}}
    if table.format != "celeba" and "5_o_Clock_Shadow" not in table.columns:
        signs = {name for name in signs if "-1" in (table.written or {})[name]}
    signs -= {"identity", "partition", *_BOX}
    has_boxes = set(_BOX) <= set(table.columns)
    for statement in listing.records:
        statement.labels = partial(_face, statement) if has_boxes else None
        statement.metadata = partial(_fields, statement.metadata, signs)
    listing.format = "celeba"
    return listing


def _fields(row: Any, signs: set[str]) -> dict[str, Any]:
    fields = {name: value == 1 if name in signs else value for name, value in row().items()}
    return ({"split": _SPLITS[fields["partition"]]} if fields.get("partition") in (0, 1, 2) else {}) | fields


def _face(statement: Record, size: Size | None, notes: list[str]) -> list[Annotation] | None:
    if size == _ALIGNED_SIZE:
        return None  # The boxes are of the photos as they were before aligning.
    fields = statement.metadata()
    return [clean_annotation({"label": "face", "bbox": [fields.get(name) for name in _BOX]}, notes)]
