"""Draws a chart as an SVG file that stands alone: it has its title, legend and colours, and refers to nothing.

The server cannot measure a reader's font, so every text gets the room that a wide font would need.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree import ElementTree

from curation.core.formatting import format_compact, format_count
from curation.dashboards.charts import Drawing, MarkGroup
from curation.dashboards.models import Chart
from curation.dashboards.scope import Series

_WIDTHS = {0: 720, 1: 720, 2: 960, 3: 1_200}
_PLOT_HEIGHTS = {1: 260, 2: 400, 3: 540}
_MARGIN = 20
_FONT_SIZE = 12
_LINE = 16
_COLOURS = ("#4263eb", "#e08600")
_INK, _QUIET, _RULE, _PALE = "#1b1f27", "#555e6d", "#dde1e7", "#f6f7f9"
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def draw_svg(chart: Chart, drawing: Drawing, all_series: list[Series], subtitle: str) -> bytes:
    page = _Page(_WIDTHS[chart.width], _PLOT_HEIGHTS[chart.height], str(chart))
    page.add_paragraph(str(chart), size=16, colour=_INK, font_weight="bold")
    page.add_paragraph(subtitle)
    if len(all_series) > 1 and drawing.template not in ("counts", "heat"):
        for index, series in enumerate(all_series):
            page.add_legend(index, series.name)
    page.y += 12
    _DRAWERS[drawing.template](page, drawing.context)
    return page.to_bytes()


def _measure(text: str, size: float = _FONT_SIZE) -> float:
    def get_ems(character: str) -> float:
        if character in "MWmw@%…" or unicodedata.east_asian_width(character) in "WF":
            return 1.05
        return 0.4 if character in " .,:;ijl'" else 0.8 if character.isupper() else 0.66

    return size * sum(map(get_ems, text))


def _wrap(text: str, width: float, size: float = _FONT_SIZE) -> list[str]:
    """Break a text into lines at its spaces, and inside a word that is longer than a line."""
    lines = [""]
    for word in text.split():
        for piece in [f" {word}"] if _measure(word, size) <= width else [f" {word[0]}", *word[1:]]:
            if _measure((lines[-1] + piece).lstrip(), size) > width and lines[-1]:
                lines.append("")
            lines[-1] = (lines[-1] + piece).lstrip()
    return lines


class _Page:
    """A picture that grows downwards. `y` is the top of the part that is still free."""

    def __init__(self, width: int, plot_height: int, title: str) -> None:
        self.left, self.right, self.plot_height = _MARGIN, width - _MARGIN, plot_height
        self.y: float = _MARGIN
        self._root = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img"})
        self._root.set("font-family", "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif")
        self.add("title", title)
        self.add("rect", width="100%", height="100%", fill="#ffffff")

    @property
    def width(self) -> float:
        return self.right - self.left

    def add(self, tag: str, text: str = "", tip: str = "", **attributes: Any) -> None:
        values = {
            name.replace("_", "-"): f"{value:.2f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        element = ElementTree.SubElement(self._root, tag, values)
        element.text = _NOT_IN_XML.sub(" ", text)
        if tip:
            ElementTree.SubElement(element, "title").text = _NOT_IN_XML.sub(" ", tip)

    def add_lines(
        self, lines: Sequence[str], x: float, top: float, size: float = _FONT_SIZE, colour: str = _QUIET, **style: Any
    ) -> float:
        """Write lines of text, and return their height."""
        pitch = size * _LINE / _FONT_SIZE
        for index, line in enumerate(lines):
            self.add("text", line, x=x, y=top + index * pitch + size, font_size=size, fill=colour, **style)
        return len(lines) * pitch

    def add_paragraph(self, text: str, size: float = _FONT_SIZE, **style: Any) -> None:
        # Bold letters are wider.
        room = self.width * (0.88 if "font_weight" in style else 1)
        self.y += self.add_lines(_wrap(text, room, size), self.left, self.y, size, **style) + 2

    def add_legend(self, series_index: int, name: str) -> None:
        self.add("rect", x=self.left, y=self.y + 3, width=10, height=10, rx=2, fill=_COLOURS[series_index])
        self.y += self.add_lines(_wrap(name, self.width - 16), self.left + 16, self.y, colour=_INK) + 2

    def add_rule(self, x1: float, y1: float, x2: float, y2: float) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=_RULE)

    def add_note(self, text: str) -> None:
        self.y += 10
        self.add_paragraph(text, size=11)

    def to_bytes(self) -> bytes:
        width, height = self.right + _MARGIN, math.ceil(self.y) + _MARGIN
        self._root.attrib |= {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
        return ElementTree.tostring(self._root, "utf-8", xml_declaration=True)


def _describe_unit(context: dict[str, Any]) -> str:
    return (
        f"Shares of each set's {context['unit']}s." if context["is_comparison"] else f"Numbers of {context['unit']}s."
    )


def _draw_nothing(page: _Page, context: dict[str, Any]) -> None:
    page.add_paragraph("None of these assets has a value to chart.")


def _draw_counts(page: _Page, context: dict[str, Any]) -> None:
    for index, (series, figures) in enumerate(context["figures_by_series"]):
        if context["is_comparison"]:
            page.add_legend(index, series.name)
        for column, figure in enumerate(figures):
            x = page.left + column * page.width / len(figures)
            page.add_lines([figure.name], x, page.y)
            page.add_lines([figure.text], x, page.y + _LINE, 20, _INK, font_weight="bold")
        page.y += 52


def _draw_bars(page: _Page, context: dict[str, Any]) -> None:
    groups: list[MarkGroup] = [*context["groups"], *filter(None, [context["missing"]])]
    name_width = min(0.36 * page.width, max(_measure(group.label) for group in groups) + 1)
    figure_width = max(_measure(f"{mark.count:,} ({mark.share})") for group in groups for mark in group.marks)
    start = page.left + name_width + 10
    length = page.right - start - figure_width - 6
    for group in groups:
        lines = _wrap(group.label, name_width)
        height = max(len(lines), len(group.marks)) * _LINE
        colour = _QUIET if group is context["missing"] else _INK
        top = page.y + (height - len(lines) * _LINE) / 2
        page.add_lines(lines, start - 10, top, colour=colour, text_anchor="end")
        for index, mark in enumerate(group.marks):
            top = page.y + (height - len(group.marks) * _LINE) / 2 + index * _LINE
            width = max(2.0, length * mark.size / 100) if mark.count else 0
            page.add("rect", tip=mark.tip, x=start, y=top + 1, width=width, height=13, rx=2, fill=_COLOURS[index])
            page.add_lines([f"{mark.count:,} ({mark.share})"], start + width + 6, top)
        page.y += height + 6
    left_out = f" {format_count(context['unlisted'], 'rarer value')} left out." if context["unlisted"] else ""
    page.add_note(_describe_unit(context) + left_out)


def _draw_columns(page: _Page, context: dict[str, Any], as_lines: bool = False) -> None:
    groups: list[MarkGroup] = context["groups"]
    left = page.left + _measure(context["top_label"]) + 8
    top, height = page.y, page.plot_height
    bottom, pitch = top + height, (page.right - left) / len(groups)
    for y, label in ((top, context["top_label"]), (bottom, "0")):
        page.add_rule(left, y, page.right, y)
        page.add_lines([label], left - 8, y - _LINE / 2, text_anchor="end")
    series_count = len(groups[0].marks)
    for index, colour in enumerate(_COLOURS[:series_count]):
        points = []
        for column, group in enumerate(groups):
            mark, x = group.marks[index], left + column * pitch
            size = max(1.0, height * mark.size / 100) if mark.count else 0
            points.append(f"{x + pitch / 2:.1f},{bottom - size:.1f}")
            if mark.count and as_lines:
                page.add("circle", tip=mark.tip, cx=x + pitch / 2, cy=bottom - size, r=2.5, fill=colour)
            elif mark.count:
                width = (pitch - 2) / series_count
                x += 1 + index * width
                page.add("rect", tip=mark.tip, x=x, y=bottom - size, width=width, height=size, fill=colour)
        if as_lines:
            page.add("polyline", points=" ".join(points), fill="none", stroke=colour, stroke_width=1.75)
    for tick in context["ticks"]:
        x = left + tick.start * pitch
        page.add_rule(x, bottom, x, bottom + 18)
        label_height = page.add_lines(_wrap(tick.label, tick.columns * pitch - 6), x + 4, bottom + 4)
        page.y = max(page.y, bottom + 4 + label_height)
    missing = context["missing"] and " and ".join(f"{mark.count:,}" for mark in context["missing"].marks)
    page.add_note(_describe_unit(context) + (f" Missing: {missing}." if missing else ""))


def _draw_heat_map(page: _Page, context: dict[str, Any]) -> None:
    headings = context["headings"]
    for index, (series, rows) in enumerate(context["tables"]):
        if context["is_comparison"]:
            page.add_legend(index, series.name)
        name_width = min(0.25 * page.width, max(_measure(heading) for heading, _ in rows) + 1)
        left = page.left + name_width + 8
        pitch = (page.right - left) / len(headings)
        wrapped = [_wrap(heading, pitch - 4, 11) for heading in headings]
        page.y += max(map(len, wrapped)) * _LINE + 2
        for column, lines in enumerate(wrapped):
            x = left + (column + 0.5) * pitch
            page.add_lines(lines, x, page.y - 2 - len(lines) * _LINE, 11, text_anchor="middle")
        for heading, marks in rows:
            lines = _wrap(heading, name_width)
            height = max(28, len(lines) * _LINE + 4)
            page.add_lines(lines, left - 8, page.y + (height - len(lines) * _LINE) / 2, text_anchor="end")
            for column, mark in enumerate(marks):
                x = left + column * pitch
                shade = {"fill": _COLOURS[index], "fill_opacity": 0.06 + 0.0042 * mark.size}
                fill = shade if mark.count else {"fill": _PALE}
                page.add("rect", "", mark.tip, x=x, y=page.y, width=pitch - 2, height=height, rx=4, **fill)
                if mark.count:
                    top = page.y + (height - _LINE) / 2
                    page.add_lines([format_compact(mark.count)], x + pitch / 2, top, colour=_INK, text_anchor="middle")
            page.y += height + 2
        page.y += 6
    down, across = context["names"]
    page.add_note(f"{context['unit'].capitalize()}s, with {down} down and {across} across. {context['note']}")


def _draw_map(page: _Page, context: dict[str, Any]) -> None:
    projection = context["projection"]
    scale = page.width / projection.width
    top, bottom = page.y, page.y + projection.height * scale
    page.add("rect", x=page.left, y=top, width=page.width, height=bottom - top, rx=6, fill=_PALE)
    for offset, label in projection.meridians:
        x = page.left + offset * scale
        page.add_rule(x, top, x, bottom)
        page.add_lines([label], x, bottom - _LINE - 2, 11, text_anchor="middle")
    for offset, label in projection.parallels:
        y = top + offset * scale
        page.add_rule(page.left, y, page.right, y)
        page.add_lines([label], page.left + 4, y - _LINE, 11)
    for mark, x, y, radius in context["dots"]:
        centre = {"cx": page.left + x * scale, "cy": top + y * scale}
        page.add(
            "circle", "", mark.tip, **centre, r=radius * scale, fill=_COLOURS[mark.series_index], fill_opacity=0.55
        )
    page.y = bottom
    page.add_note(f"Nearby {context['unit']}s share a larger dot.")


_DRAWERS: dict[str, Callable[[_Page, dict[str, Any]], None]] = {
    "empty": _draw_nothing,
    "counts": _draw_counts,
    "bars": _draw_bars,
    "histogram": _draw_columns,
    "time": lambda page, context: _draw_columns(page, context, as_lines=True),
    "heat": _draw_heat_map,
    "map": _draw_map,
}
