"""A dashboard's whole life in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.images import write_image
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


def get_centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def drag_by_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drag_by_touch(page, start, end):
    session = page.context.new_cdp_session(page)
    middle = [(a + b) / 2 for a, b in zip(start, end, strict=True)]
    for kind, points in (("Start", [start]), ("Move", [middle]), ("Move", [end]), ("End", [])):
        touches = [{"x": x, "y": y} for x, y in points]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})


def wait_for_charts(page):
    page.locator(".chart").first.wait_for()
    expect(page.get_by_text("Counting…")).to_have_count(0)


def test_charts_are_edited_and_arranged_by_mouse_touch_and_keyboard(page, sec, tmp_path, faults):
    add_scenes(sec, tmp_path, 12)
    page.set_viewport_size({"width": 1440, "height": 1400})
    visit(page, sec, "dashboards/default/")
    button(page, "Save and edit").click()
    page.keyboard.type("Mine\n")
    facet(page, "weather").get_by_label("Change the chart").click()
    button(page, "Edit…").click()
    expect(page.get_by_role("combobox", name="Field", exact=True)).to_have_value("weather")
    page.get_by_label("Kind").select_option("Histogram")
    page.get_by_label("Numeric field").fill("speed")
    page.get_by_label("Title").fill("Pace")
    button(page, "Save").click()
    pace, titles = facet(page, "Pace"), page.locator(".chart h2")
    pace.locator(".columns").wait_for()
    wait_for_charts(page)

    grip, corner = button(pace, "Move the chart"), button(pace, "Resize the chart")
    drag_by_mouse(page, get_centre(grip), get_centre(facet(page, "Class balance")))
    expect(titles.nth(1)).to_have_text("Pace")
    drag_by_touch(page, get_centre(grip), get_centre(facet(page, "Box sizes")))
    expect(titles.nth(3)).to_have_text("Pace")
    for _ in range(2):
        page.keyboard.press("ArrowLeft")
    x, y = get_centre(corner)
    drag_by_touch(page, (x, y), (x + 450, y + 170))
    expect(pace).to_have_attribute("data-width", "2")
    corner.press("ArrowDown")
    expect(page.locator(".charts")).to_have_attribute("aria-busy", "false")
    order, size = titles.all_inner_texts(), pace.bounding_box()
    assert order[1] == "Pace" and size["width"] > 900 and size["height"] > 560
    page.reload()
    wait_for_charts(page)
    assert (titles.all_inner_texts(), pace.bounding_box()) == (order, size)

    page.route("**/charts/*/", lambda route: route.abort())
    grip.press("ArrowRight")
    expect(page.locator("#toast")).to_contain_text("not saved")
    expect(titles).to_have_text(order)
    faults[:] = [fault for fault in faults if "ERR_FAILED" not in str(fault)]
    pace.get_by_label("Change the chart").click()
    with page.expect_download() as download:
        pace.get_by_role("link", name="Download as CSV").click()
    assert download.value.suggested_filename == "pace.csv"


_FIND_CLIPPED = """() => [...document.querySelectorAll(".drawing :is(.bars, .name, .ticks, .ticks span, th, data)")]
    .filter(each => each.scrollWidth > each.clientWidth + 1 || each.scrollHeight > each.clientHeight + 1)
    .map(each => each.textContent)"""
_FIND_OUTSIDE = """svg => {
    const picture = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
    document.body.replaceChildren(picture);
    const {width, height} = picture.viewBox.baseVal;
    return [...picture.querySelectorAll("text")].filter(text => {
        const box = text.getBBox();
        return box.x < 0 || box.y < 0 || box.x + box.width > width || box.y + box.height > height;
    }).map(text => text.textContent);
}"""


def test_long_ticks_and_eighty_classes_are_not_clipped_on_the_page_or_in_a_picture(page, sec, tmp_path):
    sec.add_source(tmp_path)
    sec.add_assets(
        {
            "uri": write_image(tmp_path / f"{n}.jpg", n),
            "metadata": {"size": n * 130_000_001, "place": f"Wide {'WM' * 20} {n % 6}", "kind": f"long name {n % 7}"},
            "annotations": [{"label": f"class number {n + 40 * half}"} for half in (0, 1)],
        }
        for n in range(40)
    )
    visit(page, sec, "dashboards/default/")
    wait_for_charts(page)
    expect(facet(page, "Class balance").locator(".name")).to_have_count(80)
    expect(facet(page, "size").locator(".ticks")).to_contain_text(",000,000")
    for width in (1440, 390):
        page.set_viewport_size({"width": width, "height": 850})
        assert page.evaluate(_FIND_CLIPPED) == []
    for address in page.locator("a[href*='format=svg']").evaluate_all("links => links.map(link => link.href)"):
        assert page.evaluate(_FIND_OUTSIDE, page.request.get(address).text()) == []
