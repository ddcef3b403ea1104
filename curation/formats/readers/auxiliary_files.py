"""Recognises and reads the files that describe media: those about one asset, and those that list many."""

import re
from functools import partial
from typing import Any

from curation.formats.annotations import GEOMETRY_KEY_BY_TYPE, clean_annotations
from curation.formats.media import has_media_suffix
from curation.formats.readers import coco, yolo
from curation.formats.readers.base import ParsedFile, Record, convert_parse_errors
from curation.formats.readers.celeba import read_celeba_table
from curation.formats.readers.cvat import read_cvat
from curation.formats.readers.markup import parse_xml, parse_yaml
from curation.formats.readers.splits import read_split_list, split_from_file, split_from_folder
from curation.formats.readers.table_records import (
    CountMatches,
    choose_key,
    find_box_columns,
    read_box_rows,
    read_metadata_rows,
)
from curation.formats.readers.tables import Table, read_table
from curation.formats.readers.voc import read_voc
from curation.formats.text import decode_json_text, decode_text, parse_json
from scenebox.errors import InvalidInput

MAX_FILE_BYTES = 2 * 2**30
MAX_XML_BYTES = 512 * 2**20
SINGLE_ASSET_SUFFIXES = (".xml", ".txt", ".json", ".yaml", ".yml")
MAX_CAPTION_CHARACTERS = 100_000


def get_size_limit(path: str) -> int:
    return MAX_XML_BYTES if path.lower().endswith(".xml") else MAX_FILE_BYTES


@convert_parse_errors()
def read_single_asset_file(
    path: str, data: bytes, config: yolo.YoloConfig | None, notes: list[str]
) -> ParsedFile | None:
    """Read a file that is named like an asset.

    Return None if it turns out to list many assets, as `train.txt` beside `train.jpg` may.
    """
    suffix = path.rpartition(".")[2].lower()
    classes: list[str] = []
    if suffix == "xml":
        root = parse_xml(data, notes)
        if root.tag == "annotations":
            return None
        if root.tag != "annotation":
            raise InvalidInput(f"It is neither Pascal VOC nor CVAT XML: its root is <{root.tag[:60]}>.")
        format, record = "voc", read_voc(root)
    elif suffix == "txt":
        text = decode_text(data, notes)
        if yolo.looks_like_labels(text):
            format, record = "yolo", yolo.read_labels(text, config)
            classes = config.classes if config else []
        elif any(has_media_suffix(word) for word in text[:1_000].split()) and text.strip().count("\n"):
            return None
        elif yolo.is_mostly_numbers(text):
            raise InvalidInput("Its lines are not YOLO's: a class number, then at least four coordinates.")
        elif len(text) > MAX_CAPTION_CHARACTERS:
            raise InvalidInput(f"A caption may have at most {MAX_CAPTION_CHARACTERS:,} characters.")
        else:
            format, record = "sidecar", _read_sidecar({"caption": "\n".join(text.strip().splitlines())})
    elif suffix == "json" and (coco.may_be_coco(data, min_keys=4) or coco.may_be_results(data)):
        return None
    else:
        document = parse_json(decode_json_text(data)) if suffix == "json" else parse_yaml(data, notes)
        format, record = "sidecar", _read_sidecar(document if isinstance(document, dict) else {"sidecar": document})
    record.split = split_from_folder(path) if record.labels else None
    return ParsedFile(format, [record], classes)


@convert_parse_errors()
def read_multi_asset_file(path: str, data: bytes, count_matches: CountMatches, notes: list[str]) -> ParsedFile | None:
    """Read a file that names its assets itself, as even a VOC file does. Return None if it names none."""
    suffix = path.rpartition(".")[2].lower()
    if suffix == "xml":
        if b"<annotation" not in data[: 2**16].replace(b"\0", b""):
            return None
        root = parse_xml(data, notes)
        if root.tag == "annotation":
            record = read_voc(root)
            record.name = record.name or path.rpartition("/")[2].rpartition(".")[0]
            return ParsedFile("voc", [record])
        return read_cvat(path, root) if root.tag == "annotations" else None
    if suffix == "json" and coco.may_be_coco(data):
        return coco.read_coco(data, split_from_file(path), notes)
    table: Table | None
    if suffix == "txt":
        text = decode_text(data, notes)
        table = read_celeba_table(path, text, notes)
        if table is None and not _is_delimited(text):
            return read_split_list(path, text)
        table = table or read_table(path, data, notes)
    else:
        table = read_table(path, data, notes)
    key = choose_key(table, None, count_matches, is_explicit=False)
    columns = find_box_columns(table, key)
    return read_box_rows(table, key, columns) if columns else read_metadata_rows(path, table, key, notes)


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


def _read_sidecar(document: dict[str, Any]) -> Record:
    """Take a document as metadata, except for `annotations` in SceneBox's own form.

    Those are accepted because no common format has room for 3D cuboids.
    """
    annotations = document.get("annotations")
    geometry_keys = [key for key in GEOMETRY_KEY_BY_TYPE.values() if key]

    def is_annotation(item: Any) -> bool:
        return isinstance(item, dict) and "label" in item and any(key in item for key in geometry_keys)

    if not (annotations and isinstance(annotations, list) and all(map(is_annotation, annotations))):
        return Record("", metadata=lambda: document)
    fields = {name: value for name, value in document.items() if name != "annotations"}
    return Record("", lambda size, notes: clean_annotations(annotations, notes), partial(dict, fields))
