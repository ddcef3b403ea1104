"""Makes a notebook of docs/tutorial.md, and runs it. As a script, it renews the page's outputs and pictures.

Each `python` block is a cell. A `text` block after it is what the cell prints, and a picture there is what it shows.
"""

import io
import os
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from nbclient import NotebookClient
from nbformat import NotebookNode, v4
from PIL import Image

PAGE = Path(__file__).parents[1] / "tutorial.md"

_CELL = re.compile(
    r"^```python\n(?P<code>.*?)\n```\n"
    r"(?:\n```text\n(?P<printed>.*?)```\n)?"
    r"(?:\n!\[[^]]*\]\((?P<picture>[^)]+)\)\n)?",
    re.MULTILINE | re.DOTALL,
)
_LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_PICTURE_PAGE = '<!doctype html><body><div style="font: 13px system-ui; width: fit-content; max-width: 720px">{}</div>'


def build_notebook() -> NotebookNode:
    """Return the page as a notebook without outputs. Links become plain text, since a notebook lies elsewhere."""
    text, cells, end = PAGE.read_text(), [], 0
    for match in _CELL.finditer(text):
        cells += [_build_prose(text[end : match.start()]), v4.new_code_cell(match["code"])]
        end = match.end()
    cells.append(_build_prose(text[end:]))
    return v4.new_notebook(cells=[cell for cell in cells if cell.source], metadata={"kernelspec": _KERNEL})


def run_notebook(notebook: NotebookNode, folder: Path) -> list[NotebookNode]:
    """Run the notebook in a kernel that works in the folder, and return its code cells with their outputs."""
    # The last cell stops the server, so it must run even after an error.
    client = NotebookClient(notebook, timeout=200, interrupt_on_timeout=True, allow_errors=True)
    client.execute(cwd=folder, env=os.environ | {"IPYTHONDIR": str(folder / "ipython")})
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for output in (output for cell in cells for output in cell.outputs):
        if output.output_type == "error":
            raise RuntimeError("\n".join(output.traceback))
    return cells


def get_stream(cell: NotebookNode, name: str) -> str:
    return "".join(output.text for output in cell.outputs if output.get("name") == name)


def _build_prose(text: str) -> NotebookNode:
    return v4.new_markdown_cell(_LINK.sub(r"\1", text).strip())


def _renew_page() -> None:
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium") or sys.exit("Install Chromium.")
    with TemporaryDirectory() as folder:
        cells = run_notebook(build_notebook(), Path(folder))
    text = PAGE.read_text()
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        # Going backwards keeps the positions of the earlier matches valid.
        for match, cell in reversed(list(zip(_CELL.finditer(text), cells, strict=True))):
            if match["printed"] is not None:
                text = text[: match.start("printed")] + get_stream(cell, "stdout") + text[match.end("printed") :]
            if match["picture"]:
                tab.set_content(_PICTURE_PAGE.format(cell.outputs[-1].data["text/html"]))
                screenshot = tab.locator("body > div").screenshot()
                Image.open(io.BytesIO(screenshot)).save(PAGE.parent / match["picture"], quality=85)
    PAGE.write_text(text)


if __name__ == "__main__":
    _renew_page()
