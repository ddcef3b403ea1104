"""Defines `ContactSheet`, the pictures that `show` returns."""

import os
from html import escape
from pathlib import Path
from typing import Any

from scenebox.display import as_html, link

# The server draws the shapes as it does for the grid, so the classes are those of its tiles.css.
_STYLE = """
.scenebox-sheet path { stroke: currentColor; stroke-width: 1.5; stroke-linecap: round; stroke-linejoin: round;
  vector-effect: non-scaling-stroke; }
.scenebox-sheet .area { fill: currentColor; fill-opacity: 0.22; }
.scenebox-sheet .dots { stroke-width: 5.5; }
.scenebox-sheet image { opacity: 0.5; image-rendering: pixelated; }
.scenebox-sheet :is(.match, .tp, .fp, .fn) :is(.edge, .area) { stroke-width: 2.5; }
.scenebox-sheet :is(.other, .ignored) :is(.edge, .area) { stroke-width: 1; }
.scenebox-sheet :is(.predicted:not(.tp, .ignored) .edge, .fp .area) { stroke-dasharray: 6 4; stroke-linecap: butt; }
.scenebox-sheet .fn :is(.edge, .area) { stroke-width: 3; stroke-dasharray: 0.1 5; }
"""
_GRID = "display:grid;grid-template-columns:repeat(auto-fill,minmax(170px,1fr));gap:10px 8px;margin-top:6px"
_FRAME = "position:relative;display:block;aspect-ratio:4/3;background:#8882;border-radius:4px;overflow:hidden"
# A picture and its overlay are fitted into the same box by the same rule, so shapes land on their pixels.
_FILL = "position:absolute;left:0;top:0;width:100%;height:100%;max-width:none;margin:0;object-fit:contain"
_LINE = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"


class ContactSheet:
    """Thumbnails with their annotations, which a notebook shows. Get one from `SceneEngineClient.show`.

    Its HTML holds the pictures themselves, so a saved notebook shows them without the server. It has no secret.

    Attributes:
        ids: The id of each tile's asset.
        count: The number of all matches, of which the tiles are the first.
        url: The address of the same matches in the grid.
    """

    def __init__(self, sheet: dict[str, Any], query: str, unit: str, url: str) -> None:
        self._tiles: list[dict[str, Any]] = sheet["tiles"]
        self.ids: list[str] = [tile["asset_id"] for tile in self._tiles]
        self.count: int = sheet["count"]
        self.url = url
        shown = f"{len(self.ids):,} of " if len(self.ids) < self.count else ""
        matching = f" where {query.strip()}" if query.strip() else ""
        self._title = f"{shown}{self.count:,} {unit}{'s' * (self.count != 1)}{matching}"

    def __repr__(self) -> str:
        return f"<ContactSheet of {self._title}. A notebook shows it, and save() writes it as HTML.>"

    def _repr_html_(self) -> str:
        return (
            f'<div class="scenebox-sheet"><style>{_STYLE}</style>'
            f"<b>{as_html(self._title)}</b> · {link('Open in the grid', self.url)}"
            f'<div style="{_GRID}">{"".join(map(self._draw_tile, self._tiles))}</div></div>'
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sheet as a page that needs no other file.

        Args:
            path: The file to write, such as `"sheet.html"`.
        """
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        head += f'<meta name="color-scheme" content="light dark"><title>{escape(self._title)}</title>'
        body = f'<body style="font:14px system-ui;background:Canvas"><main>{self._repr_html_()}</main></body>'
        Path(path).expanduser().write_text(f'<!doctype html><html lang="en"><head>{head}</head>{body}</html>', "utf-8")

    def _draw_tile(self, tile: dict[str, Any]) -> str:
        picture = ""
        if tile["picture"]:
            picture = f'<img src="data:image/jpeg;base64,{escape(tile["picture"])}" alt="" style="{_FILL}">'
        if picture and tile["shapes"]:
            attributes = f'viewBox="{escape(tile["view_box"])}" fill="none" aria-hidden="true" style="{_FILL}"'
            picture += f"<svg {attributes}>{tile['shapes']}</svg>"
        viewer = f"{self.url}{'&' if '?' in self.url else '?'}asset={tile['asset_id']}"
        detail = " · ".join(filter(None, (tile["badge"], tile["detail"])))
        return (
            f'<div style="min-width:0;font-size:12px;line-height:1.4"><div style="{_FRAME}">{picture}</div>'
            f'<div style="{_LINE};margin-top:3px">{link(tile["title"], viewer)}</div>'
            f'<div style="{_LINE if picture else ""}" title="{escape(detail)}">{as_html(detail)}</div></div>'
        )
