"""A sample's JSON document."""

import json
from typing import Any

import orjson

from scenebox import jsontext
from scenebox.geometry import Annotation

_LONG_INTEGERS = "long_integers"


def encode_document(metadata: dict[str, Any], annotations: list[Annotation]) -> bytes:
    """Marks a document that a reader with 64-bit integers might round, so that no reader has to search for them."""
    document = {"metadata": metadata, "annotations": annotations}
    text = jsontext.dumps(document)
    return jsontext.dumps(document | {_LONG_INTEGERS: True}) if jsontext.may_hold_long_integers(text) else text


def decode_document(text: bytes | memoryview) -> dict[str, Any]:
    document = orjson.loads(text)
    return json.loads(bytes(text)) if _LONG_INTEGERS in document else document
