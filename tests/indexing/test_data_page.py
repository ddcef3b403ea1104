"""What the forms of the Data page accept and refuse."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.support.callers import signed_in, user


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


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ({"label_source": " "}, {"format": "auto", "label_source": "ground_truth", "kind": None}),
        ({"format": "csv", "label_source": " vendor "}, {"format": "csv", "label_source": "vendor", "kind": None}),
        (
            {"mask_classes": "01 = road, #FF0000=car"},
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
