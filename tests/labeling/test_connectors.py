"""Runs the same tests for each hosted vendor. The server's worker calls the vendor's SDK, which calls a double."""

import pytest
import urllib3

from scenebox import InvalidInput, PermissionDenied, SceneBoxWarning
from tests.support import marks
from tests.support.images import by_path, streamed
from tests.support.rounds import (
    CAR,
    OTHER_CAR,
    assert_same_shapes,
    connect,
    get_boxes,
    get_labels,
    get_states,
    send_cars,
    set_up_cars,
    to_annotation,
    to_shape,
)
from tests.support.vendors.base import KEY, WEBHOOK_SECRET
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SCHEMAS = {
    "shapes": marks.CLASSES | {"classification": ["night", "day"]},
    "masks": {"mask": ["beside", "mark"]},
    "classes": {"classification": ["night", "day"]},
}


def set_up_marked_images(sec, vendor, folder, schema):
    marks.write_all_orientations(folder)
    sec.index(folder)
    sec.create_set("all", "")
    connect(sec, vendor)
    sec.save_label_schema(schema, SCHEMAS[schema], [] if schema == "classes" else marks.ATTRIBUTES)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_what_is_drawn_on_the_vendors_picture_lies_on_the_same_pixels_in_training(sec, vendor, tmp_path, schema):
    set_up_marked_images(sec, vendor, tmp_path, schema)
    round_ = sec.send_for_labeling("all", "vendor", schema)
    for asset_id in vendor.asset_ids():
        picture = vendor.image(asset_id)
        assert picture.getexif().get(0x0112, 1) == 1
        vendor.submit(asset_id, marks.shapes_on(marks.mark_in(picture), SCHEMAS[schema]))
    assert round_.poll().accept().updated == 9
    assert round_.state == "done"

    samples = streamed(sec.get_streamable_set("all")).values()
    assert {tuple(image.shape) for image, _, _ in samples} == {(3, 96, 160), (3, 160, 96)}
    for image, _, annotations in samples:
        expected = marks.shapes_on(marks.mark_in(image.permute(1, 2, 0)), SCHEMAS[schema])
        assert_same_shapes(map(to_shape, annotations), expected)
        for each in annotations:
            if "pose" in each["attributes"]:
                assert each["attributes"] == marks.ANSWERS | {"labeling_round": 1}


@pytest.mark.long
@pytest.mark.parametrize("schema", ["shapes", "masks"])
def test_prelabels_lie_on_the_right_pixels_and_are_not_taken_for_results(sec, vendor, tmp_path, schema):
    set_up_marked_images(sec, vendor, tmp_path, schema)
    records = []
    for path, (image, _, _) in streamed(sec.get_streamable_set("all")).items():
        shapes = marks.shapes_on(marks.mark_in(image.permute(1, 2, 0)), SCHEMAS[schema])
        unasked = {"label": "unasked", "bbox": [1, 1, 5, 5]}
        predicted = [each | {"source": "model", "confidence": 0.5} for each in (*map(to_annotation, shapes), unasked)]
        records.append({"uri": tmp_path / path, "annotations": predicted})
    first, *_ = ids = sec.add_assets(records)

    round_ = sec.send_for_labeling("all", "vendor", schema, prelabels="model")
    for asset_id in ids:
        expected = marks.shapes_on(marks.mark_in(vendor.image(asset_id)), SCHEMAS[schema])
        assert_same_shapes(vendor.shown(asset_id), expected)
    vendor.begin(first)
    assert round_.poll().counts["unfinished"] == 9
    assert not any(get_labels(sec, round_.label_source).values())

    vendor.submit(first, vendor.shown(first))
    assert round_.poll().counts["unfinished"] == 8
    sent = [to_shape(each) for each in get_labels(sec, "model")[first] if each["label"] != "unasked"]
    assert_same_shapes(map(to_shape, get_labels(sec, round_.label_source)[first]), sent)


def test_results_arrive_in_parts_and_empty_skipped_deleted_and_unfinished_differ(sec, vendor, tmp_path):
    labelled, empty, without_result, deleted, begun, untouched = set_up_cars(sec, vendor, tmp_path, 6)
    round_ = send_cars(sec)
    assert (round_.state, round_.counts["sent"]) == ("out", 6)
    assert len({item["url"] for item in round_.items()}) == 6
    vendor.submit(labelled, [CAR])
    assert round_.poll().counts["labelled"] == 1

    is_scale = vendor.vendor == "scale"  # It cannot skip a task, and does not say when one is begun.
    vendor.submit(empty, [])
    (vendor.give_up if is_scale else vendor.skip)(without_result)
    vendor.delete(deleted)
    vendor.begin(begun)
    assert get_states(round_.poll().poll()) == {
        labelled: "labelled",
        empty: "empty",
        without_result: "failed" if is_scale else "skipped",
        deleted: "deleted",
        begun: "sent" if is_scale else "started",
        untouched: "sent",
    }
    assert get_boxes(sec, "round-1") == {labelled: [[2, 3, 10, 8]]}
    assert {asset["id"] for asset in sec.search('labelled("round-1")')} == {labelled, empty}


def test_a_round_of_several_pages_is_matched_by_id(sec, vendor, tmp_path):
    ids = set_up_cars(sec, vendor, tmp_path, 200)
    vendor.frames_per_job = None
    round_ = send_cars(sec)
    assert sorted(vendor.asset_ids()) == sorted(ids)
    expected = {asset_id: [[index % 20, index // 20, 5, 4]] for index, asset_id in enumerate(ids)}
    for asset_id, [box] in expected.items():
        vendor.submit(asset_id, [to_shape({"type": "box", "label": "car", "bbox": box, "attributes": {}})])
    assert round_.wait(0).counts["labelled"] == len(list(round_.items())) == 200
    assert get_boxes(sec, "round-1") == expected


def test_a_reject_goes_out_again_with_its_result_and_the_comment(sec, vendor, tmp_path):
    good, bad = set_up_cars(sec, vendor, tmp_path, 2)
    first = send_cars(sec)
    assert "Draw tight boxes." in vendor.brief(bad)
    for asset_id in (good, bad):
        vendor.submit(asset_id, [CAR])
    first.poll().reject([bad], "A car is missing.")
    first.accept()
    second = first.resend()
    assert (first.state, second.number, list(get_states(second))) == ("done", 2, [bad])
    assert "A car is missing." in vendor.brief(bad)
    assert_same_shapes(vendor.shown(bad), [CAR])

    vendor.submit(bad, [CAR, OTHER_CAR])
    second.poll().accept()
    assert get_boxes(sec, "ground_truth") == {good: [[2, 3, 10, 8]], bad: [[2, 3, 10, 8], [15, 1, 15, 8]]}
    assert {each["attributes"]["labeling_round"] for each in get_labels(sec, "ground_truth")[bad]} == {2}


def test_cancelling_keeps_results_withdraws_what_is_untouched_and_frees_the_assets(sec, vendor, tmp_path):
    finished, begun, untouched = set_up_cars(sec, vendor, tmp_path, 3)
    round_ = send_cars(sec)
    link = None if vendor.vendor == "cvat" else vendor.link(untouched)
    vendor.submit(finished, [CAR])
    vendor.begin(begun)
    assert get_states(round_.cancel()) == {finished: "labelled", begun: "abandoned", untouched: "cancelled"}
    assert round_.state == "cancelled"
    assert not link or vendor.fetch(link)[0] == 403
    assert sorted(vendor.asset_ids()) == sorted([finished, begun])
    with pytest.warns(SceneBoxWarning) as caught:
        assert set(get_states(send_cars(sec))) == {untouched}
    assert [str(each.message).partition(".")[0] for each in caught] == [
        "1 asset is left out: already out, or waiting for review, in round 1",
        "1 asset is left out: still at the vendor from the cancelled round 1",
    ]
    assert round_.accept().updated == 1


def test_a_webhook_must_be_authentic_and_only_prompts_a_poll(sec, vendor, tmp_path):
    [asset_id] = set_up_cars(sec, vendor, tmp_path, 1)
    round_ = send_cars(sec)
    vendor.submit(asset_id, [CAR])
    registered_url, headers, body = vendor.webhook()
    url = sec.vendor_accounts()[0]["webhook_url"]
    assert registered_url in (None, url)
    for forged in ({}, {name: value[:-2] + "é=" for name, value in headers.items()}):
        assert urllib3.request("POST", url, headers=forged, body=body).status == 403
    assert round_.refresh().poll_job is None
    assert urllib3.request("POST", url, headers=headers, body=body).status == 200
    wait_until(lambda: round_.refresh().counts["labelled"], "the poll that the webhook prompts", 20)


def test_a_wrong_key_is_named_as_the_cause_and_no_key_is_ever_shown(server, sec, vendor, tmp_path):
    set_up_cars(sec, vendor, tmp_path, 1)
    assert "Connected to" in sec.test_vendor_account("vendor")
    answers = [sec.update_vendor_account("vendor", secret=f" {KEY}-old\n"), sec.vendor_accounts()]
    for call in (lambda: sec.test_vendor_account("vendor"), lambda: send_cars(sec)):
        with pytest.raises(PermissionDenied, match="does not accept the key") as refusal:
            call()
        answers.append(refusal.value)
    assert len(vendor.requests) < 8  # A refusal is not tried again.
    sec.update_vendor_account("vendor", secret=KEY)
    assert sec.labeling_round(1).retry().counts["sent"] == 1

    shown = f"{answers} {server.output} {server.jobs(sec, 'send_round')}"
    assert not any(secret in shown for secret in (KEY, WEBHOOK_SECRET, vendor.authorization.split()[1][:24]))


def test_an_organization_must_be_one_of_the_keys(sec, vendor):
    connect(sec, vendor, organization="team")
    assert "Connected to" in sec.test_vendor_account("vendor")
    sec.update_vendor_account("vendor", organization="strangers")
    if vendor.vendor != "scale":
        with pytest.raises(InvalidInput, match="ada is not in the organization 'strangers'"):
            sec.test_vendor_account("vendor")


def test_what_a_vendor_lacks_is_refused_before_anything_is_sent(sec, vendor, tmp_path):
    set_up_cars(sec, vendor, tmp_path, 1)
    sec.save_label_schema("cars", {"mask": ["car"], "box": ["x" * 65]})
    with pytest.raises(InvalidInput, match=r"masks|up to 64 characters"):
        send_cars(sec)
    with pytest.raises(InvalidInput, match="cannot be asked for 'cuboid'"):
        sec.save_label_schema("cars", {"cuboid": ["car"]})
    assert (vendor.requests, sec.labeling_rounds(), len(by_path(sec))) == ([], [], 1)
