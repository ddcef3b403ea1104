"""Classes are counted, renamed and merged."""

import pytest

from curation.assets.services import describe_assets
from curation.editing import classes
from curation.editing.classes import ClassScope, start_rename
from curation.jobs.lease import Lease, LeaseLost
from curation.jobs.registry import JOB_KINDS
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from curation.jobs.services import cancel_job, retry_job
from scenebox import InvalidInput, QueryError
from tests.support.callers import signed_in, user
from tests.support.images import streamed, write_coco, write_images
from tests.support.queries import add_records


def add_labelled(project, *rows):
    """Add an asset for each text of labels. Asset `n` has the field `n`, and a car from the label source "model"."""
    model = {"label": "car", "source": "model"}
    records = [
        {"metadata": {"n": n}, "annotations": [*({"label": label} for label in row.split()), model]}
        for n, row in enumerate(rows)
    ]
    return add_records(project, enumerate(records))


def read_labels(ids):
    return [" ".join(each["label"] for each in asset["annotations"]) for asset in describe_assets(ids)]


def test_swaps_and_chains_apply_once_though_a_chunk_runs_twice_and_the_job_is_retried(project, monkeypatch):
    monkeypatch.setattr(classes, "_ASSETS_PER_CHUNK", 1)
    ids = add_labelled(project, "car bus", "a b", "car car", "car")
    names = {"car": "bus", "bus": "car", "a": "b", "b": "c"}
    job = start_rename(ClassScope(project, query="n < 3"), user(project), names)
    run_chunk(claim_chunk())
    chunk = claim_chunk()
    second_run = Lease(chunk, JOB_KINDS[chunk.job.kind].phases)
    run_chunk(chunk)
    with pytest.raises(LeaseLost):
        classes.rename_in_assets(second_run)
    retry_job(cancel_job(job))
    while chunk := claim_chunk():
        run_chunk(chunk)
    assert read_labels(ids) == ["bus car car", "b c car", "bus bus car", "car car"]
    job.refresh_from_db()
    assert (job.state, job.result) == ("succeeded", {"updated": 3, "annotations": 6})


@pytest.mark.parametrize("counts_each_class", [False, True])
def test_counts_are_those_of_one_label_source_on_the_matching_assets(project, monkeypatch, counts_each_class):
    monkeypatch.setattr(classes, "get_fresh_state", lambda _: counts_each_class)
    add_labelled(project, "car car bus", "bus", "bus car", "car")
    scope = ClassScope(project, query='object(label = "bus") or n = 9')
    assert scope.count_annotations() == {"car": 3, "bus": 3}
    assert scope.count_assets_by_class(["car", "bus", "van"]) == {"car": 2, "bus": 3, "van": 0}
    assert ClassScope(project, "model").count_annotations() == {"car": 4}


def test_the_pages_refuse_bad_values_and_a_count_that_has_changed(project):
    ids = add_labelled(project, "car car")
    browser = signed_in(user(project, "curator"))
    assert b'role="alert"' in browser.get("/projects/local/classes/?q=n+%3E").content
    assert browser.get("/projects/local/classes/?page=x").status_code == 400
    for form, status in (({"count": 1}, 409), ({"count": "x"}, 400), ({"name": " "}, 400), ({"labels": []}, 400)):
        response = browser.post("/projects/local/classes/rename/", {"labels": "car", "name": "van"} | form)
        assert response.status_code == status
    response = browser.post(f"/projects/local/assets/{ids[0]}/objects/x/change/", {"key": "0" * 32, "seen": "[1]"})
    assert response.status_code == 400
    assert not project.jobs.exists()


@pytest.mark.slow
def test_a_merge_keeps_ids_and_old_indexes_and_outlasts_a_new_export_of_the_file(sec, tmp_path):
    def export(first_number):
        boxes = [{"bbox": [n, 2, 3, 4], "category_id": first_number + n} for n in range(3)]
        categories = dict(enumerate(["car", "van", "dog"], first_number))
        write_coco(tmp_path / "labels.json", {"0000.jpg": boxes}, categories)
        return sec.index(tmp_path)

    def read_indexes(version):
        [(_, _, annotations)] = streamed(sec.get_streamable_set(version)).values()
        return {each["label"]: each["label_index"] for each in annotations}

    write_images(tmp_path, 1)
    export(1)
    before = next(sec.search())["annotations"]
    first = sec.commit_set(sec.create_set("all", ""))
    report = sec.rename_labels({"car": "vehicle", "van": "vehicle", "trcuk": "vehicle"})
    assert (report.updated, report.annotations, [each["path"] for each in report.problems]) == (1, 2, ["trcuk"])
    assert export(11).problems == []
    after = next(sec.search())["annotations"]
    assert [each["id"] for each in after] == [each["id"] for each in before]
    assert [(each["label"], each["attributes"].get("category_id")) for each in after] == [
        ("vehicle", None),
        ("vehicle", None),
        ("dog", 13),
    ]
    old_indexes = read_indexes(first)
    assert old_indexes.keys() == {"car", "van", "dog"}
    assert read_indexes(sec.commit_set("all")) == {"vehicle": 3, "dog": old_indexes["dog"]}

    with pytest.raises(QueryError):
        sec.rename_labels({"dog": "cat"}, query="speed >")
    for names, options in (({}, {}), ({"dog": ""}, {}), ({"dog": None}, {}), ({"dog": "cat"}, {"label_source": "x"})):
        with pytest.raises(InvalidInput):
            sec.rename_labels(names, **options)


def test_a_rename_across_the_project_reaches_assets_in_the_trash(sec, tmp_path):
    sec.add_source(tmp_path)
    ids = sec.add_assets({"uri": path, "annotations": [{"label": "car"}]} for path in write_images(tmp_path, 2))
    sec.delete_assets(ids=ids[:1])
    sec.rename_labels({"car": "vehicle"})
    sec.restore_assets(ids[:1])
    assert (sec.count('object(label = "vehicle")'), sec.count('object(label = "car")')) == (2, 0)
