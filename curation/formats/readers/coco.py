"""Reads COCO's files of instances, keypoints, captions and panoptic segments, and its result files.

An annotation is kept as marshalled bytes until it is needed, since Python objects would take five times the memory.
"""

import json
import marshal
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

from curation.formats.annotations import clean_annotation, clean_name, normalize_label
from curation.formats.index_maps import cut_into_masks, decode_index_map
from curation.formats.readers.base import (
    AnnotationLoader,
    InputFile,
    ParsedFile,
    Reader,
    Record,
    Size,
    convert_parse_errors,
    parse_size,
)
from curation.formats.readers.splits import split_from_file
from curation.formats.readers.tables import convert_fields
from curation.formats.text import decode_text, parse_json
from curation.formats.values import storable_value
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

_SHAPE_KEYS = ("bbox", "segmentation", "keypoints")
_NON_ATTRIBUTE_KEYS = (*_SHAPE_KEYS, "image_id", "file_name", "score")
_NUMERIC_ATTRIBUTES = ("coco_id", "category_id", "iscrowd", "area", "num_keypoints")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?")
_FILE_KEYS = ("images", "annotations", "categories", "licenses", "info", "type")
_IMAGE_KEYS = ("id", "file_name", "width", "height", "split", "labelled")
USUAL_IMAGE_FIELDS = ("license", "coco_url", "flickr_url", "date_captured")
_MAX_VALUE_CHARACTERS = 100_000
_BYTES_PER_BOX = 128
_BOXES_PER_SEGMENT = 10


def may_be_coco(data: bytes, min_keys: int = 3) -> bool:
    """Guess from its keys whether a file is COCO, without parsing it, so that a damaged one is reported too."""
    if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
        data = data.decode(encoding, errors="replace").encode()
    keys = (b"images", b"annotations", b"categories", b"image_id", b"file_name")
    is_list = data[:1_000].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    return not is_list and sum(re.search(rb'"(?i:%b)"\s*:' % key, data) is not None for key in keys) >= min_keys


def may_be_results(data: bytes) -> bool:
    """Guess from its start whether a file is a list of COCO detections."""
    text = data[: 2**18].decode(json.detect_encoding(data), errors="replace").lstrip()
    has_shapes = any(f'"{key}"' in text for key in _SHAPE_KEYS)
    return text.startswith("[") and '"image_id"' in text and '"category_id"' in text and has_shapes


def _read(file: InputFile) -> ParsedFile:
    notes = file.notes
    # Unlike `file.text`, this text is freed once it is parsed.
    document = parse_json(decode_text(file.data, notes, file.options.encoding), _pack_annotation)
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise InvalidInput('It looks like COCO, but has no list of "images".')
    records = document.get("annotations")
    if records and not isinstance(records, list):
        raise InvalidInput('"annotations" is not a list.')
    file.note_dropped("keys", (key for key, value in document.items() if value and key not in _FILE_KEYS))
    by_image, captions, panoptic = _group_by_image(records or [], notes)
    if records and not (by_image or captions or panoptic):
        notes.pop()  # The note that counts the unusable annotations would only repeat this.
        raise InvalidInput("It holds no boxes, polygons, masks or captions.")
    # A file such as that of COCO's test split only lists images, which are then unlabelled and not empty.
    has_labels = bool(by_image or panoptic or (records == [] and document.get("categories")))
    categories: dict[str, str] = {}
    details: dict[str, dict[str, Any]] = {}
    if has_labels or document.get("categories"):
        categories, details = _read_categories(document.get("categories"), notes)
    images = _read_images(document["images"], notes)
    notes += [
        f"{len(lost)} annotations are left out: no usable image has the id {id_}."
        for group in (by_image, captions, panoptic)
        for id_, lost in group.items()
        if id_ not in images
    ]
    split, licenses = split_from_file(file.path), _read_licenses(document.get("licenses"))
    _drop_long_values(images, file)
    asset_records = []
    for id_, image in images.items():
        record = Record(_get_file_name(image), size=parse_size(image.get("width"), image.get("height")))
        record.split = image["split"] if isinstance(image.get("split"), str) else split
        record.metadata = partial(_get_fields, image, licenses, captions.get(id_))
        if has_labels and image.get("labelled") is not False:
            packed, maps = by_image.get(id_, []), panoptic.get(id_, [])
            record.labels = make_annotation_loader(packed, categories)
            if maps:
                record.labels = partial(_load_with_segments, file, maps, packed, categories)
            record.weight = estimate_weight(packed) + _BOXES_PER_SEGMENT * sum(len(m["segments_info"]) for m in maps)
        asset_records.append(record)
    names = {id_: _get_file_name(image) for id_, image in images.items()}
    # Classes are sorted by id, so that two splits which list them in different orders still agree.
    classes = [categories[id_] for id_ in sorted(categories, key=lambda id_: (len(id_), id_))]
    parsed = ParsedFile("coco", asset_records, classes, coco_ids=names, coco_categories=categories)
    parsed.is_all_scored = bool(by_image) and all(
        "score" in marshal.loads(one) for packed in by_image.values() for one in packed
    )
    parsed.coco_details = details
    return parsed


@convert_parse_errors()
def read_fields(file: InputFile) -> ParsedFile:
    """Read a COCO file that the user has given as metadata, for its captions and the keys of its images."""
    parsed = _read(file)
    convert_fields(file, parsed)
    if any(record.labels for record in parsed.records):
        file.notes.append("Its annotations are not read. import_annotations reads those.")
    return parsed


def estimate_weight(records: list[bytes]) -> int:
    return sum(map(len, records)) // _BYTES_PER_BOX


def read_results(data: bytes, notes: list[str], encoding: str | None) -> dict[str, list[bytes]]:
    """Return a model's detections by image id, packed for `make_annotation_loader`."""
    records = parse_json(decode_text(data, notes, encoding), partial(_pack_annotation, even_if_named=True))
    if not isinstance(records, list):
        raise InvalidInput("A COCO result file is a list of detections.")
    return _group_by_image(records, notes)[0]


def get_image_name(records: list[bytes]) -> str | None:
    """Return the file name that some programs write into detections, whose image ids are then only their own."""
    name = marshal.loads(records[0]).get("file_name")
    return name if isinstance(name, str) else None


def make_annotation_loader(records: list[bytes], categories: dict[str, str]) -> AnnotationLoader:
    return partial(_load_annotations, records, categories)


def _load_annotations(
    records: list[bytes], categories: dict[str, str], size: Size | None, notes: list[str]
) -> list[Annotation]:
    return _convert_annotations(map(marshal.loads, records), categories, notes)


def _load_with_segments(
    file: InputFile,
    maps: list[dict[str, Any]],
    records: list[bytes],
    categories: dict[str, str],
    size: Size | None,
    notes: list[str],
) -> list[Annotation]:
    segments = [segment for record in maps for segment in _read_segments(file, record, notes)]
    return _convert_annotations([*segments, *map(marshal.loads, records)], categories, notes)


def _read_segments(file: InputFile, record: dict[str, Any], notes: list[str]) -> list[dict[str, Any]]:
    """Return a panoptic record's segments, each with its mask. Red is the lowest byte of a pixel's id."""
    name, folder = str(record.get("file_name", "")).replace("\\", "/"), posixpath.splitext(file.name)[0]
    neighbours = (file.read_neighbour(f"{place}{name}") for place in (f"{folder}/", f"../{folder}/", "panoptic/", ""))
    if not (neighbour := next(filter(None, neighbours), None)):
        raise InvalidInput(
            f"Its segments are not read, for want of {folder}/{name[:200]}. "
            'A folder of such pictures must be named like this file, with "panoptic" in the name.'
        )
    picture = decode_index_map(neighbour.data)
    masks = cut_into_masks(picture.values)
    if picture.is_color or picture.palette:
        colors = (picture.palette[value] if picture.palette else value for value in masks)
        masks = dict(
            zip((int.from_bytes(color.to_bytes(3), "little") for color in colors), masks.values(), strict=True)
        )
    segments = []
    for segment in record["segments_info"]:
        segment = marshal.loads(segment) if isinstance(segment, bytes) else segment
        if mask := masks.get(_normalize_number(segment.get("id"))):
            segments.append(segment | {"segmentation": mask})
        else:
            notes.append(f"The segment {str(segment.get('id'))[:40]} is not in {neighbour.path}, and is left out.")
    if unlisted := masks.keys() - {0, *(_normalize_number(segment["id"]) for segment in segments)}:
        notes.append(f"{neighbour.path} has {len(unlisted):,} segments that are not listed, and are left out.")
    return segments


def _convert_annotations(
    records: Iterable[dict[str, Any]], categories: dict[str, str], notes: list[str]
) -> list[Annotation]:
    """Convert one image's annotations. One that cannot be used is left out, with a sentence in `notes`."""
    annotations = []
    for record in records:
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
            return marshal.dumps(record)
        except ValueError:
            pass
    return record


def _group_by_image(
    records: list[Any], notes: list[str]
) -> tuple[dict[str, list[bytes]], dict[str, list[Any]], dict[str, list[dict[str, Any]]]]:
    """Return the packed annotations, the captions and the panoptic records, each by image id."""
    by_image, captions, panoptic = defaultdict(list), defaultdict(list), defaultdict(list)
    unusable, dropped_keys = 0, set()
    for record in records:
        if isinstance(record, bytes):
            by_image[_normalize_id(marshal.loads(record)["image_id"])].append(record)
        elif not isinstance(record, dict) or "image_id" not in record:
            unusable += 1
        elif isinstance(record.get("segments_info"), list):
            panoptic[_normalize_id(record["image_id"])].append(record)
            dropped_keys |= record.keys() - {"id", "image_id", "file_name", "segments_info"}
        elif "caption" in record:
            captions[_normalize_id(record["image_id"])].append(record["caption"])
            dropped_keys |= {key for key, value in record.items() if value} - {"id", "image_id", "caption"}
        elif not record.keys().isdisjoint(_SHAPE_KEYS):  # One with a file_name could not be told from an image.
            by_image[_normalize_id(record["image_id"])].append(marshal.dumps(record))
        else:
            unusable += 1
    if unusable:
        notes.append(f"{unusable} annotations are left out: they have no image_id or shape.")
    if dropped_keys:
        notes.append(
            f"These keys of its annotations are not read: {name_some(sorted(key[:80] for key in dropped_keys))}."
        )
    return by_image, captions, panoptic


def _normalize_number(value: Any) -> Any:
    """Make 7, 7.0 and "7" one value, since files that went through pandas or a spreadsheet mix them."""
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        value = float(value) if match[1] else int(value)
    return int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value


def _normalize_id(value: Any) -> str:
    return str(_normalize_number(value))


def _read_categories(records: Any, notes: list[str]) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """Return the categories' names by their ids, and their other keys, such as `skeleton`, by their names."""
    if not isinstance(records, list) or not records:
        raise InvalidInput('It has no list of "categories", so its labels have no names.')
    categories: dict[str, str] = {}
    details = {}
    for record in records:
        if not isinstance(record, dict) or record.get("id") is None:
            raise InvalidInput(f"The category {str(record)[:80]} has no id.")
        id_, name = _normalize_id(record["id"]), normalize_label(record.get("name"))
        if name in ("", None):
            notes.append(f"The category {id_[:40]} has no name, so its label is its number.")
            name = id_
        name = clean_name(name, f"name of category {id_[:40]}")
        if categories.setdefault(id_, name) != name:
            raise InvalidInput(f"The category id {record['id']} has two names.")
        others = {key: value for key, value in record.items() if key not in ("id", "name") and value not in ("", None)}
        skeleton = others.get("skeleton")
        if isinstance(skeleton, list) and all(isinstance(ends, list) for ends in skeleton):
            others["skeleton"] = [list(map(_normalize_number, ends)) for ends in skeleton]
        if others:
            details[name] = storable_value(others, notes, f"The category {name}")
    return categories, details


def _read_licenses(records: Any) -> dict[str, Any]:
    listed = [record for record in records if isinstance(record, dict)] if isinstance(records, list) else []
    return {_normalize_id(record.get("id")): record.get("name") or record.get("url") for record in listed}


def _drop_long_values(images: dict[str, dict[str, Any]], file: InputFile) -> None:
    """Leave out values such as an embedded picture, for which the asset's whole change would be refused."""
    pairs = [(image, key) for image in images.values() for key in image.keys() - _IMAGE_KEYS]
    too_long = [(image, key) for image, key in pairs if len(str(image[key])) > _MAX_VALUE_CHARACTERS]
    for image, key in too_long:
        del image[key]
    file.note_dropped(f"keys with over {_MAX_VALUE_CHARACTERS:,} characters", sorted(key for _, key in too_long))


def _get_fields(image: dict[str, Any], licenses: dict[str, Any], captions: list[Any] | None) -> dict[str, Any]:
    fields = {key: value for key, value in image.items() if key not in _IMAGE_KEYS and value is not None}
    if "license" in fields:
        fields["license"] = licenses.get(_normalize_id(fields["license"]), _normalize_number(fields["license"]))
    # Exporters write "" or 0 into COCO's usual keys where they know nothing.
    fields = {key: value for key, value in fields.items() if value or key not in USUAL_IMAGE_FIELDS}
    return fields | {"captions": captions} if captions else fields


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


READER = Reader("coco", (".json",), _claims, _read, rank=10, version=3)
