"""The dialogs that split, sample and combine, in Chromium."""

from playwright.sync_api import expect

from tests.splits.helpers import fill_dialog
from tests.support.pages import add_scenes, button


def test_a_set_is_split_sampled_and_combined(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 60)
    sec.create_set("all", "")

    fill_dialog(page, sec, "all", "Split…", {"Parts and their shares": "train 70, val 20"})
    page.get_by_label("Keep together").select_option("city")
    button(page, "Split").click()
    expect(page.get_by_role("alert")).to_contain_text("add up to 90")
    page.get_by_label("Parts and their shares").fill("train 70%, val 30%")
    button(page, "Split").click()
    expect(page.locator("main")).to_contain_text("50 groups, each on one side")
    assert sec.count('in_set("all-val")') == 18

    fill_dialog(page, sec, "all", "Sample…", {"How many": "9"})
    page.get_by_label("Balance by").select_option("weather")
    page.get_by_label("Name of the new set").fill("few")
    button(page, "Sample").click()
    page.get_by_role("link", name="Open the set", exact=True).click()
    assert [each["count"] for each in sec.facets(["weather"], 'in_set("few")')["weather"]["values"]] == [3] * 3
    fill_dialog(page, sec, "all", "Combine…", {"The other set": "few"})
    page.get_by_label("Take").select_option("difference")
    page.get_by_label("Name of the new set").fill("rest")
    button(page, "Combine").click()
    expect(page.get_by_role("heading", name="51 assets")).to_be_visible()
