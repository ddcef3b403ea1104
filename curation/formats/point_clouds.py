"""Checks a point cloud and reads its facts, draws it from above, and picks the points that the viewer shows."""

import os
from typing import IO, Any

import numpy as np
from PIL import Image

from curation.formats.values import storable_text
from scenebox.errors import InvalidInput
from scenebox.point_clouds import AXES, read_points

MAX_POINTS_SHOWN = 300_000
_BACKGROUND = (16, 20, 28)
_HEIGHT_COLOURS = np.array([(59, 82, 190), (33, 165, 170), (122, 209, 81), (253, 231, 37)])
_MAX_PLAUSIBLE_VALUE = 1e5


def read_point_cloud_info(name: str, file: IO[bytes]) -> dict[str, Any]:
    """Read the whole cloud, and return its format, its counts of points, its fields and its bounds."""
    format = _detect_format(name, file)
    point_count = finite_count = 0
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    fields: list[str] = []
    sample = [np.empty((0, 2))]
    for columns in read_points(file, format):
        positions = _get_finite_positions(columns)
        point_count += len(columns["x"])
        finite_count += len(positions)
        fields = list(columns)
        sample.append(positions[:: len(positions) // 2_000 + 1, :2].copy())
        if len(positions):
            low, high = np.minimum(low, positions.min(axis=0)), np.maximum(high, positions.max(axis=0))
    facts = {
        "format": format,
        "points": point_count,
        "finite_points": finite_count,
        "point_fields": list(map(storable_text, fields)),
    }
    bounds = {"min": (low.round(6) + 0.0).tolist(), "max": (high.round(6) + 0.0).tolist()}
    return facts | ({"bounds": bounds, "view": _choose_view(np.concatenate(sample))} if finite_count else {})


def render_top_view(file: IO[bytes], facts: dict[str, Any], side: int) -> Image.Image:
    """Draw the square of `get_top_view`, with y upwards. Each pixel has the colour of its highest point."""
    heights = np.full((side, side), -np.inf)
    left, top, span = get_top_view(facts)
    for columns in read_points(file, facts["format"]):
        x, y, z = _get_finite_positions(columns).T
        column, row = (x - left) / span * side, (top - y) / span * side
        is_visible = (np.minimum(column, row) >= 0) & (np.maximum(column, row) < side)
        np.maximum.at(
            heights.reshape(-1),
            row[is_visible].astype(np.int64) * side + column[is_visible].astype(np.int64),
            z[is_visible],
        )
    if np.isfinite(heights).sum() < side * side / 20:  # Single pixels would be lost in a grid of thumbnails.
        heights[1:] = np.maximum(heights[1:], heights[:-1])
        heights[:, 1:] = np.maximum(heights[:, 1:], heights[:, :-1])
    drawn = np.isfinite(heights)
    pixels = np.full((side, side, 3), _BACKGROUND, np.uint8)
    if drawn.any():
        low, high = np.percentile(heights[drawn], [2, 98])
        stops = np.linspace(low, max(high, low + 1e-6), len(_HEIGHT_COLOURS))
        pixels[drawn] = np.stack([np.interp(heights[drawn], stops, channel) for channel in _HEIGHT_COLOURS.T], axis=1)
    return Image.fromarray(pixels)


def sample_points(file: IO[bytes], facts: dict[str, Any]) -> bytes:
    """Return up to about `MAX_POINTS_SHOWN` points as little-endian float32 triples.

    They are measured from `get_view_center`, because map coordinates are too large for float32.
    """
    rng = np.random.default_rng(0)
    share = MAX_POINTS_SHOWN / max(1, facts["finite_points"])
    parts = []
    for columns in read_points(file, facts["format"]):
        positions = _get_finite_positions(columns)
        # The choice is random, because every n-th point would keep only some of a scanner's lasers.
        parts.append(np.clip(positions[rng.random(len(positions)) < share] - get_view_center(facts), -1e30, 1e30))
    return b"".join(part.astype("<f4").tobytes() for part in parts)


def get_view_center(facts: dict[str, Any]) -> tuple[float, float, float]:
    left, top, span = get_top_view(facts)
    return left + span / 2, top - span / 2, 0


def get_top_view(facts: dict[str, Any]) -> tuple[float, float, float]:
    """Return the least x, the greatest y and the side of the square that the thumbnail shows."""
    left, top, span = facts.get("view", (0, 0, 1))
    return left, top, span


def _choose_view(positions: np.ndarray) -> list[float]:
    """Return a square that holds nearly all points, so that a stray one cannot shrink the others to a dot."""
    (left, bottom), (right, top) = np.percentile(positions, [0.2, 99.8], axis=0, method="nearest").tolist()
    span = max(right - left, top - bottom) * 1.1 or 1
    return [(left + right - span) / 2 + 0.0, (bottom + top + span) / 2 + 0.0, span]


def _get_finite_positions(columns: dict[str, np.ndarray]) -> np.ndarray:
    positions = np.stack([columns[axis] for axis in AXES], axis=1, dtype=np.float64)
    return positions[(np.abs(positions) < 1e100).all(axis=1)]


def _detect_format(name: str, file: IO[bytes]) -> str:
    suffix = name.rpartition(".")[2].lower()
    if suffix != "bin":
        return suffix
    return _detect_raw_layout(name, file)


def _detect_raw_layout(name: str, file: IO[bytes]) -> str:
    """Return "bin" for KITTI's four values a point, or "pcd.bin" for nuScenes' five."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    values = np.frombuffer(file.read(min(size, 80_000) // 4 * 4), "<f4")
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values[np.isfinite(values)])
        is_plausible = (magnitudes < _MAX_PLAUSIBLE_VALUE) & ((magnitudes > 1e-12) | (magnitudes == 0))
        looks_like_coordinates = len(magnitudes) > 0 and is_plausible.mean() > 0.99
        # The file has no header. nuScenes' fifth value is the number of the laser, which tells the layouts apart.
        has_rings = np.isin(values[4::5], range(256)).all() and values[4::5].any()
    if looks_like_coordinates:
        widths = [width for width in (4, 5, 3, 6) if size % (4 * width) == 0]
        is_nuscenes = name.lower().endswith(".pcd.bin") or (has_rings and 5 in widths)
        width = 5 if is_nuscenes else _guess_values_per_point(values, widths)
        if width in widths and width in (4, 5):
            return "bin" if width == 4 else "pcd.bin"
        if width in widths:
            raise InvalidInput(f"The file seems to have {width} values for each point. Only 4 and 5 are read.")
    raise InvalidInput(
        "The file is cut off, or is not a point cloud in KITTI's layout (x, y, z and intensity as float32) "
        "or nuScenes' (the same and a ring number)."
    )


def _guess_values_per_point(values: np.ndarray, widths: list[int]) -> int | None:
    """Return the likeliest of these row widths, or None if none stands out.

    Cut into rows of the right width, the columns differ from each other. With a wrong width they are all alike.
    """
    ranks = np.argsort(np.argsort(np.abs(np.nan_to_num(values)), kind="stable")) / len(values) - 0.5

    def contrast(width: int) -> float:
        return float(np.mean([12 * ranks[column::width].mean() ** 2 for column in range(width)]))

    if 4 in widths:
        clearer = [width for width in widths if contrast(width) > 2 * contrast(4) + max(0.02, 30 / len(values))]
        return clearer[0] if clearer else 4
    return next((width for width in widths if contrast(width) > 0.02), None)
