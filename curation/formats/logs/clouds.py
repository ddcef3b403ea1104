"""Turns the points of a log's cloud messages into PCD files."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curation.formats.logs.contents import MediaFile, Stamp
from scenebox.errors import InvalidInput
from scenebox.point_clouds import AXES
from scenebox.sensors import transform_points

_MAX_FIELDS = 256
_MAX_NAME_CHARACTERS = 64
_MAX_POINT_BYTES = 2**14
_FAR_METRES = 1_000
"""Further from the origin, float32 is too coarse for a tenth of a millimetre."""


class Field(NamedTuple):
    name: str
    offset: int
    type: str
    """This is NumPy's name for the type of a value, with its byte order. It is empty if the type is not known."""
    length: int = 1


class Cloud:
    """The points of one message, which are not touched until `to_file`.

    `shape` has the rows and the points of a row, and `steps` the bytes from one of each to the next. `placement` takes
    the points into the coordinates that the stamp names.
    """

    def __init__(
        self,
        stamp: Stamp,
        fields: Sequence[Field],
        shape: tuple[int, int],
        steps: tuple[int, int],
        data: memoryview,
        placement: np.ndarray | None = None,
    ) -> None:
        (height, width), (row_step, point_step) = shape, steps
        self.stamp, self.points, self._placement = stamp, height * width, placement
        dtype = _build_dtype(fields, point_step)
        # Drivers often get the step of rows wrong where it does not matter, as there is no room for padding.
        if height == 1 or len(data) == self.points * point_step:
            row_step = width * point_step
        if self.points and (row_step < width * point_step or len(data) < (height - 1) * row_step + width * point_step):
            raise InvalidInput(
                f"{len(data):,} bytes in rows of {row_step:,} do not fit "
                f"{width:,} × {height:,} points of {point_step:,} bytes."
            )
        self._values = (
            np.ndarray(shape, dtype, data, strides=(row_step, point_step)) if self.points else np.empty((1, 0), dtype)
        )

    def to_file(self, format: str = "") -> MediaFile:
        """Return a binary PCD file with every field, and without the padding."""
        values = self._values
        types = {name: values.dtype[name].newbyteorder("<") for name in values.dtype.names or ()}
        if self._placement is not None:
            least = "<f8" if np.abs(self._placement).max() > _FAR_METRES else "<f4"
            types |= {axis: np.promote_types(types[axis], least) for axis in AXES}
        packed = values.astype(list(types.items()), order="C")
        if self._placement is not None:
            with np.errstate(all="ignore"):
                moved = transform_points(self._placement, np.stack([values[axis] for axis in AXES], axis=-1))
                for index, axis in enumerate(AXES):
                    packed[axis] = moved[..., index]
        header = {
            "VERSION": ["0.7"],
            "FIELDS": list(types),
            "SIZE": [each.base.itemsize for each in types.values()],
            "TYPE": [each.base.kind.upper() for each in types.values()],
            "COUNT": [each.itemsize // each.base.itemsize for each in types.values()],
            "WIDTH": [values.shape[1]],
            "HEIGHT": [values.shape[0]],
            "VIEWPOINT": [0, 0, 0, 1, 0, 0, 0],
            "POINTS": [self.points],
            "DATA": ["binary"],
        }
        text = "".join(f"{key} {' '.join(map(str, words))}\n" for key, words in header.items())
        return MediaFile(text.encode() + packed.tobytes(), "pcd")


def _build_dtype(fields: Sequence[Field], point_step: int) -> np.dtype:
    """Return the layout of a point, with names that a PCD header can hold and that differ in more than their case."""
    if len(fields) > _MAX_FIELDS or point_step > _MAX_POINT_BYTES:
        raise InvalidInput(f"A point may have at most {_MAX_FIELDS} fields and {_MAX_POINT_BYTES:,} bytes.")
    layout: dict[str, tuple[np.dtype, int]] = {}
    for field in fields:
        if field.name == "_":  # PCL gives this name to padding.
            continue
        name = re.sub(r"[^A-Za-z0-9_]", "_", field.name[:_MAX_NAME_CHARACTERS]) or "field"
        if not field.type:
            raise InvalidInput(f"The points' field {name} has a type that is not known.")
        if not 0 <= field.offset <= point_step - np.dtype(field.type).itemsize * max(1, field.length):
            raise InvalidInput(f"The field {name} lies outside a point's {point_step:,} bytes.")
        name = name.lower() if name.lower() in AXES else name
        if name.lower() in map(str.lower, layout):
            name = f"{name}_{len(layout)}"
        layout[name] = np.dtype((field.type, (field.length,) if field.length > 1 else ())), field.offset
    if not all(axis in layout and not layout[axis][0].shape for axis in AXES):
        raise InvalidInput(f"The points have no x, y and z, only {', '.join(layout)[:200] or 'nothing'}.")
    formats, offsets = zip(*layout.values(), strict=True)
    if sum(each.itemsize for each in formats) > 2 * point_step:
        raise InvalidInput("The points' fields overlap.")
    return np.dtype({"names": list(layout), "formats": formats, "offsets": offsets, "itemsize": point_step})
