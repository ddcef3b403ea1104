"""Encodes and decodes a sample's JSON document, which holds its metadata and annotations."""

import hashlib
import json
from typing import Any

import orjson

from scenebox import jsontext
from scenebox.geometry import Annotation

AssetInfo = dict[str, Any]
"""These are SceneBox's own fields of an asset, such as its id and size, which lie under `metadata["asset"]`."""

SORT_KEY_BITS = 60
_LONG_INTEGERS = "long_integers"
_ASSET_KEY = b'"asset":'
_METADATA_KEY = b'{"metadata":'
_ANNOTATIONS_KEY = b',"annotations":'


def sort_key(asset_id: int | str) -> int:
    """Return the hash of an asset's id by which every version sorts its samples."""
    return int.from_bytes(hashlib.sha256(str(asset_id).encode()).digest()[:8]) >> (64 - SORT_KEY_BITS)


def value_key(value: Any) -> tuple[bool, Any]:
    """Return a key under which equal values of a field meet. Python alone would take `True` for the number 1."""
    return isinstance(value, bool), value


def join_document(metadata: bytes, annotations: bytes) -> bytes:
    """Do as `encode_document` does, for parts that are JSON already."""
    members = _METADATA_KEY + metadata + _ANNOTATIONS_KEY + annotations
    mark = f',"{_LONG_INTEGERS}":true'.encode() if jsontext.may_hold_long_integers(members) else b""
    return members + mark + b"}"


def encode_document(metadata: dict[str, Any], annotations: list[Annotation]) -> bytes:
    """Return the document as JSON.

    One that may hold integers of more than 64 bits is marked, so that readers need not search for them.
    """
    document = {"metadata": metadata, "annotations": annotations}
    text = jsontext.dumps(document)
    return jsontext.dumps(document | {_LONG_INTEGERS: True}) if jsontext.may_hold_long_integers(text) else text


def decode_document(text: bytes | memoryview) -> dict[str, Any]:
    """Parse a document. Only one that is marked for long integers takes the slower, exact parser."""
    document = orjson.loads(text)
    return json.loads(bytes(text)) if _LONG_INTEGERS in document else document


def as_stored(asset: AssetInfo) -> AssetInfo:
    """Return the asset's facts with the size, format, mode and orientation of the sample's media.

    That may be a smaller copy, which is upright. If it is the original, this returns `asset` itself.
    """
    if "resized_width" not in asset:
        return asset
    return asset | {
        "width": asset["resized_width"],
        "height": asset["resized_height"],
        "format": asset["resized_format"],
        "mode": asset["resized_mode"],
        "orientation": 1,
    }


def decode_asset_info(document: bytes | memoryview) -> AssetInfo:
    """Return the document's `metadata["asset"]`, usually without parsing the rest.

    The whole document is parsed only if users' fields have the same key, or if the value holds a closing brace.
    """
    text = bytes(document)
    start = text.find(_ASSET_KEY) + len(_ASSET_KEY)
    if text.startswith(b'{"metadata":{' + _ASSET_KEY) or text.find(_ASSET_KEY, start) < 0:
        try:
            return orjson.loads(text[start : text.find(b"}", start) + 1])
        except orjson.JSONDecodeError:
            pass
    return decode_document(text)["metadata"]["asset"]


class SkimmedMetadata(dict[str, Any]):
    """Holds only the `asset` of a sample's metadata, and the JSON of all of it as `text`."""

    __slots__ = ("text",)
    text: bytes


def skim_document(document: bytes | memoryview) -> dict[str, Any]:
    """Parse an image's document, but leave its metadata as `SkimmedMetadata`. Any unusual one is parsed whole."""
    text = bytes(document)
    end = text.rfind(_ANNOTATIONS_KEY)
    if text.startswith(_METADATA_KEY) and (asset := decode_asset_info(text))["type"] == "image":
        metadata = SkimmedMetadata(asset=asset)
        metadata.text = text[len(_METADATA_KEY) : end]
        try:
            # This fails if the key was an attribute's, or if the mark for long integers follows.
            return {"metadata": metadata, "annotations": orjson.loads(text[end + len(_ANNOTATIONS_KEY) : -1])}
        except orjson.JSONDecodeError:
            pass
    return decode_document(text)
