import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.images import by_path, write_image
from tests.support.pages import add_scenes, button, expect_count, from_menu, open_tile, search, shown_ids, visit


def expect_text(page, text):
    expect(page.locator("main")).to_contain_text(text)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def make_set(page, name, verb):
    page.get_by_label("Name of the new set").filter(visible=True).fill(name)
    button(page, verb).click()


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
    link(page, "Review the duplicates").click()
    expect_text(page, "2 groups, with 2 spare files")
    page.get_by_label("Keep 1-small.png").check()
    page.get_by_label("Keep 1.png").uncheck()
    page.reload()
    expect(page.get_by_label("Keep 1.png")).not_to_be_checked()
    button(page, "Keep the best…").click()
    make_set(page, "best", "Make the set")
    link(page, "Open the set").click()
    assert (set(by_path(sec, 'in_set("best")')), sec.count()) == ({"0.png", "1-small.png", "2.png"}, 5)


def test_uploaded_vectors_are_mapped_lassoed_and_searched_inside_the_filter(page, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 30)
    vectors = 20 * np.eye(8)[np.arange(30) % 2] + np.random.default_rng(0).normal(size=(30, 8))
    np.savez(tmp_path / "vectors.npz", ids=ids, vectors=vectors)
    visit(page, sec, "map/?q=speed < 20")
    button(page, "Add embeddings").click()
    page.get_by_label("File").set_input_files(tmp_path / "vectors.npz")
    button(page, "Upload").click()
    page.locator("#plot").wait_for(timeout=90_000)
    page.get_by_label("Colour", exact=True).select_option("weather")
    expect(page.get_by_label("Legend").locator("li")).to_have_count(4)

    box, places = page.locator("canvas").bounding_box(), sec.embedding_map()[1]
    side = min(box["width"], box["height"]) - 32
    odd = np.add([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2], (places[1::2] - 0.5) * side)
    (left, top), (right, bottom) = odd.min(axis=0) - 8, odd.max(axis=0) + 8
    page.mouse.move(*odd[0])
    expect(page.locator("#plot img")).to_have_attribute("src", f"/projects/{sec.project}/assets/{ids[1]}/thumbnail")
    page.mouse.move(left, top)
    page.mouse.down()
    for corner in ((right, top), (right, bottom), (left, bottom)):
        page.mouse.move(*corner, steps=4)
    page.mouse.up()
    expect_text(page, "10 assets selected")
    button(page, "Open in the grid").click()
    expect_count(page, 10)
    assert shown_ids(page) == ids[1:20:2]

    search(page, "speed < 9")
    expect_count(page, 9)
    open_tile(page, 2)
    link(page, "More like this").click()
    expect_text(page, "The closest 8 of 9 assets")
    assert shown_ids(page) == [each["id"] for each in sec.similar(ids[2], query="speed < 9")]
    button(page, "Save as set").click()
    page.get_by_label("Name", exact=True).fill("alike")
    button(page, "Save").click()
    expect_text(page, "8 assets")

    visit(page, sec, "similar/")
    button(page, "Pick diverse…").click()
    page.get_by_label("How many").fill("2")
    make_set(page, "diverse", "Pick")
    link(page, "Open the set").click()
    assert sorted(ids.index(id_) % 2 for id_ in sec.assets_in_set("diverse")) == [0, 1]


def test_a_set_is_split_checked_for_leaks_sampled_and_combined(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 60)
    sec.create_set("all", "")

    def tool(set_id, name, typed):
        visit(page, sec, f"sets/{set_id}/")
        from_menu(page, name)
        for label, text in typed.items():
            page.get_by_label(label).fill(text)

    tool("all", "Split…", {"Parts and their shares": "train 70, val 20"})
    page.get_by_label("Keep together").select_option("city")
    button(page, "Split").click()
    expect(page.get_by_role("alert")).to_contain_text("add up to 90")
    page.get_by_label("Parts and their shares").fill("train 70%, val 30%")
    button(page, "Split").click()
    expect_text(page, "50 groups, each on one side")
    assert sec.count('in_set("all-val")') == 18

    for field, outcome in (("city", "None of the 18 assets"), ("weather", "are tied to all-train")):
        tool("all-val", "Look for leaks…", {"From the set": "all-train"})
        page.get_by_label("Also a leak").select_option(field)
        button(page, "Look").click()
        expect_text(page, outcome)

    tool("all", "Sample…", {"How many": "9"})
    page.get_by_label("Balance by").select_option("weather")
    make_set(page, "few", "Sample")
    link(page, "Open the set").click()
    assert [each["count"] for each in sec.facets(["weather"], 'in_set("few")')["weather"]["values"]] == [3] * 3
    tool("all", "Combine…", {"The other set": "few"})
    page.get_by_label("Take").select_option("difference")
    make_set(page, "rest", "Combine")
    expect(page.get_by_role("heading", name="51 assets")).to_be_visible()


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_an_old_version_shows_its_own_labels_and_pictures_and_what_changed(page, sec, tmp_path, compression):
    add_scenes(sec, tmp_path, 20)
    sec.get_streamable_set(sec.commit_set(sec.create_set("all", ""), "First"), compression=compression)
    shutil.copy(tmp_path / "0001.jpg", tmp_path / "before")
    sec.add_assets(
        [{"uri": write_image(tmp_path / "0001.jpg", 77), "annotations": [{"label": "kite", "bbox": [1, 1, 9, 9]}]}]
    )
    sec.commit_set("all", "Second")

    visit(page, sec, "sets/all/")
    link(page, "Changes").first.click()
    expect(page.get_by_role("region", name="Class counts").locator("li")).to_have_text(["car 20 → 19", "kite 0 → 1"])
    expect(page.locator(".tile .quiet")).to_have_text(["car", "kite"])
    expect(page.locator(".shape.match")).to_have_count(2)
    page.locator(".tile a").first.click()
    shown = page.request.get(page.locator(".past img").get_attribute("src")).body()
    assert Image.open(io.BytesIO(shown)).tobytes() == Image.open(tmp_path / "before").tobytes()
    link(page, "all@v1").click()
    expect(page.locator(".tile")).to_have_count(20)
    expect(page.locator("main")).not_to_contain_text("kite")

    page.on("dialog", lambda question: question.accept())
    for action, outcome in (("Verify the originals", "1 overwritten"), ("Evict the shards", "they are the only copy")):
        visit(page, sec, "sets/all/")
        button(page, "Details").last.click()
        button(page, action).click()
        expect_text(page, outcome)
