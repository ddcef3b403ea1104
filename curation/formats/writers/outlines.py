"""Makes the single outlines, inside the image, that YOLO's rows need."""

import numpy as np

from curation.formats.shapes import Points


def trace_outlines(pixels: np.ndarray) -> list[Points]:
    """Return outlines along the edges of the true pixels. A hole has one too, so they fill by the even-odd rule."""
    padded = np.pad(pixels, 1)
    ys, xs = np.nonzero(padded[1:, 1:] ^ padded[1:, :-1] ^ padded[:-1, 1:] ^ padded[:-1, :-1])
    # In each row and each column, the first corner is joined to the second, the third to the fourth and so on.
    by_column = np.lexsort((ys, xs))
    partners = np.empty_like(by_column)
    partners[by_column] = by_column.reshape(-1, 2)[:, ::-1].reshape(-1)
    corners, next_in_column = np.column_stack([xs, ys]).tolist(), partners.tolist()
    is_used = [False] * len(corners)
    outlines = []
    for start in range(len(corners)):
        outline, corner = [], start
        while not is_used[corner]:
            next_in_row = corner ^ 1
            is_used[corner] = is_used[next_in_row] = True
            outline += [corners[corner], corners[next_in_row]]
            corner = next_in_column[next_in_row]
        if outline:
            outlines.append(outline)
    return outlines


def clip_outline(outline: Points, width: float, height: float) -> Points:
    """Return the part of an outline that lies in the image, by the method of Sutherland and Hodgman."""
    if all(0 <= x <= width and 0 <= y <= height for x, y in outline):
        return outline
    for axis, edge, inward in ((0, 0, 1), (0, width, -1), (1, 0, 1), (1, height, -1)):
        clipped = []
        for point, following in zip(outline, outline[1:] + outline[:1], strict=True):
            depth, next_depth = (point[axis] - edge) * inward, (following[axis] - edge) * inward
            if depth >= 0:
                clipped.append(point)
            if depth * next_depth < 0:
                crossing = [a + (b - a) * depth / (depth - next_depth) for a, b in zip(point, following, strict=True)]
                crossing[axis] = edge
                clipped.append(crossing)
        outline = clipped
    return outline


def join_outlines(outlines: list[Points]) -> Points:
    """Join outlines into one, which goes from the first point to each further part, round it, and back."""
    first, *others = outlines
    points = list(first)
    for outline in others:
        points += [first[0], *outline, outline[0]]
    if others:
        points.append(first[0])
    return points
