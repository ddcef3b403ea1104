"""Tests importing results, and accepting and rejecting them."""

import pytest

from scenebox import Conflict, InvalidInput, NotFound, SceneBoxWarning
from tests.support.images import streamed, write_image
from tests.support.rounds import CAR, OTHER_CAR, get_boxes, get_labels, get_states, send_cars, set_up_cars
from tests.support.vendors.base import Shape
from tests.support.vendors.cvat import CvatDouble

OLD_CAR = {"label": "car", "bbox": [20, 15, 5, 5]}
TREE = {"label": "tree", "bbox": [1, 1, 4, 20]}


def send_and_submit(sec, vendor, folder, shapes, before=(OLD_CAR, TREE), **options):
    """Send one image, submit these shapes for it, and return the polled round and the asset's id."""
    [asset_id] = set_up_cars(sec, vendor, folder, 1, before)
    round_ = send_cars(sec, **options)
    vendor.submit(asset_id, shapes)
    return round_.poll(), asset_id


@pytest.mark.slow
def test_accepting_replaces_only_what_was_asked_and_leaves_earlier_versions(sec, segments, tmp_path):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR])
    version = sec.commit_set("all")
    assert get_boxes(sec, "ground_truth") == {asset_id: [OLD_CAR["bbox"], TREE["bbox"]]}
    round_.accept(comment="Good.")
    assert get_boxes(sec, "ground_truth") == {asset_id: [TREE["bbox"], [2, 3, 10, 8]]}
    [item] = round_.items()
    assert (item["verdict"], item["comment"], item["reviewed_by"]) == ("accepted", "Good.", "admin")
    assert sec.count('object(label = "car" and labeling_round = 1)') == 1
    for reference, expected in ((version, OLD_CAR["bbox"]), ("all", [2, 3, 10, 8])):
        [(_, _, annotations)] = streamed(sec.get_streamable_set(reference)).values()
        assert [each["bbox"] for each in annotations if each["label"] == "car"] == [expected]


@pytest.mark.slow
@pytest.mark.parametrize("before", [(), (OLD_CAR, TREE)])
def test_rejecting_what_was_accepted_takes_the_merge_back(sec, segments, tmp_path, before):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [], before)
    old = get_labels(sec, "ground_truth")
    round_.accept()
    assert len(get_labels(sec, "ground_truth")[asset_id]) == len(before) // 2
    assert sec.count('labelled("ground_truth")') == 1
    round_.reject([asset_id])
    assert (get_labels(sec, "ground_truth"), sec.count('labelled("ground_truth")')) == (old, len(before) // 2)


@pytest.mark.slow
def test_a_target_that_changed_meanwhile_is_a_warning_also_in_the_next_round(sec, segments, tmp_path):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR])
    sec.add_assets([{"uri": tmp_path / "0000.jpg", "annotations": [OLD_CAR]}])
    for _ in range(2):
        with pytest.warns(SceneBoxWarning, match="ground_truth have changed since it was sent"):
            assert round_.accept().updated == 0
        assert get_boxes(sec, "ground_truth") == {asset_id: [OLD_CAR["bbox"]]}
        round_.reject()
        round_ = round_.resend()
        segments.submit(asset_id, [CAR])
        round_.poll()
    assert round_.accept(force=True).updated == 1
    assert get_boxes(sec, "ground_truth") == {asset_id: [[2, 3, 10, 8]]}


def test_a_prelabel_that_is_confirmed_keeps_what_the_vendor_never_saw(sec, segments, tmp_path):
    outlines = [[[2, 3], [12, 3], [12, 11]], [[3, 9], [4, 9], [4, 10]]]
    original = {"label": "car", "polygons": outlines, "colour": "red"}
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR], [original], prelabels="ground_truth")
    round_.accept()
    [kept] = get_labels(sec, "ground_truth")[asset_id]
    assert (kept["polygons"], kept["attributes"]) == (outlines, {"colour": "red", "labeling_round": 1})


@pytest.mark.slow
def test_a_result_that_changes_after_its_review_waits_for_another(sec, segments, tmp_path):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR], target="checked")
    round_.accept()
    assert round_.poll().state == "done"
    segments.submit(asset_id, [OTHER_CAR])
    assert (round_.poll().state, round_.counts["to_review"]) == ("out", 1)
    assert get_boxes(sec, "checked") == {asset_id: [[2, 3, 10, 8]]}
    with pytest.warns(SceneBoxWarning, match="changed at the vendor after it had been accepted"):
        round_.accept()
    round_.accept(force=True)
    assert get_boxes(sec, "checked") == {asset_id: [[15, 1, 15, 8]]}


@pytest.mark.slow
def test_a_result_that_the_vendor_reopens_is_taken_out_of_the_rounds_source(sec, segments, tmp_path):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR])
    segments.begin(asset_id)
    assert (get_states(round_.poll()), get_boxes(sec, "round-1")) == ({asset_id: "started"}, {})
    with pytest.warns(SceneBoxWarning, match="It has no result"):
        round_.accept([asset_id], force=True)


@pytest.mark.slow
def test_a_result_for_an_image_that_was_replaced_cannot_be_accepted(sec, segments, tmp_path):
    round_, _ = send_and_submit(sec, segments, tmp_path, [CAR])
    write_image(tmp_path / "0000.jpg", seed=99)
    sec.index(tmp_path)
    with pytest.warns(SceneBoxWarning, match="of another picture"):
        assert round_.accept(force=True).updated == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "state", "words"),
    [
        (Shape("box", "car", [[40, 3], [50, 9]]), "failed", "lies outside the 32x24 image"),
        (Shape("polygon", "car", [[1, 1], [9, 1], [9, 9]]), "failed", "does not ask for a polygon"),
        (Shape("box", "car", [[1, 1], [9, 1], [9, 9]]), "failed", "with 3 points"),
        (Shape("box", "car", [[4, 3], [4, 9]]), "empty", "has no extent"),
        (Shape("box", "car", [[20, 3], [50, 9]]), "labelled", "image"),
    ],
)
def test_an_odd_result_is_noted_and_not_accepted_with_the_rest(sec, segments, tmp_path, shape, state, words):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [shape])
    [item] = round_.items()
    assert (item["state"], words in item["note"]) == (state, True), item["note"]
    with pytest.warns(SceneBoxWarning):
        assert round_.accept([asset_id]).updated == 0
    round_.reject()
    assert get_states(round_.resend()) == {asset_id: "sent"}


@pytest.mark.slow
def test_masks_are_fetched_only_from_the_vendor_or_a_public_host(server, sec, segments, tmp_path):
    [asset_id] = set_up_cars(sec, segments, tmp_path, 1)
    sec.save_label_schema("cars", {"mask": ["car"]})
    round_ = send_cars(sec)
    segments.submit(asset_id, [Shape("mask", "car", pixels=slice(0, 5))])
    [label] = segments.labels.values()
    for url in (f"{server.url}/healthz", server.url.replace("http:", "https:")):
        label["attributes"]["segmentation_bitmap"]["url"] = url
        [item] = round_.poll().items("failed")
        assert "nor on a public HTTPS host" in item["note"]


@pytest.mark.slow
def test_a_box_that_was_turned_in_cvat_turns_about_its_centre(sec, tmp_path):
    with CvatDouble() as cvat:
        [asset_id] = set_up_cars(sec, cvat, tmp_path, 1)
        round_ = send_cars(sec)
        cvat.submit(asset_id, [CAR], rotation=90.0)
        round_.poll()
    [turned] = get_labels(sec, "round-1")[asset_id]
    assert (turned["bbox"], turned["polygons"][0][0]) == ([3, 2, 8, 10], [11, 2])


@pytest.mark.slow
def test_rejects_go_out_once_and_strangers_are_refused(sec, segments, tmp_path):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR])
    with pytest.raises(NotFound, match="Round 1 has no asset"):
        round_.reject(sec.add_assets([{"uri": write_image(tmp_path / "other.jpg")}]))
    round_.reject()
    round_.resend()
    with pytest.raises(Conflict, match="no rejects that have not been sent again"):
        round_.resend()
    with pytest.warns(SceneBoxWarning, match="sent out again"):
        round_.accept([asset_id], force=True)
    with pytest.raises(TimeoutError, match="1 unfinished"):
        sec.labeling_round(2).wait(0)


def test_an_edited_skeleton_is_not_accepted_in_pieces_without_a_warning(sec, segments, tmp_path):
    skeleton = {"label": "car", "keypoints": [[1, 1, 2], [5, 5, 1], [0, 0, 0]]}
    whole, edited = set_up_cars(sec, segments, tmp_path, 2, [skeleton])
    sec.save_label_schema("cars", {"keypoints": ["car"]})
    round_ = send_cars(sec, prelabels="ground_truth")
    segments.submit(whole, segments.shown(whole))
    segments.submit(edited, [Shape("keypoints", "car", [point]) for point in ([1, 1], [9, 9])])
    with pytest.warns(SceneBoxWarning, match="0001.jpg.*now in pieces"):
        assert round_.poll().accept().updated == 1
    assert [each["keypoints"] for each in get_labels(sec, "ground_truth")[whole]] == [skeleton["keypoints"]]


@pytest.mark.slow
def test_rejects_whose_next_round_is_cancelled_can_go_out_again(sec, segments, tmp_path):
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR])
    round_.reject()
    round_.resend().cancel()
    assert get_states(round_.resend()) == {asset_id: "sent"}
    with pytest.raises(Conflict, match="has rounds out"):
        sec.update_vendor_account("vendor", organization="team")


@pytest.mark.slow
def test_a_rounds_own_results_count_only_once_they_are_accepted(sec, segments, tmp_path):
    accepted, rejected = set_up_cars(sec, segments, tmp_path, 2)
    round_ = send_cars(sec)
    segments.submit(accepted, [CAR])
    segments.submit(rejected, [OTHER_CAR])
    round_.poll().reject([rejected])
    assert sec.count(unit="object") == 0
    round_.accept([accepted])
    assert [found["asset_id"] for found in sec.search_objects('object(label = "car")')] == [accepted]
    assert sec.count('object(source = "round-1")') == 2
    with pytest.raises(InvalidInput, match="labeling round 1"):
        sec.add_predictions("round-1", {rejected: []})


@pytest.mark.slow
def test_annotation_ids_last_through_a_round_and_do_not_hide_edits(sec, segments, tmp_path):
    def read_ids():
        return {
            each["label"]: each["id"] for each in next(sec.search())["annotations"] if each["source"] == "ground_truth"
        }

    def edit_tree(**changes):
        annotations = [each for each in next(sec.search())["annotations"] if each["source"] == "ground_truth"]
        edited = [each | changes if each["label"] == "tree" else each for each in annotations]
        sec.add_assets([{"uri": tmp_path / "0000.jpg", "annotations": edited}])

    car = {"label": "car", "bbox": [2, 3, 10, 8]}
    round_, asset_id = send_and_submit(sec, segments, tmp_path, [CAR], (car, TREE))
    ids = read_ids()
    edit_tree(bbox=[1, 1, 5, 20])
    with pytest.warns(SceneBoxWarning, match="have changed since it was sent"):
        round_.accept()
    round_.accept(force=True)
    assert (read_ids(), sec.count("object(labeling_round = 1)")) == (ids, 1)
    round_.reject([asset_id])
    assert (read_ids(), sec.count("object(labeling_round = 1)")) == (ids, 0)
