"""Gives annotations one Arrow type, which Parquet exports and the datasets of other libraries share."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from scenebox import jsontext
from scenebox.geometry import Annotation

_NUMBERS = pa.list_(pa.float64())
_POINTS = pa.list_(_NUMBERS)
_ANNOTATION = pa.struct(
    {
        "id": pa.string(),
        "label": pa.string(),
        "label_index": pa.int64(),
        "type": pa.string(),
        "source": pa.string(),
        "confidence": pa.float64(),
        "bbox": _NUMBERS,
        "polygons": pa.list_(_POINTS),
        "points": _POINTS,
        "keypoints": _POINTS,
        "mask": pa.struct(dict.fromkeys(["size", "counts"], pa.list_(pa.int64()))),
        "cuboid": pa.struct(dict.fromkeys(["center", "size", "rotation"], _NUMBERS)),
        "attributes": pa.string(),
    }
)
_KEYS = [field.name for field in _ANNOTATION]
ANNOTATION_LIST = pa.list_(_ANNOTATION)


def to_annotation_list(annotations: Iterable[Annotation]) -> list[dict[str, Any]]:
    """Return a value of the type `ANNOTATION_LIST`. Attributes become JSON text, since each class has its own."""
    return [
        {key: each.get(key) for key in _KEYS} | {"attributes": jsontext.dumps(each["attributes"]).decode()}
        for each in annotations
    ]
