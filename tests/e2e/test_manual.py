"""The manual's site builds, is complete and asks no other host for anything, and its tutorial runs as a notebook."""

import inspect
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import scenebox
from scenebox import clients, loader
from tests.support import needs

pytestmark = pytest.mark.long

# These are the statements of the tutorial's prose. They run in its kernel, before the server stops.
CLAIMS = """
assert report.problems == []
scores = {scene: metrics["AP50"] for scene, metrics in first.by("scene").items()}
assert max(scores["street"], scores["beach"]) < min(scores["backyard"], scores["forest"]), scores

assert (error["annotation"]["label"], error["prediction"]["label"]) == ("person", "bear")
assert sec.count('asset.name = "synthetic-001.jpg" and object(label = "bear" and width = 82)') == 1

assert [each["versions"] for each in sec.runs()] == [["train@v1"], ["train@v2"]]
assert len(sec.get_streamable_set("train@v1")) < len(sec.get_streamable_set("train"))
assert sec.count('in_set("train") and weather = "snow"') == 0 < sec.count('in_set("val") and weather = "snow"')
overall, old, new = (second.compare(baseline, each)["metrics"]["AP50"] for each in ("", wildlife, f"not {wildlife}"))
assert overall["low"] > 0 and new["difference"] > old["difference"], (overall, old, new)
"""


def build(source, output):
    needs.docs_tools()
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "-c", needs.CHECKOUT / "docs"]
    return subprocess.run([*command, source, output], capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    result = build(needs.CHECKOUT / "docs", folder)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def tab(browser, site, faults):
    """Return a page of the browser for which a request for anything outside the site is a fault, and is not sent."""

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    with browser.new_context() as context:
        context.route(lambda url: not url.startswith(site.as_uri()), refuse)
        opened = context.new_page()
        opened.on("requestfailed", lambda request: faults.append(request.url))
        opened.on("pageerror", faults.append)
        yield opened


def test_no_page_asks_another_host_for_anything(site, tab):
    pages = sorted(site.rglob("*.html"))
    assert len(pages) > len(list((needs.CHECKOUT / "docs").rglob("*.md")))
    for page in pages:
        tab.goto(page.as_uri())


def test_the_architecture_page_draws_its_diagram(site, tab):
    tab.goto((site / "architecture.html").as_uri())
    expect(tab.locator(".mermaid svg").get_by_text("Celery workers")).to_be_visible()


def test_the_search_finds_a_guide(site, tab):
    tab.goto((site / "index.html").as_uri())
    tab.get_by_placeholder("Search").fill("FiftyOne")
    tab.keyboard.press("Enter")
    expect(tab.locator("#search-results").get_by_role("link", name="Coming from FiftyOne").first).to_be_visible()


def test_the_reference_has_every_public_name_and_route(site, openapi):
    text = "".join(page.read_text() for page in site.glob("reference/*.html"))
    names = [name for module in (scenebox, clients, loader) for name in module.__all__]
    for owner in (clients.SceneEngineClient, clients.Evaluation, loader.StreamableSet):
        names += [f"{owner.__name__}.{name}" for name, _ in inspect.getmembers(owner) if not name.startswith("_")]
    assert [name for name in names if f'.{name}"' not in text] == []
    operations = sum(map(len, openapi["paths"].values()))
    assert (site / "reference/rest.html").read_text().count("<h3>") == operations


def test_a_broken_link_fails_the_build(tmp_path):
    (tmp_path / "index.md").write_text("# Start\n\n[A page](gone.md) and [a heading](#nowhere)\n")
    result = build(tmp_path, tmp_path / "site")
    assert result.returncode != 0
    assert "gone" in result.stderr and "nowhere" in result.stderr


@pytest.mark.timeout(600)
def test_the_tutorial_runs_as_a_notebook_and_says_what_happens(site, tmp_path):
    import nbformat

    from docs._site.tutorial import get_stream, run_notebook

    notebook = nbformat.read(site / "tutorial.ipynb", as_version=4)
    stop = [cell.source for cell in notebook.cells].index("sec.stop()")
    notebook.cells.insert(stop, nbformat.v4.new_code_cell(CLAIMS))
    cells = run_notebook(notebook, tmp_path)

    assert [get_stream(cell, "stderr") for cell in cells if "Warning" in get_stream(cell, "stderr")] == []
    sheets = [cell.outputs[-1].data["text/html"] for cell in cells if "sec.show(" in cell.source]
    assert len(sheets) == 4 and all("data:image/" in sheet for sheet in sheets)
