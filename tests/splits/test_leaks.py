"""The leak report, through the client and on its page."""

import pytest
from playwright.sync_api import expect

from scenebox import Conflict, SceneBoxWarning
from tests.splits.helpers import fill_dialog
from tests.support.images import write_image
from tests.support.pages import add_scenes, button

pytestmark = pytest.mark.filterwarnings("ignore:.*have not been measured")


def test_a_leak_report_names_each_assets_first_cause(sec, tmp_path):
    sec.add_source(tmp_path)
    seeds = {"shared": 0, "a": 1, "a-copy": 1, "b": 2, "b-sibling": 3, "clean": 4}
    records = [
        {"uri": write_image(tmp_path / f"{name}.jpg", seed), "metadata": {"at": [name[0], name]}}
        for name, seed in seeds.items()
    ]
    shared, a, copy, b, sibling, clean = sec.add_assets(records)
    version = sec.commit_set(sec.create_set("train", ids=[shared, a, b]))
    sec.create_set("val", ids=[shared, copy, sibling, clean])
    report = sec.leak_report(version, "val", group_by="at")
    assert report.counts == {"asset.id": 1, "asset.sha256": 1, "asset.duplicate_group": 0, "at": 1}
    assert sec.remove_assets_from_set("val", report.query) == 3
    assert sec.assets_in_set("val") == [clean]
    with pytest.raises(Conflict, match="locked"):
        sec.add_assets_to_set(report.query.split('"')[1], ids=[clean])


@pytest.mark.slow
def test_versions_leak_by_what_they_froze(sec, tmp_path):
    sec.add_source(tmp_path)
    track = [{"label": "car", "track": 7}]
    records = [
        {"uri": write_image(tmp_path / f"{n}.jpg", n // 2), "annotations": track if n % 3 == 0 else []}
        for n in range(4)
    ]
    ids = sec.add_assets(records)
    train, val = (sec.commit_set(sec.create_set(name, ids=some)) for name, some in (("a", ids[:1]), ("b", ids[1:])))
    sec.add_assets([{"uri": write_image(tmp_path / "0.jpg", 9), "annotations": []}])
    with pytest.warns(SceneBoxWarning, match="have no object.track"):
        assert [sec.leak_report(*pair, "object.track").ids for pair in (("a", "b"), (train, val))] == [[], ids[1::2]]


def test_the_dialog_starts_a_report_whose_page_shows_examples_of_each_cause(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 60)
    sec.split_set(sec.create_set("all", ""), {"train": 70, "val": 30}, group_by="city")
    for field, outcome in (("city", "None of the 18 assets"), ("weather", "are tied to all-train")):
        fill_dialog(page, sec, "all-val", "Look for leaks…", {"From the set": "all-train"})
        page.get_by_label("Also a leak").select_option(field)
        button(page, "Look").click()
        expect(page.locator("main")).to_contain_text(outcome)
    cause = page.get_by_role("region", name="The same weather")
    expect(cause.get_by_role("heading", name="rain")).to_be_visible()
    expect(cause.locator(".tile").first).to_be_visible()
