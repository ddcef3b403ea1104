"""Reads COCO's instance and keypoint files, and its result files."""

import json
import marshal
import re
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

from curation.formats.annotations import clean_annotation, clean_name, normalize_label
from curation.formats.readers.base import AnnotationLoader, InputFile, ParsedFile, Reader, Record, Size, parse_size
from curation.formats.readers.splits import split_from_file
from curation.formats.text import decode_json_text, parse_json
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_SHAPE_KEYS = ("bbox", "segmentation", "keypoints")
_NON_ATTRIBUTE_KEYS = (*_SHAPE_KEYS, "image_id", "file_name", "score")
_NUMERIC_ATTRIBUTES = ("coco_id", "category_id", "iscrowd", "area")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?")


class _PackedRecord(NamedTuple):
    """Holds an annotation as marshalled bytes, since Python objects would take five times the memory."""

    image_id: str
    packed: bytes


def may_be_coco(data: bytes, min_keys: int = 3) -> bool:
    """Guess from its keys whether a file is COCO, without parsing it, so that a damaged one is reported too."""
    text = data.decode(json.detect_encoding(data), errors="replace").lower()
    keys = ("images", "annotations", "categories", "image_id", "file_name")
    is_list = text[:1_000].lstrip().startswith("[")
    return not is_list and sum(re.search(rf'"{key}"\s*:', text) is not None for key in keys) >= min_keys


def may_be_results(data: bytes) -> bool:
    """Guess from its start whether a file is a list of COCO detections."""
    text = data[: 2**18].decode(json.detect_encoding(data), errors="replace").lstrip()
    has_shapes = any(f'"{key}"' in text for key in _SHAPE_KEYS)
    return text.startswith("[") and '"image_id"' in text and '"category_id"' in text and has_shapes


def read_coco(data: bytes, split: str | None, notes: list[str]) -> ParsedFile:
    """Read a COCO file. `split` is used for the images that state none."""
    document = parse_json(decode_json_text(data), _pack_annotation)
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise InvalidInput('It looks like COCO, but has no list of "images".')
    records = document.get("annotations")
    # A file such as that of COCO's test split only lists images, which are then unlabelled and not empty.
    has_labels = bool(records or (isinstance(records, list) and document.get("categories")))
    if has_labels and not isinstance(records, list):
        raise InvalidInput('"annotations" is not a list.')
    if records and not any(isinstance(record, _PackedRecord) for record in records):
        raise InvalidInput("It holds no boxes, polygons or masks. Captions and panoptic labels are not imported.")
    categories = _read_categories(document.get("categories")) if has_labels or document.get("categories") else {}
    images = _read_images(document["images"], notes)
    by_image = _group_by_image(records or [], notes)
    notes += [
        f"{len(packed)} annotations are left out: no usable image has the id {id_}."
        for id_, packed in by_image.items()
        if id_ not in images
    ]
    asset_records = []
    for id_, image in images.items():
        record = Record(_get_file_name(image), size=parse_size(image.get("width"), image.get("height")))
        record.split = image["split"] if isinstance(image.get("split"), str) else split
        if has_labels and image.get("labelled") is not False:
            record.labels = make_annotation_loader(by_image.get(id_, []), categories)
        asset_records.append(record)
    names = {id_: _get_file_name(image) for id_, image in images.items()}
    # Classes are sorted by id, so that two splits which list them in different orders still agree.
    classes = [categories[id_] for id_ in sorted(categories, key=lambda id_: (len(id_), id_))]
    is_all_scored = bool(by_image) and all(
        "score" in marshal.loads(one) for packed in by_image.values() for one in packed
    )
    return ParsedFile(
        "coco", asset_records, classes, coco_ids=names, coco_categories=categories, is_all_scored=is_all_scored
    )


def read_results(data: bytes, notes: list[str]) -> dict[str, list[bytes]]:
    """Return a model's detections by image id, packed for `make_annotation_loader`."""
    records = parse_json(decode_json_text(data), partial(_pack_annotation, even_if_named=True))
    if not isinstance(records, list):
        raise InvalidInput("A COCO result file is a list of detections.")
    return _group_by_image(records, notes)


def get_image_name(records: list[bytes]) -> str | None:
    """Return the file name that some programs write into detections, whose image ids are then only their own."""
    name = marshal.loads(records[0]).get("file_name")
    return name if isinstance(name, str) else None


def make_annotation_loader(records: list[bytes], categories: dict[str, str]) -> AnnotationLoader:
    return partial(_load_annotations, records, categories)


def _load_annotations(
    records: list[bytes], categories: dict[str, str], size: Size | None, notes: list[str]
) -> list[Annotation]:
    """Convert one image's annotations. One that cannot be used is left out, with a sentence in `notes`."""
    annotations = []
    for record in map(marshal.loads, records):
        record_notes: list[str] = []
        try:
            annotations.append(_convert_annotation(record, categories, record_notes))
        except InvalidInput as error:
            record_notes.append(f"{error} It is left out.")
        notes += [f"Annotation {record['id']}: {note}" if "id" in record else note for note in record_notes]
    return annotations


def _convert_annotation(record: dict[str, Any], categories: dict[str, str], notes: list[str]) -> Annotation:
    category = _normalize_id(record.get("category_id"))
    if category not in categories:
        notes.append(f"Its category_id {category[:40]} is not among the categories, so its label is that number.")
    raw = {key: record[key] for key in _SHAPE_KEYS if key in record}
    attributes = {key: value for key, value in record.items() if key not in _NON_ATTRIBUTE_KEYS}
    if "id" in attributes:
        attributes["coco_id"] = attributes.pop("id")
    attributes |= {name: _normalize_number(attributes[name]) for name in _NUMERIC_ATTRIBUTES if name in attributes}
    if isinstance(attributes.get("attributes"), dict):
        attributes = attributes.pop("attributes") | attributes
    raw |= {"label": categories.get(category, category), "confidence": record.get("score"), "attributes": attributes}
    try:
        return clean_annotation(raw, notes)
    except InvalidInput as error:
        if not raw.get("bbox"):
            raise
        box = clean_annotation(raw | {"segmentation": None, "keypoints": None}, notes)
        notes.append(f"{error} Only its box is kept.")
        return box


def _pack_annotation(record: dict[str, Any], even_if_named: bool = False) -> Any:
    """Pack a JSON object as soon as it is parsed, if it is an annotation. Return any other as it is."""
    if (
        "image_id" in record
        and (even_if_named or "file_name" not in record)
        and not record.keys().isdisjoint(_SHAPE_KEYS)
    ):
        try:
            return _PackedRecord(_normalize_id(record["image_id"]), marshal.dumps(record))
        except ValueError:
            pass
    return record


def _group_by_image(records: list[Any], notes: list[str]) -> dict[str, list[bytes]]:
    by_image = defaultdict(list)
    for record in records:
        if isinstance(record, _PackedRecord):
            by_image[record.image_id].append(record.packed)
    if unusable := len(records) - sum(map(len, by_image.values())):
        notes.append(f"{unusable} annotations are left out: they have no image_id or shape.")
    return by_image


def _normalize_number(value: Any) -> Any:
    """Make 7, 7.0 and "7" one value, since files that went through pandas or a spreadsheet mix them."""
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        value = float(value) if match[1] else int(value)
    return int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value


def _normalize_id(value: Any) -> str:
    return str(_normalize_number(value))


def _read_categories(records: Any) -> dict[str, str]:
    """Return the categories' names by their ids."""
    if not isinstance(records, list) or not records:
        raise InvalidInput('It has no list of "categories", so its labels have no names.')
    categories: dict[str, str] = {}
    for record in records:
        if not isinstance(record, dict) or record.get("id") is None:
            raise InvalidInput(f"The category {str(record)[:80]} has no id.")
        name = clean_name(
            normalize_label(record.get("name")) or _normalize_id(record["id"]), f"name of category {record['id']}"
        )
        if categories.setdefault(_normalize_id(record["id"]), name) != name:
            raise InvalidInput(f"The category id {record['id']} has two names.")
    return categories


def _get_file_name(image: dict[str, Any]) -> Any:
    return image.get("file_name") or image.get("coco_url")


def _read_images(records: list[Any], notes: list[str]) -> dict[str, dict[str, Any]]:
    """Return the usable image records by their ids."""
    images: dict[str, dict[str, Any]] = {}
    duplicate_ids = set()
    for record in records:
        if not isinstance(record, dict) or not isinstance(_get_file_name(record), str) or record.get("id") is None:
            notes.append(f"The image record {str(record)[:80]} has no id or no file_name.")
        elif _get_file_name(images.setdefault(_normalize_id(record["id"]), record)) != _get_file_name(record):
            duplicate_ids.add(_normalize_id(record["id"]))
    notes += [f"Several images have the id {id_}, so none of them is labelled." for id_ in sorted(duplicate_ids)]
    return {id_: image for id_, image in images.items() if id_ not in duplicate_ids}


def _claims(file: InputFile) -> bool:
    """A file that is named like an asset must leave less doubt. Results are claimed so that they are no sidecar."""
    return may_be_coco(file.data, min_keys=4) or may_be_results(file.data) if file.is_paired else may_be_coco(file.data)


READER = Reader(
    "coco", (".json",), _claims, lambda file: read_coco(file.data, split_from_file(file.path), file.notes), rank=10
)
