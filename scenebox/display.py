"""Builds the HTML that notebooks show for the client's objects. It escapes all text, and makes no request."""

import itertools
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from typing import Any

_MAX_ROWS = 20
_MAX_CHARACTERS = 400
_MAX_UNBROKEN_CHARACTERS = 24
_CELL = "padding:2px 16px 2px 0;text-align:left;vertical-align:top"


class Markup(str):
    """HTML that is safe to put into a page as it is."""


def as_html(value: Any) -> Markup:
    """Return a value as HTML. Numbers are formatted, and long text is cut."""
    if isinstance(value, Markup):
        return value
    if value is None:
        return Markup("–")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Markup(f"{value:,}" if isinstance(value, int) else f"{value:.4f}")
    text = str(value)
    text = f"{text[:_MAX_CHARACTERS]}…" if len(text) > _MAX_CHARACTERS else text
    # Jupyter reads what stands between two dollar signs as a formula, unless they are in different elements.
    return Markup(escape(text).replace("$", "<span>$</span>"))


def link(text: str, url: str) -> Markup:
    """Return a link that opens in a new tab."""
    return Markup(f'<a href="{escape(url)}" target="_blank" rel="noopener">{as_html(text)}</a>')


def table(heads: Sequence[str], rows: Iterable[Iterable[Any]], count: int) -> Markup:
    """Return a table of the first of `count` rows, which says how many it leaves out. Without rows it is empty."""
    if not count:
        return Markup()
    lines = [_build_row("th", heads)] if heads else []
    lines += [_build_row("td", row) for row in itertools.islice(rows, _MAX_ROWS)]
    rest = f"<div>… and {count - _MAX_ROWS:,} more</div>" if count > _MAX_ROWS else ""
    return Markup(f'<table style="margin:6px 0 0;border-collapse:collapse">{"".join(lines)}</table>{rest}')


def facts(values: Mapping[str, Any]) -> Markup:
    """Return a table of names and values, without those that are None or empty text."""
    shown = [(name, value) for name, value in values.items() if value is not None and value != ""]
    return table((), shown, len(shown))


def list_problems(problems: Collection[Mapping[str, Any]]) -> Markup:
    """Return a table of the files at fault."""
    return table(("File", "Problem"), ((each["path"], each["reason"]) for each in problems), len(problems))


def list_warnings(messages: Collection[str]) -> Markup:
    """Return a table of sentences."""
    return table(("Warnings",), zip(messages), len(messages))


def card(title: str, *parts: Markup) -> str:
    """Return a frame with a title around tables."""
    style = "display:inline-block;box-sizing:border-box;max-width:100%;overflow-x:auto;padding:8px 12px"
    frame = "border:1px solid #8886;border-radius:6px"  # This grey suits light and dark themes.
    return f'<div style="{style};{frame}"><b>{as_html(title)}</b>{"".join(parts)}</div>'


def is_notebook() -> bool:
    """Return whether this process is a notebook's kernel, whose output is watched although it is no terminal."""
    return "ipykernel" in sys.modules


def _build_row(tag: str, cells: Iterable[Any]) -> str:
    row = ""
    for content in map(as_html, cells):
        wrapping = "overflow-wrap:anywhere" if len(content) > _MAX_UNBROKEN_CHARACTERS else "white-space:nowrap"
        row += f'<{tag} style="{_CELL};{wrapping}">{content}</{tag}>'
    return f"<tr>{row}</tr>"
