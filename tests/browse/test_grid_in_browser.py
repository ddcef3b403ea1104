import re

import pytest
from playwright.sync_api import expect

from tests.support.pages import (
    add_scenes,
    button,
    expect_count,
    facet,
    from_menu,
    open_tile,
    query_box,
    run_copied_snippet,
    search,
    shown_ids,
    visit,
)

_FIRST_IN_SIGHT = """[...document.querySelectorAll('.tile')]
    .find(tile => tile.getBoundingClientRect().top > document.getElementById('top').getBoundingClientRect().bottom - 80)
    .dataset.id"""


@pytest.fixture(scope="module")
def many(server, tmp_path_factory):
    """Tests only read it."""
    sec = server.new_project("many scenes")
    return sec, add_scenes(sec, tmp_path_factory.mktemp("scenes"), 900)


def scroll_to(page, asset_id, direction=1):
    while not page.locator(f'.tile[data-id="{asset_id}"]').count():
        page.mouse.wheel(0, 1_500 * direction)
        page.wait_for_timeout(30)
    page.locator(f'.tile[data-id="{asset_id}"]').scroll_into_view_if_needed()


def test_clicks_in_the_sidebar_edit_the_text_and_the_text_ticks_the_sidebar(page, many):
    sec, _ = many
    visit(page, sec, "?q=speed < 100 or speed > 800&f=weather&f=object.label&f=object.pose")
    weather = facet(page, "weather")
    weather.get_by_label("rain").click()
    weather.get_by_label("snow").click()  # Without waiting for the first.
    expect(query_box(page)).to_have_value('(speed < 100 or speed > 800) and weather in ("rain", "snow")')
    expect(weather.locator("label", has_text="clear")).to_contain_text("50")
    weather.get_by_label("Missing").check()
    expect_count(page, 149)
    weather.get_by_role("button", name="Clear").click()
    expect_count(page, 199)

    search(page, "weather == 'clear'")
    expect(weather.get_by_label("clear")).to_be_checked()
    facet(page, "object.label").get_by_label("bear").check()
    facet(page, "object.pose").get_by_label("standing").check()
    expect(query_box(page)).to_have_value("""weather == 'clear' and object(label = "bear" and pose = "standing")""")
    expect_count(page, 75)
    search(page, "")
    expect_count(page, 900)
    weather.get_by_text("rain").click(modifiers=["Alt"])
    expect(query_box(page)).to_have_value('not weather = "rain"')
    weather.get_by_label("rain, left out").click()
    expect(query_box(page)).to_have_value("")


def test_a_histogram_is_dragged_or_typed_into(page, many):
    visit(page, many[0], "?f=speed")
    bins = facet(page, "speed").locator(".bins > span")
    bins.nth(4).drag_to(bins.nth(2))
    expect(query_box(page)).to_have_value("speed >= 100 and speed < 250")
    expect_count(page, 150)
    expect(bins).to_have_count(18)
    expect(facet(page, "speed").locator(".chosen")).to_have_count(3)
    page.get_by_role("textbox", name="To").fill("1,5")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("is not a number")
    page.get_by_role("textbox", name="To").fill("110")
    page.keyboard.press("Enter")
    expect_count(page, 11)


def test_any_field_can_be_added_searched_and_removed(page, many):
    visit(page, many[0], "?f=weather")
    button(page, "Add a field").click()
    page.get_by_label("Search the fields").fill("cit")
    page.keyboard.press("Enter")  # The list still starts with another field.
    city = facet(page, "city")
    city.get_by_role("button", name="42 more").click()
    expect(page.locator("#dialog")).to_be_hidden()
    for count in (18, 900):
        city.get_by_label("city 20").click()
        expect_count(page, count)
        expect(city.get_by_role("button", name="Clear")).to_have_count(int(count == 18))
        expect(city.get_by_role("checkbox")).to_have_count(30)
    city.get_by_role("searchbox").fill("Y 49")
    expect(city.get_by_role("checkbox")).to_have_count(1)
    city.get_by_label("city 49").check()
    expect_count(page, 18)
    expect(city.get_by_role("button", name="Clear")).to_be_visible()
    expect(city.get_by_role("checkbox")).to_be_checked()
    expect(city.get_by_role("searchbox")).to_have_value("Y 49")
    button(page, "Remove weather from the sidebar").click()
    expect(page.locator(".facet")).to_have_count(1)
    page.reload()
    expect(page.locator(".facet h3")).to_have_text(["city"])


def test_the_query_box_completes_and_marks_mistakes_in_place(page, many):
    visit(page, many[0])
    page.keyboard.press("/")
    page.keyboard.type("wea")
    expect(page.get_by_role("option")).to_have_text([re.compile("weather")])
    page.keyboard.press("Tab")
    page.keyboard.type("= sn")
    page.get_by_role("option", name='"snow"').click()
    page.keyboard.type(" and object(po")
    expect(page.get_by_role("option")).to_have_text([re.compile("pose")])
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(query_box(page)).to_have_value('weather = "snow" and object(pose ')

    search(page, 'city != "🐻" and wether = "rain"')
    expect(page.locator("#query-error")).to_contain_text("Did you mean weather")
    expect(page.locator(".query-echo mark")).to_have_text("wether")
    page.reload()
    expect(page.locator(".query-echo mark")).to_have_text("wether")
    search(page, 'weather = "rain"')
    expect_count(page, 225)
    expect(page.locator("#query-error")).to_be_hidden()

    query_box(page).fill("Bear")
    expect(page.get_by_role("option")).to_contain_text(["Search labels", "Search file names", "Search by meaning"])
    page.get_by_role("option", name="Search labels").click()
    expect_count(page, 300)
    search(page, "0007.JPG")
    expect(page.get_by_role("link", name="Meaning")).to_have_attribute("href", re.compile(r"\?text=0007.JPG"))
    expect(page.locator("#query-error")).to_be_hidden()
    page.get_by_role("button", name="File names").click()
    expect(query_box(page)).to_have_value('asset.name = "0007.jpg"')
    expect_count(page, 1)
    query_box(page).fill("dogs in the snow")
    page.get_by_role("option", name="Search by meaning").click()
    expect(page).to_have_url(re.compile(r"\?text=dogs\+in\+the\+snow"))
    expect(page.locator("main")).to_contain_text("embeddings", ignore_case=True, use_inner_text=True)


def test_crops_sorting_size_and_overlays_are_in_the_address(page, server, many):
    sec, ids = many
    visit(page, sec, '?q=speed < 30 and object(pose = "sitting")')
    expect(page.locator(".tile .match")).to_have_count(5)
    expect(page.locator(".tile .other")).to_have_count(5)
    button(page, "Crops").click()
    button(page, "Sort").click()
    page.get_by_role("button", name="speed").filter(has=page.locator("code")).click()
    button(page, "Descending").click()
    expect(page.locator(".tile").first).to_have_attribute("data-id", ids[24])
    page.get_by_label("Tile size").fill("400")
    button(page, "Show annotations").click()
    page.reload()
    assert shown_ids(page) == ids[24::-6]
    assert page.locator(".tile").first.bounding_box()["width"] >= 400
    expect(page.locator(".tile").first).to_contain_text("bear")
    expect(page.locator(".tile svg").first).to_be_hidden()
    page.wait_for_function("() => document.querySelector('.tile img').naturalWidth > 0")
    from_menu(page, "Copy as Python")
    assert run_copied_snippet(page, server).split() == [word for id_ in ids[24::-6] for word in (id_, "bear")]


@pytest.mark.long
def test_the_grid_is_endless_both_ways_and_back_restores_the_place(page, many):
    sec, ids = many
    visit(page, sec)
    page.locator(".tile").nth(2).get_by_role("checkbox").click()
    scroll_to(page, ids[800])
    assert 100 < len(shown := shown_ids(page)) <= 660
    assert shown == ids[ids.index(shown[0]) :][: len(shown)]
    page.locator(f'.tile[data-id="{ids[800]}"]').click(modifiers=["Shift"])
    expect(page.locator("#selected-count")).to_have_text("799 selected")
    place = page.evaluate(_FIRST_IN_SIGHT)

    facet(page, "weather").get_by_label("rain").check()
    expect_count(page, 225)
    page.go_back()
    expect_count(page, 900)
    expect(query_box(page)).to_have_value("")
    page.wait_for_function(f"() => {_FIRST_IN_SIGHT} === '{place}'")
    page.get_by_role("link", name="Jobs").click()
    page.go_back()
    page.wait_for_function(f"() => {_FIRST_IN_SIGHT} === '{place}'")
    page.mouse.move(700, 400)
    scroll_to(page, ids[0], direction=-1)
    assert shown_ids(page)[:70] == ids[:70]
    assert shown_ids(page, ".tile.selected")[:3] == ids[2:5]


def test_a_sidebar_that_hangs_holds_no_picture_up_and_those_just_out_of_sight_are_fetched_too(page, many):
    visit(page, many[0])
    rain = facet(page, "weather").get_by_label("rain")
    rain.wait_for()
    page.route("**/facets/**", lambda route: None)
    rain.click()
    expect(query_box(page)).to_have_value('weather = "rain"')
    page.wait_for_function(
        """() => [...grid.children].slice(0, 28).every(tile => tile.querySelector("img").naturalWidth)
            && grid.children[27].getBoundingClientRect().top > innerHeight"""
    )
    expect(page.locator(".tile img").first).to_be_visible()
    expect(page.locator("#facets")).to_have_class("is-loading")


def test_keys_work_except_while_typing(page, many):
    sec, ids = many
    visit(page, sec)
    for key in ("ArrowRight", "ArrowRight", "x", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#viewer-title")).to_have_text("0001.jpg")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-title")).to_have_text("0002.jpg")
    page.get_by_label("Add a tag").press_sequentially("x/?0")
    for key in ("ArrowLeft", "Escape"):
        page.keyboard.press(key)
    expect(page.get_by_label("Add a tag")).to_have_value("x/?0")
    expect(page.locator("#viewer-title")).to_have_text("0002.jpg")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Shortcuts")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    expect(query_box(page)).to_be_focused()
    page.keyboard.type("x?/")
    page.keyboard.press("Escape")
    expect(query_box(page)).to_have_value("x?/")
    assert shown_ids(page, ".tile.selected") == [ids[1]]
    page.keyboard.press("Escape")
    expect(page.locator("#selection")).to_be_hidden()


def test_the_viewer_steps_past_what_is_loaded_and_is_in_the_address(page, many):
    sec, ids = many
    visit(page, sec, f"?at=840&asset={ids[840]}")
    expect(page.locator("#viewer-title")).to_have_text("0840.jpg")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#viewer-title")).to_have_text("0839.jpg")
    page.reload()
    expect(page.locator("#viewer-title")).to_have_text("0839.jpg")
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("asset="))
    open_tile(page, 62)
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()


def test_a_failed_request_shows_a_message(page, many, faults):
    visit(page, many[0])
    expect(facet(page, "weather").get_by_label("rain")).to_be_visible()
    search(page, "speed in (" + "1, " * 3_000 + "1)")
    expect(page.locator("#toast")).to_contain_text("too long")
    query_box(page).fill("")
    page.route("**/*", lambda route: route.abort())
    facet(page, "weather").get_by_label("rain").click()
    expect(page.locator("#toast")).to_contain_text("cannot be reached")
    expect(facet(page, "weather").get_by_label("rain")).not_to_be_checked()
    page.route("**/*", lambda route: route.fulfill(status=502, content_type="text/html", body="<h1>Bad gateway</h1>"))
    button(page, "Sort").click()
    expect(page.locator("#toast")).to_contain_text("answered 502")
    page.unroute("**/*")
    page.context.clear_cookies()
    button(page, "Crops").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    faults[:] = [fault for fault in faults if not re.match("Failed to load resource|Response Status", str(fault))]
