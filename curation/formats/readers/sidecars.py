"""Reads a JSON, YAML or text file that is named like an asset, and that no other reader claims, as its metadata."""

import re
from functools import partial
from typing import Any

from curation.formats.annotations import GEOMETRY_KEY_BY_TYPE, clean_annotations
from curation.formats.readers import yolo
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record
from curation.formats.readers.markup import parse_yaml
from curation.formats.text import parse_json
from scenebox.errors import InvalidInput

MAX_CAPTION_CHARACTERS = 100_000
_WORD_AND_BOX = re.compile(r"[^,;\n]{1,100}(?:[,;]-?[0-9.]{1,20}){4,20}\r?$", re.MULTILINE)


def read_file(file: InputFile) -> ParsedFile:
    if file.suffix == ".txt":
        document = {"caption": _read_caption(file.text)}
    elif file.suffix == ".json":
        document = parse_json(file.text)
    else:
        document = parse_yaml(file.data, file.notes, encoding=file.options.encoding)
        document = {} if document is None else document
    return ParsedFile("sidecar", [read_sidecar(document if isinstance(document, dict) else {"sidecar": document})])


def _read_caption(text: str) -> str:
    if yolo.is_mostly_numbers(text) or _WORD_AND_BOX.match(text):
        raise InvalidInput("Its lines are not YOLO's: a class number, then at least four coordinates.")
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise InvalidInput(f"A caption may have at most {MAX_CAPTION_CHARACTERS:,} characters.")
    return "\n".join(map(str.rstrip, text.strip().splitlines()))


def read_sidecar(document: dict[str, Any]) -> Record:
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


READER = Reader(
    "sidecar", (".json", ".yaml", ".yml", ".txt"), lambda file: file.is_paired, read_file, for_one_asset=True, rank=50
)
