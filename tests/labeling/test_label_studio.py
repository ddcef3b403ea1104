"""Tests the connector against a real Label Studio server."""

import json
import subprocess
from urllib.parse import urlencode

import numpy as np
import pytest
import urllib3

from scenebox import PermissionDenied, SceneBoxWarning
from tests.support import marks
from tests.support.images import streamed, write_images
from tests.support.rounds import assert_same_shapes, get_boxes, get_labels, get_states, to_annotation, to_shape
from tests.support.vendors.base import Double, Failure, download
from tests.support.vendors.label_studio import ENVIRONMENT, TOKEN, running_label_studio
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with running_label_studio(tmp_path_factory.mktemp("label-studio")) as running:
        yield running


def set_up_project(sec, studio, folder, classes, attributes=(), url=None):
    sec.index(folder)
    sec.create_set("all", "")
    sec.add_vendor_account("studio", "label-studio", TOKEN, url or studio.url)
    sec.save_label_schema("schema", classes, attributes, "Draw <tight> boxes.")


def build_box(corners, size, label="mark", **more):
    (left, top), (right, bottom) = 100 * np.array(corners) / size
    value = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rectanglelabels": [label], **more}
    region = {"id": "r1", "from_name": "box", "to_name": "image", "type": "rectanglelabels", "value": value}
    return region | {"original_width": size[0], "original_height": size[1]}


def build_box_on_mark(studio, task, shift=0):
    picture = studio.image(task)
    return build_box(np.add(marks.corners_of(marks.mark_in(picture)), shift), picture.size)


def run_in_studio_environment(script, given):
    """Run a script in Label Studio's environment, where its own functions encode and decode masks."""
    start = "import json, sys, numpy; from label_studio_sdk.converter.brush import *; given = json.load(sys.stdin)"
    script = f"{start}; {script}"
    return json.loads(
        subprocess.check_output([ENVIRONMENT / "bin" / "python", "-c", script], input=json.dumps(given), text=True)
    )


def test_two_rounds_end_with_boxes_on_the_right_pixels_in_training(sec, studio, tmp_path):
    marks.write_all_orientations(tmp_path)
    set_up_project(sec, studio, tmp_path, {"box": ["mark"]})
    assert "dev@example.com" in sec.test_vendor_account("studio")
    before = sec.commit_set("all")

    first = sec.send_for_labeling("all", "studio", "schema")
    tasks = studio.tasks(first)
    sloppy = sorted(tasks)[3:7]
    for asset_id, task in tasks.items():
        studio.submit(task, [build_box_on_mark(studio, task, shift=-5 if asset_id in sloppy else 0)])
    wait_until(lambda: first.refresh().counts["labelled"], "the poll that Label Studio's webhook prompts", 20)
    assert first.wait(0).counts["labelled"] == 9
    first.reject(sloppy, "The box is off.")
    assert (first.accept().updated, first.state) == (5, "done")
    assert download(tasks[sloppy[0]]["data"]["image"])[0] == 403

    second = first.resend()
    again = studio.tasks(second)
    assert sorted(again) == sloppy
    for task in again.values():
        [[sent]] = [prediction["result"] for prediction in task["predictions"]]
        wanted = build_box_on_mark(studio, task, shift=-5)["value"]
        assert all(sent["value"][name] == pytest.approx(wanted[name]) for name in ("x", "y", "width", "height"))
        assert task["data"]["comment"] == "The box is off."
    assert second.poll().counts["unfinished"] == 4
    for task in again.values():
        studio.submit(task, [build_box_on_mark(studio, task)])
    assert (second.wait(0).accept().updated, second.state) == (4, "done")

    samples = streamed(sec.get_streamable_set("all")).values()
    assert sorted(annotations[0]["attributes"]["labeling_round"] for _, _, annotations in samples) == [1] * 5 + [2] * 4
    for image, _, [annotation] in samples:
        corners = marks.corners_of(marks.mark_in(image.permute(1, 2, 0)))
        np.testing.assert_allclose(to_shape(annotation).points, corners, atol=0.01)
    assert not any(annotations for _, _, annotations in streamed(sec.get_streamable_set(before)).values())


def test_every_shape_and_attribute_goes_out_and_comes_back(sec, studio, tmp_path):
    classes = marks.CLASSES | {"mask": ["beside", "mark"], "classification": ["night", "day"]}
    path = marks.write_marked(tmp_path / "a.jpg", 6)
    set_up_project(sec, studio, tmp_path, classes, marks.ATTRIBUTES)
    [(image, _, _)] = streamed(sec.get_streamable_set("all")).values()
    mark = marks.mark_in(image.permute(1, 2, 0))
    shapes = marks.shapes_on(mark, classes)
    [asset_id] = sec.add_assets(
        [{"uri": path, "annotations": [to_annotation(s) | {"source": "model"} for s in shapes]}]
    )
    round_ = sec.send_for_labeling("all", "studio", "schema", prelabels="model")

    task = studio.tasks(round_)[asset_id]
    regions = task["predictions"][0]["result"]
    [brush] = [each["value"] for each in regions if each["value"].get("brushlabels") == ["mark"]]
    decoded = run_in_studio_environment("print(decode_rle(given).tolist())", brush["rle"])
    assert np.array_equal(np.reshape(decoded, (160, 96, 4))[..., 3] == 255, mark)
    brush["rle"] = run_in_studio_environment("print(mask2rle(255 * numpy.uint8(given)))", mark.tolist())
    studio.submit(task, regions)
    round_.poll()
    assert_same_shapes(map(to_shape, get_labels(sec, "round-1")[asset_id]), shapes)


def test_states_are_told_apart_and_results_are_checked(sec, studio, tmp_path):
    write_images(tmp_path, 10, (200, 100))
    set_up_project(sec, studio, tmp_path, {"box": ["mark"]})
    round_ = sec.send_for_labeling("all", "studio", "schema")
    tasks = studio.tasks(round_)
    turned, twice, empty, skipped, drafted, deleted, unknown, outside, resized, _ = tasks.values()
    corners = [[50, 10], [90, 30]]
    studio.submit(turned, [build_box(corners, (200, 100), rotation=90)])
    studio.submit(twice, [build_box([[0, 0], [9, 9]], (200, 100))])
    studio.submit(twice, [build_box(corners, (200, 100))])
    studio.submit(empty, [])
    studio.submit(skipped, [], was_cancelled=True)
    studio.call("POST", f"tasks/{drafted['id']}/drafts", {"result": [build_box(corners, (200, 100))]})
    studio.call("DELETE", f"tasks/{deleted['id']}/")
    studio.submit(unknown, [build_box(corners, (200, 100), "unasked")])
    studio.submit(outside, [build_box([[300, 10], [390, 30]], (200, 100))])
    studio.submit(resized, [build_box(corners, (100, 200))])

    found = get_states(round_.poll().poll())
    expected = ["labelled", "labelled", "empty", "skipped", "started", "deleted", "failed", "failed", "failed", "sent"]
    assert [found[asset_id] for asset_id in tasks] == expected
    assert [get_boxes(sec, "round-1")[asset_id] for asset_id in list(tasks)[:2]] == [
        [[30, 10, 20, 40]],
        [[50, 10, 40, 20]],
    ]
    round_.cancel()
    assert set(studio.tasks(round_)) == set(tasks) - {deleted["data"]["asset_id"], list(tasks)[-1]}
    with pytest.warns(SceneBoxWarning, match="3 assets are left out"):
        assert sec.send_for_labeling("all", "studio", "schema").counts["sent"] == 6


class Relay(Double):
    """Passes requests on to the real server, and can lose its answers."""

    def answer(self, method, path, query, headers, body):
        url = f"{self.behind}{path}?{urlencode(query)}"
        answer = urllib3.request(
            method, url, json=body, headers={"Authorization": headers["Authorization"]}, timeout=60
        )
        return answer.status, answer.data


def test_lost_answers_double_nothing_in_a_round_of_several_pages(sec, studio, tmp_path):
    write_images(tmp_path, 200)
    lost = []

    def lose_once(method, target, body):
        if method == "POST" and (target, body) not in lost:
            lost.append((target, body))
            return Failure(502, takes_effect=True)
        return None

    with Relay() as relay:
        relay.behind, relay.fail = studio.url, lose_once
        set_up_project(sec, studio, tmp_path, {"box": ["mark"]}, url=relay.url)
        projects = studio.call("GET", "projects/")["count"]
        round_ = sec.send_for_labeling("all", "studio", "schema")
        tasks = studio.tasks(round_)
        assert (len(tasks), len(lost), studio.call("GET", "projects/")["count"]) == (200, 4, projects + 1)
        chosen = [min(tasks, key=int), max(tasks, key=int)]
        for asset_id in chosen:
            studio.submit(tasks[asset_id], [])
        assert [item["asset_id"] for item in round_.poll().items("empty")] == chosen
        assert round_.cancel().counts["cancelled"] == 198
        assert set(studio.tasks(round_)) == set(chosen)


def test_a_personal_access_token_works_and_a_wrong_key_is_named(sec, studio):
    token = studio.call("POST", "token/")["token"]
    sec.add_vendor_account("studio", "label-studio", token, studio.url)
    assert "dev@example.com" in sec.test_vendor_account("studio")
    for wrong in (token[:-6] + "AAAAAA", TOKEN[::-1]):
        sec.update_vendor_account("studio", secret=wrong)
        with pytest.raises(PermissionDenied, match="Label Studio does not accept the key"):
            sec.test_vendor_account("studio")
