"""The dialogs that split, look for leaks, sample and combine, in Chromium."""

from playwright.sync_api import expect

from tests.support.pages import add_scenes, button, from_menu, visit


def test_a_set_is_split_checked_for_leaks_sampled_and_combined(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 60)
    sec.create_set("all", "")

    def fill_dialog(set_id, name, typed):
        visit(page, sec, f"sets/{set_id}/")
        from_menu(page, name)
        for label, text in typed.items():
            page.get_by_label(label).fill(text)

    fill_dialog("all", "Split…", {"Parts and their shares": "train 70, val 20"})
    page.get_by_label("Keep together").select_option("city")
    button(page, "Split").click()
    expect(page.get_by_role("alert")).to_contain_text("add up to 90")
    page.get_by_label("Parts and their shares").fill("train 70%, val 30%")
    button(page, "Split").click()
    expect(page.locator("main")).to_contain_text("50 groups, each on one side")
    assert sec.count('in_set("all-val")') == 18

    for field, outcome in (("city", "None of the 18 assets"), ("weather", "are tied to all-train")):
        fill_dialog("all-val", "Look for leaks…", {"From the set": "all-train"})
        page.get_by_label("Also a leak").select_option(field)
        button(page, "Look").click()
        expect(page.locator("main")).to_contain_text(outcome)

    fill_dialog("all", "Sample…", {"How many": "9"})
    page.get_by_label("Balance by").select_option("weather")
    page.get_by_label("Name of the new set").fill("few")
    button(page, "Sample").click()
    page.get_by_role("link", name="Open the set", exact=True).click()
    assert [each["count"] for each in sec.facets(["weather"], 'in_set("few")')["weather"]["values"]] == [3] * 3
    fill_dialog("all", "Combine…", {"The other set": "few"})
    page.get_by_label("Take").select_option("difference")
    page.get_by_label("Name of the new set").fill("rest")
    button(page, "Combine").click()
    expect(page.get_by_role("heading", name="51 assets")).to_be_visible()
