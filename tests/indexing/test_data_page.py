"""What the forms of the Data page accept and refuse, and what the pages of their jobs say."""

import os

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from curation.indexing import browsing
from curation.indexing.reports import NO_MEDIA
from curation.jobs import runner
from curation.jobs.scheduling import claim_chunk
from tests.support.callers import call, signed_in, user, with_token
from tests.support.images import write_image, write_text


@pytest.fixture
def post(project):
    """Return a function that submits one of the page's forms as an administrator, the way htmx does."""
    browser = signed_in(user(project, "administrator"))
    return lambda page, **data: browser.post(f"/projects/local/data/{page}/", data, headers={"HX-Request": "true"})


def make_table():
    return SimpleUploadedFile("table.csv", b"file,speed\na.jpg,1\n")


@pytest.mark.parametrize(
    ("page", "data", "message"),
    [
        ("test", {"source": ' "" '}, "Source: "),
        ("index", {"minutes": "often"}, "Repeat: Choose how often"),
        ("index", {"minutes": "7"}, "Repeat: Choose how often"),
        ("index", {"path_pattern": "{a}" + "x" * 1_000}, "no more than 1000 characters"),
        ("keys", {"secret": "  "}, "Give an endpoint, keys, or both."),
        ("upload", {"file": SimpleUploadedFile("empty.csv", b"")}, "Choose a file that is not empty."),
        ("add-files", {"listing": "[{"}, "Files: "),
        ("add-files", {"listing": '[{"path": "a.jpg", "bytes": -1}]'}, "Files: "),
        ("add-files", {"path_pattern": "{a"}, "{a"),
        ("add-files", {"sensors": "{sensor}/*"}, "needs either {step}"),
        ("browse", {"source": "ftp://host"}, "Cannot read"),
        ("upload", {"holds": "pictures"}, "Holds: "),
        ("upload", {"kind": "guesses"}, "Kind: "),
        ("upload", {"format": "xls"}, "Format: "),
        ("upload", {"holds": "metadata", "encoding": "x" * 41}, "no more than 40 characters"),
    ],
)
def test_a_bad_value_is_refused_and_starts_nothing(post, project, tmp_path, page, data, message):
    response = post(page, **{"source": tmp_path / "source", "file": make_table()} | data)
    assert "SceneBox-Refusal" in response.headers
    assert message in response.text
    assert (project.jobs.count(), project.schedules.count(), project.temporary_files.count()) == (0, 0, 0)


def test_a_pasted_folder_is_indexed_and_scheduled(post, project, tmp_path):
    post("index", source=f' "{tmp_path}/source" ', set=" Inbox ", path_pattern="", minutes="60")
    params, schedule = project.jobs.get().params, project.schedules.get()
    assert (params["root"], params["set"], params["path_pattern"]) == (f"{tmp_path}/source", "inbox", None)
    assert (schedule.folder, schedule.minutes, schedule.set_id) == (f"{tmp_path}/source", 60, "inbox")


def test_the_pattern_of_sensors_is_scheduled_and_used_again(post, project, tmp_path):
    post("index", source=tmp_path / "source", sensors="{sensor}/{step}.*", minutes="60")
    post("index", source=tmp_path / "source", like_job=project.jobs.get().pk)
    assert [job.params["sensors"] for job in project.jobs.all()] == ["{sensor}/{step}.*"] * 2
    assert project.schedules.get().options == {"sensors": "{sensor}/{step}.*"}


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ({"label_source": " "}, {"format": "auto", "label_source": "ground_truth", "kind": None, "key": None}),
        ({"format": "csv", "label_source": " vendor "}, {"format": "csv", "label_source": "vendor", "kind": None}),
        (
            {"holds": "annotations", "mask_classes": "01 = road, #FF0000=car"},
            {"format": "auto", "label_source": "ground_truth", "kind": None}
            | {"mask_classes": {"1": "road", "#ff0000": "car"}},
        ),
        ({"holds": "metadata", "key": " file ", "encoding": ""}, {"key": "file"}),
        (
            {"holds": "metadata", "delimiter": "Tab", "header_row": "3", "column_types": "top speed = Number, id=text"},
            {"key": None, "delimiter": "\t", "header_row": 3, "column_types": {"top speed": "number", "id": "text"}},
        ),
    ],
)
def test_an_upload_starts_a_dry_run_with_the_defaults_of_the_api(post, project, data, options):
    post("upload", file=make_table(), **data)
    assert project.jobs.get().params == {"upload": str(project.temporary_files.get().pk), "dry_run": True} | options


def test_a_label_source_takes_only_a_known_kind(project):
    response = signed_in(user(project, "curator")).post(
        "/projects/local/label-sources/kind/", {"name": "m1", "kind": "guesses"}, headers={"HX-Request": "true"}
    )
    assert response.text.startswith("Kind: ")


def test_a_schedule_and_indexing_again_keep_the_options_for_reading(post, project, tmp_path):
    post("index", source=f"{tmp_path}/source", minutes="60", date_order="dmy", column_types="n=int")
    options = {"date_order": "dmy", "column_types": {"n": "int"}}
    post("index", source=f"{tmp_path}/source", like_job=project.jobs.get().pk)
    assert project.schedules.get().options == options
    assert [{name: job.params[name] for name in options} for job in project.jobs.all()] == [options] * 2


@pytest.fixture
def follow(project):
    """Return a function that posts a form, runs its jobs, and returns the address and the text of the job's page."""
    browser = signed_in(user(project, "administrator"))

    def follow(url, **data):
        page = browser.post(url, data).url
        while chunk := claim_chunk():
            runner.run_chunk(chunk)
        return page, browser.get(page).text

    follow.read = lambda page: browser.get(page).text
    return follow


@pytest.mark.slow
def test_the_kind_of_an_upload_is_found_and_its_preview_later_says_what_happened(index, follow, project):
    write_image(index.source / "a.jpg")
    index()
    preview, text = follow("/projects/local/data/upload/", file=make_table())
    assert "Read as metadata" in text
    assert ("Nothing has been changed yet" in text, index.fields("a.jpg")) == (True, {})
    imported, _ = follow(f"{preview}import/")
    assert (index.fields("a.jpg"), follow(f"{preview}import/")[0]) == ({"speed": 1}, imported)
    text = follow.read(preview)
    assert ("This file has been imported" in text, "Nothing has been changed" in text) == (True, False)
    project.changes.update(is_undone=True)
    assert "that has been undone" in follow.read(preview)

    boxes = SimpleUploadedFile("boxes.csv", b"file,label,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,3,4\n")
    preview, text = follow("/projects/local/data/upload/", file=boxes)
    assert ("Read as annotations" in text, "Read it as metadata" in text) == (True, True)
    other, text = follow(f"{preview}as-metadata/")
    assert "Read as metadata" in text
    follow(f"{preview}import/")
    assert (index.labels("a.jpg"), "This file has been imported" in follow.read(other)) == (["cat"], True)

    preview, _ = follow("/projects/local/data/upload/", file=make_table())
    project.temporary_files.all().delete()
    assert "Its upload has expired" in follow.read(preview)
    _, text = follow("/projects/local/data/upload/", file=SimpleUploadedFile("a.csv", b"file,n\nother.jpg,1\n"))
    assert "Failed" in text


@pytest.mark.parametrize("names", [[], ["notes.pdf", ".hidden/a.jpg"]])
def test_indexing_a_folder_without_media_says_so(follow, project, tmp_path, names):
    for name in names:
        write_text(tmp_path / "source" / name, "text")
    _, text = follow("/projects/local/data/index/", source=tmp_path / "source")
    assert "It found no images, videos, point clouds or logs" in text
    assert ("no problems" in text, "Explore the assets" in text) == (False, False)
    assert list(project.jobs.get().problems.values_list("reason", flat=True)) == [NO_MEDIA]


def test_a_curator_browses_only_inside_sources_and_nothing_is_registered(project, tmp_path):
    source = tmp_path / "source"
    write_image(source / "z/day/a.jpg")
    write_text(source / os.fsdecode(b"\xff.jpg"), "")
    (source / "out").symlink_to(tmp_path)
    curator, url = with_token(user(project, "curator")), "/api/v1/projects/local/browse/"
    entries = curator.post(url, {"folder": str(source)}, content_type="application/json").json()["entries"]
    assert [(entry["name"], entry["type"], bool(entry["problem"])) for entry in entries] == [
        ("z", "folder", False),
        ("out", "file", True),
        ("\ufffd.jpg", "file", True),
    ]
    for folder in (tmp_path, source / "..", source / "out"):
        assert call(curator, "post", url, {"folder": str(folder)})[0] == 403
    page = signed_in(user(project, "curator")).post("/projects/local/data/browse/", {"source": source / "z/day"})
    assert [parent.name for parent in page.context["page"].parents] == [str(source), "z"]
    assert project.sources.count() == 1


def test_the_client_browses_page_by_page(sec, tmp_path, monkeypatch):
    monkeypatch.setattr(browsing, "ENTRIES_PER_PAGE", 2)
    for name in ("a.jpg", "b.mp4", "c.txt", "z/d.jpg", "y/e.jpg"):
        write_text(tmp_path / name, "four")
    assert [(entry["name"], entry["type"], entry["bytes"]) for entry in sec.browse(tmp_path)] == [
        *[(name, "folder", None) for name in "yz"],
        *[("a.jpg", "image", 4), ("b.mp4", "video", 4), ("c.txt", "file", 4)],
    ]
    assert sec.sources() == []
