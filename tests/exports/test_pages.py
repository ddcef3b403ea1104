"""The export dialog's form."""

import warnings
import zipfile

import pytest
from playwright.sync_api import expect

from curation.core.pages import REFUSAL_HEADER
from tests.support.images import write_images
from tests.support.pages import button, visit

SET_URL = "/projects/local/sets/slow/export/"
SELECTION_URL = "/projects/local/export/"


@pytest.mark.parametrize("url", [SET_URL, SELECTION_URL])
@pytest.mark.parametrize(("checkbox", "media"), [({}, False), ({"media": "on"}, True)])
def test_the_dialog_starts_a_job_with_the_chosen_options(varied_client, project, url, checkbox, media):
    form = {"all": 1, "format": "voc", "offers_label_sources": 1, "label_source": "model", **checkbox}
    assert varied_client.post(url, form).status_code == 200
    params = project.jobs.get(kind="commit_and_export").params
    assert (params["format"], params["media"], params["label_sources"]) == ("voc", media, ["model"])


@pytest.mark.parametrize("url", [SET_URL, SELECTION_URL])
def test_an_unknown_format_is_refused_and_starts_no_job(varied_client, project, url):
    response = varied_client.post(url, {"all": 1, "format": "tfrecord"}, headers={"HX-Request": "true"})
    assert REFUSAL_HEADER in response.headers
    assert response.text == 'Format: "tfrecord" is not a valid choice.'
    assert not project.jobs.filter(kind="commit_and_export").exists()


def test_the_parts_of_a_split_are_offered_together(page, sec, tmp_path):
    sec.index(write_images(tmp_path, 5)[0].parent, set_id="all")
    with warnings.catch_warnings(action="ignore"):
        sec.split_set("all", {"train": 0.6, "val": 0.4})
    visit(page, sec, "sets/all-val/")
    page.get_by_label("More").first.click()
    button(page, "Export…").click()
    expect(page.get_by_label("The parts of its split")).to_be_checked()
    page.get_by_label("Format").select_option("yolo")
    page.get_by_role("dialog").get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the labels").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert [len(archive.read(f"{split}.txt").split()) for split in ("train", "val")] == [3, 2]


def test_the_rows_of_splits_count_only_when_they_are_chosen(varied_client, project):
    form = {"format": "yolo", "split_name": ["train", "val", "test"], "split_set": ["slow", "", "slow"]}
    for together, splits in (("", [None]), ("1", ["train", "test"])):
        assert varied_client.post(SET_URL, form | {"together": together}).status_code == 200
        assert [member["split"] for member in project.jobs.latest("pk").params["members"]] == splits


def test_the_dialog_offers_to_leave_out_a_missing_original(varied_client, project):
    dialog_url, offer = "/projects/local/dialogs/export/", "Leave out assets whose original is missing"
    assert offer not in varied_client.post(dialog_url, {"all": 1}).text
    asset = project.assets.earliest("pk")
    asset.metadata["asset"]["missing"] = True
    asset.save()
    assert offer in varied_client.post(dialog_url, {"all": 1}).text
    refusal = varied_client.post(SELECTION_URL, {"all": 1, "format": "coco"}, headers={"HX-Request": "true"})
    assert "originals in the selection" in refusal.text
    assert varied_client.post(SELECTION_URL, {"all": 1, "format": "coco", "skip_missing": "on"}).status_code == 200
    job = project.jobs.get(kind="commit_and_export")
    assert job.title == "Export a selection as coco"
    assert project.sets.get(pk=job.params["set"]).query.endswith("not asset.missing = true")
