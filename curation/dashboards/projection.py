"""Places latitudes and longitudes in a picture, so that a kilometre is as long across as it is up."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from curation.query.bins import number_edges

_FILL = 0.84
_LINES = 4


class Plane:
    width, height = 440, 280

    def __init__(self, latitudes: Sequence[Any], longitudes: Sequence[Any]) -> None:
        """Both are the edges of bins."""
        self._latitudes, self._longitudes = list(map(float, latitudes)), list(map(float, longitudes))
        (south, north), (west, east) = ((edges[0], edges[-1]) for edges in (self._latitudes, self._longitudes))
        self._latitude, self._longitude = south / 2 + north / 2, west / 2 + east / 2
        narrowing = max(0.2, math.cos(math.radians(self._latitude)))
        degrees_per_pixel = max((north - south) / self.height, (east - west) * narrowing / self.width) / _FILL or 1
        self._per_y, self._per_x = degrees_per_pixel, degrees_per_pixel / narrowing

    def middle_of(self, row: int, column: int) -> tuple[float, float]:
        return self._x(sum(self._longitudes[column : column + 2]) / 2), self._y(sum(self._latitudes[row : row + 2]) / 2)

    def meridians(self) -> list[tuple[float, str]]:
        return [(self._x(edge), _degrees(edge, "EW")) for edge in _around(self._longitude, self._per_x * self.width)]

    def parallels(self) -> list[tuple[float, str]]:
        return [(self._y(edge), _degrees(edge, "NS")) for edge in _around(self._latitude, self._per_y * self.height)]

    def _x(self, longitude: float) -> float:
        return round(self.width / 2 + (longitude - self._longitude) / self._per_x, 1)

    def _y(self, latitude: float) -> float:
        return round(self.height / 2 - (latitude - self._latitude) / self._per_y, 1)


def _around(middle: float, span: float) -> list[float]:
    low, high = (Fraction(middle) + Fraction(span) * share for share in (Fraction(-2, 5), Fraction(2, 5)))
    return [float(edge) for edge in number_edges(low, high, _LINES)[1:-1]]


def _degrees(value: float, directions: str) -> str:
    return f"{abs(value):.9g}°{directions[value < 0]}"
