"""How fields are named and typed. The catalogue and the query language share these rules."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import Any

from curation.core.dates import is_date

OWN_KEY = "asset"
RENAMED_OWN_KEY = "user_asset"
PROBED_FIELDS = (
    *("bytes", "sha256", "format", "missing", "width", "height", "mode", "orientation", "bands", "dtype", "dropped"),
    *("taken_at", "latitude", "longitude", "altitude", "camera_make", "camera_model"),
    *("frames", "duration", "frame_rate", "rotation", "codec"),
    *("points", "finite_points", "point_fields", "bounds", "view"),
    *("topics", "messages", "start_time", "end_time", "damage"),
)
"""These fields come from reading the file. Reading it again replaces them all."""
DRIVE_FIELDS = ("sequence", "sensor", "step", "timestamp", "time_offset", "calibration", "pose")
"""These fields say where in a drive an asset was recorded."""
_ORIGIN_FIELDS = ("video", "frame", "time", "log", "header_time", "log_time")
STABLE_FIELDS = ("id", "type", "uri", "path", "name", "folder", "tags", *_ORIGIN_FIELDS, *DRIVE_FIELDS)
"""These fields outlast a change of the file. All others describe its content, including those that enrichers add."""
OWN_FIELDS = (*STABLE_FIELDS, *PROBED_FIELDS, "brightness", "contrast", "blur", "phash", "duplicate_group")
DIGEST_FIELDS = ("sha256", "phash", "duplicate_group")
"""These fields tell a reader nothing, so pages keep them out of sight."""
MATRIX_PATHS = frozenset(
    [
        *(f"{OWN_KEY}.calibration.{name}" for name in ("ego_from_sensor", "intrinsics", "distortion.coefficients")),
        f"{OWN_KEY}.pose.world_from_ego",
    ]
)
"""One number of these means nothing alone, so the catalogue and the query cache note only that they are there."""
PLAIN_NAME = r"[^\W\d]\w*"
_PLAIN_NAME = re.compile(PLAIN_NAME)


_TYPE_NAMES = {bool: "boolean", int: "integer", float: "float", type(None): "null"}
Shape = tuple[tuple[str, ...] | None, tuple[Any, ...]]
"""A shape is an object's keys, or None for a list, and then each value's type name or shape."""


@functools.lru_cache(maxsize=2**14)
def format_key(key: str) -> str:
    """Return the key as a query writes it, which is in backticks unless it is a plain name."""
    if _PLAIN_NAME.fullmatch(key) and key.lower() != "not":
        return key
    return "`" + key.replace("`", "``") + "`"


def format_path(keys: Iterable[str]) -> str:
    return ".".join(map(format_key, keys))


def get_shape(value: dict[str, Any] | list[Any]) -> Shape:
    """Reduce a document to its keys and types. Most documents of a write share a shape, which is then counted once."""
    types: list[str | Shape] = []
    for item in value.values() if isinstance(value, dict) else value:
        if type_name := _TYPE_NAMES.get(type(item)):
            types.append(type_name)
        elif isinstance(item, str):
            types.append("date" if is_date(item) else "string")
        else:
            types.append(get_shape(item))
    if isinstance(value, dict):
        return tuple(value), tuple(types)
    # A list needs only its distinct types. An empty one counts as null, so that its path is known.
    return None, tuple(dict.fromkeys(types or ["null"]))


def list_fields(shape: Shape, opaque_paths: Collection[str] = ()) -> dict[tuple[str, str], int]:
    """Map each (path, type) in a document to the most lists that lie on the way to it. Lists add nothing to a path.

    What lies at one of `opaque_paths` counts as an object without fields.
    """
    list_depths: dict[tuple[str, str], int] = {}

    def add(path: str, type_name: str, depth: int) -> None:
        list_depths[path, type_name] = max(depth, list_depths.get((path, type_name), 0))

    def visit(path: str, node: str | Shape, depth: int) -> None:
        if isinstance(node, str):
            add(path, node, depth)
            return
        keys, children = ((), ()) if path in opaque_paths else node
        if keys is None:
            for child in children:
                visit(path, child, depth + 1)
            return
        add(path, "object", depth)
        for key, child in zip(keys, children, strict=True):
            visit(f"{path}.{format_key(key)}", child, depth)

    top_keys, top_children = shape
    for key, child in zip(top_keys or (), top_children, strict=True):
        visit(format_key(key), child, 0)
    return list_depths


# The released migration 0002 imports these two functions by their earlier names.
shape_of = get_shape
fields_of = list_fields
