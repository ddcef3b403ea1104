"""An old version's pages, in Chromium."""

import io
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.images import write_image
from tests.support.pages import add_scenes, button, expect_count, facet, open_tile, visit


@pytest.mark.parametrize("compression", [pytest.param("none", marks=pytest.mark.long), "gzip"])
def test_an_old_version_shows_its_own_labels_and_pictures_and_what_changed(page, sec, tmp_path, compression):
    add_scenes(sec, tmp_path, 20)
    sec.get_streamable_set(sec.commit_set(sec.create_set("all", ""), "First"), compression=compression)
    shutil.copy(tmp_path / "0001.jpg", tmp_path / "before")
    sec.add_assets(
        [{"uri": write_image(tmp_path / "0001.jpg", 77), "annotations": [{"label": "kite", "bbox": [1, 1, 9, 9]}]}]
    )
    sec.commit_set("all", "Second")

    visit(page, sec, "sets/all/")
    page.get_by_role("link", name="Changes", exact=True).first.click()
    expect(page.get_by_role("region", name="Class counts").locator("li")).to_have_text(["car 20 → 19", "kite 0 → 1"])
    expect(page.locator(".tile .quiet")).to_have_text(["car", "kite"])
    expect(page.locator(".shape.match")).to_have_count(2)
    page.locator(".tile a").first.click()
    shown = page.request.get(page.locator(".past img").get_attribute("src")).body()
    assert Image.open(io.BytesIO(shown)).tobytes() == Image.open(tmp_path / "before").tobytes()
    page.get_by_role("link", name="all@v1", exact=True).click()
    expect(page.locator(".tile")).to_have_count(20)
    expect(page.locator("main")).not_to_contain_text("kite")

    page.on("dialog", lambda question: question.accept())
    for action, outcome in (("Verify the originals", "1 overwritten"), ("Evict the shards", "they are the only copy")):
        visit(page, sec, "sets/all/")
        button(page, "Details").last.click()
        button(page, action).click()
        expect(page.locator("main")).to_contain_text(outcome)


def test_a_version_is_charted_browsed_and_viewed_as_it_was_frozen(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 12)
    sec.get_streamable_set(sec.create_set("all", ""))
    shutil.copy(tmp_path / "0000.jpg", tmp_path / "before")
    sec.add_assets([{"uri": write_image(tmp_path / "0000.jpg", 77), "annotations": [{"label": "kite"}]}])

    visit(page, sec, "sets/all/")
    page.get_by_role("link", name="Charts", exact=True).click()
    page.get_by_role("link", name="bear: 4 objects").first.wait_for()
    page.get_by_role("region", name="Class balance").get_by_role("link", name="bear: 4 objects").click()
    expect_count(page, 4)
    expect(page.get_by_role("note")).to_contain_text("all@v1, as it was frozen")
    facet(page, "weather").get_by_label("rain").check()
    expect_count(page, 1)
    page.locator(".tile").hover()
    page.keyboard.press("x")
    button(page, "Crops").click()
    expect(page.locator(".tile[data-object]:not([data-object=''])")).to_have_count(1)
    open_tile(page)
    expect(page.locator("#annotation").get_by_label("Label")).to_have_value("bear")
    expect(page.locator("#viewer").locator("input:not([readonly], [type]), [hx-post]")).to_have_count(0)
    shown = page.request.get(page.locator("#stage img").get_attribute("src")).body()
    assert Image.open(io.BytesIO(shown)).tobytes() == Image.open(tmp_path / "before").tobytes()
    page.keyboard.press("Escape")
    button(page, "Save as set").click()
    page.get_by_label("Name").fill("old bears")
    button(page, "Save").click()
    expect(page.get_by_role("heading", name="old bears")).to_be_visible()
    assert [asset["metadata"]["speed"] for asset in sec.search('in_set("old bears")')] == [0]
