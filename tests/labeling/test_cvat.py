"""Tests what is particular to CVAT: uploads, the stages of its jobs, and its limits."""

import pytest
import requests

from curation.assets.models import Labels
from curation.jobs.models import Job
from curation.jobs.services import retry_job
from curation.labeling import services
from curation.labeling.review import Decision, apply_decision
from curation.labeling.schemas import clean_schema
from curation.labeling.vendors import cvat as connector
from scenebox import InvalidInput
from tests.support.round_jobs import list_states, poll, run_jobs, run_next_chunk, start_round
from tests.support.rounds import CAR, OTHER_CAR, assert_same_shapes, to_shape
from tests.support.vendors.base import Failure
from tests.support.vendors.cvat import CvatDouble

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def cvat(monkeypatch):
    monkeypatch.setattr(connector, "_IMPORT_PAUSES", (0, 0, 0))
    with CvatDouble() as double:
        yield double


def read_files(folder, count=3):
    return [(folder / "source" / f"{number}.jpg").read_bytes() for number in range(count)]


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("failure", [Failure("reset", takes_effect=True), Failure(429)], ids=["lost answer", "429"])
def test_images_are_uploaded_whole_since_cvat_refuses_private_addresses(project, cvat, tmp_path, monkeypatch, failure):
    failures = iter([None, failure])
    monkeypatch.setattr(connector, "UPLOAD_BYTES", 1)
    cvat.fail = lambda method, target, body: next(failures, None) if "client_files[0]" in (body or {}) else None
    round_, ids = start_round(project, cvat, tmp_path)
    run_jobs()
    assert list_states(round_) == ["sent"] * 3
    assert list(map(cvat.uploaded, ids)) == read_files(tmp_path)
    assert len(cvat.rows["tasks"]) == 1
    assert cvat.requests.count(("POST", "/api/tasks")) == (2 if failure.takes_effect else 1)


def test_a_task_whose_download_was_refused_before_an_upgrade_is_replaced(project, cvat, tmp_path):
    round_, ids = start_round(project, cvat, tmp_path)
    run_next_chunk()
    round_.refresh_from_db()
    headers = {"Authorization": cvat.authorization}
    task = {"name": f"scenebox-round-1-{round_.key[:8]} part 1", "project_id": round_.place["project"]}
    task_id = requests.post(f"{cvat.url}/api/tasks", json=task, headers=headers).json()["id"]
    download = {"image_quality": 95, "remote_files": [f"{cvat.url}/{ids[0]}.jpg"]}
    requests.post(f"{cvat.url}/api/tasks/{task_id}/data/", json=download, headers=headers)
    run_jobs()
    assert "Private Range" in cvat.rows["requests"][task_id]["message"]
    assert (list_states(round_), len(cvat.rows["tasks"])) == (["sent"] * 3, 1)


def test_a_failed_import_gives_cvats_reason_and_a_retry_makes_a_new_task(project, cvat, tmp_path):
    def fill_disk(_):
        raise OSError("No space left on device")

    round_, ids = start_round(project, cvat, tmp_path)
    cvat.read_size = fill_disk
    run_jobs()
    assert Job.objects.get().error["message"] == "CVAT could not import the images. OSError: No space left on device"
    del cvat.read_size
    (tmp_path / "source" / "0.jpg").unlink()
    retry_job(round_.job)
    run_jobs()
    assert (sorted(cvat.asset_ids()), len(cvat.rows["tasks"])) == (sorted(ids[1:]), 1)


def test_no_worker_waits_for_an_import_and_cancelling_removes_its_task(project, cvat, tmp_path, monkeypatch):
    cvat.is_importing = False
    round_, _ = start_round(project, cvat, tmp_path)
    for _ in range(3):
        run_next_chunk()
    assert Job.objects.values_list("state", "retry_reason").get() == ("running", "CVAT is still importing the images.")
    monkeypatch.setattr(connector, "MAX_IMPORT_SECONDS", 0)
    run_jobs()
    assert "Check that its import worker is running" in Job.objects.get().error["message"]
    services.cancel_round(round_, None)
    run_jobs()
    assert (list_states(round_), cvat.rows["tasks"]) == (["cancelled"] * 3, {})


def test_results_stay_through_validation_and_acceptance(project, cvat, tmp_path):
    round_, ids = start_round(project, cvat, tmp_path, 4)
    seen, reviewed, unseen, unopened = ids
    run_jobs()
    cvat.submit(seen, [])
    cvat.submit(reviewed, [OTHER_CAR])
    poll(round_)
    apply_decision(round_, None, [int(reviewed)], Decision("accepted"))
    cvat.submit(unseen, [OTHER_CAR])
    for asset_id in ids:
        cvat.change_job(asset_id, stage="validation")
    assert poll(round_) == ["empty", "labelled", "labelled", "started"]

    for asset_id in ids:
        cvat.change_job(asset_id, stage="acceptance")
    assert poll(round_) == ["empty", "labelled", "labelled", "labelled"]
    assert list(round_.items.exclude(verdict="").values_list("asset_id", "note")) == [(int(reviewed), "")]
    for asset_id, expected in ((unseen, OTHER_CAR), (unopened, CAR)):
        assert_same_shapes(
            map(to_shape, Labels.objects.get(asset_id=asset_id, source="round-1").annotations), [expected]
        )

    cvat.change_job(unseen, state="rejected")
    assert poll(round_) == ["empty", "labelled", "started", "labelled"]


def test_cancelling_deletes_no_frame_of_a_job_whose_state_was_reset(project, cvat, tmp_path):
    round_, [sent_back, _] = start_round(project, cvat, tmp_path, 2)
    run_jobs()
    cvat.submit(sent_back, [OTHER_CAR])
    for stage in ("validation", "annotation"):
        cvat.change_job(sent_back, stage=stage)
    services.cancel_round(round_, None)
    run_jobs()
    assert (list_states(round_), cvat.asset_ids()) == (["abandoned", "cancelled"], [sent_back])


def build_schema(choices):
    return clean_schema({"box": ["car"]}, [{"name": "make", "choices": choices}])


LONGEST_CHOICES = [f"{number:0200}" for number in range(20)] + ["x" * 62]


@pytest.mark.parametrize(
    ("choices", "words"),
    [(["a", "b" * 201], "choices of up to 200 characters"), ([*LONGEST_CHOICES[:-1], "x" * 63], "'make' need 4,097")],
)
def test_choices_that_cvat_cannot_keep_are_refused_before_sending(project, cvat, tmp_path, choices, words):
    with pytest.raises(InvalidInput, match=words):
        start_round(project, cvat, tmp_path, 1, build_schema(choices))
    assert (cvat.requests, project.rounds.count()) == ([], 0)


def test_an_old_cvat_is_named_as_such_and_the_least_version_takes_the_longest_choices(project, cvat, tmp_path):
    cvat.version = "2.47.9"
    round_, _ = start_round(project, cvat, tmp_path, 1, build_schema(LONGEST_CHOICES))
    with pytest.raises(InvalidInput, match=r"version 2\.47\.9\. SceneBox needs 2\.48 or later") as refusal:
        services.check_account(round_.account)
    run_jobs()
    assert Job.objects.get().error["message"] == str(refusal.value)
    assert {method for method, _ in cvat.requests} == {"GET"}

    cvat.version = "2.48.0"
    retry_job(round_.job)
    run_jobs()
    assert list_states(round_) == ["sent"]
