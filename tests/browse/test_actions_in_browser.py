import json
import zipfile

from playwright.sync_api import expect

from tests.support.pages import (
    add_scenes,
    button,
    expect_count,
    facet,
    finish_job,
    from_menu,
    pick,
    run_copied_snippet,
    search,
    visit,
)


def test_all_matching_but_some_are_tagged_also_where_they_were_never_loaded(page, server, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 200)
    visit(page, sec, "?q=speed >= 10 or speed = 0")
    pick(page, 0)
    button(page, "Select all 191 matching").click()
    pick(page, 1, 3)
    expected = [ids[0], ids[11], *ids[13:]]
    button(page, "Python").click()
    assert run_copied_snippet(page, server).split()[::2] == expected
    page.keyboard.press("Escape")
    button(page, "Tag").click()
    expect(page.get_by_role("heading", name="Tag 189 assets")).to_be_visible()
    page.keyboard.type("keep\n")
    finish_job(page)
    assert [asset["id"] for asset in sec.search('asset.tags = "keep"')] == expected
    expect(facet(page, "asset.tags")).to_contain_text("189")
    expect(page.locator("#selected-count")).to_have_text("189 selected")


def test_a_field_is_set_and_removed_on_what_was_picked_under_several_queries(page, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 8)
    visit(page, sec)
    pick(page, 1)
    search(page, "speed > 5")
    expect_count(page, 2)
    pick(page, 1)
    button(page, "Set a field").click()
    page.get_by_role("combobox", name="Field").fill("speed")
    page.get_by_label("Value", exact=True).press_sequentially("fast\n")
    expect(page.get_by_role("dialog")).to_contain_text("The field holds numbers")
    page.get_by_label("Value", exact=True).fill("-1")
    button(page, "Set").click()
    finish_job(page)
    assert [asset["id"] for asset in sec.search("speed = -1")] == [ids[1], ids[7]]
    expect_count(page, 1)
    button(page, "Clear the selection").click()
    pick(page, 0)
    button(page, "Set a field").click()
    page.get_by_role("combobox", name="Field").fill("city")
    button(page, "Remove the field").click()
    expect(page.get_by_role("dialog")).to_contain_text("Remove city from 1 asset?")
    assert sec.count("not exists(city)") == 0
    button(page, "Remove").click()
    finish_job(page)
    assert [asset["id"] for asset in sec.search("not exists(city)")] == [ids[6]]


def test_nothing_is_done_if_the_count_has_changed_since_it_was_stated(page, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 8)
    visit(page, sec, '?q=weather = "rain"')
    from_menu(page, "Select all matching")
    button(page, "Tag").click()
    page.get_by_label("Tags", exact=True).fill("wet")
    sec.update_metadata(ids[1], {"weather": "rain"})
    button(page, "Add the tags").click()
    expect(page.get_by_role("dialog")).to_contain_text("now has 3 assets, not 2")
    assert sec.count("exists(asset.tags)") == 0


def test_assets_are_added_to_a_set_and_removed_from_it(page, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 6)
    sec.create_set("chosen", ids=ids[:2])
    sec.create_set("newer")
    visit(page, sec)
    pick(page, 1, 2, 3)
    button(page, "Add to set").click()
    page.get_by_label("Existing set").select_option("chosen")
    button(page, "Add").click()
    expect(page.locator("#toast")).to_have_text("Added 2 assets to “chosen”. 1 was already in it.Undo")
    search(page, 'in_set("chosen")')
    expect_count(page, 4)
    button(page, "Clear the selection").click()
    pick(page, 0)
    button(page, "Remove from set").click()
    button(page, "Remove").click()
    expect_count(page, 3)
    assert sec.assets_in_set("chosen") == ids[1:4]


def test_a_selection_is_exported_and_downloaded(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 6)
    visit(page, sec)
    pick(page, 0, 4)
    button(page, "Export").click()
    expect(page.get_by_role("heading", name="Export 2 assets")).to_be_visible()
    page.get_by_label("Include the original files").check()
    page.get_by_role("dialog").get_by_role("button", name="Export").click()
    archives = []
    for name in ("Download the labels", "Originals, part 1"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        assert download.value.suggested_filename.endswith(".zip")
        archives.append(zipfile.ZipFile(download.value.path()))
    coco = json.loads(archives[0].read("annotations.json"))
    assert (len(coco["images"]), len(coco["annotations"])) == (2, 3)
    assert sorted(archives[1].namelist()) == ["images/0000.jpg", "images/0004.jpg"]
