"""Sphinx's settings for the manual, which `make docs` builds into site/."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from scenebox import __version__

project = "SceneBox"
release = __version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "docs._site.extension",
]
exclude_patterns = ["_site"]

# The pages must read the same in a repository's file viewer, so their links and anchors are GitHub's.
myst_heading_anchors = 4
myst_enable_extensions = ["colon_fence"]
myst_fence_as_directive = ["mermaid"]
highlight_language = "none"
smartquotes_action = "D"  # Quotes stay straight, as they must in a query.

# Docstrings put code between single backticks.
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_mock_imports = ["tensorflow", "torch", "torchvision"]
napoleon_use_ivar = True
add_module_names = False
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "SceneBox"
html_favicon = "../static/scenebox/logo.svg"
html_static_path = ["_site/static"]
html_css_files = ["manual.css"]
html_js_files = [("manual.js", {"defer": "defer"})]
html_show_copyright = False
html_copy_source = False
html_show_search_summary = False  # A page that is opened from the disk may not fetch the others.
html_theme_options = {
    f"{scheme}_css_variables": {f"color-brand-{use}": accent for use in ("primary", "content", "visited")}
    for scheme, accent in {"light": "#3451c6", "dark": "#93a9ff"}.items()
}
