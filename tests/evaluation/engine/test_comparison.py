"""Comparing two results: differences, their intervals, and the objects behind them."""

import numpy as np
import pytest

from curation.evaluation import engine
from curation.evaluation.engine import Image
from scenebox.errors import InvalidInput
from tests.evaluation.engine.synthetic import box, classified, detect_all, make_labels


def test_differences_are_those_on_the_common_images_and_a_small_steady_gain_is_clear():
    rng = np.random.default_rng(0)
    images = detect_all(rng, make_labels(rng, 220), miss=0.4)
    worse = [image._replace(predictions=image.predictions[image.id % 8 == 0 :]) for image in images]
    result, baseline = engine.evaluate(images[:210]), engine.evaluate(worse[5:])
    comparison = engine.compare(result, baseline)
    assert [comparison[key] for key in ("assets", "only_here", "only_baseline", "changed_labels")] == [205, 5, 10, 0]
    ours, theirs = engine.summarize(result, range(5, 210)), engine.summarize(baseline, range(5, 210))
    row = comparison["metrics"]["AP"]
    assert (row["value"], row["baseline"]) == (ours["metrics"]["AP"], theirs["metrics"]["AP"])
    # Each model's own AP is uncertain by far more than this, so only a paired interval can leave out 0.
    assert 0 < row["low"] < row["difference"] < row["high"] < 0.04
    assert (
        comparison["per_class"]["c1"]["difference"] == ours["per_class"]["c1"]["AP"] - theirs["per_class"]["c1"]["AP"]
    )
    assert engine.compare(result, baseline)["metrics"] == comparison["metrics"]


def test_the_objects_that_changed_are_listed():
    labels = [box("cat", [100 * number, 0, 50, 50]) for number in range(4)]
    hits = [
        box("cat", label["bbox"], confidence) for label, confidence in zip(labels, (0.9, 0.9, 0.9, 0.2), strict=True)
    ]
    kept, moved, gone, new = (box("cat", [left, 300, 50, 50], 0.9) for left in (0, 2, 100, 200))
    baseline = engine.evaluate([Image(1, [*labels, box("cat", [0, 900, 9, 9])], [hits[0], hits[1], kept, gone])])
    result = engine.evaluate([Image(1, labels, [hits[0], hits[2], hits[3], moved, new])])
    comparison = engine.compare(result, baseline)
    ids = engine.outcomes(result)["annotation_id"]
    assert ids[comparison["fixed"]].tolist() == [labels[2]["id"], labels[3]["id"]]
    assert ids[comparison["broke"]].tolist() == [labels[1]["id"]]
    assert ids[comparison["new_false_alarms"]].tolist() == [new["id"]]
    assert engine.outcomes(baseline)["annotation_id"][comparison["gone_false_alarms"]].tolist() == [gone["id"]]
    assert comparison["changed_labels"] == 1
    assert comparison["metrics"]["AP"]["low"] is None
    assert ids[engine.compare(result, baseline, confidence=0.5)["fixed"]].tolist() == [labels[2]["id"]]


def test_results_with_nothing_in_common_are_refused():
    first, second = (engine.evaluate([Image(id_, [box("cat", [0, 0, 9, 9])], [])]) for id_ in (0, 1))
    with pytest.raises(InvalidInput, match="no image in common"):
        engine.compare(first, second)
    with pytest.raises(InvalidInput, match="detection cannot be compared with one of classification"):
        engine.compare(first, engine.evaluate(classified(["cat"], ["cat"]), "classification"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "runs"), [("classification", 60), pytest.param("detection", 200, marks=pytest.mark.long)]
)
def test_intervals_hold_the_true_difference_about_19_times_in_20(task, runs):
    rng, count = np.random.default_rng(0), 3000
    if task == "detection":
        labels = make_labels(rng, count)
        models = [detect_all(rng, labels, miss=miss) for miss in (0.1, 0.2)]
    else:
        guesses = [np.where(rng.random(count) < miss, "dog", "cat").tolist() for miss in (0.2, 0.3)]
        models = [classified(["cat"] * count, each) for each in guesses]
    result, baseline = (engine.evaluate(images, task) for images in models)
    name = engine.HEADLINE[task]
    truth = engine.metrics(result)[name] - engine.metrics(baseline)[name]
    samples = [rng.choice(count, 100, replace=False) for _ in range(runs)]
    rows = [engine.compare(result, baseline, sample)["metrics"][name] for sample in samples]
    assert np.mean([row["low"] <= truth <= row["high"] for row in rows]) >= 0.88
    margin = np.mean([row["high"] - row["difference"] for row in rows])
    assert margin == pytest.approx(2 * np.std([row["difference"] for row in rows]), rel=0.3)
