"""A sample's JSON document."""

import json
from typing import Any

import orjson

from scenebox import jsontext
from scenebox.geometry import Annotation

_LONG_INTEGERS = "long_integers"
_FACTS_KEY = b'"asset":'


def encode_document(metadata: dict[str, Any], annotations: list[Annotation]) -> bytes:
    """Marks a document that a reader with 64-bit integers might round, so that no reader has to search for them."""
    document = {"metadata": metadata, "annotations": annotations}
    text = jsontext.dumps(document)
    return jsontext.dumps(document | {_LONG_INTEGERS: True}) if jsontext.may_hold_long_integers(text) else text


def decode_document(text: bytes | memoryview) -> dict[str, Any]:
    document = orjson.loads(text)
    return json.loads(bytes(text)) if _LONG_INTEGERS in document else document


def decode_asset_info(document: bytes | memoryview) -> dict[str, Any]:
    """`metadata.asset` alone. The rest is parsed only if the key may be another, or the facts hold a brace."""
    text = bytes(document)
    start = text.find(_FACTS_KEY) + len(_FACTS_KEY)
    if text.startswith(b'{"metadata":{' + _FACTS_KEY) or text.find(_FACTS_KEY, start) < 0:
        try:
            return orjson.loads(text[start : text.find(b"}", start) + 1])
        except orjson.JSONDecodeError:
            pass
    return decode_document(text)["metadata"]["asset"]
