"""Undoing in Chromium: the message after an edit, the shortcuts, the viewer's history and the pages."""

from playwright.sync_api import expect

from tests.support.pages import add_scenes, button, expect_count, from_menu, open_tile, query_box, visit


def test_an_edit_in_the_viewer_is_shown_undone_and_redone(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 2)
    visit(page, sec)
    open_tile(page)
    toast, history = page.locator("#toast"), page.get_by_role("region", name="History")
    page.locator(".objects button", has_text="bear").click()
    page.get_by_label("Label", exact=True).fill("cub")
    page.keyboard.press("Enter")
    expect(page.locator("#save-state")).to_have_text("Saved")
    expect(history.locator("li").first.locator("del, ins")).to_have_text(["bear", "cub"])
    page.keyboard.press("Control+z")
    expect(toast).to_contain_text("Undone: ")
    expect(page.locator(".objects")).to_contain_text("bear")
    expect(page.locator("#shapes")).to_contain_text("bear")
    page.keyboard.press("Shift+Control+z")
    expect(page.locator(".objects")).to_contain_text("cub")
    expect(history.locator("li")).to_have_count(4)
    history.get_by_role("button", name="Undo").first.click()
    expect(page.locator(".objects")).to_contain_text("bear")

    # The call that added the assets was a job, so the shortcut asks first. Its undo closes the viewer.
    page.keyboard.press("Control+z")
    expect(page.locator("#dialog")).to_contain_text("Undo: Add or update assets")
    button(page, "Cancel").click()
    history.get_by_role("button", name="Undo").last.click()
    page.locator("#dialog").get_by_role("button", name="Undo").click()
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator(".tile")).to_have_count(0)
    button(page, "Redo").click()
    expect_count(page, 2)


def test_a_bulk_action_and_a_restore_are_undone_from_their_pages(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 3)
    version = sec.commit_set(sec.create_set("all", ""))
    visit(page, sec)
    from_menu(page, "Select all matching")
    button(page, "Tag").click()
    page.locator("#dialog [name=tags]").fill("night")
    page.keyboard.press("Enter")
    expect(page.locator(".tile .tags")).to_have_count(3)
    page.locator("#dialog").get_by_role("button", name="Undo").click()
    expect(page.locator("#toast")).to_contain_text("Undone: Tag “night” on 3 assets.")
    expect(page.locator(".tile .tags")).to_have_count(0)

    shortcuts = []
    page.on("request", lambda request: request.url.endswith("/undo/") and shortcuts.append(request))
    query_box(page).press("Shift+Control+z")
    sec.add_assets({"uri": path, "annotations": []} for path in sorted(tmp_path.iterdir()))
    visit(page, sec, f"sets/{version}/samples/")
    assert shortcuts == []
    button(page, "Restore these labels").click()
    button(page, "Restore").click()
    expect(page.get_by_role("region", name="Status")).to_contain_text("Succeeded")
    assert sec.count('object(label = "car")') == 3

    sec.add_assets([{"uri": tmp_path / "0001.jpg", "annotations": [{"label": "van"}]}])
    page.get_by_role("link", name="Activity").click()
    page.locator("li", has_text="Restore the labels").get_by_role("button", name="Undo").click()
    expect(page.locator("#toast")).to_contain_text("Undone: Restore the labels of all@v1. Later work on 1 asset")
    page.locator("#toast").get_by_role("link", name="Details").click()
    expect(page.get_by_role("region", name="Left alone")).to_contain_text("0001.jpg")
    button(page, "Open in the grid").click()
    expect_count(page, 2)
