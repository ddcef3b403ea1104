"""What a second index run reads. The jobs run in this process, so that reads can be counted."""

import os
import sys
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from curation.assets.services import update_metadata
from curation.formats.readers import registry
from curation.indexing import scan, schedules
from curation.indexing.services import start_index
from curation.jobs import runner
from curation.jobs.scheduling import claim_chunk
from curation.jobs.services import cancel_job, retry_job
from curation.sets.services import create_set
from curation.storage import OutOfBounds, open_storage
from scenebox import NotFound
from tests.support.callers import with_token
from tests.support.images import voc_text, write_coco, write_image, write_images, write_text
from tests.support.waiting import wait_until

BOX = {"bbox": [1, 2, 3, 4]}


@pytest.fixture
def mixed(index):
    for name in ("train/1.jpg", "val/1.jpg", "voc.jpg", "yolo.jpg"):
        write_image(index.source / name)
    for split in ("train", "val"):
        write_coco(index.source / f"instances_{split}.json", {"1.jpg": [BOX], f"late-{split}.jpg": [BOX]})
    texts = {
        "voc.xml": voc_text(("cat", 1, 1, 1, 1)),
        "voc.json": '{"n": 1}',
        "voc.txt": "0 0.5 0.5 1 1",
        "yolo.txt": "0 0.5 0.5 1 1",
        "data.yaml": "names: [cat]",
        "table.csv": "file,w\nvoc.jpg,rain\nyolo.jpg,sun\nlate.jpg,fog",
        "broken.jpg": "x",
        "README.txt": "Hello",
    }
    for name, text in texts.items():
        write_text(index.source / name, text)
    reads = index()
    assert len(reads) == len(set(reads)) == 14
    return index


def test_a_second_run_reads_nothing_and_reports_the_same_problems(mixed):
    problems, revisions = mixed.problems, mixed.project.revisions.count()
    assert mixed() == []
    assert (mixed.problems, len(problems), mixed.project.revisions.count()) == (problems, 6, revisions)


@pytest.mark.slow
def test_only_what_has_changed_is_read_with_what_depends_on_it(mixed):
    write_image(mixed.source / "unrelated.jpg")
    write_image(mixed.source / "broken.jpg")
    write_text(mixed.source / "voc.json", '{"n": 2}')
    assert mixed() == ["broken.jpg", "unrelated.jpg", "voc.json"]

    write_image(mixed.source / "yolo.jpg", size=(10, 10))
    assert mixed() == ["yolo.jpg", "yolo.txt"]
    write_text(mixed.source / "data.yaml", "names: [lynx]")
    assert mixed() == ["data.yaml", "voc.txt", "yolo.txt"]
    assert mixed.asset("yolo.jpg")[1] == [("lynx", [0, 0, 10, 10])]

    write_image(mixed.source / "val" / "late-val.jpg")
    write_image(mixed.source / "late.jpg")
    assert mixed() == ["instances_val.json", "late.jpg", "table.csv", "val/late-val.jpg"]
    assert (mixed.asset("late.jpg")[0]["w"], len(mixed.asset("val/late-val.jpg")[1])) == ("fog", 1)
    assert mixed() == []


def test_an_edit_stays_and_clashes_only_if_its_own_row_changes(mixed):
    for asset in mixed.project.assets.filter(metadata__has_key="w"):
        update_metadata(asset, {"w": "edited"})
    write_text(mixed.source / "table.csv", "file,w\nvoc.jpg,rain\nyolo.jpg,snow")
    mixed()
    assert [mixed.asset(name)[0]["w"] for name in ("voc.jpg", "yolo.jpg")] == ["edited", "edited"]
    assert [(found.row.asset, found.theirs) for found in mixed.conflicts()] == [(mixed.get("yolo.jpg"), "snow")]


def test_what_vanishes_keeps_its_labels(mixed):
    for name in ("voc.jpg", "yolo.txt"):
        (mixed.source / name).unlink()
    assert mixed() == []
    assert (mixed.asset("voc.jpg")[0]["asset"]["missing"], len(mixed.asset("voc.jpg")[1])) == (True, 1)
    assert len(mixed.asset("yolo.jpg")[1]) == 1
    assert ("yolo.txt", "The file has vanished. The labels that came from it are kept.") in mixed.problems


def test_a_killed_run_carries_on_from_where_it_was(index, monkeypatch):
    monkeypatch.setattr(scan, "_FILES_PER_CHUNK", 10)
    write_images(index.source, 35)
    index.job = start_index(index.project, index.caller, str(index.source))
    for _ in range(3):
        runner.run_chunk(claim_chunk())
    assert claim_chunk()  # Its worker dies.
    index.reads.clear()
    runner.release_all_leases()
    index.work()
    assert (len(index.reads), index.job.result["added"]) == (15, 35)


def test_a_file_that_keeps_killing_workers_is_given_up_and_the_job_ends(index, monkeypatch):
    write_image(index.source / "a.jpg")
    write_text(index.source / "huge.csv", "file,x\n" + "a.jpg,1\n" * 200_000)
    monkeypatch.setattr(registry, "read_file", lambda *_: sys.exit("out of memory"))
    index.job = start_index(index.project, index.caller, str(index.source))
    for _ in range(3):
        with pytest.raises(SystemExit):
            index.work()
        runner.release_all_leases()
    index.work()
    assert [(path, "memory" in reason) for path, reason in index.problems] == [("huge.csv", True)]


def test_a_picture_inside_a_coco_record_costs_the_image_no_labels(index):
    write_image(index.source / "a.jpg")
    write_coco(index.source / "labels.json", {"a.jpg": [BOX]}, picture="x" * 2**20)
    index.job = start_index(index.project, index.caller, str(index.source))
    index.work()
    [(path, reason)] = index.problems
    assert (index.labels("a.jpg"), path) == (["cat"], "labels.json") and "not read: picture" in reason


def test_cancelling_while_a_large_file_is_read_changes_nothing_in_the_end(index, monkeypatch):
    write_image(index.source / "a.jpg")
    path = write_coco(index.source / "labels.json", {"a.jpg": [BOX]})
    path.write_text(path.read_text() + " " * 2**20)
    parse = registry.read_file
    index.job = start_index(index.project, index.caller, str(index.source))
    with monkeypatch.context() as patch:
        patch.setattr(registry, "read_file", lambda *given: cancel_job(index.job) and parse(*given))
        for _ in range(3):
            while chunk := claim_chunk():
                runner.run_chunk(chunk)
            assert retry_job(index.job).state == "queued"
    index.work()
    assert (index.labels("a.jpg"), index.counts("added", "annotations"), index.problems) == (["cat"], (1, 1), [])


def test_streaming_a_live_set_during_a_run_warns(index):
    create_set(index.project, None, "live", query="", live=True)
    api = with_token(index.caller.user)

    def get_warnings():
        url = "/api/v1/projects/local/streamable-sets/"
        return api.post(url, {"set_id": "live"}, content_type="application/json").json()["warnings"]

    assert get_warnings() == []
    start_index(index.project, index.caller, str(index.source))
    [warning] = get_warnings()
    assert f"Index {index.source}" in warning


def test_a_schedule_runs_when_due_and_only_with_its_authors_rights(index):
    schedule = schedules.save_schedule(index.project, index.caller, str(index.source), 5)
    schedules.start_due_runs()
    schedules.start_due_runs()
    assert index.project.jobs.count() == 1
    schedule.refresh_from_db()
    assert schedule.next_run_at > timezone.now() + timedelta(minutes=4)

    User.objects.update(is_superuser=False)
    index.project.schedules.update(next_run_at=timezone.now())
    schedules.start_due_runs()
    assert "not a member" in index.project.schedules.get().last_error


def test_the_server_runs_a_schedule_by_itself(sec, tmp_path):
    write_images(tmp_path, 3)
    sec.schedule_index(tmp_path, minutes=60, set_id="inbox")
    wait_until(lambda: len(sec.assets_in_set("inbox")) == 3, "the scheduled run", 30)
    assert [schedule["minutes"] for schedule in sec.schedules()] == [60]
    sec.unschedule_index(tmp_path)
    with pytest.raises(NotFound):
        sec.unschedule_index(tmp_path)


def test_odd_names_on_disk_keep_their_labels(index):
    names = ["a b", "a%20b", "new\nline", "back\\slash", "q'\";--", "{x}", "é", "-", "a.v1"]
    for number, name in enumerate(names):
        write_image(index.source / f"{name}.jpg")
        write_text(index.source / f"{name}.xml", voc_text((f"n{number}", 1, 1, 2, 2)))
    os.mkfifo(index.source / "pipe.xml")
    index()
    assert [index.asset(f"{name}.jpg")[1][0][0] for name in names] == [f"n{number}" for number in range(len(names))]


def test_a_key_with_dots_is_used_only_if_it_stays_inside_the_source():
    bucket = open_storage("s3://bucket/photos", excluded=["s3://bucket/photos/store"])
    assert bucket._get_object_params("a/../b.jpg")["Key"] == "photos/a/../b.jpg"
    assert bucket.presigned_url("a/../b.jpg", 60) is None
    for key in ("../b.jpg", "a//../../b.jpg", "a/../store/b.jpg"):
        with pytest.raises(OutOfBounds):
            bucket.read(key)
