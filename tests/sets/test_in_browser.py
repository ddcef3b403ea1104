import re

from playwright.sync_api import expect

from tests.support.pages import add_scenes, button, from_menu, visit


def test_a_set_is_saved_renamed_locked_deleted_and_restored(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 12)
    sec.create_set("taken")
    visit(page, sec, '?q=weather = "rain"')
    button(page, "Save as set").click()
    page.get_by_role("textbox", name="Name").fill("Taken")
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("is taken")
    page.get_by_role("textbox", name="Name").fill("Rain")
    page.get_by_label("Live").check()
    button(page, "Save").click()
    from_menu(page, "Edit the query…")
    page.get_by_role("textbox", name="Query").fill('weather in ("rain", "snow")')
    button(page, "Save").click()
    expect(page.get_by_role("heading", name="6 assets", exact=True)).to_be_visible()
    from_menu(page, "Rename…")
    page.get_by_role("textbox", name="Name").fill("Wet")
    button(page, "Rename").click()
    expect(page.locator("h1")).to_contain_text("Wet")
    version = sec.commit_set("rain")
    sec.create_set("dry", 'not in_set("rain")', live=True)

    from_menu(page, "Lock")
    expect(page.locator("h1")).to_contain_text("Locked")
    button(page, "Pack").click()
    expect(page.locator("#versions li")).to_contain_text("KB")
    sec.get_streamable_set(version).shard_urls()
    button(page, "Details").click()
    expect(page.get_by_role("dialog")).to_contain_text("in 1 media shard")
    samples = page.get_by_role("list", name="Shard sizes").inner_text()
    assert sum(map(int, re.findall(r"(\d+) sample", samples))) == 6
    page.keyboard.press("Escape")
    from_menu(page, "Unlock")
    expect(page.locator("h1")).not_to_contain_text("Locked")
    from_menu(page, "Delete…")
    expect(page.get_by_role("dialog")).to_contain_text("Live sets: dry")
    button(page, "Delete the set").click()
    expect(page.locator("main")).to_contain_text("Its assets and versions stay")
    assert (sec.count(), len(sec.get_streamable_set(version))) == (12, 6)
    page.get_by_role("link", name="1 deleted").click()
    page.get_by_role("link", name="Wet").click()
    button(page, "Restore").click()
    expect(page.get_by_role("heading", name="6 assets", exact=True)).to_be_visible()
    page.get_by_role("link", name="Sets").click()
    expect(page.locator("li", has_text="Wet").locator("dd")).to_have_text(["6", "v1"])
