"""The Sphinx extension that fills the reference's pages, draws diagrams and writes the tutorial as a notebook."""

import html
from pathlib import Path
from typing import Any

import nbformat
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from docs._site import python_reference, rest_reference, tutorial

_GENERATORS = {
    "reference/client": python_reference.describe_client,
    "reference/results": python_reference.describe_results,
    "reference/loader": python_reference.describe_loader,
    "reference/rest": rest_reference.describe_routes,
    "reference/schemas": rest_reference.describe_schemas,
}
_DIAGRAM = '<pre class="mermaid">'


class Mermaid(SphinxDirective):
    """A diagram, which the site's own copy of Mermaid draws. sphinxcontrib-mermaid would ask a CDN for its scripts."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        text = html.escape("\n".join(self.content))
        return [nodes.raw("", f"{_DIAGRAM}{text}</pre>", format="html")]


def _append_reference(app: Sphinx, page: str, source: list[str]) -> None:
    if page in _GENERATORS:
        source[0] += "\n" + "\n\n".join(_GENERATORS[page]())


def _add_diagram_script(app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    if _DIAGRAM in context.get("body", ""):
        app.add_js_file("mermaid.min.js", loading_method="defer")


def _write_notebook(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        nbformat.write(tutorial.build_notebook(), Path(app.outdir) / "tutorial.ipynb")


def setup(app: Sphinx) -> None:
    app.add_directive("mermaid", Mermaid)
    app.connect("source-read", _append_reference)
    app.connect("html-page-context", _add_diagram_script)
    app.connect("build-finished", _write_notebook)
