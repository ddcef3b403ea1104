"""Every dialog that deletes says what depends on the thing."""

import re

import pytest
from django.utils.html import strip_tags
from playwright.sync_api import expect

from tests.support.media import write_video
from tests.support.pages import add_scenes, button, expect_count, open_tile, visit


def read_dependants(html):
    """Return the names in each group of a dialog, by the group's title."""
    groups = re.findall(r"<b>([\w ]+):</b>(.*?)<p", html, re.DOTALL)
    return {title: sorted(strip_tags(names).strip().split(", ")) for title, names in groups}


@pytest.fixture
def used(driver):
    """Give the images a set, a version, live sets, dashboards, a split, a schedule and an open round."""
    project = driver.project
    driver.post("sets/", name="All", query="")
    driver.post("sets/", name="last", ids=driver.ids[3:])
    driver.post("sets/all/versions/")
    live_queries = {
        "cats": 'in_set("All") and labelled("ground_truth")',
        "old": 'in_set("all@v1")',
        "no": "asset.width < 0",
    }
    for name, query in live_queries.items():
        driver.post("sets/", name=name, query=query, live=True)
    for name in ("all", "all@v1", "last"):
        project.dashboards.create(name=f"On {name}", set_id=name)
    project.sets.get(slug="all").splits.create(options={"label_source": "ground_truth"})
    driver.post("schedules/", folder=str(driver.folder), minutes=60, set_id="all")
    driver.post("label-schemas/", name="cars", classes={"box": ["car"]})
    account = project.vendor_accounts.create(name="vendor", vendor="cvat")
    fields = {
        "set_id": "all",
        "schema_name": "cars",
        "schema_content": {},
        "source": "round-1",
        "target": "ground_truth",
    }
    project.rounds.create(number=1, account=account, state="out", **fields).items.create(
        asset_id=driver.ids[0], batch=0
    )
    return driver


@pytest.mark.slow
def test_each_dialog_lists_what_depends_on_its_thing_and_nothing_else(used):
    schedule, split, versions = [f"{used.folder} every 60 min"], ["Split of all"], ["all@v1"]
    common = {"Versions": versions, "Splits": split, "Open rounds": ["Round 1"]}
    selection = used.browser.post("/projects/local/dialogs/delete/", {"ids": used.ids[0]}).content.decode()
    of_asset = {"Sets": ["All (1)"], "Live sets": ["cats", "old"], "Dashboards": ["On all"]}
    assert read_dependants(selection) == common | of_asset

    of_set = {"Live sets": ["cats"], "Dashboards": ["On all"], "Schedules": schedule}
    assert read_dependants(used.page("sets/all/delete-dialog/")) == common | of_set
    assert read_dependants(used.page("sets/no/delete-dialog/")) == {}
    of_version = {"Live sets": ["old"], "Dashboards": ["On all@v1"]}
    assert read_dependants(used.page("sets/all@v1/delete-version-dialog/")) == of_version
    of_labels = read_dependants(used.page("delete-label-source-dialog/", name="ground_truth"))
    assert of_labels == common | {"Live sets": ["cats"]}
    assert read_dependants(used.page("delete-schema-dialog/", schema="cars")) == {"Open rounds": ["Round 1"]}
    of_source = read_dependants(used.page(f"data/sources/{used.project.sources.get().pk}/delete-dialog/"))
    assert (of_source["Sets"], of_source["Schedules"]) == (["All (4)", "last (1)"], schedule)
    assert read_dependants(used.page("delete-dialog/")).keys() == {*common, "Sets", "Dashboards", "Schedules"}

    used.post("delete-assets/", ids=used.ids[:1])
    assert used.browser.get(f"/projects/local/assets/{used.ids[0]}/picture").status_code == 200
    assert read_dependants(used.page("trash/empty-dialog/")) == {"Versions": versions, "Open rounds": ["Round 1"]}
    used.post("empty-trash/")
    assert used.project.rounds.get().state == "done"


@pytest.mark.slow
def test_a_video_names_its_frames(driver):
    write_video(driver.folder / "clip.mp4", frames=2)
    driver.index()
    driver.post("extract-frames/", fps=None)
    dialog = driver.browser.post("/projects/local/dialogs/delete/", {"ids": driver.assets()["clip.mp4"]["id"]})
    assert read_dependants(dialog.content.decode()) == {"Extracted frames": ["2 frames"]}


@pytest.mark.slow
@pytest.mark.parametrize("path", ["delete-label-source-dialog/", "delete-schema-dialog/"])
def test_a_dialog_needs_its_name(driver, path):
    assert driver.browser.get(f"/projects/local/{path}").status_code == 400


def test_assets_are_deleted_restored_and_erased_in_the_browser(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 6)
    version = sec.commit_set(sec.create_set("train", ""))
    visit(page, sec)
    for number in (0, 1):
        page.locator(".tile input").nth(number).click()
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("Sets: train (2)")
    button(page, "Move to the trash").click()
    expect_count(page, 4)
    open_tile(page)
    button(page, "Delete…").click()
    button(page, "Move to the trash").click()
    expect(page.locator("#viewer")).to_be_hidden()
    expect_count(page, 3)

    page.locator("summary[aria-label^=Project]").click()
    page.get_by_role("link", name="Trash").click()
    button(page, "Restore 0001.jpg").click()
    expect(page.get_by_role("heading", name="2 assets")).to_be_visible()
    button(page, "Empty the trash…").click()
    button(page, "Empty the trash").click()
    page.get_by_role("link", name="delete those versions").click()
    button(page, f"Delete {version}").click()
    button(page, "Delete the version").click()
    expect(page.locator("main")).to_contain_text("The version is gone")
    assert (sec.count(), sec.versions("train")) == (4, [])
