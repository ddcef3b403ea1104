"""The selection of assets and of objects, through edits, other queries and mistakes."""

from playwright.sync_api import expect

from tests.support.images import write_image
from tests.support.pages import (
    add_scenes,
    button,
    expect_count,
    finish_job,
    from_menu,
    open_tile,
    pick,
    query_box,
    run_copied_snippet,
    search,
    shown_ids,
    visit,
)


def expect_selected(page, text, ticked):
    expect(page.locator("#selection").get_by_role("status")).to_have_text(text)
    expect(page.locator(".tile.selected")).to_have_count(ticked)


def test_the_selection_stays_comes_back_is_shown_and_is_what_gets_saved(page, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 12)
    visit(page, sec, "?q=speed < 10 and not exists(asset.tags)")
    from_menu(page, "Select all matching")
    pick(page, 1, 2)
    from_menu(page, "Export…")
    expect(page.get_by_role("heading", name="Export 8 assets")).to_be_visible()
    button(page, "Cancel").click()

    page.keyboard.press("Escape")
    expect(page.locator("#selection")).to_be_hidden()
    button(page, "Bring it back").click()
    button(page, "Tag").click()
    page.get_by_label("Tags", exact=True).press_sequentially("done\n")
    finish_job(page)
    expect_count(page, 2)
    expect_selected(page, "8 selected 8 not in this view", 0)

    search(page, "speed > 7")
    expect_selected(page, "8 selected 6 not in this view", 2)
    pick(page, 0, 3)
    page.reload()
    expect_selected(page, "8 selected 6 not in this view", 2)
    button(page, "Clear the selection").click()
    from_menu(page, "Bring back the last selection")
    button(page, "Show the selection").click()
    expect_selected(page, "All 8 selected", 8)
    expected = [ids[n] for n in (0, 3, 4, 5, 6, 7, 9, 11)]
    assert shown_ids(page) == expected
    assert "asset.id" not in query_box(page).input_value()

    search(page, "")
    expect_count(page, 12)
    button(page, "Save as set").click()
    expect(page.get_by_role("heading", name="Save 8 assets as a set")).to_be_visible()
    page.get_by_label("Name", exact=True).press_sequentially("chosen\n")
    page.wait_for_url("**/sets/chosen/")
    assert sec.assets_in_set("chosen") == expected


def test_single_crops_and_all_but_some_are_edited(page, server, sec, tmp_path):
    ids = add_scenes(sec, tmp_path, 4)

    def list_labels():
        return [each["annotation"]["label"] for each in sec.search_objects()]

    visit(page, sec, "?mode=objects")
    pick(page, 1)
    expect_selected(page, "1 object selected", 1)
    open_tile(page, 4)
    page.get_by_role("checkbox", name="Select", exact=True).check()
    page.keyboard.press("Escape")
    button(page, "Python").click()
    assert run_copied_snippet(page, server).split() == [ids[0], "bear", ids[3], "car"]
    page.keyboard.press("Escape")
    button(page, "Relabel").click()
    page.get_by_label("New class").press_sequentially("fox\n")
    finish_job(page)
    assert list_labels() == ["car", "fox", "car", "car", "fox", "bear"]
    expect(page.locator(".tile.selected")).to_contain_text(["fox", "fox"])

    button(page, "Tag").click()
    page.get_by_label("Tags", exact=True).press_sequentially("checked\n")
    finish_job(page)
    expect(page.locator(".tile .tags")).to_have_count(2)
    search(page, 'object(label = "car")')
    expect_selected(page, "2 objects selected 2 not in this view", 0)
    button(page, "Assets").click()
    expect_selected(page, "2 objects selected in Crops", 0)
    button(page, "Crops").click()
    expect_selected(page, "2 objects selected 2 not in this view", 0)
    button(page, "Select all 3 matching").click()
    pick(page, 1)
    button(page, "Set an attribute").click()
    page.get_by_role("combobox", name="Attribute").fill("doors")
    page.get_by_label("Value", exact=True).press_sequentially("4\n")
    finish_job(page)
    assert [each["asset_id"] for each in sec.search_objects("object(doors = 4)")] == [ids[0], ids[2]]

    button(page, "Delete").click()
    expect(page.get_by_role("heading", name="Delete 2 objects from 2 assets?")).to_be_visible()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    finish_job(page)
    expect(page.locator(".tile")).to_have_count(1)
    assert list_labels() == ["fox", "car", "fox", "bear"]
    page.keyboard.press("Control+z")
    expect(page.locator(".tile")).to_have_count(3)


def test_the_selection_outlasts_adding_it_to_a_set_and_deleting_another_asset(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 4)
    sec.create_set("kept", ids=[])
    visit(page, sec, '?q=not in_set("kept")')
    from_menu(page, "Select all matching")
    pick(page, 3)
    button(page, "Add to set").click()
    page.get_by_label("Existing set").select_option("kept")
    button(page, "Add").click()
    expect_count(page, 1)
    expect_selected(page, "3 selected 3 not in this view", 0)
    open_tile(page)
    page.locator("[data-deletes-asset]").click()
    page.locator("#dialog button.danger").click()
    expect_count(page, 0)
    expect_selected(page, "3 selected 3 not in this view", 0)


def test_the_viewer_steps_from_and_selects_a_crop_whose_tile_is_not_loaded(page, sec, tmp_path):
    sec.add_source(tmp_path)
    boxes = [{"label": "dot", "bbox": [1, 1, 9, 9], "n": n} for n in range(400)]
    [asset_id] = sec.add_assets([{"uri": write_image(tmp_path / "a.jpg"), "annotations": boxes}])
    ids = [each["id"] for each in next(sec.search())["annotations"]]
    page.route("**/crop?*", lambda route: route.fulfill(path=tmp_path / "a.jpg"))
    page.set_viewport_size({"width": 390, "height": 700})
    visit(page, sec, f"?mode=objects&sort=-object.n&asset={asset_id}&object={ids[1]}")
    chosen = page.locator("#shapes .shape.chosen")
    for key, number in (("ArrowRight", 0), ("ArrowLeft", 1), ("ArrowLeft", 2)):
        chosen.wait_for(state="attached")
        page.keyboard.press(key)
        expect(chosen).to_have_attribute("data-id", ids[number])
    page.keyboard.press("x")
    button(page, "Close").click()
    expect_selected(page, "1 object selected", 0)
    count, save = (each.bounding_box() for each in (page.locator("#count"), button(page, "Save as set")))
    assert save["y"] < count["y"] < save["y"] + save["height"]
