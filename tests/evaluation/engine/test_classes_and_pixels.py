"""Classification and semantic masks get the same metrics as from scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics as oracle

from curation.evaluation import engine
from scenebox.geometry import encode_mask
from tests.evaluation.engine.synthetic import annotate, classified, get_notes


def get_matrix(confusion, classes):
    cells = {(cell["actual"], cell["predicted"]): cell["count"] for cell in confusion["cells"]}
    return [[cells.get((actual, predicted), 0) for predicted in classes] for actual in classes]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(3))
def test_classification_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    names = np.array(list("abcdefgh"))
    actual = rng.choice(names[:7], 80, p=[0.3, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02])
    scores = rng.random((80, 8)) + 0.4 * (actual[:, None] == names)
    guesses = [dict(zip(names.tolist(), row, strict=True)) for row in scores.tolist()]
    result = engine.evaluate(classified(actual.tolist(), guesses), "classification")
    for ids in (np.arange(80), rng.choice(80, 15, replace=False)):
        truth, predicted = actual[ids], names[scores[ids].argmax(axis=1)]
        macro = oracle.precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)
        assert engine.metrics(result, ids) == pytest.approx(
            {
                "accuracy": oracle.accuracy_score(truth, predicted),
                "top5_accuracy": oracle.top_k_accuracy_score(truth, scores[ids], k=5, labels=names),
                "balanced_accuracy": oracle.balanced_accuracy_score(truth, predicted),
                **dict(zip(("precision", "recall", "F1"), macro, strict=False)),
            }
        )
        rows = [[row[key] for row in engine.per_class(result, ids).values()] for key in ("precision", "recall", "F1")]
        expected = oracle.precision_recall_fscore_support(truth, predicted, zero_division=np.nan)
        np.testing.assert_allclose(np.array(rows, float), expected[:3])
        confusion = engine.confusion(result, ids)
        assert get_matrix(confusion, confusion["classes"]) == oracle.confusion_matrix(truth, predicted).tolist()


def test_a_classifier_that_names_nothing_or_an_unknown_class_is_wrong_and_unclear_images_are_left_out():
    images = classified(["cat", "cat", "dog"], ["cat", None, "wolf"])
    images.append(engine.Image(7, [annotate("cat"), annotate("dog")], [annotate("cat", 1)]))
    images.append(engine.Image(8, [], [annotate("cat", 1)]))
    result = engine.evaluate(images, "classification")
    assert (engine.metrics(result)["accuracy"], engine.metrics(result)["top5_accuracy"]) == (1 / 3, None)
    assert get_notes(result) == {"several_labels": 1, "unlabelled_images": 1, "unknown_classes": 1}
    assert engine.error_types(result) == {"class": 1, "place": 0, "duplicate": 0, "background": 0, "missed": 1}
    assert engine.label_errors(result) == []


def to_masks(classes):
    return [annotate(f"c{index}", mask=encode_mask(classes == index)) for index in np.unique(classes) if index >= 0]


@pytest.mark.parametrize("ignore_unlabelled", [False, True])
def test_semantic_masks_equal_scikit_learn_on_their_pixels(ignore_unlabelled):
    rng = np.random.default_rng(0)
    actual = rng.integers(-1, 4, (6, 3, 4)).repeat(4, axis=1).repeat(5, axis=2)
    predicted = np.where(rng.random(actual.shape) < 0.3, rng.integers(-1, 4, actual.shape), actual)
    actual[0], predicted[1] = -1, -1
    images = [engine.Image(id_, to_masks(actual[id_]), to_masks(predicted[id_]), 20, 12) for id_ in range(6)]
    result = engine.evaluate(images, "semantic", ignore_unlabelled=ignore_unlabelled)
    spilling = ((actual < 0) & (predicted >= 0)).any(axis=(1, 2)).sum()
    assert get_notes(result) == ({} if ignore_unlabelled else {"unlabelled_pixels": spilling})
    for ids in ([0, 1, 2, 3, 4, 5], [0, 2, 3]):
        counted = actual[ids] >= (0 if ignore_unlabelled else -1)
        truth, guess = actual[ids][counted], predicted[ids][counted]
        ious = oracle.jaccard_score(truth, guess, labels=range(4), average=None)
        assert engine.metrics(result, ids) == pytest.approx(
            {
                "mIoU": ious.mean(),
                "mean_accuracy": oracle.recall_score(truth, guess, labels=range(4), average="macro"),
                "pixel_accuracy": oracle.accuracy_score(truth[truth >= 0], guess[truth >= 0]),
            }
        )
        assert [row["IoU"] for row in engine.per_class(result, ids).values()] == pytest.approx(ious.tolist())
        matrix = oracle.confusion_matrix(truth, guess, labels=range(-1, 4))
        matrix[0, 0] = 0
        assert get_matrix(engine.confusion(result, ids), [None, *result.classes]) == matrix.tolist()
    confused = ((actual == 1) & (predicted == -1)).any(axis=(1, 2))
    assert engine.pixel_assets(result, "c1", None) == np.flatnonzero(confused).tolist()


def test_the_smaller_semantic_shape_wins_and_shapes_of_one_class_count_as_one():
    def square(label, left, side):
        return annotate(label, polygons=[[[left, 0], [left + side, 0], [left + side, side], [left, side]]])

    labels = [square("car", 0, 4), square("road", 0, 10), square("car", 20, 4)]
    result = engine.evaluate([engine.Image(1, labels, [square("road", 0, 10), square("ufo", 20, 4)])], "semantic")
    assert {name: row["IoU"] for name, row in engine.per_class(result).items()} == {"car": 0, "road": 0.84}
    table = engine.outcomes(result)
    assert table["outcome"].tolist() == ["fn", "tp", "ignored", "tp", "ignored"]
    assert table["reason"].tolist() == [None, None, "merged", None, "unknown_class"]
    assert get_matrix(engine.confusion(result), [None, "car", "road"]) == [[0, 0, 0], [16, 0, 16], [0, 0, 84]]


def test_each_metric_of_a_classifier_has_its_own_objects():
    guesses = {name: 0.9 - number / 10 for number, name in enumerate("abcdef")}
    result = engine.evaluate(classified(["f"], [guesses]), "classification")
    table = engine.outcomes(result)
    names = ("accuracy", "top5_accuracy", "recall", "precision")
    assert ["".join(table["label"][engine.find_metric_objects(result, name)]) for name in names] == [
        "fa",
        "fabcde",
        "f",
        "a",
    ]
