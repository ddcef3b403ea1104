"""Tests what is particular to Scale: secure results, numbers, when work begins, and test keys."""

import base64
from dataclasses import replace

import numpy as np
import pytest

from curation.assets.models import Labels
from curation.labeling import services
from curation.labeling.schemas import clean_schema
from tests.support.round_jobs import add_account, list_states, poll, run_jobs, start_round
from tests.support.rounds import CAR, assert_same_shapes, to_shape
from tests.support.vendors.base import Shape
from tests.support.vendors.scale import ScaleDouble


@pytest.fixture
def scale():
    with ScaleDouble() as double:
        yield double


def get_result(asset_id):
    return Labels.objects.get(asset_id=asset_id, source="round-1").annotations


@pytest.mark.django_db(transaction=True)
def test_a_secure_result_gets_the_key_and_a_public_one_does_not(project, scale, tmp_path):
    round_, ids = start_round(project, scale, tmp_path, 3, clean_schema({"mask": ["car"]}))
    run_jobs()
    mask = Shape("mask", "car", pixels=np.tri(*scale.image(ids[0]).size[::-1], dtype=bool))
    scale.submit(ids[0], [mask])
    for asset_id, scale.secure_results in zip(ids[1:], ("served", "redirected"), strict=True):
        scale.submit(asset_id, [mask])
        poll(round_)
    for asset_id in ids:
        assert_same_shapes(map(to_shape, get_result(asset_id)), [mask])


def test_a_number_need_not_be_whole(project, scale, tmp_path):
    schema = clean_schema({"box": ["car"]}, [{"name": "hidden", "type": "number"}])
    round_, ids = start_round(project, scale, tmp_path, 2, schema, replace(CAR, attributes={"hidden": 0.25}))
    run_jobs()
    assert scale.shown(ids[0])[0].attributes == {"hidden": "0.25"}
    for asset_id, answer in zip(ids, (0.5, 2), strict=True):
        scale.submit(asset_id, [replace(CAR, attributes={"hidden": answer})])
    poll(round_)
    assert [get_result(asset_id)[0]["attributes"] for asset_id in ids] == [{"hidden": 0.5}, {"hidden": 2}]


@pytest.mark.parametrize("is_studio", [False, True])
def test_a_batch_is_live_from_its_first_task_unless_it_is_the_studios(project, scale, tmp_path, is_studio):
    def work_at_once(*_):
        for asset_id in scale.asset_ids() if scale.is_open_for_work() else []:
            scale.submit(asset_id, [CAR])

    scale.is_studio, scale.fail = is_studio, work_at_once
    round_, _ = start_round(project, scale, tmp_path)
    run_jobs()
    assert (list_states(round_), scale.is_open_for_work()) == (["sent"] * 3, True)
    assert {task["status"] for task in scale.tasks.values()} == {"pending" if is_studio else "completed"}
    assert poll(round_) == ["labelled"] * 3


@pytest.mark.parametrize(("key", "is_billed"), [("test_1a", False), ("scaleint_1a|test", False), ("live_1a", True)])
def test_only_a_live_key_is_called_billed(project, scale, key, is_billed):
    scale.authorization = "Basic " + base64.b64encode(f"{key}:".encode()).decode()
    message = services.check_account(add_account(project, scale, key))
    assert ("billed" in message, "a test key" in message) == (is_billed, not is_billed)
