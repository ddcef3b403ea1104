"""Projects latitudes and longitudes onto a picture, so that a kilometre is as long across as it is up."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from curation.query.facets import choose_number_edges

_FILLED_SHARE = 0.84
"""The positions take up this much of the picture, which leaves a margin around them."""
_GRID_LINES = 4
_MIN_LONGITUDE_SCALE = 0.2


class GridLine(NamedTuple):
    """A meridian or a parallel, with its distance in pixels from the picture's left or top."""

    offset: float
    label: str


class MapProjection:
    """An equirectangular projection that is centred on a grid of bins, and fits the whole grid into the picture."""

    width = 440
    height = 280

    def __init__(self, latitude_edges: Sequence[Any], longitude_edges: Sequence[Any]) -> None:
        self._latitudes = [float(edge) for edge in latitude_edges]
        self._longitudes = [float(edge) for edge in longitude_edges]
        south, north = self._latitudes[0], self._latitudes[-1]
        west, east = self._longitudes[0], self._longitudes[-1]
        # Each end is halved first, because the sum of two huge numbers could overflow.
        self._centre_latitude = south / 2 + north / 2
        self._centre_longitude = west / 2 + east / 2
        # A degree of longitude gets shorter towards the poles.
        longitude_scale = max(_MIN_LONGITUDE_SCALE, math.cos(math.radians(self._centre_latitude)))
        tightest_fit = max((north - south) / self.height, (east - west) * longitude_scale / self.width)
        self._latitude_per_pixel = (tightest_fit / _FILLED_SHARE) or 1
        self._longitude_per_pixel = self._latitude_per_pixel / longitude_scale

    def get_cell_centre(self, row: int, column: int) -> tuple[float, float]:
        """Return the x and y of the middle of one cell of the grid."""
        latitude = (self._latitudes[row] + self._latitudes[row + 1]) / 2
        longitude = (self._longitudes[column] + self._longitudes[column + 1]) / 2
        return self._to_x(longitude), self._to_y(latitude)

    @property
    def meridians(self) -> list[GridLine]:
        longitudes = _choose_grid_lines(self._centre_longitude, self._longitude_per_pixel * self.width)
        return [GridLine(self._to_x(longitude), _format_degrees(longitude, "E", "W")) for longitude in longitudes]

    @property
    def parallels(self) -> list[GridLine]:
        latitudes = _choose_grid_lines(self._centre_latitude, self._latitude_per_pixel * self.height)
        return [GridLine(self._to_y(latitude), _format_degrees(latitude, "N", "S")) for latitude in latitudes]

    def _to_x(self, longitude: float) -> float:
        return round(self.width / 2 + (longitude - self._centre_longitude) / self._longitude_per_pixel, 1)

    def _to_y(self, latitude: float) -> float:
        return round(self.height / 2 - (latitude - self._centre_latitude) / self._latitude_per_pixel, 1)


def _choose_grid_lines(centre: float, span: float) -> list[float]:
    """Return round degrees within the middle four fifths of a span, where their labels have room."""
    reach = Fraction(span) * Fraction(2, 5)
    edges = choose_number_edges(Fraction(centre) - reach, Fraction(centre) + reach, _GRID_LINES)
    return [float(edge) for edge in edges[1:-1]]


def _format_degrees(degrees: float, positive: str, negative: str) -> str:
    return f"{abs(degrees):.9g}°{negative if degrees < 0 else positive}"
