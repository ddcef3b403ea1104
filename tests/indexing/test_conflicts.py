"""Listing and settling conflicts through the client, and on their page."""

import pytest
from playwright.sync_api import expect

from scenebox import InvalidInput
from tests.support.callers import signed_in, user
from tests.support.images import by_path, fields_by_path, labels_by_path, write_coco, write_images, write_text
from tests.support.pages import button, visit


def make_conflicts(sec, folder):
    """Make a conflict about the field w on each of three images. Return their ids and the report."""
    names = [path.name for path in write_images(folder, 3)]
    write_text(folder / "table.csv", "file,w\n" + "".join(f"{name},old\n" for name in names))
    sec.index(folder)
    ids = [by_path(sec)[name]["id"] for name in names]
    for asset_id in ids:
        sec.update_metadata(asset_id, {"w": "mine"})
    write_text(folder / "table.csv", "file,w\n" + "".join(f"{name},new\n" for name in names))
    return ids, sec.index(folder)


def get_values(sec):
    return [fields["w"] for _, fields in sorted(fields_by_path(sec).items())]


@pytest.mark.slow
def test_conflicts_are_settled_either_way_and_never_over_a_later_edit(sec, tmp_path):
    ids, report = make_conflicts(sec, tmp_path)
    first, second, third = sorted(sec.conflicts(), key=lambda conflict: conflict["uri"])
    assert (report.conflicts, len(report.problems)) == (3, 3)
    assert [first[key] for key in ("asset_id", "path", "mine", "file")] == [ids[0], ["metadata", "w"], "mine", "new"]

    assert sec.settle_conflicts("mine", [first["id"]]).settled == 1
    sec.update_metadata(ids[1], {}, remove=["w"])
    assert "mine" not in sec.conflicts()[-1]
    sec.update_metadata(ids[1], {"w": "later"})
    report = sec.settle_conflicts("file", [second["id"], third["id"]])
    assert (report.settled, len(report.problems), get_values(sec)) == (1, 1, ["mine", "later", "new"])

    sec.settle_conflicts("file")
    assert (sec.conflicts(), get_values(sec)) == ([], ["mine", "new", "new"])
    sec.undo(next(sec.history())["id"])
    assert (sec.index(tmp_path).conflicts, get_values(sec)) == (0, ["mine", "later", "new"])
    with pytest.raises(InvalidInput, match="keep"):
        sec.settle_conflicts("both")


def test_settling_all_on_the_page_covers_only_what_it_showed(index):
    write_images(index.source, 2)
    for value in ("old", "new"):
        write_text(index.source / "table.csv", f"file,w\n0000.jpg,{value}\n0001.jpg,{value}")
        index()
        for name in ("0000.jpg", "0001.jpg"):
            index.edit(name, metadata={"w": "mine"})
    browser = signed_in(user(index.project, "curator"))
    up_to = browser.get("/projects/local/conflicts/").context["up_to"]
    index.edit("0001.jpg", metadata={"w": "later"})
    for wrong in ({"keep": "both"}, {"up_to": "all"}):
        assert (
            browser.post("/projects/local/conflicts/settle/", {"keep": "file", "up_to": up_to} | wrong).status_code
            == 400
        )
    browser.post("/projects/local/conflicts/settle/", {"keep": "file", "up_to": up_to})
    index.work()
    assert [index.fields(name)["w"] for name in ("0000.jpg", "0001.jpg")] == ["new", "later"]


def test_a_conflict_is_found_from_the_job_and_settled_on_its_page(page, sec, tmp_path):
    ids, _ = make_conflicts(sec, tmp_path)
    write_coco(tmp_path / "labels.json", {"0000.jpg": [{"bbox": [2, 2, 20, 12]}]})
    sec.index(tmp_path)
    sec.update_annotation(ids[0], by_path(sec)["0000.jpg"]["annotations"][0]["id"], label="lynx")
    write_coco(tmp_path / "labels.json", {"0000.jpg": [{"bbox": [2, 2, 20, 12], "category_id": 2}]})
    visit(page, sec, f"jobs/{sec.index(tmp_path).job_id}/")
    page.get_by_role("link", name="Settle the conflicts").click()
    conflict = page.locator(".conflict", has_text="lynx")
    expect(conflict.locator(".shape")).to_have_count(2)
    conflict.get_by_role("button", name="Take the file's").click()
    expect(page.get_by_role("heading", name="3 conflicts")).to_be_visible()
    assert labels_by_path(sec)["0000.jpg"] == ["dog"]

    visit(page, sec, "data/")
    page.get_by_role("link", name="See 3 conflicts").click()
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Keep all edits").click()
    page.get_by_role("link", name="Back to the conflicts").click()
    expect(page.get_by_role("heading", name="No conflicts")).to_be_visible()
    assert get_values(sec) == ["mine"] * 3
