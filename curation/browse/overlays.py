"""Draws annotations as SVG, for tiles and for the viewer."""

import base64
import io
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from django.utils.html import format_html
from django.utils.safestring import SafeString
from PIL import Image

from curation.formats.crops import frame_of
from scenebox.geometry import Annotation, decode_mask, scale_annotation

_COLOURS = (
    *("#ff5c5c", "#22d3ee", "#ffb224", "#c084fc", "#3ddc84", "#ff7ac6"),
    *("#f5f13d", "#6c8cff", "#ff8a4c", "#2dd4bf", "#b5e853", "#e9b8ff"),
)


class Palette:
    """A label has one colour on every page. Going by the class list keeps the first twelve apart."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._places = {label: place for place, label in enumerate(classes)}

    def __getitem__(self, label: str) -> str:
        return _COLOURS[self._places.get(label, zlib.crc32(label.encode())) % len(_COLOURS)]


@dataclass
class OverlayRenderer:
    """`mask_side` and `masks_left` bound the work; further masks are drawn as their boxes."""

    palette: Palette
    mask_side: int = 2_048
    masks_left: int = 200
    with_captions: bool = False

    def shape(self, annotation: Annotation, size: tuple[int, int], standing: str = "") -> SafeString:
        """Of an image or a video with this width and height."""
        parts = [self._outline(annotation, size)]
        if self.with_captions:
            parts.append(format_html('<text x="{}" y="{}">{}</text>', *_place(annotation), format_caption(annotation)))
        return self.group(annotation, standing, parts)

    def footprint(self, annotation: Annotation, left: float, top: float, standing: str = "") -> SafeString:
        """Of a cuboid seen from above, with y downwards from this corner."""
        corners = (cuboid_corners(annotation)[[0, 1, 3, 2], :2] - (left, top)) * (1, -1)
        return self.group(annotation, standing, [_path(f"M{_listed(corners.tolist())}Z")])

    def group(self, annotation: Annotation, standing: str, parts: Iterable[str]) -> SafeString:
        colour, classes = self.palette[annotation["label"]], escape(f"shape {annotation['type']} {standing}".strip())
        classes += " predicted" * (annotation["confidence"] is not None)
        facts = shape_attributes(annotation) if self.with_captions else ""
        # `format_html` would take half of the time that drawing a page of tiles does.
        return SafeString(f'<g class="{classes}" color="{colour}"{facts}>{"".join(parts)}</g>')

    def _outline(self, annotation: Annotation, size: tuple[int, int]) -> str:
        outlines = []
        if "mask" in annotation and self.masks_left > 0:
            self.masks_left -= 1
            outlines.append(self._mask(annotation, size))
        elif "polygons" in annotation:
            outlines.append(_path("".join(f"M{_listed(outline)}Z" for outline in annotation["polygons"]), "area"))
        if "points" in annotation:
            outlines.append(_path(f"M{_listed(annotation['points'])}h0", "line"))
        if "keypoints" in annotation:
            dots = "".join(f"M{_listed([point])}h0" for point in annotation["keypoints"] if point[2] > 0)
            outlines.append(_path(dots, "dots"))
        if annotation["type"] in ("box", "mask") or not outlines:
            x, y, width, height = annotation["bbox"]
            outlines.append(_path(f"M{x:.7g} {y:.7g}h{width:.7g}v{height:.7g}h{-width:.7g}Z"))
        return "".join(outlines)

    def _mask(self, annotation: Annotation, size: tuple[int, int]) -> str:
        scale = self.mask_side / max(annotation["mask"]["size"])
        runs = scale_annotation({"mask": annotation["mask"]}, scale, scale) if scale < 1 else annotation
        picture, file = Image.fromarray(decode_mask(runs["mask"]).astype(np.uint8)), io.BytesIO()
        picture.putpalette(bytes(3) + bytes.fromhex(self.palette[annotation["label"]][1:]))
        picture.save(file, "PNG", transparency=0, bits=1)
        address = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
        return f'<image width="{size[0]:d}" height="{size[1]:d}" preserveAspectRatio="none" href="{address}"/>'


def shape_attributes(annotation: Annotation) -> SafeString:
    """The attributes by which the viewer finds, hides and shows a shape."""
    frame = frame_of(annotation)
    return format_html(
        ' data-id="{}" data-label="{}" data-source="{}" data-confidence="{}" data-frame="{}"',
        *(annotation[key] for key in ("id", "label", "source")),
        *("" if number is None else repr(number) for number in (annotation["confidence"], frame)),
    )


def format_caption(annotation: Annotation) -> str:
    confidence = annotation["confidence"]
    return annotation["label"] + ("" if confidence is None else f" {confidence:.2f}")


def cuboid_corners(annotation: Annotation) -> np.ndarray:
    """`[8, 3]`. Bits 0, 1 and 2 of a corner's number say on which side of the length, width and height it lies."""
    cuboid = annotation["cuboid"]
    corners = (np.array([[n & 1, n >> 1 & 1, n >> 2] for n in range(8)]) - 0.5) * cuboid["size"]
    for angle, plane in zip(cuboid["rotation"], ([1, 2], [2, 0], [0, 1]), strict=True):
        cos, sin = math.cos(angle), math.sin(angle)
        corners[:, plane] = corners[:, plane] @ np.array([[cos, sin], [-sin, cos]])
    return corners + cuboid["center"]


def _place(annotation: Annotation) -> list[str]:
    return [f"{max(number, 0):.7g}" for number in annotation["bbox"][:2]]


def _listed(points: Iterable[Sequence[float]]) -> str:
    return " ".join(f"{point[0]:.7g} {point[1]:.7g}" for point in points)


def _path(commands: str, kind: str = "edge") -> str:
    return f'<path class="{kind}" d="{commands}"/>'
