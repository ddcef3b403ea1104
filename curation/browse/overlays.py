"""Draws annotations as SVG, for tiles and for the viewer."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from django.utils.html import format_html
from django.utils.safestring import SafeString
from PIL import Image

from curation.browse.outcomes import STYLES
from curation.browse.palette import Palette
from curation.browse.timeline import get_track_id
from curation.formats.point_clouds import get_view_center
from scenebox.geometry import Annotation, decode_mask, scale_annotation
from scenebox.sensors import cuboid_corners
from scenebox.videos import get_frame_number


def highlight_class(picked: set[tuple[int, str]] | None, asset_id: int, annotation: Annotation) -> str:
    """Return the CSS class that says whether a query picked this annotation. It is empty if `picked` is None."""
    if picked is None:
        return ""
    return "match" if (asset_id, annotation["id"]) in picked else "other"


def without_hidden(
    asset: dict[str, Any], hidden_sources: frozenset[str], picked: set[tuple[int, str]] | None = None
) -> dict[str, Any]:
    """Return a described asset without the annotations of the hidden sources, except those that a query picked."""
    asset_id = int(asset["id"])
    shown = [
        annotation
        for annotation in asset["annotations"]
        if annotation["source"] not in hidden_sources or (asset_id, annotation["id"]) in (picked or ())
    ]
    return asset | {"annotations": shown}


@dataclass
class OverlayRenderer:
    """Draws annotations as SVG. `mask_side` and `masks_left` bound the work, and further masks are drawn as boxes."""

    palette: Palette
    mask_side: int = 2_048
    masks_left: int = 200
    with_captions: bool = False

    def shape(self, annotation: Annotation, size: tuple[int, int], highlight: str = "") -> SafeString:
        """Draw an annotation on an image or a video with this width and height."""
        parts = [self._outline(annotation, size)]
        for further in annotation.get("parts", ()):
            parts.append(self._outline(further | {"outcome": annotation["outcome"]}, size))
        if self.with_captions:
            parts.append(
                format_html('<text x="{}" y="{}">{}</text>', *_caption_position(annotation), format_caption(annotation))
            )
        return self.group(annotation, highlight, parts)

    def footprint(self, annotation: Annotation, left: float, top: float, highlight: str = "") -> SafeString:
        """Draw a cuboid as seen from above, with y running downwards from this corner."""
        corners = (cuboid_corners(annotation["cuboid"])[[0, 1, 3, 2], :2] - (left, top)) * (1, -1)
        return self.group(annotation, highlight, [_path(f"M{_format_points(corners.tolist())}Z")])

    def shapes(self, facts: dict[str, Any], ranked: list[tuple[str, Annotation]]) -> SafeString:
        """Draw an asset's annotations for the viewer. Each comes after its `highlight_class`."""
        shapes = []
        if "width" in facts:
            flat = [(highlight, annotation) for highlight, annotation in ranked if "bbox" in annotation]
            # Small shapes are drawn last, where a click reaches them.
            for highlight, annotation in sorted(flat, key=lambda pair: -_area(pair[1])):
                shapes.append(self.shape(annotation, (facts["width"], facts["height"]), highlight))
        else:
            for highlight, annotation in ranked:
                if "cuboid" in annotation:
                    # The browser projects the corners, since it alone knows the camera.
                    corners = json.dumps((cuboid_corners(annotation["cuboid"]) - get_view_center(facts)).tolist())
                    caption = format_caption(annotation)
                    parts = format_html('<path class="edge" data-corners="{}"/><text>{}</text>', corners, caption)
                    shapes.append(self.group(annotation, highlight, [parts]))
        return SafeString("".join(shapes))

    def group(self, annotation: Annotation, highlight: str, parts: Iterable[str]) -> SafeString:
        """Wrap an annotation's parts in the element that gives them their colour and classes."""
        colour = self.palette.get_colour(annotation)
        classes = escape(f"shape {annotation['type']} {annotation.get('outcome', highlight)}".strip())
        if annotation["confidence"] is not None:
            classes += " predicted"
        attributes = shape_attributes(annotation) if self.with_captions else ""
        # `format_html` would take half of the time that drawing a page of tiles does.
        return SafeString(f'<g class="{classes}" color="{colour}"{attributes}>{"".join(parts)}</g>')

    def _outline(self, annotation: Annotation, size: tuple[int, int]) -> str:
        outlines = []
        if "mask" in annotation and self.masks_left > 0:
            self.masks_left -= 1
            outlines.append(self._mask(annotation, size))
        elif "polygons" in annotation:
            outlines.append(
                _path("".join(f"M{_format_points(outline)}Z" for outline in annotation["polygons"]), "area")
            )
        if "points" in annotation:
            outlines.append(_path(f"M{_format_points(annotation['points'])}h0", "line"))
        if "keypoints" in annotation:
            dots = "".join(f"M{_format_points([point])}h0" for point in annotation["keypoints"] if point[2] > 0)
            outlines.append(_path(dots, "dots"))
        if annotation["type"] in ("box", "mask") or not outlines:
            x, y, width, height = annotation["bbox"]
            outlines.append(_path(f"M{x:.7g} {y:.7g}h{width:.7g}v{height:.7g}h{-width:.7g}Z"))
        return "".join(outlines)

    def _mask(self, annotation: Annotation, size: tuple[int, int]) -> str:
        scale = self.mask_side / max(annotation["mask"]["size"])
        scaled = scale_annotation({"mask": annotation["mask"]}, scale, scale) if scale < 1 else annotation
        picture = Image.fromarray(decode_mask(scaled["mask"]).astype(np.uint8))
        file = io.BytesIO()
        picture.putpalette(bytes(3) + bytes.fromhex(self.palette.get_colour(annotation)[1:]))
        picture.save(file, "PNG", transparency=0, bits=1)
        address = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
        return f'<image width="{size[0]:d}" height="{size[1]:d}" preserveAspectRatio="none" href="{address}"/>'


def shape_attributes(annotation: Annotation) -> SafeString:
    """Return the HTML attributes by which the viewer finds, hides and shows a shape."""
    frame = get_frame_number(annotation)
    return format_html(
        ' data-id="{}" data-label="{}" data-source="{}" data-confidence="{}" data-frame="{}" data-track="{}"',
        *(annotation[key] for key in ("id", "label", "source")),
        *("" if number is None else repr(number) for number in (annotation["confidence"], frame)),
        get_track_id(annotation),
    )


def format_label(annotation: Annotation) -> str:
    """Return the label, after the sign of its outcome if it has one."""
    outcome = annotation.get("outcome")
    return f"{STYLES[outcome].sign} {annotation['label']}" if outcome else annotation["label"]


def format_caption(annotation: Annotation) -> str:
    confidence = annotation["confidence"]
    return format_label(annotation) + ("" if confidence is None else f" {confidence:.2f}")


def _area(annotation: Annotation) -> float:
    return annotation["bbox"][2] * annotation["bbox"][3]


def _caption_position(annotation: Annotation) -> list[str]:
    return [f"{max(number, 0):.7g}" for number in annotation["bbox"][:2]]


def _format_points(points: Iterable[Sequence[float]]) -> str:
    return " ".join(f"{point[0]:.7g} {point[1]:.7g}" for point in points)


def _path(commands: str, kind: str = "edge") -> str:
    return f'<path class="{kind}" d="{commands}"/>'
