"""Evaluating through the client: the figures, what is left out, the refusals, and that nothing moves afterwards."""

import copy
import json
import random
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from bs4 import BeautifulSoup
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import accuracy_score, f1_score

from curation.evaluation import jobs, services
from scenebox.errors import Conflict, InvalidInput, NotFound, QueryError, SceneBoxWarning
from scenebox.geometry import encode_mask
from tests.evaluation.small_project import CAT, DOG, add_images, day_and_night, found, ignoring_warnings
from tests.support.images import by_path, write_image, write_images

pytestmark = pytest.mark.filterwarnings("error::scenebox.errors.SceneBoxWarning")
TWELVE = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]


def generate_results(coco):
    """Return COCO results that shift, confuse, repeat and miss the labels. Rounding makes some confidences tie."""
    rng, results = random.Random(0), []
    for label in coco.dataset["annotations"]:
        for _ in range(rng.choice([0, 1, 1, 1, 2])):
            shift = rng.gauss(0, 0.1) * min(label["bbox"][2:])
            result = {
                "image_id": label["image_id"],
                "category_id": label["category_id"] if rng.random() < 0.85 else rng.choice(coco.getCatIds()),
                "score": round(rng.random(), 2),
            }
            mask = np.roll(coco.annToMask(label), round(shift), axis=1)
            results.append(
                result | {"bbox": [label["bbox"][0] + shift, *label["bbox"][1:]], "segmentation": encode_mask(mask)}
            )
    return results


def score_with_pycocotools(coco, results, kind, image_ids):
    from pycocotools import mask as masks

    if kind == "segm":
        compress = lambda rle: masks.frPyObjects(rle, *rle["size"])  # noqa: E731
        results = [each | {"segmentation": compress(each["segmentation"])} for each in results]
    other_key = "bbox" if kind == "segm" else "segmentation"
    results = [{key: value for key, value in each.items() if key != other_key} for each in results]
    oracle = COCOeval(copy.deepcopy(coco), coco.loadRes(results), kind)
    oracle.params.imgIds = image_ids
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    return pytest.approx({name: None if x == -1 else x for name, x in zip(TWELVE, oracle.stats, strict=True)}, abs=1e-6)


@pytest.mark.slow
def test_real_boxes_and_masks_score_as_in_pycocotools_whole_and_by_slice(sec, shared_data):
    folder = shared_data / "coco-subset"
    truth = json.loads((folder / "annotations/instances_val2017.json").read_text())
    coco = COCO()
    coco.dataset = {"info": {}} | truth
    coco.createIndex()
    sec.index(folder)
    sec.create_set("val", 'asset.folder = "val2017"')
    assets = by_path(sec, 'in_set("val")')
    ids = {image["id"]: assets[f"val2017/{image['file_name']}"]["id"] for image in truth["images"]}
    # Equal confidences are ranked by the order of their images, which is that of the ids on either side.
    assert sorted(ids.values(), key=int) == [ids[number] for number in sorted(ids)]
    results = generate_results(coco)
    predictions = {asset_id: [] for asset_id in ids.values()}
    for each in results:
        shape = {"bbox": each["bbox"], "mask": each["segmentation"], "confidence": each["score"]}
        predictions[ids[each["image_id"]]].append({"label": coco.cats[each["category_id"]]["name"], **shape})
    sec.add_predictions("model", predictions)
    wide = [image["id"] for image in truth["images"] if image["width"] == 640]
    with_people = coco.getImgIds(catIds=coco.getCatIds("person"))

    for task, kind, set_id in (("detection", "bbox", "val"), ("instances", "segm", sec.commit_set("val"))):
        with ignoring_warnings():
            evaluation = sec.evaluate(set_id, "model", task=task)
        assert list(evaluation.metrics) == TWELVE and 0.1 < evaluation.metrics["AP"] < 0.9
        assert evaluation.metrics == score_with_pycocotools(coco, results, kind, list(ids))
        assert evaluation.slice("asset.width = 640") == score_with_pycocotools(coco, results, kind, wide)
        assert evaluation.by("label")["person"] == score_with_pycocotools(coco, results, kind, with_people)


def test_classification_scores_as_in_scikit_learn(sec, tmp_path):
    rng = random.Random(0)
    actual = rng.choices("abc", k=40)
    predicted = [label if rng.random() < 0.6 else rng.choice("abc") for label in actual]
    images = [({"n": n}, [{"label": actual[n]}], [found({"label": predicted[n]})]) for n in range(40)]
    add_images(sec, tmp_path, images)
    evaluation = sec.evaluate("val", "model", task="classification")
    assert evaluation.name == "model on val, classification"
    assert evaluation.metrics["accuracy"] == pytest.approx(accuracy_score(actual, predicted))
    assert evaluation.slice("n < 25")["F1"] == pytest.approx(f1_score(actual[:25], predicted[:25], average="macro"))


@pytest.mark.slow
def test_the_options_of_keypoints_and_semantic_masks_reach_the_engine(sec, tmp_path):
    [path] = write_images(tmp_path, 1)
    left, left_and_more = np.zeros((2, 24, 32), bool)
    left[:, :8] = left_and_more[:, :16] = True
    label = {"label": "cat", "mask": encode_mask(left), "keypoints": [[2, 2, 2], [6, 20, 2]]}
    prediction = found(label, mask=encode_mask(left_and_more), keypoints=[[4, 2, 2], [8, 20, 2]])
    sec.add_source(tmp_path)
    [asset_id] = sec.add_assets([{"uri": path, "annotations": [label]}])
    sec.add_predictions("model", {asset_id: [prediction]})
    sec.create_set("val", "")

    def evaluate(**options):
        return sec.evaluate("val", "model", **options)

    with pytest.warns(SceneBoxWarning, match="cover unlabelled pixels"):
        assert evaluate(task="semantic").per_class["cat"]["IoU"] == 0.5
    assert evaluate(task="semantic", ignore_unlabelled=True).per_class["cat"]["IoU"] == 1
    strict, loose = (evaluate(task="keypoints", sigmas=[sigma] * 2) for sigma in (0.01, 1))
    assert (strict.metrics["AP"], loose.metrics["AP"]) == (0, 1)
    with pytest.raises(InvalidInput, match="differ in sigmas"):
        loose.compare(strict)


def test_each_question_is_answered_for_the_whole_and_for_a_query(sec, tmp_path):
    images = day_and_night()
    images[0] = {"light": "day"}, [CAT, DOG], [found(CAT), found(DOG, 0.95, label="cat")]
    ids = add_images(sec, tmp_path, images)
    evaluation = sec.evaluate("val", "model")
    night = 'light = "night"'

    assert (evaluation.assets, evaluation.classes, evaluation.run) == (4, ["cat", "dog"], None)
    assert [evaluation.per_class["dog"][count] for count in ("labels", "tp", "fp", "fn")] == [4, 1, 0, 3]
    assert evaluation.slice("") == evaluation.slice("exists(light)") == evaluation.metrics
    assert evaluation.slice(night)["AP"] == pytest.approx(0.5)
    assert evaluation.by("light") == {"day": evaluation.slice('light = "day"'), "night": evaluation.slice(night)}
    assert evaluation.by("light", night) == {"night": evaluation.slice(night)}
    assert set(evaluation.slice('light = "dusk"').values()) == {None}
    assert evaluation.confusion()["matrix"] == [[4, 0, 0], [1, 1, 2], [0, 0, 0]]
    assert evaluation.confusion(night)["matrix"] == [[2, 0, 0], [0, 0, 2], [0, 0, 0]]
    assert evaluation.confusion(confidence=0.85)["matrix"] == [[4, 0, 0], [1, 0, 3], [0, 0, 0]]
    assert evaluation.error_types() == {"class": 1, "place": 0, "duplicate": 0, "background": 0, "missed": 2}
    assert sum(evaluation.error_types(night, label="cat").values()) == 0
    assert evaluation.curves()["confidence"]["tp"][0] == 5
    assert evaluation.curves(night, label="dog")["confidence"]["fn"][0] == 2

    # As in any query, predictions are hidden until a condition names their source.
    assert evaluation.summary("object(confidence > 0.92)")["assets"] == 0
    assert evaluation.summary('object(confidence > 0.92 and source = "model")')["assets"] == 1

    misses = evaluation.query(outcome="fn", label="dog")
    assert sec.assets_in_set(sec.create_set("missed-dogs", query=misses)) == [ids[0], ids[1], ids[3]]
    assert evaluation.summary(misses)["assets"] == evaluation.summary('in_set("missed-dogs")')["assets"] == 3
    [first, *_] = evaluation.label_errors()
    assert (first["asset_id"], first["kind"], first["suggestion"]["label"]) == (ids[0], "wrong_class", "cat")
    assert ids[0] not in [error["asset_id"] for error in evaluation.label_errors(query=night)]

    with pytest.raises(QueryError, match="Did you mean light"):
        evaluation.slice('ligth = "night"')
    with pytest.raises(QueryError, match="Did you mean light"):
        evaluation.by("ligth")
    with pytest.raises(InvalidInput, match="holds objects"):
        evaluation.by("asset")
    for ask in (evaluation.query, evaluation.curves, evaluation.error_types):
        with pytest.raises(InvalidInput, match=r"no class 'dgo'.*dog"):
            ask(label="dgo")


ODD_TEXT = 'a "b" \\ `c`\n\' or 1 = 1 … 🐈'


def test_a_weak_slice_comes_with_a_query_for_exactly_its_assets(sec, tmp_path):
    rng = random.Random(0)
    images = [
        ({"odd `key`.": {"not": ODD_TEXT if number % 4 == 1 else "plain"}, "noise": rng.random()}, labels, predictions)
        for number, (_, labels, predictions) in enumerate(day_and_night(2)[number % 4 == 1] for number in range(120))
    ]
    ids = add_images(sec, tmp_path, images)
    sec.remove_assets_from_set("val", ids=ids[100:])
    evaluation = sec.evaluate("val", "model", name=ODD_TEXT)

    [weak] = evaluation.weak_slices()
    assert (weak["value"], weak["assets"]) == (ODD_TEXT, 25)
    assert [asset["id"] for asset in sec.search(weak["query"])] == ids[1:100:4]
    assert sec.count(weak["condition"]) == 30
    assert weak["metrics"] == evaluation.slice(weak["query"]) == evaluation.by(weak["field"])[ODD_TEXT]
    assert evaluation.weak_slices(query=weak["query"]) == []
    assert sec.evaluation(ODD_TEXT).id == evaluation.id


@pytest.mark.slow
def test_the_groups_of_any_field_are_those_that_their_queries_match(sec, server, tmp_path, monkeypatch):
    monkeypatch.setattr("curation.query.columnar.versions._BYTES_PER_PART", 1)
    monkeypatch.setattr("curation.evaluation.capture._BYTES_PER_BATCH", 12_000)
    mixed = [
        True,
        1,
        1.0,
        "1",
        "",
        None,
        [],
        2**70,
        -0.0,
        "2024-06-01",
        ["2024-06-01T00:00:00Z", "2024-06-01"],
        [1, "x"],
    ]
    images = [
        (
            {"mixed": mixed[n % len(mixed)], "huge": 2**63 + n, "taken": f"2024-01-01T00:{n:02}:00+02:00"}
            | {"range": n if n else "unknown"}
            | ({"speed": n / 7} if n % 5 else {}),
            [CAT | {"attributes": {"label": f"pose {n % 3}"} if n % 2 else {}}, DOG][: 1 + n % 2],
            [found(CAT, attributes={"label": "predicted"})],
        )
        for n in range(60)
    ]
    add_images(sec, tmp_path, images)
    evaluation = sec.evaluate("val", "model")
    for field in ("mixed", "huge", "taken", "speed", "range", "object.label", "object.attributes.label"):
        path = f"projects/{sec.project}/evaluations/{evaluation.id}/by/"
        groups = server.api("POST", path, json={"field": field}).json()["groups"]
        assert len(groups) == len(evaluation.by(field)) > 1
        assert sec.count(" or ".join(f"({group['query']})" for group in groups)) == 60
        for group in groups:
            summary = evaluation.summary(group["query"])
            assert (summary["assets"], summary["metrics"]) == (group["assets"], group["metrics"]), group["query"]
    answer = server.api("POST", path, json={"field": "asset.name", "limit": 7}).json()
    assert (len(answer["groups"]), answer["left_out"]) == (7, 53)


@pytest.mark.slow
def test_two_evaluations_compare_with_queries_for_what_was_fixed_and_what_broke(sec, tmp_path):
    ids = add_images(sec, tmp_path, day_and_night(6))
    here, there = (found(CAT, 0.1, bbox=[x, 50, 9, 9]) for x in (0, 50))
    sec.add_predictions("model", {id_: [found(CAT), found(DOG), here] for id_ in ids[2::2]})
    old = sec.evaluate("val", "model")
    sec.add_predictions("model", {ids[0]: [found(DOG)]} | {id_: [found(CAT), found(DOG)] for id_ in ids[1:]})
    sec.add_predictions("model", {id_: [found(CAT), found(DOG), here, there] for id_ in ids[1:3]})
    new = sec.evaluate("val", "model")
    assert [each.name for each in sec.evaluations()] == ["model on val", "model on val (2)"]

    comparison = new.compare(old)
    difference = comparison["metrics"]["AP"]
    assert difference["difference"] == pytest.approx(new.metrics["AP"] - old.metrics["AP"])
    assert difference["low"] < difference["difference"] < difference["high"]
    for name, expected in (("fixed", ids[1::2]), ("broke", ids[:1])):
        assert [each["asset_id"] for each in sec.search_objects(comparison[name])] == expected
        assert comparison["counts"][name] == len(expected)
    for name, expected, count in (("new_false_alarms", ids[1:3], 3), ("gone_false_alarms", ids[4:5], 1)):
        assert [asset["id"] for asset in sec.search(comparison[name])] == expected
        assert sec.count(comparison[name], unit="object") == count
        assert (comparison["counts"][name], comparison["counts"][f"assets_with_{name}"]) == (count, len(expected))
    by_day = new.compare(old.name, 'light = "day"')
    assert (by_day["assets"], sec.count(by_day["fixed"]), sec.count(by_day["broke"])) == (3, 0, 1)

    sec.remove_assets_from_set("val", ids=ids[:2])
    with pytest.warns(SceneBoxWarning, match="on the 4 assets that both have, and not on 2"):
        sec.evaluate("val", "model").compare(old)


def test_what_cannot_be_scored_is_counted_and_said_and_a_class_map_is_offered(sec, tmp_path):
    named_otherwise = {}, [CAT, DOG], [found(CAT, label="Cats"), found(DOG)]
    ids = add_images(sec, tmp_path, [*[named_otherwise] * 3, ({}, [CAT], None), ({}, None, [found(DOG)]), ({}, [], [])])
    with pytest.warns(SceneBoxWarning) as caught:
        evaluation = sec.evaluate("val", "model")
    assert [str(warning.message) for warning in caught] == evaluation.warnings
    assert {warning.filename for warning in caught} == {__file__}
    assert (evaluation.assets, evaluation.unseen_count, evaluation.unknown_classes) == (4, 1, {"Cats": 3})
    left_out = {
        note["kind"]: [a["id"] for a in sec.search(note["query"])] for note in evaluation.notes if "query" in note
    }
    assert left_out == {"unseen_images": [ids[3]], "unlabelled_images": [ids[4]]}
    assert evaluation.summary("exists(asset.id)")["assets"] == 4
    assert evaluation.suggested_class_map == {"Cats": "cat"} and "'Cats' as 'cat'" in evaluation.warnings[-1]

    with pytest.warns(SceneBoxWarning):
        mapped = sec.evaluate("val", "model", class_map=evaluation.suggested_class_map)
    assert (evaluation.metrics["AP"], mapped.metrics["AP"]) == pytest.approx((0.5, 1))
    assert (mapped.unknown_classes, mapped.class_map) == ({}, {"Cats": "cat"})


def test_a_video_is_left_out_unless_it_is_classified(sec, tmp_path):
    add_images(sec, tmp_path, day_and_night(1))
    [video] = sec.add_assets([{"uri": tmp_path / "clip.mp4", "annotations": [{"label": "cat"}]}], probe=False)
    sec.add_predictions("model", {video: [found({"label": "cat"})]})
    sec.add_assets_to_set("val", ids=[video])
    with pytest.warns(SceneBoxWarning, match="Videos are left out.*: 1"):
        evaluation = sec.evaluate("val", "model")
    assert (evaluation.assets, [asset["id"] for asset in sec.search(evaluation.notes[0]["query"])]) == (1, [video])
    sec.create_set("videos", ids=[video])
    with pytest.raises(InvalidInput, match="has only videos"):
        sec.evaluate("videos", "model")
    assert sec.evaluate("videos", "model", task="classification").metrics["accuracy"] == 1


@pytest.mark.slow
def test_a_version_gives_its_labels_and_also_its_predictions_if_it_has_them(sec, tmp_path):
    write_images(tmp_path, 4)
    ids = add_images(sec, tmp_path, day_and_night())
    plain, with_model = (sec.commit_set("val", label_sources=["ground_truth", *more]) for more in ([], ["model"]))
    sec.add_predictions("model", {id_: [found(CAT), found(DOG)] for id_ in ids})
    sec.rename_labels({"dog": "wolf"})
    sec.set_values("light", dict.fromkeys(ids, "dusk"))
    sec.delete_assets(ids=ids[:1])

    evaluation = sec.evaluate(plain, "model")
    assert (evaluation.set_id, evaluation.assets, evaluation.metrics["AP"]) == ("val@v1", 4, 1)
    assert set(evaluation.by("light")) == {"day", "night"}
    assert sec.evaluate(with_model, "model").per_class["dog"]["fn"] == 2
    sec.add_predictions("other", {ids[1]: []})
    with pytest.raises(InvalidInput, match="val@v1 does not hold the label source other"):
        sec.evaluate(plain, "model", ground_truth="other")


@pytest.mark.slow
def test_a_picture_that_has_changed_since_a_version_is_named_if_the_predictions_are_todays(sec, tmp_path):
    write_images(tmp_path, 4)
    ids = add_images(sec, tmp_path, day_and_night())
    plain, with_model = (sec.commit_set("val", label_sources=["ground_truth", *more]) for more in ([], ["model"]))
    write_image(tmp_path / "0002.jpg", 77)
    sec.index(tmp_path)
    with pytest.warns(SceneBoxWarning, match="changed since val@v1 .* another picture: 1"):
        [note] = sec.evaluate(plain, "model").notes
    assert [asset["id"] for asset in sec.search(note["query"])] == [ids[2]]
    assert sec.evaluate(with_model, "model").notes == sec.evaluate("val", "model").notes == []


@pytest.mark.slow
def test_no_later_change_moves_a_figure_and_evaluating_changes_nothing(sec, server, tmp_path):
    images = day_and_night(80)
    ids = add_images(sec, tmp_path, images)
    before = list(sec.search()), list(sec.history()), sec.label_sources(), sec.sets(), sec.fields()
    sec.evaluate("val", "model", name="frozen")
    assert (list(sec.search()), list(sec.history()), sec.label_sources(), sec.sets(), sec.fields()) == before
    with pytest.raises(NotFound, match="The set has no version"):
        sec.assets_in_set("val@v1")

    def read_figures():
        evaluation = sec.evaluation("frozen")
        weak = evaluation.weak_slices()
        queries = ['light = "night"', 'objects(label = "dog") = 1', weak[0]["query"], evaluation.query("fn", "dog")]
        answers = [evaluation.by("light"), evaluation.by("object.label"), evaluation.confusion(), evaluation.curves()]
        return evaluation.metrics, evaluation.per_class, weak, list(map(evaluation.summary, queries)), answers

    figures = read_figures()
    assert [summary["assets"] for summary in figures[3]] == [40, 80, 40, 40]
    sec.add_assets([{"uri": str(tmp_path / "0001.jpg"), "annotations": [CAT]}], probe=False)
    sec.add_predictions("model", {ids[3]: [found(CAT), found(DOG)]})
    sec.set_values("light", dict.fromkeys(ids[:40], "dusk"))
    sec.rename_labels({"dog": "wolf"})
    sec.undo(next(sec.history())["id"])
    sec.rename_labels({"cat": "dog", "dog": "cat"})
    sec.delete_assets(ids=ids[4:10])
    assert read_figures() == figures

    write_images(tmp_path, 2)
    sec.index(tmp_path)
    sec.delete_label_source("model")
    sec.delete_label_source("ground_truth")
    sec.delete_set("val")
    report = sec.empty_trash()
    assert report.evaluations == ["frozen"] and "still holds 6 of the purged assets" in report.problems[0]["reason"]
    assert "6 of its 80 assets" in server.browser().get(f"{server.url}/projects/{sec.project}/trash/").text
    for path in (server.data_dir / "cache" / "versions").glob("*/*"):
        path.unlink()
    assert read_figures() == figures
    sec.delete_evaluation("frozen")
    assert sec.empty_trash().evaluations == []


@pytest.mark.slow
def test_assets_that_the_run_trained_on_are_named(sec, server, tmp_path):
    write_images(tmp_path, 4)
    ids = add_images(sec, tmp_path, day_and_night())
    sec.create_set("train", ids=ids[:1])
    run = sec.start_run("first")
    list(sec.get_streamable_set("train").pytorch_dataloader(1, shuffle=True, run=run))
    sec.add_predictions("model", {ids[0]: [found(CAT)]}, run=run)
    with pytest.warns(SceneBoxWarning, match="training data .* 1 of the 4 evaluated assets"):
        evaluation = sec.evaluate("val", "model")
    assert (evaluation.run, evaluation.leaked_count) == ("first", 1)
    assert [asset["id"] for asset in sec.search(evaluation.leaked_query)] == ids[:1]
    browser, address = server.browser(), f"{server.url}/projects/{sec.project}/models/evaluations/{evaluation.id}/"
    links = BeautifulSoup(browser.get(address).text, "html.parser").select("[role=note] span a, main > p.quiet a")
    queries = [parse_qs(urlsplit(browser.get(server.url + link["href"]).url).query)["q"][0] for link in links]
    assert [int(link.text) for link in links] == list(map(sec.count, queries)) == [1, 4, 1, 4]

    version = sec.commit_set("val", label_sources=["ground_truth", "model"])
    sec.add_predictions("model", {ids[0]: []}, run="second")
    with pytest.warns(SceneBoxWarning, match="training data of the run “first”"):
        assert sec.evaluate(version, "model").run == "first"
    today = sec.evaluate("val", "model")
    assert (today.run, today.leaked_count, "no training data" in today.leak_notes[0]) == ("second", 0, True)

    sec.add_predictions("model", {ids[0]: [found(CAT)]}, run=run)
    sec.remove_assets_from_set("val", query=evaluation.leaked_query)
    assert sec.evaluate("val", "model").leaked_query is None
    sec.delete_run(run)
    sec.add_predictions("model", {ids[0]: []}, run="first")
    with pytest.warns(SceneBoxWarning, match="older than those of the run “first”"):
        assert sec.evaluate(version, "model").run is None


def test_a_mistake_gets_a_clear_error_and_leaves_nothing_behind(sec, tmp_path, monkeypatch):
    ids = add_images(sec, tmp_path, [*day_and_night(), ({}, [CAT], None)])
    sec.create_set("unseen", ids=ids[4:])
    sec.remove_assets_from_set("val", ids=ids[4:])
    sec.create_set("empty", 'light = "dusk"')
    sec.evaluate("val", "model", name="taken")
    stored = sec.storage()["evaluations"]
    for arguments, error, words in (
        ({"predictions": "modle"}, InvalidInput, "no label source 'modle'. It has: model"),
        ({"ground_truth": "groundtruth"}, InvalidInput, "It has: ground_truth"),
        ({"predictions": "ground_truth"}, InvalidInput, "against itself"),
        ({"set_id": "vall"}, NotFound, "Did you mean val"),
        ({"set_id": "val@v1"}, NotFound, "The set has no version"),
        ({"set_id": "empty"}, InvalidInput, "empty has no assets"),
        ({"set_id": "unseen"}, InvalidInput, "(?i)predictions"),
        ({"task": "boxes"}, InvalidInput, "The tasks are detection, instances"),
        ({"task": "keypoints"}, InvalidInput, "keypoints"),
        ({"task": "classification"}, InvalidInput, "only labels without a shape"),
        ({"task": "instances"}, InvalidInput, "mask"),
        ({"sigmas": [0.1]}, InvalidInput, "sigmas go with the task 'keypoints'"),
        ({"ignore_unlabelled": True}, InvalidInput, "goes with the task 'semantic'"),
        ({"class_map": {"cat": ""}}, InvalidInput, "class_map"),
        ({"name": "taken"}, Conflict, "called 'taken' already"),
    ):
        with pytest.raises(error, match=words):
            sec.evaluate(**{"set_id": "val", "predictions": "model"} | arguments)
    for module, limit, words in ((jobs, "MAX_ANNOTATIONS", "at most 3 labels"), (services, "MAX_ASSETS", "takes 3")):
        monkeypatch.setattr(module, limit, 3)
        with pytest.raises(InvalidInput, match=words):
            sec.evaluate("val", "model")
    assert ([each.name for each in sec.evaluations()], sec.storage()["evaluations"]) == (["taken"], stored)
    with pytest.raises(NotFound, match="Did you mean taken"):
        sec.evaluation("takne")
