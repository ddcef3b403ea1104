"""The history as a program sees it: each call is one change, with its author and plain words."""

import pytest

from scenebox import InvalidInput, NotFound, QueryError
from scenebox.clients import indexing
from tests.support.images import by_path, write_coco, write_images, write_text
from tests.support.rounds import CAR, send_cars, set_up_cars
from tests.support.vendors.segments import SegmentsDouble


def summarize(changes):
    return [(change["author"], change["action"], change["assets"]) for change in changes]


def undo_latest(sec):
    return sec.undo(next(sec.history())["id"])


@pytest.mark.slow
@pytest.mark.parametrize("probe", [True, False])
def test_a_call_of_many_requests_is_one_change(sec, tmp_path, monkeypatch, probe):
    monkeypatch.setattr(indexing, "MAX_RECORDS_PER_REQUEST", 2)
    sec.add_source(tmp_path)
    paths = write_images(tmp_path, 3)
    for speed in (1, 2):
        sec.add_assets(({"uri": path, "metadata": {"speed": speed}} for path in paths), probe=probe)
    assert summarize(sec.history()) == [("admin", "Add or update assets", 3)] * 2
    report = undo_latest(sec)
    assert (report.updated, report.problems, sec.count("speed = 1")) == (3, [], 3)


@pytest.mark.slow
def test_a_first_index_and_whole_imports_are_undone(sec, tmp_path):
    folder = tmp_path / "images"
    write_images(folder, 3)
    write_coco(folder / "labels.json", {"0000.jpg": [{"bbox": [1, 2, 3, 4]}]})
    sec.index(folder, set_id="all")
    indexed = by_path(sec)
    sec.import_metadata(write_text(tmp_path / "table.csv", "file,speed\n0000.jpg,1\n0001.jpg,2\n"))
    write_coco(tmp_path / "more.json", {"0000.jpg": [{"bbox": [9, 9, 3, 4]}], "0002.jpg": [{"bbox": [1, 1, 3, 4]}]})
    sec.import_annotations(tmp_path / "more.json")
    changes = list(sec.history())
    expected = [("Import more.json", 2), ("Import table.csv", 2), (f"Index {folder}", 3)]
    assert summarize(changes) == [("admin", *each) for each in expected]
    assert [sec.undo(change["id"]).problems for change in changes[:2]] == [[], []]
    assert by_path(sec) == indexed
    assert sec.undo(changes[2]["id"]).problems == []
    assert (sec.count(""), sec.assets_in_set("all")) == (0, [])
    undo_latest(sec)
    assert (by_path(sec), len(sec.assets_in_set("all"))) == (indexed, 3)


def test_an_assets_history_has_its_own_changes_and_no_measurements(sec, tmp_path):
    sec.add_source(tmp_path)
    ids = sec.add_assets({"uri": path, "metadata": {"speed": 1}} for path in write_images(tmp_path, 3))
    sec.create_set("cars", ids=ids[:2])
    sec.create_set("ends", ids=ids[::2])
    sec.update_metadata(ids[1], {"speed": None})
    sec.update_metadata(ids[2], {"speed": 5})
    sec.enrich()
    edited, filled, added = sec.history(ids[1])
    assert edited["action"] == "Edit the metadata of 0001.jpg"
    assert edited["differences"] == [{"path": ["metadata", "speed"], "before": 1, "after": None}]
    assert (filled["action"], filled["sets"]) == (
        "Fill the new set “cars” with 2 assets",
        [{"set": "cars", "added": True}],
    )
    assert [change["added"] for change in (edited, filled, added)] == [False, False, True]
    assert [len(list(sec.history(limit=limit))) for limit in (None, 0, 2)] == [5, 0, 2]
    with pytest.raises(InvalidInput, match="limit"):
        sec.history(limit=-1)
    with pytest.raises(InvalidInput, match="id of a change"):
        sec.undo(edited)
    with pytest.raises(NotFound, match="no change"):
        sec.undo(10**30)


@pytest.mark.slow
def test_a_versions_labels_come_back_with_their_ids_as_one_change(sec, tmp_path):
    sec.add_source(tmp_path)
    paths = write_images(tmp_path, 3)
    frozen = [{"label": label, "bbox": [1, 1, 2, 2]} for label in ("ant", "bus")]
    sec.add_assets([{"uri": path, "annotations": frozen} for path in paths[:2]] + [{"uri": paths[2]}])
    # An edited annotation has an id that does not follow from its content.
    edited = [annotation | {"label": "car"} for annotation in by_path(sec)["0000.jpg"]["annotations"]]
    sec.add_assets([{"uri": paths[0], "annotations": edited}])
    version = sec.commit_set(sec.create_set("all", ""))
    committed = {path: asset["annotations"] for path, asset in by_path(sec).items()}
    later = [{"label": "dog"}, {"label": "eel", "source": "other"}]
    sec.add_assets({"uri": path, "annotations": later, "metadata": {"n": n}} for n, path in enumerate(paths))
    before = by_path(sec)

    assert sec.restore_labels(version, "n != 1").updated == 2
    restored = by_path(sec)
    for path in ("0000.jpg", "0002.jpg"):
        assert restored[path]["annotations"] == committed[path] + before[path]["annotations"][1:]
    assert restored["0001.jpg"] == before["0001.jpg"]
    assert (sec.count('labelled("ground_truth")'), sec.count("exists(n)")) == (2, 3)
    assert summarize(sec.history(limit=1)) == [("admin", "Restore the labels of all@v1", 2)]
    undo_latest(sec)
    assert by_path(sec) == before
    sec.restore_labels(version)
    sec.add_assets([{"uri": paths[0], "annotations": committed["0000.jpg"][::-1]}])
    sec.restore_labels(version)
    assert by_path(sec)["0000.jpg"]["annotations"][:2] == committed["0000.jpg"]
    with pytest.raises(QueryError):
        sec.restore_labels(version, "n =")


def test_a_vendors_results_name_the_vendor_and_a_review_the_reviewer(sec, tmp_path):
    with SegmentsDouble() as vendor:
        ids = set_up_cars(sec, vendor, tmp_path, 1)
        round_ = send_cars(sec)
        vendor.submit(ids[0], [CAR])
        round_.poll().accept()
    assert summarize(sec.history(limit=2)) == [
        ("admin", "Accept 1 of labeling round 1", 1),
        ("Segments.ai (vendor)", "Receive results of labeling round 1 from Segments.ai (vendor)", 1),
    ]
