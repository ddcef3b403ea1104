"""Encodes and decodes a sample's JSON document, which holds its metadata and annotations."""

import json
from typing import Any

import orjson

from scenebox import jsontext
from scenebox.geometry import Annotation

AssetInfo = dict[str, Any]
"""These are SceneBox's own fields of an asset, such as its id and size, which lie under `metadata["asset"]`."""

_LONG_INTEGERS = "long_integers"
_ASSET_KEY = b'"asset":'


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
