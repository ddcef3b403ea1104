"""Reads COCO instance files."""

import json
import marshal
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from curation.formats.annotations import clean_annotation, clean_name
from curation.formats.text import decode_json_text, parse_json
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_FILE_BYTES = 2 * 2**30
_SHAPE_KEYS = ("bbox", "segmentation", "keypoints")
_NUMERIC_ATTRIBUTES = ("coco_id", "category_id", "iscrowd", "area")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?")


class _PackedRecord(NamedTuple):
    """As Python objects, the polygons of a large file take five times the memory."""

    image_id: str
    packed: bytes


@dataclass
class CocoImage:
    file_name: str
    size: tuple[int, int] | None
    """Width and height, as the file declares them."""
    records: list[bytes] = field(default_factory=list)


@dataclass
class CocoFile:
    categories: dict[str, str]
    images: list[CocoImage]
    notes: list[str]

    @property
    def classes(self) -> list[str]:
        """In the order of their ids, so that two splits which list them differently still agree."""
        return [self.categories[id_] for id_ in sorted(self.categories, key=lambda id_: (len(id_), id_))]

    def annotations(self, image: CocoImage, notes: list[str]) -> list[Annotation]:
        """A record that cannot be used adds a sentence to `notes` and stops nothing."""
        annotations = []
        for record in map(marshal.loads, image.records):
            own_notes: list[str] = []
            try:
                annotations.append(self._annotation(record, own_notes))
            except InvalidInput as error:
                own_notes.append(f"{error} It is left out.")
            notes += [f"Annotation {record.get('id', '')} of {image.file_name}: {note}" for note in own_notes]
        return annotations

    def _annotation(self, record: dict[str, Any], notes: list[str]) -> Annotation:
        label = self.categories.get(_id_text(record.get("category_id")))
        if label is None:
            raise InvalidInput(f"Its category_id {record.get('category_id')} is not among the categories.")
        given = {key: record[key] for key in _SHAPE_KEYS if key in record}
        attributes = {key: value for key, value in record.items() if key not in (*_SHAPE_KEYS, "image_id", "score")}
        if "id" in attributes:
            attributes["coco_id"] = attributes.pop("id")
        attributes |= {name: _as_number(attributes[name]) for name in _NUMERIC_ATTRIBUTES if name in attributes}
        if isinstance(attributes.get("attributes"), dict):
            attributes = attributes.pop("attributes") | attributes
        given |= {"label": label, "confidence": record.get("score"), "attributes": attributes}
        try:
            return clean_annotation(given, notes)
        except InvalidInput as error:
            if not given.get("bbox"):
                raise
            box = clean_annotation(given | {"segmentation": None, "keypoints": None}, notes)
            notes.append(f"{error} Only its box is kept.")
            return box


def may_be_coco(data: bytes) -> bool:
    """A cheap look that also catches damaged files, so that they are reported and not passed over."""
    text = data.decode(json.detect_encoding(data), errors="replace").lower()
    return sum(f'"{word}"' in text for word in ("images", "annotations", "categories", "image_id", "file_name")) >= 3


def read_coco(data: bytes) -> CocoFile | None:
    """None for a file that only lists images."""
    document = parse_json(decode_json_text(data), _pack_annotation)
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise InvalidInput('It looks like COCO, but has no list of "images".')
    records = document.get("annotations")
    if not records and not (isinstance(records, list) and document.get("categories")):
        return None  # Such as COCO's test split: nobody has looked at these.
    if not isinstance(records, list):
        raise InvalidInput('"annotations" is not a list.')
    if records and not any(isinstance(record, _PackedRecord) for record in records):
        raise InvalidInput("It holds no boxes, polygons or masks. Captions and panoptic labels are not imported.")
    notes: list[str] = []
    images = _images(document["images"], notes)
    strays: dict[str, int] = defaultdict(int)
    for record in records:
        if isinstance(record, _PackedRecord) and record.image_id in images:
            images[record.image_id].records.append(record.packed)
        else:
            strays[record.image_id if isinstance(record, _PackedRecord) else ""] += 1
    notes += [
        f"{count} annotations are left out: "
        + (f"no usable image has the id {id_}." if id_ else "they have no image_id or shape.")
        for id_, count in strays.items()
    ]
    return CocoFile(_categories(document.get("categories")), list(images.values()), notes)


def _pack_annotation(record: dict[str, Any]) -> Any:
    if "image_id" in record and "file_name" not in record and any(key in record for key in _SHAPE_KEYS):
        try:
            return _PackedRecord(_id_text(record["image_id"]), marshal.dumps(record))
        except ValueError:
            pass
    return record


def _as_number(value: Any) -> Any:
    """7, 7.0 and "7" are one value: files that went through pandas or a spreadsheet mix them."""
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value.strip())):
        value = float(value) if found[1] else int(value)
    return int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value


def _id_text(value: Any) -> str:
    return str(_as_number(value))


def _categories(records: Any) -> dict[str, str]:
    if not isinstance(records, list) or not records:
        raise InvalidInput('It has no list of "categories", so its labels have no names.')
    categories: dict[str, str] = {}
    for record in records:
        if not isinstance(record, dict) or record.get("id") is None:
            raise InvalidInput(f"The category {str(record)[:80]} has no id.")
        name = clean_name(record.get("name"), f"name of category {record['id']}")
        name = unicodedata.normalize("NFC", " ".join(name.split()))  # As it will be typed in queries.
        if categories.setdefault(_id_text(record["id"]), name) != name:
            raise InvalidInput(f"The category id {record['id']} has two names.")
    return categories


def _images(records: list[Any], notes: list[str]) -> dict[str, CocoImage]:
    images: dict[str, CocoImage] = {}
    doubled = set()
    for record in records:
        name = record.get("file_name") or record.get("coco_url") if isinstance(record, dict) else None
        if not isinstance(name, str) or record.get("id") is None:
            notes.append(f"The image record {str(record)[:80]} has no id or no file_name.")
            continue
        image = CocoImage(name, _declared_size(record))
        if images.setdefault(_id_text(record["id"]), image).file_name != name:
            doubled.add(_id_text(record["id"]))
    notes += [f"Several images have the id {id_}, so none of them is labelled." for id_ in sorted(doubled)]
    return {id_: image for id_, image in images.items() if id_ not in doubled}


def _declared_size(record: dict[str, Any]) -> tuple[int, int] | None:
    try:
        width, height = int(float(record["width"])), int(float(record["height"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return (width, height) if width > 0 and height > 0 else None
