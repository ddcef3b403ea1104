"""The pages for duplicates, similarity search and the map, in Chromium."""

import numpy as np
from playwright.sync_api import expect

from tests.support.images import by_path, write_image
from tests.support.pages import add_scenes, button, expect_count, open_tile, search, shown_ids, visit


def expect_text(page, text):
    expect(page.locator("main")).to_contain_text(text)


def get_link(page, name):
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
    get_link(page, "Review the duplicates").click()
    expect_text(page, "2 groups, with 2 spare files")
    page.get_by_label("Keep 1-small.png").check()
    page.get_by_label("Keep 1.png").uncheck()
    page.reload()
    expect(page.get_by_label("Keep 1.png")).not_to_be_checked()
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
    page.locator("#plot").wait_for(timeout=90_000)
    page.get_by_label("Colour", exact=True).select_option("weather")
    expect(page.get_by_label("Legend").locator("li")).to_have_count(4)

    box, positions = page.locator("canvas").bounding_box(), sec.embedding_map()[1]
    side = min(box["width"], box["height"]) - 32
    odd = np.add([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2], (positions[1::2] - 0.5) * side)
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
    get_link(page, "More like this").click()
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
    get_link(page, "Open the set").click()
    assert sorted(ids.index(id_) % 2 for id_ in sec.assets_in_set("diverse")) == [0, 1]
