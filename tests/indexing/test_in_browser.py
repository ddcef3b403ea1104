import os

import pytest
from playwright.sync_api import expect

from curation.indexing import browsing
from tests.support.images import (
    by_path,
    fields_by_path,
    labels_by_path,
    write_coco,
    write_image,
    write_images,
    write_text,
)
from tests.support.media import write_video
from tests.support.pages import add_scenes, button, from_menu, open_tile, visit


def test_a_source_is_tested_indexed_and_scheduled_and_its_problems_are_listed(page, sec, tmp_path):
    write_image(tmp_path / "day 1" / "a.jpg")
    write_text(tmp_path / "day 1" / "broken.jpg", "<html>")
    visit(page, sec, "data/")
    page.get_by_label("Folder on the server").fill(str(tmp_path / "nothing"))
    button(page, "Test the connection").click()
    expect(page.get_by_role("alert").filter(visible=True)).to_contain_text("nothing")
    page.get_by_label("Folder on the server").fill(f' "{tmp_path}" ')
    page.get_by_text("Options").click()
    page.locator("#index-form").get_by_label("Add the assets to a set").fill("Inbox")
    page.locator("#index-form").get_by_label("Fields from the path").fill("{drive}/*.jpg")
    page.get_by_label("Repeat").select_option("Every hour")
    button(page, "Index").click()
    expect(page.get_by_role("region", name="Problems")).to_contain_text("The file is a web page")
    expect(page.locator("#job-status")).to_contain_text("Succeeded")
    assert sec.count('drive = "day 1" and in_set("inbox")') == 1

    write_image(tmp_path / "day 2" / "b.jpg")
    visit(page, sec, "data/")
    assert [schedule["minutes"] for schedule in sec.schedules()] == [60]
    button(page, "Stop").click()
    expect(page.get_by_role("heading", name="Schedules")).to_have_count(0)
    button(page, "Index again").click()
    expect(page.locator("#job-status")).to_contain_text("Succeeded")
    assert sec.count('drive = "day 2" and in_set("inbox")') == 1


def test_a_bucket_is_added_with_its_keys_which_can_be_replaced_and_are_never_shown(page, sec, s3, tmp_path):
    write_image(tmp_path / "a.jpg")
    visit(page, sec, "data/")
    page.get_by_label("Folder on the server").fill(s3.upload(tmp_path))
    page.get_by_text("Endpoint and keys").click()
    for label, text in (("Endpoint", s3.url), ("Key id", s3.KEYS["key_id"]), ("Secret", s3.KEYS["secret"])):
        page.get_by_label(label, exact=True).fill(text)
    button(page, "Test the connection").click()
    expect(page.locator("#survey")).to_contain_text("1 image")
    button(page, "Browse").click()
    expect(page.get_by_role("dialog")).to_contain_text("a.jpg")
    button(page, "Index this folder").click()
    expect(page.locator("#job-status")).to_contain_text("Succeeded")

    visit(page, sec, "data/")
    button(page, "Keys").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Key id")).to_have_value(s3.KEYS["key_id"])
    assert s3.KEYS["secret"] not in page.content()
    for secret, outcome in (("wrong", "refused access"), (s3.KEYS["secret"], "Connected to s3://")):
        dialog.get_by_label("Secret").fill(secret)
        button(page, "Test and save").click()
        expect(page.locator("body")).to_contain_text(outcome)


@pytest.mark.long
def test_indexing_shows_its_progress_and_can_be_cancelled_and_retried(page, sec, tmp_path):
    picture = write_image(tmp_path / "0.png", size=(400, 300))
    for number in range(1, 2_000):
        os.link(picture, tmp_path / f"{number}.png")
    visit(page, sec, "data/")
    page.get_by_label("Folder on the server").fill(str(tmp_path))
    button(page, "Index").click()
    expect(page.locator(".progress")).to_contain_text("a second", timeout=60_000)
    button(page, "Cancel").click()
    expect(page.locator("#job-status")).to_contain_text("Cancelled")
    assert 0 < sec.count() < 2_000
    page.get_by_role("link", name="Jobs").click()
    button(page, "Retry").click()
    expect(page.locator("#job-status")).to_contain_text("Succeeded", timeout=60_000)
    assert sec.count() == 2_000


def test_a_failed_job_shows_its_error_and_succeeds_on_retry(page, sec, tmp_path):
    add_scenes(sec, tmp_path, 2)
    sec.create_set("all", "")
    visit(page, sec, "sets/all/")
    page.wait_for_load_state("networkidle")  # Its thumbnails are made while the file is there.
    (tmp_path / "0001.jpg").rename(tmp_path / "away")
    button(page, "Commit and pack").click()
    button(page, "Commit").click()
    expect(page.locator("#versions .failure")).to_contain_text("0001.jpg")
    (tmp_path / "away").rename(tmp_path / "0001.jpg")
    visit(page, sec, "jobs/?state=failed")
    expect(page.locator("#jobs li")).to_contain_text("0001.jpg")
    button(page, "Retry").click()
    expect(page.locator("#job-status")).to_contain_text("Succeeded")


def test_uploads_change_nothing_until_their_preview_is_accepted(page, sec, tmp_path):
    write_images(tmp_path / "images", 2)
    sec.index(tmp_path / "images")
    table = write_text(tmp_path / "table.csv", "file;speed\r\n0000.jpg;1,5\r\nother.jpg;2\r\n", "utf-8-sig")
    visit(page, sec, "data/")
    page.get_by_label("File", exact=True).set_input_files(table)
    button(page, "Preview").click()
    expect(page.get_by_role("row")).to_contain_text(["speed", "1.5"])
    expect(page.get_by_role("region", name="Problems")).to_contain_text("other.jpg")
    assert fields_by_path(sec)["0000.jpg"] == {}
    button(page, "Import").click()
    page.get_by_role("link", name="Explore the assets").wait_for()
    assert fields_by_path(sec)["0000.jpg"] == {"speed": 1.5}

    visit(page, sec, "data/")
    page.get_by_label("File", exact=True).set_input_files(
        write_coco(tmp_path / "a.json", {"0001.jpg": [{"bbox": [1, 2, 3, 4]}]})
    )
    page.get_by_label("Label source").fill("vendor")
    button(page, "Preview").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("cat box 1 2 3 4")
    assert labels_by_path(sec)["0001.jpg"] == []
    button(page, "Import").click()
    page.get_by_role("link", name="Explore the assets").click()
    expect(page.locator(".tile")).to_contain_text("cat")
    assert sec.count('object(source = "vendor")') == 1


def drop(page, *paths):
    """Drop files and folders as the desktop does, which gives the page their entries."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for type_ in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": type_, "x": 300, "y": 100, "data": data})


def test_a_folder_is_found_by_browsing_and_files_are_dropped_or_chosen(page, sec, faults, tmp_path, monkeypatch):
    monkeypatch.setattr(browsing, "ENTRIES_PER_PAGE", 2)
    for seed, name in enumerate(("a", "b", "it's <c>")):
        write_image(tmp_path / "source" / name / "1.jpg", seed)
    visit(page, sec, "data/")
    page.get_by_label("Folder on the server").fill(str(tmp_path / "source/a"))
    page.get_by_text("Options").click()
    page.locator("#index-form").get_by_label("Add the assets to a set").fill("chosen")
    for name in ("Browse", "source", "Show more", "it's <c>"):
        button(page, name).click()
    expect(page.get_by_role("dialog")).to_contain_text("1.jpg")
    button(page, "Index this folder").click()
    expect(page.locator("#job-status")).to_contain_text("Succeeded")
    assert [asset["metadata"]["asset"]["folder"] for asset in sec.search('in_set("chosen")')] == ["it's <c>"]

    loose = write_image(tmp_path / "loose.jpg", 8)
    write_image(tmp_path / "pets/images/cat.jpg", 9)
    write_coco(tmp_path / "pets/labels.json", {"cat.jpg": [{"bbox": [1, 2, 3, 4]}]})
    visit(page, sec, "data/")
    page.route("**/add-files/", lambda route: route.abort(), times=1)
    drop(page, loose, tmp_path / "pets")
    expect(page.locator("#add-files [data-errors]")).to_contain_text("cannot be reached")
    drop(page, loose, tmp_path / "pets")
    expect(page.locator("#job")).to_contain_text("3 files: 2 assets, 1 read")
    faults.clear()  # The browser has logged the request that was cut off.
    assert len(by_path(sec)["pets/images/cat.jpg"]["annotations"]) == 1
    visit(page, sec, "data/")
    with page.expect_file_chooser() as chooser:
        button(page, "Choose files").click()
    chooser.value.set_files(loose)
    expect(page.locator("#job")).to_contain_text("It had some already")
    assert sec.count() == 3


def test_a_video_is_stepped_through_by_its_tracks_and_gives_frames(page, sec, tmp_path):
    car = [{"label": "car", "bbox": [1, 9, 8, 8], "frame": frame, "track_id": 7} for frame in (2, 3, 4, 15, 16)]
    sec.add_source(tmp_path)
    records = [{"uri": write_video(tmp_path / "a.webm"), "annotations": car}, {"uri": write_image(tmp_path / "b.jpg")}]
    video, _ = sec.add_assets(records)
    sec.add_predictions("model", {video: [car[0] | {"label": "bus"}]})
    visit(page, sec)
    open_tile(page)
    clock, tracks = page.locator("[data-clock]"), page.get_by_role("group", name="Tracks").get_by_role("button")
    expect(tracks).to_have_text(["car 7"])
    page.wait_for_function("() => document.querySelector('video').readyState >= 2")
    lane = tracks.locator("svg")
    lane.click(position={"x": lane.bounding_box()["width"] * 13 / 19, "y": 10})
    expect(clock).to_contain_text("frame 15")
    expect(page.locator("#shapes .shape.chosen")).to_have_attribute("data-frame", "15")
    for name, frame in (("Previous frame", 14), ("Next frame", 15), ("Next frame", 16)):
        button(page, name).click()
        expect(clock).to_contain_text(f"frame {frame}")
    page.locator("#viewer").get_by_role("button", name="Extract frames").click()
    page.get_by_label("Only frame 16").check()
    button(page, "Extract").click()
    page.get_by_role("link", name="Explore the frames").click()
    expect(page.locator(".tile")).to_have_count(1)
    assert sec.count('asset.frame = 16 and object(label = "car")') == 1

    visit(page, sec)
    from_menu(page, "Select all matching")
    button(page, "Extract frames").click()
    expect(page.get_by_role("dialog")).to_contain_text("from 1 video")
    page.get_by_label("Frames a second").fill("2")
    page.get_by_label("Add them to a set").fill("stills")
    button(page, "Extract").click()
    expect(page.locator("#job-status")).to_contain_text("Succeeded")
    assert sorted(asset["metadata"]["asset"]["frame"] for asset in sec.search('in_set("stills")')) == [0, 5, 10, 15]
