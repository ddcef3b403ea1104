"""Each object's outcome, the counts that follow from those, what is not scored, and the stored file."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from curation.evaluation import engine
from curation.evaluation.engine import Image
from curation.evaluation.engine import result as result_module
from scenebox.errors import IntegrityError, InvalidInput
from tests.evaluation.engine.synthetic import annotate, box, detect, field, get_notes, make_labels

HERE, THERE = [0, 0, 50, 50], [100, 100, 50, 50]


def make_one_of_each():
    labels = [box(name, [100 * number, 0, 50, 50]) for number, name in enumerate(["cat", "cat", "dog", "dog"])]
    predictions = [
        box("cat", [0, 0, 50, 50], 0.9),
        box("cat", [1, 0, 50, 50], 0.8),
        box("dog", [100, 0, 50, 50], 0.7),
        box("dog", [230, 0, 50, 50], 0.6),
        box("dog", [0, 300, 50, 50], 0.5),
        box("cat", [510, 10, 20, 20], 0.4),
    ]
    return [Image(1, [*labels, box("cat", [500, 0, 99, 99], iscrowd=1)], predictions)]


def test_each_failure_gets_its_type_and_its_counterpart():
    table = engine.outcomes(engine.evaluate(make_one_of_each()))
    assert list(zip(table["outcome"], table["error"], table["reason"], table["other_label"], strict=True)) == [
        ("tp", None, None, "cat"),
        ("fn", "class", None, "dog"),
        ("fn", "place", None, "dog"),
        ("fn", "missed", None, None),
        ("ignored", None, "crowd", None),
        ("tp", None, None, "cat"),
        ("fp", "duplicate", None, "cat"),
        ("fp", "class", None, "cat"),
        ("fp", "place", None, "dog"),
        ("fp", "background", None, None),
        ("ignored", None, "crowd", "cat"),
    ]
    assert table["position"].tolist() == [*range(5), *range(6)]
    assert (table["iou"][8], table["other_id"][8]) == (0.25, table["annotation_id"][2])


def test_a_faint_hit_does_not_hide_a_confident_confusion():
    predictions = [box("cat", HERE, 0.05), box("dog", HERE, 0.9), box("fox", HERE, 0.6)]
    result = engine.evaluate([Image(1, [box("cat", HERE)], predictions)], classes=["dog", "fox"])
    assert [
        {(cell["actual"], cell["predicted"]) for cell in engine.confusion(result, confidence=threshold)["cells"]}
        for threshold in (None, 0.5, 0.95)
    ] == [{("cat", "cat"), (None, "dog"), (None, "fox")}, {("cat", "dog"), (None, "fox")}, {("cat", None)}]


@pytest.mark.parametrize("threshold", [0, 0.57, 0.9])
def test_every_count_is_a_filter_of_the_outcomes(threshold):
    rng = np.random.default_rng(0)
    model = {"jitter": 0.15, "confuse": 0.4}
    labels = make_labels(rng, 80)
    images = [Image(id_, each, detect(rng, each * 3, **model)) for id_, each in enumerate(labels)]
    result, ids = engine.evaluate(images), range(0, 80, 2)
    table = engine.outcomes(result)
    scored = np.isin(table["asset_id"], ids) & (table["outcome"] != "ignored")
    confident, rival, near = (table[f"{name}confidence"] >= threshold for name in ("", "rival_", "near_"))
    predictions, labels = scored & table["is_prediction"] & confident, scored & ~table["is_prediction"]
    is_confused = (table["error"] == "class") & ~rival
    tp, fp = (predictions & (table["outcome"] == name) for name in ("tp", "fp"))

    counts = engine.counts(result, ids, threshold)
    assert (counts["tp"], counts["fp"], counts["fn"]) == (tp.sum(), fp.sum(), (labels & ~confident).sum())
    curve = engine.curves(result, ids)["confidence"]
    assert {name: curve[name][curve["confidence"].index(threshold)] for name in counts} == counts
    errors = {name: (predictions & (table["error"] == name)).sum() for name in engine.ERRORS}
    assert engine.error_types(result, ids, threshold) == errors | {"missed": (labels & ~near).sum()}

    cells = {
        (cell["actual"], cell["predicted"]): cell["count"] for cell in engine.confusion(result, ids, threshold)["cells"]
    }
    for name in result.classes:
        own = table["label"] == name
        assert cells[name, name] == (tp & own).sum() == engine.counts(result, ids, threshold, name)["tp"]
        assert cells.get((None, name), 0) == (fp & own & ~is_confused).sum()
        assert cells.get((name, None), 0) == (labels & own & ~confident & ~rival).sum()
        for actual in set(result.classes) - {name}:
            assert cells.get((actual, name), 0) == (fp & own & is_confused & (table["other_label"] == actual)).sum()
        assert sum(count for (actual, _), count in cells.items() if actual == name) == (labels & own).sum()
        assert sum(count for (_, guess), count in cells.items() if guess == name) == (predictions & own).sum()


def test_what_is_not_scored_is_told_and_moves_no_metric():
    odd = [box("ufo", THERE, 1), box("tree", THERE, 1), annotate("cat", 1), box("cat", [0, 0, -5, 5], 1)]
    images = [
        Image(4, [box("cat", HERE), annotate("indoors")], [box("cat", HERE), box("fox", THERE, 0.5), *odd]),
        Image(3, [box("cat", HERE), box("fox", HERE)], None),
        Image(2, None, [box("cat", HERE, 1)]),
    ]
    result = engine.evaluate(images, class_map={"tree": None})
    kinds = "unseen_images unlabelled_images unknown_classes absent_classes dropped_classes unusable_labels"
    assert get_notes(result) == dict.fromkeys([*kinds.split(), "unusable_predictions", "bad_areas", "no_confidence"], 1)
    assert result.notes[2]["text"] == "Predictions of classes that the labels lack are not scored: 1 (ufo)."
    assert (result.asset_ids.tolist(), result.left_out["unseen_images"].tolist()) == ([4], [3])
    assert engine.metrics(result)["AP"] == 1
    assert {name: (row["AP"], row["fp"]) for name, row in engine.per_class(result).items()} == {
        "cat": (1, 0),
        "fox": (None, 1),
    }


def test_shapes_that_cannot_be_filled_or_compared_are_told():
    triangle = [[0, 0], [8, 0], [8, 8]]
    predictions = [
        annotate("cat", 1, mask={"size": [2, 2], "counts": [0, 4]}),
        annotate("cat", 1, polygons=[[[0, 0], [1e11, 0], [5, 5]]]),
        annotate("cat", 1, polygons=[[[0, 0], [5, 5]]]),
        annotate("cat", 1, polygons=[triangle]),
    ]
    result = engine.evaluate([Image(1, [annotate("cat", polygons=[triangle])], predictions, 9, 9)], "instances")
    assert (get_notes(result), engine.metrics(result)["AP"]) == ({"unusable_predictions": 3}, 1)

    poses = [annotate("cat", 1, keypoints=[[1, 1, 2]] * count) for count in (17, 5)]
    assert get_notes(engine.evaluate([Image(1, poses[:1], poses[1:])], "keypoints")) == {"other_skeleton": 1}
    with pytest.raises(InvalidInput, match="2 sigmas, but a label has 17"):
        engine.evaluate([Image(1, poses[:1], [])], "keypoints", sigmas=[0.1, 0.1])


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "No image has both"),
        ([Image(1, [box("cat", HERE)], None)], {}, "never saw are left out: 1"),
        ([Image(1, [], [box("cat", HERE)])], {}, "nothing to find"),
        ([Image(1, [box("cat", HERE)], [])], {"task": "instances"}, "cannot use the labels"),
        ([Image(1, [box("cat", HERE)], [annotate("cat")])], {}, "cannot use the predictions"),
        ([Image(1, [box("cat", HERE)], [])] * 2, {}, "1 is given twice"),
        ([Image(1, [box("cat", HERE)] * 5001, [box("cat", HERE)] * 5000)], {}, "more than 25,000,000 pairs"),
        ([], {"task": "tracking"}, "not one of detection"),
        ([], {"task": "keypoints", "sigmas": [0]}, "positive"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(images, options, message):
    with pytest.raises(InvalidInput, match=message):
        engine.evaluate(images, **options)


@pytest.mark.parametrize("task", engine.TASKS)
@pytest.mark.parametrize("assets", [None, [], [11], [99]])
@pytest.mark.parametrize("finds_something", [False, True])
@pytest.mark.filterwarnings("error")
def test_answers_about_little_or_nothing_are_plain_json(task, assets, finds_something):
    shape = {} if task == "classification" else {"polygons": [[0, 0, 9, 0, 9, 9]], "keypoints": [[1, 1, 2]]}
    predictions = [annotate("cat", 1, **shape)] * finds_something
    images = [Image(id_, [annotate("cat", **shape)], predictions) for id_ in range(11)] + [Image(11, [], [])]
    result = engine.Result.from_bytes(engine.evaluate(images, task).to_bytes())
    weather = field((["rain", "sun"] * 6)[: len(result.asset_ids)])
    calls = (engine.summarize, engine.counts, engine.curves, engine.confusion, engine.error_types, engine.label_errors)
    answers = [call(result, assets) for call in calls]
    answers += [engine.by(result, weather, assets), engine.weak_slices(result, {"weather": weather}, assets)]
    answers += [engine.compare(result, result, assets)["metrics"], engine.suggest_class_map(result), result.notes]
    assert json.loads(json.dumps(answers, allow_nan=False)) == answers
    assert engine.metrics(result, assets)[engine.HEADLINE[task]] == (finds_something if assets is None else None)


def test_a_class_mapping_is_suggested_by_spelling_and_by_overlap():
    labels = [box("traffic light", HERE), box("car", THERE)]
    predictions = [box("Traffic_Lights", HERE, 0.9), box("3", THERE, 0.8), box("sky", [300, 0, 9, 9], 0.9)]
    images = [Image(id_, labels, predictions) for id_ in range(3)]
    mapping = engine.suggest_class_map(engine.evaluate(images))
    assert mapping == {"Traffic_Lights": "traffic light", "3": "car"}
    assert engine.metrics(engine.evaluate(images))["AP"] == 0
    assert engine.metrics(engine.evaluate(images, class_map=mapping))["AP"] == 1


def test_masks_are_neither_decoded_nor_kept():
    def generate():
        for id_ in range(100):
            mask = {"size": [5000, 5000], "counts": [4000, 1000] * 5000}
            label = {"id": "a", "label": "cat", "bbox": [0, 4000, 5000, 1000], "attributes": {}, "mask": mask}
            yield Image(id_, [label], [label | {"confidence": 0.9}], 5000, 5000)

    tracemalloc.start()
    try:
        scores = [engine.metrics(engine.evaluate(generate(), task)) for task in ("instances", "semantic")]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert scores[0]["AP"] == scores[1]["mIoU"] == 1
    assert peak < 5_000_000


def test_the_order_of_images_does_not_change_the_file():
    rng = np.random.default_rng(0)
    images = [Image(id_, each, detect(rng, each)) for id_, each in enumerate(make_labels(rng, 20))]
    assert engine.evaluate(images).to_bytes() == engine.evaluate(reversed(images)).to_bytes()


def test_a_file_of_the_first_format_still_gives_its_figures():
    stored = engine.Result.from_bytes((Path(__file__).parent / "one-of-each-1.npz").read_bytes())
    fresh = engine.evaluate(make_one_of_each())
    for call in (engine.summarize, engine.confusion, engine.error_types, engine.curves):
        assert call(stored) == call(fresh)
    assert engine.outcomes(stored)["reason"].tolist() == engine.outcomes(fresh)["reason"].tolist()


def test_a_damaged_or_newer_file_is_refused(monkeypatch):
    result = engine.evaluate(make_one_of_each())
    data = result.to_bytes()
    for damaged in (b"", data[:-100], data.replace(np.float64(230).tobytes(), np.float64(231).tobytes())):
        with pytest.raises(IntegrityError, match="damaged"):
            engine.Result.from_bytes(damaged)
    with monkeypatch.context() as patch:
        patch.setattr(result_module, "FORMAT_VERSION", 2)
        data = result.to_bytes()
    with pytest.raises(IntegrityError, match="format 2"):
        engine.Result.from_bytes(data)
