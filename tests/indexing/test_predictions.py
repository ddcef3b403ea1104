"""Predictions are written to a source of their own, and stay out of everything that does not ask for them."""

import json
import re
from types import SimpleNamespace

import pytest

from scenebox import InvalidInput, NotFound, SceneBoxWarning
from tests.support.images import streamed, write_images, write_text

CAR = {"label": "car", "bbox": [1, 2, 3, 4]}
JUNK = {"label": "junk", "bbox": [5, 5, 9, 9], "confidence": 0.5}


@pytest.fixture
def uris(sec, tmp_path):
    write_images(tmp_path / "images", 3)
    sec.index(tmp_path / "images")
    return [tmp_path / "images" / f"{number:04}.jpg" for number in range(3)]


@pytest.fixture
def ids(sec, uris):
    """Return three assets that each have one car as ground truth."""
    return sec.add_assets([{"uri": uri, "annotations": [CAR]} for uri in uris], probe=False)


def list_sources(sec):
    return [(each["name"], each["kind"], each["assets"], each["annotations"]) for each in sec.label_sources()]


def list_labels(sec, query=""):
    return sorted(found["annotation"]["label"] for found in sec.search_objects(query))


def test_predictions_touch_only_their_source_and_are_one_change(sec, ids, monkeypatch):
    monkeypatch.setattr("scenebox.clients.indexing.MAX_RECORDS_PER_REQUEST", 1)
    predictions = {int(ids[0]): [JUNK, CAR | {"source": "ground_truth"}], ids[1]: []}
    report = sec.add_predictions("m1", predictions, run=SimpleNamespace(name="run-1"))
    assert (report.updated, report.annotations) == (2, 2)
    assert list_sources(sec) == [("ground_truth", "labels", 3, 3), ("m1", "predictions", 2, 2)]
    assert sec.add_predictions("m1", predictions).unchanged == 2
    assert sec.label_sources()[1]["run"] == "run-1"
    [change] = sec.history(limit=1)
    assert (change["action"], change["assets"]) == ("Add predictions to “m1”", 2)
    sec.undo(change["id"])
    assert list_sources(sec) == [("ground_truth", "labels", 3, 3)]


def test_mistakes_write_nothing(sec, ids, uris):
    sec.add_assets([{"uri": uris[0], "annotations": [CAR | {"source": "vendor"}]}], probe=False)
    before = list_sources(sec)
    for name, predictions, error, message in [
        ("ground_truth", {ids[0]: []}, InvalidInput, "of the kind 'labels'"),
        ("vendor", {ids[0]: []}, InvalidInput, "set_label_source_kind"),
        ("m1", {ids[0]: [JUNK], "999999999": []}, NotFound, "999999999"),
        ("m1", {ids[0]: [JUNK], ids[1]: None}, InvalidInput, "found nothing"),
        ("m1", {ids[0]: [{"bbox": [1, 2, 3, 4]}]}, InvalidInput, f"Asset {ids[0]}: annotation 0"),
        ("m1", [[JUNK]], InvalidInput, "takes a dict"),
    ]:
        with pytest.raises(error, match=message):
            sec.add_predictions(name, predictions)
    for name, kind, error in [
        ("ground_truth", "predictions", InvalidInput),
        ("vendor", "guesses", InvalidInput),
        ("m1", "labels", NotFound),
    ]:
        with pytest.raises(error):
            sec.set_label_source_kind(name, kind)
    assert list_sources(sec) == before


def test_queries_see_predictions_only_when_asked(sec, ids):
    sec.add_predictions("m1", {ids[0]: [JUNK, CAR]})
    assert (sec.count('object(label = "junk")'), sec.count("objects() > 1"), sec.count('labelled("m1")')) == (0, 0, 1)
    assert list_labels(sec) == ["car"] * 3
    assert list_labels(sec, 'object(source = "m1")') == ["car", "junk"]
    assert len(list_labels(sec, "show_predictions()")) == 5
    assert sec.facets(["object.label"])["object.label"]["values"] == [{"value": "car", "count": 3}]
    assert sec.facets(["object.label"], predictions=True)["object.label"]["distinct"] == 2
    assert sec.count('object(label = "junk") or asset.name = "0002.jpg"', predictions=True) == 2
    assert [each["text"] for each in sec.complete("object(label = ")["suggestions"]] == ['"car"']
    assert '"m1"' in [each["text"] for each in sec.complete("object(source = ")["suggestions"]]

    sec.create_set("plain", query='object(label = "junk")', live=True)
    sec.create_set("shown", query='object(label = "junk") and show_predictions()', live=True)
    assert sec.count('in_set("plain") and show_predictions()') == 0
    assert list_labels(sec, 'in_set("shown")') == ["car"]


def test_a_new_kind_changes_live_sets_at_once(sec, ids):
    sec.add_predictions("m1", {ids[0]: [JUNK]})
    sec.create_set("junk", query='object(label = "junk") or asset.name = "0002.jpg"', live=True)
    assert sec.commit_set("junk") == "junk@v1"
    sec.set_label_source_kind("m1", "labels")
    assert sec.count('in_set("junk")') == 2
    assert sec.commit_set("junk") == "junk@v2"


@pytest.mark.slow
@pytest.mark.parametrize("probe", [True, False])
def test_add_assets_warns_when_predictions_replace_ground_truth(sec, ids, uris, probe):
    records = [
        {"uri": uris[0], "annotations": [JUNK | {"source": "m1"}]},
        {"uri": uris[1], "annotations": []},
        {"uri": uris[2], "annotations": [{"label": "junk"}], "label_sources": ["m2"]},
    ]
    with pytest.warns(SceneBoxWarning, match="removed 2 annotations .* 2 assets.*add_predictions") as caught:
        sec.add_assets(records, probe=probe)
    assert list_labels(sec, 'object(source = "ground_truth")') == ["car", "junk"]
    sec.undo(int(re.search(r"undo\((\d+)\)", str(caught[0].message))[1]))
    assert list_labels(sec) == ["car"] * 3


@pytest.mark.filterwarnings("error")
def test_add_assets_does_not_warn_of_what_was_meant(sec, ids, uris):
    records = [
        {"uri": uris[0], "annotations": [], "label_sources": ["ground_truth"]},
        {"uri": uris[1], "annotations": [{"label": "bus"}]},
    ]
    sec.add_assets(records, probe=False)
    assert list_labels(sec) == ["bus", "car"]


@pytest.mark.slow
def test_imported_predictions_take_class_names_and_stay_out_of_the_class_list(sec, ids, tmp_path):
    write_text(tmp_path / "run" / "0000.txt", "1 0.5 0.5 0.2 0.2 0.9\n")
    results = [{"image_id": 1, "file_name": "0001.jpg", "category_id": 7, "bbox": [1, 1, 5, 5], "score": 0.5}]
    write_text(tmp_path / "results.json", json.dumps(results))
    sec.import_annotations(tmp_path / "run", label_source="m1", kind="predictions", classes=["ant", "bee"])
    sec.import_annotations(tmp_path / "results.json", label_source="m1", classes={7: "asp"})
    assert list_labels(sec, 'object(source = "m1")') == ["asp", "bee"]
    for options in ({"kind": "predictions"}, {"label_source": "m1", "kind": "labels"}, {"classes": {"x": "ant"}}):
        with pytest.raises(InvalidInput):
            sec.import_annotations(tmp_path / "results.json", **options)
    assert sec.import_annotations(tmp_path / "run", classes=["ant", "bee"], dry_run=True).removed_annotations == 1

    sec.create_set("all", query="")
    both = sec.get_streamable_set("all", label_sources=["ground_truth", "m1"])
    assert list(both.classes) == ["car", "asp", "bee"]
    assert list(sec.get_streamable_set("all").classes) == ["car"]
    with pytest.warns(SceneBoxWarning, match="have replaced 1 of ground_truth"):
        sec.import_annotations(tmp_path / "results.json")


@pytest.mark.slow
def test_shards_follow_the_label_indexes_of_predictions(sec, ids, uris):
    def assert_indexes_fit(set_id):
        streamable_set = sec.get_streamable_set(set_id, label_sources=["m1"])
        [(_, _, [annotation])] = streamed(streamable_set).values()
        assert streamable_set.classes[annotation["label_index"]] == "junk"

    sec.add_predictions("m1", {ids[0]: [JUNK]})
    for name in ("first", "twin"):
        sec.create_set(name, ids=ids[:1])
    assert_indexes_fit("first")
    sec.commit_set("first")  # The project's class list now starts with "car".
    assert_indexes_fit("twin")


def test_a_version_of_other_sources_is_refused_only_if_sources_are_given(sec, ids, tmp_path):
    sec.add_predictions("m1", {ids[0]: [JUNK]})
    sec.create_set("train", query="")
    version = sec.commit_set("train", label_sources=["m1"])
    with pytest.raises(InvalidInput, match="holds the label sources"):
        sec.get_streamable_set(version, label_sources=["ground_truth"])
    with pytest.raises(InvalidInput, match="holds the label sources"):
        sec.export_set(version, "coco", tmp_path / "out", label_sources=("ground_truth",))
    assert sec.export_set(version, "coco", tmp_path / "out").annotations == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("error::scenebox.SceneBoxWarning")
def test_streaming_warns_of_matches_that_come_from_other_sources(sec, ids, uris):
    sec.add_assets([{"uri": uris[0], "annotations": [JUNK | {"source": "m1"}]}], probe=False)
    with pytest.warns(SceneBoxWarning, match="1 asset only by annotations that are not streamed, from m1"):
        sec.get_streamable_set(query='object(label in ("junk", "bus"))')
    sec.get_streamable_set(query='object(source = "m1")')
