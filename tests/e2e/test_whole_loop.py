"""The way from a folder to a training loop, through the pages alone."""

from playwright.sync_api import expect

from tests.support.pages import (
    button,
    expect_count,
    facet,
    open_tile,
    query_box,
    run_copied_snippet,
    shown_ids,
    visit,
)


def test_from_a_folder_to_a_snippet_that_streams_the_chosen_assets(page, server, sec, shared_data):
    visit(page, sec)
    page.get_by_role("link", name="Bring data in").click()
    page.get_by_label("Folder on the server").fill(str(shared_data / "coco-subset"))
    button(page, "Test the connection").click()
    expect(page.locator("#survey")).to_contain_text("76 images")
    button(page, "Index").click()
    page.get_by_role("link", name="Explore the assets").click()
    expect_count(page, 76)
    button(page, "Clear the query").click()

    facet(page, "object.label").get_by_label("person").check()
    expect(query_box(page)).to_have_value('object(label = "person")')
    people = [asset["id"] for asset in sec.search('object(label = "person")')]
    expect_count(page, len(people))
    assert shown_ids(page) == people
    expect(page.locator(".tile .match")).to_have_count(67)

    open_tile(page, 1)
    expect(page.locator("#shapes .shape")).to_have_count(
        len(next(sec.search(f'asset.id = "{people[1]}"'))["annotations"])
    )
    page.wait_for_function("() => document.querySelector('.sheet img').naturalWidth > 0")
    page.keyboard.press("x")
    page.keyboard.press("Escape")
    page.locator(".tile").nth(4).get_by_role("checkbox").click()
    page.locator(".tile").nth(7).click(modifiers=["Shift"])
    chosen = [people[1], *people[4:8]]

    button(page, "Add to set").click()
    expect(page.get_by_role("dialog")).to_contain_text("Add 5 assets to a set")
    page.get_by_label("New set").fill("People")
    button(page, "Create").click()
    expect(page.get_by_role("heading", name="5 assets", exact=True)).to_be_visible()

    page.get_by_role("link", name="Dashboard", exact=True).click()
    facet(page, "Class balance").get_by_role("link", name="person:").click()
    expect_count(page, 5)
    assert shown_ids(page) == chosen
    page.go_back()
    page.get_by_role("link", name="Open the set").click()

    button(page, "Commit and pack").click()
    button(page, "Commit").click()
    expect(page.locator("#versions li")).to_contain_text("B")
    expect(page.locator("#versions progress")).to_have_count(0)
    expect(page.locator("pre:visible")).to_contain_text("people@v1")
    printed = run_copied_snippet(page, server, "print(*(entry['asset']['id'] for entry in metadata))")
    assert sorted(printed.split()) == sorted(chosen)
