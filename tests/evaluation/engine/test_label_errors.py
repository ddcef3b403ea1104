"""The queue of likely label errors, and its suggestions."""

import numpy as np
import pytest

from curation.evaluation import engine
from curation.evaluation.engine import Image
from scenebox.errors import InvalidInput
from tests.evaluation.engine.synthetic import annotate, box, classified, detect_all, make_labels


def flip(rng, images):
    """Give 5% of the labels another class, and return their true classes by id."""
    labels = [label for image in images for label in image.labels]
    truth = {}
    for index in rng.choice(len(labels), len(labels) // 20, replace=False):
        label = labels[index]
        truth[label["id"]] = label["label"]
        label["label"] = f"c{(int(label['label'][1]) + rng.integers(1, 5)) % 5}"
    return truth


@pytest.mark.parametrize("task", ["detection", "classification"])
@pytest.mark.parametrize("seed", range(2))
def test_flipped_labels_head_the_queue(task, seed):
    rng = np.random.default_rng(seed)
    if task == "detection":
        images = detect_all(rng, make_labels(rng, 300))
    else:
        actual = rng.integers(5, size=800)
        odds = np.exp(rng.normal(size=(800, 5)) + 3.3 * np.eye(5)[actual])
        guesses = [{f"c{index}": value for index, value in enumerate(row / row.sum())} for row in odds]
        images = classified([f"c{index}" for index in actual], guesses)
    truth = flip(rng, images)
    head = engine.label_errors(engine.evaluate(images, task), limit=len(truth) * 3 // 4)
    right = [
        error
        for error in head
        if error["suggestion"] == {"action": "update", "label": truth.get(error["annotation_id"])}
    ]
    assert len(right) >= 0.8 * len(head) > 20
    assert [error["score"] for error in head] == sorted((error["score"] for error in head), reverse=True)


@pytest.mark.parametrize("task", ["detection", "instances", "keypoints"])
def test_applying_the_suggestions_mends_each_kind_of_error(task):
    def make(label, left, confidence=None):
        corners = [[left, 0], [left + 50, 0], [left + 50, 50], [left, 50]]
        if task == "keypoints":
            return annotate(label, confidence, keypoints=[[x, y, 2] for x, y in corners])
        return annotate(label, confidence, polygons=[corners])

    shift = 10 if task == "keypoints" else 25
    labels = [make("cat", 0), make("dog", 100), make("cat", 200), make("cat", 300 + shift), make("cat", 500)]
    predictions = [make(name, 100 * number, 0.9) for number, name in enumerate(["cat", "dog", "dog", "cat", "dog"])]
    repeat = make("dog", 401, 0.5)
    result = engine.evaluate([Image(1, labels, [*predictions, repeat], 600, 60)], task)
    errors = engine.label_errors(engine.Result.from_bytes(result.to_bytes()))
    assert {error["kind"]: (error["annotation_id"], error["prediction_id"]) for error in errors} == {
        "wrong_class": (labels[2]["id"], predictions[2]["id"]),
        "badly_placed": (labels[3]["id"], predictions[3]["id"]),
        "missing": (None, predictions[4]["id"]),
        "spurious": (labels[4]["id"], None),
    }
    assert len(errors) == 4
    assert engine.label_errors(result, kind="missing") == [error for error in errors if error["kind"] == "missing"]
    assert engine.label_errors(result, assets=[2]) == []

    mended = {label["id"]: label for label in labels}
    for error in errors:
        changes = dict(error["suggestion"])
        action, old = changes.pop("action"), mended.pop(error["annotation_id"], None)
        if action != "delete":
            mended[error["prediction_id"]] = old | changes if action == "update" else annotate(**changes)
    result = engine.evaluate([Image(1, list(mended.values()), predictions, 600, 60)], task)
    assert (engine.metrics(result)["AP"], engine.label_errors(result)) == (1, [])


def test_a_mix_up_that_the_model_always_makes_ranks_below_a_rare_one():
    here = [0, 0, 50, 50]
    pairs = [("truck", "car", 0.95)] * 10 + [("car", "car", 0.9)] * 10 + [("car", "truck", 0.7)]
    images = [
        Image(id_, [box(label, here)], [box(guess, here, score)]) for id_, (label, guess, score) in enumerate(pairs)
    ]
    result = engine.evaluate(images)
    assert engine.label_errors(result)[0]["asset_id"] == 20
    with pytest.raises(InvalidInput, match="not one of wrong_class"):
        engine.label_errors(result, kind="odd")
