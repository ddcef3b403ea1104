"""Metrics by a field's values, and weak slices: planted ones are found, and chance is not reported."""

from datetime import date, timedelta

import numpy as np
import pytest

from curation.evaluation import engine
from curation.evaluation.engine import slices
from scenebox.geometry import encode_mask
from tests.evaluation.engine.synthetic import annotate, classified, detect, detect_all, field, make_labels

COUNT = 600


def make_columns(rng, count=COUNT):
    """Return the values of 20 fields of all kinds. Some have rare values, and some lack values."""
    columns = {
        f"kind{size}": rng.integers(size, size=count).astype(str).tolist() for size in (2, 3, 4, 5, 6, 8, 12, 40)
    }
    columns |= {f"rare{number}": rng.zipf(1.5, count).tolist() for number in range(3)}
    columns |= {f"flag{number}": (rng.random(count) < 0.1 * number).tolist() for number in range(1, 4)}
    columns |= {f"speed{number}": rng.gamma(2, 20, count).tolist() for number in range(3)}
    columns["tags"] = [rng.choice(list("abcdefgh"), rng.integers(3)).tolist() for _ in range(count)]
    columns["sparse"] = [value if value < 0.8 else None for value in rng.random(count).tolist()]
    columns["taken"] = [str(date(2024, 1, 1) + timedelta(days)) for days in rng.integers(365, size=count).tolist()]
    return columns


def to_fields(columns):
    return {name: field(values) for name, values in columns.items()}


def meets(value, condition):
    """Say whether a query for the condition would match an asset with this value."""
    values = value if isinstance(value, list) else [] if value is None else [value]
    if "missing" in condition:
        return not values
    if "value" in condition:
        return condition["value"] in values
    start, end = condition["start"], condition["end"]
    return (start is None or any(each >= start for each in values)) and (
        end is None or any(each < end for each in values)
    )


def assert_exact(result, values, row):
    ids = [id_ for id_, value in enumerate(values) if meets(value, row["condition"])]
    assert (row["assets"], row["metrics"]) == (len(ids), engine.metrics(result, ids))


@pytest.fixture(scope="module")
def labels():
    return make_labels(np.random.default_rng(0), COUNT)


@pytest.fixture(scope="module")
def images(labels):
    return detect_all(np.random.default_rng(1), labels)


@pytest.fixture(scope="module")
def result(images):
    return engine.evaluate(images)


@pytest.fixture(scope="module")
def columns():
    return make_columns(np.random.default_rng(2))


def weaken(images, is_weak, **model):
    rng = np.random.default_rng(3)
    return [
        each._replace(predictions=detect(rng, each.labels, **model)) if is_weak[each.id] else each for each in images
    ]


@pytest.mark.parametrize("name", ["kind5", "flag1", "tags", "sparse", "taken"])
def test_each_group_has_the_metrics_of_exactly_its_assets(result, columns, name, monkeypatch):
    monkeypatch.setattr(slices, "_OBJECTS_PER_BATCH", 2000)
    rows = engine.by(result, field(columns[name]))
    assert 2 <= len(rows) <= 11
    for row in rows:
        assert_exact(result, columns[name], row)
    assert name == "tags" or sum(row["assets"] for row in rows) == COUNT


def test_groups_follow_the_query_language_and_the_limit(result):
    values = ["2024-06-01T12:00:00Z", "2024-06-01T14:00:00+02:00", "2024-06-01T12:00:00Z", True, True, 1] * 100
    rows = engine.by(result, field(values), assets=range(60), limit=2)
    assert [(row["condition"], row["assets"]) for row in rows] == [({"value": values[0]}, 30), ({"value": True}, 20)]


@pytest.mark.parametrize(
    ("name", "condition", "model"),
    [
        ("kind8", {"value": "3"}, {"miss": 0.5}),
        ("kind12", {"value": "7"}, {"confuse": 0.6}),
        ("flag1", {"value": True}, {"jitter": 0.1}),
        ("tags", {"value": "c"}, {"miss": 0.5}),
        ("sparse", {"missing": True}, {"miss": 0.5}),
    ],
)
def test_a_planted_weakness_is_ranked_first(images, columns, name, condition, model):
    result = engine.evaluate(weaken(images, [meets(value, condition) for value in columns[name]], **model))
    first = engine.weak_slices(result, to_fields(columns))[0]
    assert (first["field"], first["condition"]) == (name, condition)
    assert_exact(result, columns[name], first)
    assert first["error_rate"] > first["other_error_rate"] and first["p_value"] < 0.01


@pytest.mark.parametrize("as_list", [False, True])
def test_a_weak_range_of_numbers_is_found_once(images, columns, as_list):
    speeds = [[1.5, speed] if as_list else speed for speed in columns["speed0"]]
    result = engine.evaluate(weaken(images, np.array(columns["speed0"]) > 60, miss=0.6))
    (found,) = engine.weak_slices(result, to_fields(columns | {"speed0": speeds}))
    assert found["field"] == "speed0" and 45 < found["condition"]["start"] < 75 and found["condition"]["end"] is None
    assert_exact(result, speeds, found)


def test_two_weaknesses_come_worst_first_without_the_slices_that_only_overlap_them(images, columns):
    is_night, is_blurred = np.array(columns["kind4"]) == "0", np.array(columns["kind12"]) == "5"
    result = engine.evaluate(weaken(weaken(images, is_night, miss=0.45), is_blurred, miss=0.9))
    echoes = {"copy": is_night.tolist(), "lamps": (is_night ^ np.array(columns["flag1"])).tolist()}
    fields = to_fields(columns | echoes)
    assert [found["field"] for found in engine.weak_slices(result, fields)] == ["kind12", "kind4"]
    assert [found["field"] for found in engine.weak_slices(result, fields, limit=1)] == ["kind12"]
    assert engine.weak_slices(result, fields, np.flatnonzero(~is_night & ~is_blurred)) == []


def test_weak_slices_are_found_for_classes_and_for_pixels(columns):
    is_wrong = np.random.default_rng(0).random(COUNT) < np.where(np.array(columns["kind8"]) == "3", 0.5, 0.1)
    masks = [[annotate("cat", mask=encode_mask(np.arange(8)[None] < width))] for width in (8, 3)]
    for task, images in {
        "classification": classified(["cat"] * COUNT, np.where(is_wrong, "dog", "cat").tolist()),
        "semantic": [engine.Image(id_, masks[0], masks[wrong]) for id_, wrong in enumerate(is_wrong.tolist())],
    }.items():
        first = engine.weak_slices(engine.evaluate(images, task), to_fields(columns))[0]
        assert (first["field"], first["condition"]) == ("kind8", {"value": "3"})


def count_false_reports(result, runs, rng):
    """Deal the fields out to the images at random, so that none has anything to do with the model."""
    count = len(result.asset_ids)
    fields = to_fields(make_columns(rng, count))
    reports = 0
    for _ in range(runs):
        for each in fields.values():
            each.rows = rng.permutation(count)[each.rows]
        reports += bool(engine.weak_slices(result, fields))
    return reports


def test_chance_is_seldom_reported(result):
    assert count_false_reports(result, 40, np.random.default_rng(0)) <= 4


@pytest.mark.long
@pytest.mark.parametrize("count", [40, 300, 3000])
@pytest.mark.parametrize("miss", [0.02, 0.3])
def test_chance_is_seldom_reported_at_any_size_or_quality(count, miss):
    rng = np.random.default_rng(count)
    guesses = np.where(rng.random(count) < miss, "dog", "cat").tolist()
    classifier = engine.evaluate(classified(["cat"] * count, guesses), "classification")
    detector = engine.evaluate(detect_all(rng, make_labels(rng, count), miss=miss))
    assert count_false_reports(classifier, 200, rng) <= 20
    assert count_false_reports(detector, 200, rng) <= 20
