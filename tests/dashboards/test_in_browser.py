"""A dashboard's whole life in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.pages import add_scenes, button, expect_count, facet, from_menu, run_copied_snippet, visit


def test_a_dashboard_is_compared_saved_edited_and_leads_to_its_assets(page, server, sec, tmp_path):
    add_scenes(sec, tmp_path, 60)
    sec.create_set("train", "speed < 48")
    sec.create_set("val", "speed >= 48")
    visit(page, sec, "dashboards/default/?set=train")
    page.get_by_label("Compare with").select_option("val")
    expect(facet(page, "Counts")).to_contain_text("val")
    button(page, "Save and edit").click()
    page.get_by_role("textbox", name="Name").fill("Split")
    button(page, "Save").click()

    button(page, "Add a chart").click()
    page.get_by_label("Kind").select_option("Time series")
    page.get_by_label("Date field").fill("speed")
    button(page, "Add").click()
    expect(page.get_by_role("dialog")).to_contain_text("needs dates")
    page.get_by_label("Kind").select_option("Heat map of two fields")
    page.get_by_role("combobox", name="Field", exact=True).fill("weather")
    page.get_by_label("Second field").fill("object.label")
    button(page, "Add").click()
    added = facet(page, "weather by object.label")
    added.get_by_label("Change the chart").click()
    button(added, "Move earlier").click()
    expect(page.locator(".chart h2").nth(-2)).to_have_text("weather by object.label")
    facet(page, "Box sizes").get_by_label("Change the chart").click()
    button(facet(page, "Box sizes"), "Remove").click()
    expect(facet(page, "Box sizes")).to_have_count(0)
    from_menu(page, "Copy as Python")
    assert re.findall(r"assets (\d+)", run_copied_snippet(page, server)) == ["48", "12"]

    visit(page, sec, "dashboards/")
    page.get_by_role("link", name="Split").click()
    added.get_by_role("link", name=re.compile("weather rain, object.label bear: 4 objects.* of train")).click()
    expect_count(page, 4)
    page.go_back()
    from_menu(page, "Delete…")
    button(page, "Delete the dashboard").click()
    expect(page.get_by_text("No saved dashboards yet")).to_be_visible()
