"""Equal requests share a job, without stale results, and without one caller's cancel ending it for the others."""

from contextlib import nullcontext
from datetime import timedelta

import pytest
from django.utils import timezone

from curation.accounts.models import AuditEntry
from curation.assets.store import open_store
from curation.enrichment.services import start_enriching
from curation.evaluation.services import start_evaluation
from curation.exports import jobs as export_jobs
from curation.exports import services as export_services
from curation.indexing.services import start_frame_extraction
from curation.jobs.models import Job
from curation.jobs.scheduling import claim_chunk
from curation.sets.services import create_set
from curation.splits.services import start_leak_report
from curation.versions.verification import start_verification
from tests.support.callers import signed_in, user, with_token
from tests.support.images import write_image
from tests.support.queries import add_records
from tests.versions.helpers import committed, work

API = "/api/v1/projects/local"
CAR = {"type": "box", "label": "car", "bbox": [1, 1, 9, 9]}


@pytest.fixture
def cars(project, tmp_path, monkeypatch):
    monkeypatch.setattr("curation.sets.drafts.repeatable_read", nullcontext)  # The test is one transaction already.
    write_image(tmp_path / "source" / "0.jpg")
    ids = add_records(project, [(0, {"annotations": [CAR]})])
    return create_set(project, None, "cars", ids=list(map(str, ids)))


@pytest.fixture
def version(project, cars):
    return committed(project, cars)


def post(client, path, **body):
    response = client.post(f"{API}/{path}", body, content_type="application/json")
    assert response.status_code < 300, response.text
    return response.json()


def export(client, **options):
    return post(client, "exports/", **{"set_id": "cars", "format": "coco", "media": True} | options)["id"]


@pytest.mark.slow
def test_twenty_equal_exports_by_read_only_tokens_are_stored_once(project, version):
    first, second = (with_token(user(project, "viewer"), read_only=True) for _ in range(2))
    ids = {export(first) for _ in range(10)}
    work()
    project.temporary_files.update(expires_at=timezone.now() + timedelta(minutes=1))
    ids |= {export(second, set_id="cars@v1") for _ in range(10)}
    work()
    assert len(ids) == 1 and Job.objects.get(pk=min(ids)).state == "succeeded"
    kept_until = project.temporary_files.filter(name__startswith="export").values_list("expires_at", flat=True)
    assert [each > timezone.now() + timedelta(hours=23) for each in kept_until] == [True, True]
    assert AuditEntry.objects.filter(sentence__contains="an equal request").count() == 1
    assert len({*ids, export(first, format="voc"), export(first, media=False)}) == 3


def test_an_export_that_had_to_commit_first_is_shared_too(project, cars):
    client = with_token(user(project, "viewer"))
    first, second = (post(client, "exports/", splits={"train": "cars"}, format="coco") for _ in range(2))
    work()
    third = post(client, "exports/", splits={"train": "cars"}, format="coco")
    assert (first["kind"], second["id"], third["id"]) == ("commit_and_export", first["id"], first["id"])
    assert third["state"] == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("event", ["edit", "class details", "expiry", "lost file", "age"])
def test_a_finished_export_is_not_handed_out_once_it_is_stale_or_incomplete(project, cars, version, monkeypatch, event):
    client = with_token(user(project, "viewer"))
    first = export(client)
    work()
    assert export(client) == first
    archive = project.temporary_files.filter(name__startswith="export").first()
    if event == "edit":
        add_records(project, [(0, {"annotations": [CAR | {"label": "bus"}]})])
        committed(project, cars)
    elif event == "class details":
        for module in (export_jobs, export_services):
            monkeypatch.setattr(module, "get_category_details", lambda _: {"car": {"supercategory": "vehicle"}})
    elif event == "expiry":
        project.temporary_files.filter(pk=archive.pk).update(expires_at=timezone.now())
    elif event == "lost file":
        open_store().delete(archive.key)
    else:
        Job.objects.update(finished_at=timezone.now() - timedelta(hours=25))
    second = export(client)
    work()
    assert second != first and export(client) == second


@pytest.mark.slow
@pytest.mark.parametrize("is_same_user", [False, True])
def test_one_callers_cancel_leaves_the_job_to_the_other(project, version, is_same_user):
    curator = user(project, "curator")
    first, second = with_token(curator), with_token(curator if is_same_user else user(project, "curator"))
    job_id = export(first)
    assert export(second) == job_id
    assert [post(first, f"jobs/{job_id}/cancel/")["state"] for _ in range(2)] == ["queued", "queued"]
    assert post(second, f"jobs/{job_id}/cancel/")["state"] == "cancelled"
    assert post(first, f"jobs/{job_id}/retry/")["state"] == "queued"
    assert post(second, f"jobs/{job_id}/cancel/")["state"] == "queued"
    assert post(first, f"jobs/{job_id}/cancel/")["state"] == "cancelled"
    assert export(second) != job_id


def test_the_page_says_who_shares_a_job_and_an_administrator_cancels_it_for_everyone(project, version):
    administrator, curator = user(project, "administrator"), user(project, "curator")
    [job_id] = {export(with_token(each)) for each in (administrator, curator, user(project, "viewer"))}
    page, cancel = f"/projects/local/jobs/{job_id}/", f"/projects/local/jobs/{job_id}/cancel/"
    browser = signed_in(curator)
    assert browser.post(cancel, {"for_everyone": "true"}).status_code == 403
    browser.post(cancel)
    text = browser.get(page).text
    assert "so it goes on" in text and f"{curator} by token (taken back)" in text and "for everyone" not in text
    browser = signed_in(administrator)
    assert "Cancel for everyone" in browser.get(page).text
    browser.post(cancel, {"for_everyone": "true"})
    assert Job.objects.get(pk=job_id).state == "cancelled"


def test_a_curator_still_stops_a_job_that_only_others_asked_for(project, version):
    job_id = export(with_token(user(project, "viewer")))
    assert post(with_token(user(project, "curator")), f"jobs/{job_id}/cancel/")["state"] == "cancelled"


@pytest.mark.parametrize(
    "start, reads_files",
    [
        (lambda version: start_leak_report(version.project, None, "cars", "cars@v1"), False),
        (lambda version: start_enriching(version.project, None), False),
        (lambda version: start_enriching(version.project, None, force=True), True),
        (lambda version: start_frame_extraction(version.project, None, "", 1, "jpg", None), False),
        (lambda version: start_evaluation(version.project, None, "cars", "model"), False),
        (lambda version: start_verification(version, None), True),
    ],
)
def test_a_costly_job_is_shared_unless_it_may_be_stale(project, version, monkeypatch, start, reads_files):
    monkeypatch.setattr("curation.evaluation.services._check_sources", lambda *_: None)
    job = start(version)
    claim_chunk()
    assert (start(version) == job) is not reads_files
    add_records(project, [(0, {"metadata": {"weather": "rain"}})])
    waiting = start(version)
    add_records(project, [(0, {"metadata": {"weather": "snow"}})])
    assert start(version) == waiting != job
