"""A robot log's page in the browser."""

from playwright.sync_api import expect

from tests.e2e.test_every_page import MARKUP, find_programs_words, find_serious_violations
from tests.support.pages import button, open_tile, visit
from tests.support.robot_logs import short_recording, write_log


def test_a_logs_page_lists_its_topics_as_text_and_offers_to_extract(page, sec, tmp_path):
    path = write_log(tmp_path / "a.mcap", short_recording(camera=MARKUP))
    path.write_bytes(path.read_bytes()[:-1])
    sec.index(tmp_path)
    visit(page, sec)
    open_tile(page, 0)
    topics = page.get_by_role("region", name="The log's topics")
    expect(topics.get_by_role("rowheader")).to_contain_text([MARKUP, "/chatter"])
    expect(topics).to_contain_text("It lacks only its index.")
    assert (find_serious_violations(page), find_programs_words(page)) == ([], [])
    button(page.locator("#viewer"), "Extract frames").click()
    expect(page.locator("#dialog")).to_contain_text("1 log")
