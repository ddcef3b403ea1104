"""The way from a folder to a packed set, through Django's admin alone."""

from playwright.sync_api import expect

from tests.support.images import write_images
from tests.support.waiting import wait_until


def save(page):
    page.get_by_role("button", name="Save", exact=True).click()


def run_action(page, row, action):
    page.get_by_role("row").filter(has_text=row).get_by_role("checkbox").first.check()
    page.get_by_label("Action:").select_option(label=action)
    page.get_by_role("button", name="Go").click()


def test_a_source_is_indexed_and_a_set_made_and_packed(page, server, sec, tmp_path):
    write_images(tmp_path, 5)
    page.goto("/admin/assets/source/add/")
    page.get_by_label("Project:").select_option(label=sec.project)
    for uri, outcome in ((tmp_path / "nothing", "has no folder"), (tmp_path, "added successfully")):
        page.get_by_label("Folder or prefix:").fill(str(uri))
        save(page)
        expect(page.locator("main")).to_contain_text(outcome)
    run_action(page, str(tmp_path), "Index")
    wait_until(lambda: sec.count() == 5, "the index job")

    page.goto("/admin/sets/assetset/add/")
    page.get_by_label("Project:").select_option(label=sec.project)
    page.get_by_label("Name:").fill("From the admin")
    for query, outcome in (
        ("asset.nmae = 1", "Did you mean asset.name"),
        ('asset.name < "0003"', "added successfully"),
    ):
        page.get_by_label("Query:").fill(query)
        save(page)
        expect(page.locator("main")).to_contain_text(outcome)
    run_action(page, "from-the-admin", "Pack for streaming")
    wait_until(lambda: [job for job in server.jobs(sec, "pack_media") if job["state"] == "succeeded"], "the pack job")
    assert len(sec.get_streamable_set("from-the-admin@v1")) == 3

    for path, row, shown in (
        ("sets/version", "from-the-admin@v1", "1 shard,"),
        ("jobs/job", "Pack from-the-admin", "3 of 3"),
        ("sets/assetset", "From the admin", "from-the-admin"),
        ("accounts/project", sec.project, "Membership"),
    ):
        page.goto(f"/admin/{path}/?q={sec.project if 'project' in path else ''}")
        listed = page.locator("main").inner_text()
        page.get_by_role("link", name=row).first.click()
        assert shown.lower() in (listed + page.locator("main").inner_text()).lower()
