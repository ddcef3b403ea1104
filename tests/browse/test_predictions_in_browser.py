"""Predictions are uploaded to a source of their own, and are drawn and counted only while the switch is on."""

import json
import re

from playwright.sync_api import expect

from tests.support.images import write_text
from tests.support.pages import add_scenes, button, expect_count, facet, open_tile, query_box, visit


def preview_upload(page, sec, path, label_source=""):
    visit(page, sec, "data/")
    page.get_by_label("File", exact=True).set_input_files(path)
    page.get_by_label("Label source").fill(label_source)
    button(page, "Preview").click()


def test_uploaded_results_stay_hidden_until_they_are_switched_on(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 2)
    results = [{"image_id": 1, "file_name": "0000.jpg", "category_id": 77, "bbox": [9, 9, 9, 9], "score": 0.5}]
    path = write_text(tmp_path / "run 1.json", json.dumps(results))
    preview_upload(page, sec, path, "ground_truth")
    expect(page.get_by_text("2 annotations of ground_truth would be removed")).to_be_visible()
    preview_upload(page, sec, path)
    button(page, "Import").click()
    page.get_by_role("link", name="Explore the assets").wait_for()
    assert [(each["name"], each["kind"]) for each in sec.label_sources()][1:] == [("run_1", "predictions")]

    visit(page, sec)
    expect(page.locator(".tile .shape")).to_have_count(3)
    expect(facet(page, "object.label")).not_to_contain_text("77")
    button(page, "Predictions").click()
    expect(page.locator(".tile .shape")).to_have_count(4)
    expect(facet(page, "object.label")).to_contain_text("77")
    page.reload()
    expect(button(page, "Predictions")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#object-count")).to_have_text("4 objects")

    open_tile(page)
    expect(page.locator("#shapes .shape")).to_have_count(3)
    button(page, "Predictions 1").click()
    expect(page.locator("#shapes .shape")).to_have_count(2)
    page.keyboard.press("Escape")
    expect(query_box(page)).to_have_value("")
    expect_count(page, 2)

    page.locator("main summary[aria-label=More]").click()
    button(page, "Chart this view").click()
    expect(page.locator(".chart-counts")).to_contain_text(re.compile(r"Objects\s*3|3\s*Objects"))
    page.get_by_role("link", name="Show predictions").click()
    expect(page.locator(".chart-counts")).to_contain_text(re.compile(r"Objects\s*4|4\s*Objects"))

    visit(page, sec, "label-sources/")
    button(page, "Treat as labels").click()
    expect(button(page, "Treat as predictions")).to_be_visible()
    assert sec.count(unit="object") == 4
