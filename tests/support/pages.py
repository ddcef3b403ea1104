"""Steps and locators that many browser tests share."""

import io
import subprocess
import sys

from PIL import Image
from playwright.sync_api import expect

from tests.support.images import write_image
from tests.support.server import server_environment


def add_scenes(sec, folder, count):
    """Add assets. Asset `n` has the speed `n` and a car. Every third has a bear too, which sits if `n` is even."""
    sec.add_source(folder)
    records = []
    for number in range(count):
        bear = {"label": "bear", "bbox": [16, 4, 12, 12], "pose": ("sitting", "standing")[number % 2]}
        weather = {"weather": ("rain", "clear", "snow")[number % 4]} if number % 4 < 3 else {}
        metadata = {"speed": number, "city": f"city {number % 50}", **weather}
        annotations = [{"label": "car", "bbox": [2, 2, 10, 8]}]
        if number % 3 == 0:
            annotations.append(bear)
        uri = write_image(folder / f"{number:04}.jpg", number)
        records.append({"uri": uri, "metadata": metadata, "annotations": annotations})
    return sec.add_assets(records)


def visit(page, sec, path=""):
    page.goto(f"/projects/{sec.project}/{path}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def query_box(page):
    return page.get_by_role("combobox", name="Query")


def search(page, query):
    query_box(page).fill(query)
    page.keyboard.press("Enter")


def facet(page, name):
    return page.get_by_role("region", name=name, exact=True)


def expect_count(page, count):
    expect(page.locator("#count")).to_have_text("1 asset" if count == 1 else f"{count:,} assets")


def shown_ids(page, selector=".tile"):
    return page.locator(selector).evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")


def from_menu(page, name):
    page.locator("main summary[aria-label=More]").click()
    button(page, name).click()


def pick(page, *numbers):
    for number in numbers:
        page.locator(".tile").nth(number).get_by_role("checkbox").click()


def finish_job(page):
    expect(page.locator("#job-status")).to_contain_text("Succeeded")
    page.keyboard.press("Escape")


def open_tile(page, number=0):
    page.locator(".tile").nth(number).click()
    expect(page.locator("#stage")).to_be_visible()


def pixels_of(page, box, inset=0):
    clip = {name: box[name] + (inset if name in "xy" else -2 * inset) for name in ("x", "y", "width", "height")}
    return Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")


def run_copied_snippet(page, server, loop_body="pass"):
    page.get_by_role("button", name="Copy", exact=True).filter(visible=True).click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    script = page.evaluate("navigator.clipboard.readText()").replace("    ...", f"    {loop_body}")
    environment = server_environment(SCENEBOX_TOKEN=server.token)
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
