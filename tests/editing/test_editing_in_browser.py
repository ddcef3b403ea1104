"""The page of classes, and the viewer's guards against overwriting a value unseen."""

from playwright.sync_api import expect

from tests.support.pages import add_scenes, button, expect_count, open_tile, visit


def expect_rows(page, rows):
    expect(page.locator("tbody td:not(:last-child)")).to_have_text(" ".join(rows).split())


def test_classes_are_listed_renamed_on_a_query_and_merged(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 7)
    visit(page, sec)
    page.get_by_role("link", name="Classes").click()
    dialog = page.get_by_role("dialog")
    expect_rows(page, ["car 7 7", "bear 3 3"])
    page.get_by_label("On the assets that match").press_sequentially("speed < 2\n")
    expect_rows(page, ["car 2 2", "bear 1 1"])
    button(page, "Rename car").click()
    expect(dialog).to_contain_text("changes 2 annotations of ground_truth on 2 assets that match speed < 2")
    page.get_by_label("New name").press_sequentially("van\n")
    expect(page.locator("#job-status")).to_contain_text("Succeeded")
    page.keyboard.press("Escape")
    expect_rows(page, ["van 2 2", "bear 1 1"])

    visit(page, sec, "classes/")
    for name in ("car", "van"):
        page.get_by_role("checkbox", name=name).check()
    button(page, "Merge the chosen…").click()
    expect(dialog).to_contain_text("changes 7 annotations")
    page.get_by_label("New name").fill("car")
    expect(dialog).to_contain_text("changes 2 annotations of ground_truth on 2 assets. “car” has 5 annotations already")
    button(page, "Merge").click()
    expect_rows(page, ["car 7 7", "bear 3 3"])
    page.keyboard.press("Escape")
    page.set_viewport_size({"width": 390, "height": 700})
    page.get_by_role("row").last.get_by_role("link").last.click()
    expect_count(page, 3)


def test_the_viewer_overwrites_no_value_unseen(page, sec, tmp_path):
    [asset_id] = add_scenes(sec, tmp_path, 1)
    visit(page, sec)
    open_tile(page)
    page.locator("#details").get_by_role("button", name="Add a field").click()
    page.keyboard.type("weather")
    page.get_by_role("textbox", name="Value").press_sequentially("fog\n")
    expect(page.locator("#field-form")).to_contain_text("weather is rain already")
    assert sec.count('weather = "rain"') == 1
    button(page, "Replace it").click()
    expect(button(page, "Edit weather: fog")).to_be_visible()

    button(page, "Edit weather: fog").click()
    sec.set_values("weather", {asset_id: "hail"})
    page.keyboard.type("mist\n")
    expect(page.locator("#field-form")).to_contain_text("weather is hail already")
    button(page, "Remove").click()
    expect(page.locator("#field-form")).to_contain_text("Somebody has set weather to hail meanwhile")
    assert sec.count('weather = "hail"') == 1
