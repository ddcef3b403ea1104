"""The grid's panels for duplicates, similarity search and the map, in Chromium."""

import itertools
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.enrichment.helpers import add_shades, get_ids
from tests.support.images import by_path, write_image
from tests.support.pages import add_scenes, button, expect_count, facet, finish_job, open_tile, shown_ids, visit


def expect_text(page, text):
    expect(page.locator("main")).to_contain_text(text)


def get_link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def make_set(page, name, verb):
    page.get_by_label("Name of the new set").filter(visible=True).fill(name)
    button(page, verb).click()


def wait_for_panel(page):
    """The panel is loaded anew after each result."""
    expect(page.locator("#panel-content")).to_have_attribute("aria-busy", "false")


def wait_for_map(page):
    page.locator("#plot canvas[width]").wait_for(timeout=90_000)


def tag_all_shown(page, tag):
    page.locator("main summary[aria-label=More]").click()
    page.locator("#top [data-selects-all]").click()
    button(page, "Tag").click()
    page.get_by_role("dialog").locator("input:visible").first.fill(tag)
    page.keyboard.press("Enter")
    finish_job(page)


def step_and_go_back(page, ids):
    """Open the first tile, step to the second, and go back. The grid must still show the same."""
    address = page.url
    open_tile(page)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#stage")).to_have_attribute("data-asset", ids[1])
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    assert (page.url, shown_ids(page)) == (address, ids)


def draw_around(page, positions):
    """Draw a lasso around these positions on the map, and return where on the screen they lie."""
    wait_for_map(page)
    box = page.locator("#plot canvas").bounding_box()
    side = min(box["width"], box["height"]) - 32
    points = np.add([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2], (positions - 0.5) * side)
    (left, top), (right, bottom) = points.min(axis=0) - 8, points.max(axis=0) + 8
    page.mouse.move(left, top)
    page.mouse.down()
    for corner in ((right, top), (right, bottom), (left, bottom)):
        page.mouse.move(*corner, steps=2)
    page.mouse.up()
    return points


def test_duplicates_are_found_reviewed_and_the_chosen_ones_kept(page, sec, tmp_path):
    for seed in range(3):
        write_image(tmp_path / f"{seed}.png", seed, (64, 48))
    for seed in range(2):
        write_image(tmp_path / f"{seed}-small.png", seed)
    sec.index(tmp_path)
    visit(page, sec)
    page.get_by_title("Analyse").click()
    button(page, "Duplicates and quality").click()
    button(page, "Measure and find duplicates").click()
    get_link(page, "Review the duplicates").click()
    expect_text(page, "2 groups, with 2 spare files")
    ids = {path: asset["id"] for path, asset in by_path(sec).items()}
    assert shown_ids(page) == [ids[path] for path in ("0.png", "0-small.png", "1.png", "1-small.png")]
    button(page, "Only spare copies").click()
    expect_count(page, 2)
    tag_all_shown(page, "spare")
    expect(page.locator(".tile .tags")).to_have_count(2)
    assert set(by_path(sec, 'asset.tags = "spare"')) == {"0-small.png", "1-small.png"}

    page.get_by_label("Select 0-small.png").click()
    wait_for_panel(page)
    button(page, "Keep the best…").click()
    make_set(page, "best", "Make the set")
    get_link(page, "Open the set").click()
    assert (set(by_path(sec, 'in_set("best")')), sec.count()) == ({"0.png", "1-small.png", "2.png"}, 5)


def test_uploaded_vectors_are_mapped_lassoed_and_searched_inside_the_filter(page, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 30)
    vectors = 20 * np.eye(8)[np.arange(30) % 2] + np.random.default_rng(0).normal(size=(30, 8))
    np.savez(tmp_path / "vectors.npz", ids=ids, vectors=vectors)
    visit(page, sec, "map/?q=speed < 20")
    button(page, "Add embeddings").click()
    page.get_by_label("File").set_input_files(tmp_path / "vectors.npz")
    button(page, "Upload").click()
    wait_for_map(page)
    page.get_by_role("combobox", name="Colour").select_option("weather")
    expect(page.get_by_label("Legend").locator("li")).to_have_count(4)

    points = draw_around(page, sec.embedding_map()[1][1:20:2])
    expect_count(page, 10)
    step_and_go_back(page, ids[1:20:2])
    page.reload()
    wait_for_map(page)
    expect(page.locator("#plot")).to_have_attribute("data-points", re.compile(r'"isShown":\[(0,1,){9}0,1]'))
    assert shown_ids(page) == ids[1:20:2]
    page.mouse.move(*points[0])
    expect(page.locator("#plot img")).to_have_attribute("src", f"/projects/{sec.project}/assets/{ids[1]}/thumbnail")
    page.mouse.click(*points[0])
    expect(page.locator("#stage")).to_have_attribute("data-asset", ids[1])

    button(page, "More like this").click()
    expect_text(page, "The closest 19 of 20 assets")
    step_and_go_back(page, get_ids(sec.similar(ids[1], query="speed < 20")))
    wait_for_panel(page)
    button(page, "Pick diverse…").click()
    page.get_by_label("How many").fill("2")
    make_set(page, "diverse", "Pick")
    get_link(page, "Open the set").click()
    assert sorted(ids.index(id_) % 2 for id_ in sec.assets_in_set("diverse")) == [0, 1]


def test_a_text_and_a_dropped_image_rank_the_grid_and_the_view_is_saved(page, sec, tmp_path, monkeypatch):
    ids = add_shades(sec, tmp_path, 30, monkeypatch)
    visit(page, sec, "similar/?limit=3")
    page.get_by_label("Text to search for").fill("blue")
    page.keyboard.press("Enter")
    expect_text(page, "The closest 3 of 30 assets")
    assert shown_ids(page) == ids[:-4:-1]
    tag_all_shown(page, "blue")
    assert [asset["id"] for asset in sec.search('asset.tags = "blue"')] == ids[-3:]

    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "red.png"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(drop, list(b"No picture"))
    expect(page.locator("#toast")).to_contain_text("The file is not a JPEG")
    page.evaluate(drop, list((tmp_path / "0.png").read_bytes()))
    expect_text(page, "Like red.png")
    assert shown_ids(page) == ids[:3]

    button(page, "Views").click()
    page.get_by_label("Save this view as").fill("reds")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Saved the view")
    wait_for_panel(page)
    page.get_by_label("Image to search with").set_input_files(tmp_path / "29.png")
    expect_text(page, "Like 29.png")
    paste = """([bytes, text]) => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], text ? "cells.png" : "pasted.png"));
        if (text) clipboardData.setData("text/plain", text);
        document.body.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
    }"""
    page.evaluate(paste, [list((tmp_path / "1.png").read_bytes()), ""])
    page.evaluate(paste, [list((tmp_path / "2.png").read_bytes()), "1\t2"])
    expect_text(page, "Like pasted.png")
    assert shown_ids(page)[0] == ids[1]
    expect(page.locator("#facets")).to_contain_text("These count all matches")
    button(page, "Stop sorting by similarity").click()
    expect_count(page, 30)
    expect(page.locator("#facets")).not_to_contain_text("These count all matches")

    button(page, "Views").click()
    page.locator("summary", has_text="Rename").click()
    page.get_by_label("New name").fill("warm")
    page.keyboard.press("Enter")
    get_link(page, "warm").click()
    expect_text(page, "Like red.png")
    assert shown_ids(page) == ids[:3]
    button(page, "Views").click()
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("There are none yet")


@pytest.mark.long
def test_a_mislabelled_crop_is_found_on_the_map_and_among_similar_objects(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 9)
    found = list(sec.search_objects())
    pairs = [(each["asset_id"], each["annotation"]["id"]) for each in found]
    looks_like_bear = np.array([each["annotation"]["label"] == "bear" for each in found])
    car = int(np.flatnonzero(~looks_like_bear)[0])
    looks_like_bear[car] = True
    vectors = 20 * np.eye(8)[looks_like_bear.astype(int)] + np.random.default_rng(0).normal(size=(12, 8))
    sec.add_embeddings(pairs, vectors, unit="object")
    visit(page, sec, "?mode=objects&panel=map")
    expect(page.get_by_label("Legend").locator("li")).to_have_text(["car 9", "bear 3"], timeout=90_000)
    positions = dict(zip(*sec.embedding_map(unit="object"), strict=True))
    draw_around(page, np.array([positions[pair] for pair in itertools.compress(pairs, looks_like_bear)]))
    expect(page.locator("#object-count")).to_have_text("4 objects")
    expect(facet(page, "object.label").locator("data")).to_have_text(["3", "1"])

    page.locator(f".tile[data-object='{pairs[car][1]}']").click()
    button(page, "Similar objects").click()
    expect_text(page, "The closest 11 of 12 objects")
    expect(page.locator(".tile").nth(2)).to_contain_text("bear")
    button(page, "Assets").click()
    expect(page.locator(".tile")).to_have_count(9)
    expect(page.locator("#panel")).to_contain_text("No embeddings yet")
