"""Draws groups of labelled bars as an SVG, each group on a scale of its own."""

from xml.sax.saxutils import escape

_WIDTH = 720
_LABEL_WIDTH = 210
_LONGEST_BAR = 440
_ROW_HEIGHT = 20


def draw_bar_chart(groups: dict[str, dict[str, float]], highlighted: set[str]) -> str:
    """Return the SVG text. `groups` has the samples a second by the group's title and then by the bar's label."""
    parts = []
    y = 8
    for title, values in groups.items():
        y += _ROW_HEIGHT + 4
        parts.append(f'<text x="16" y="{y}" font-weight="bold">{escape(title)} (samples/s)</text>')
        for name, value in sorted(values.items(), key=lambda item: -item[1]):
            y += _ROW_HEIGHT
            length = max(1, _LONGEST_BAR * value / max(values.values()))
            colour = "#3451c6" if name in highlighted else "#b6bdc9"
            parts += [
                f'<text x="{_LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABEL_WIDTH}" y="{y - 12}" width="{length:.0f}" height="15" rx="2" fill="{colour}"/>',
                f'<text x="{_LABEL_WIDTH + length + 6:.0f}" y="{y}">{value:,.0f}</text>',
            ]
        y += 10
    font = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 8}" {font}>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
