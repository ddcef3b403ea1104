"""Every figure on the pages is a link, and the grid then has exactly what the figure is computed from."""

import random
import re
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

from curation.assets.label_sources import PREDICTIONS, claim_label_source
from curation.assets.services import describe_assets, find_asset
from curation.editing.annotations import delete_annotation, update_annotation
from curation.evaluation import analysis, engine, frozen, review
from curation.evaluation.outcomes import find_dependants
from curation.evaluation.report import PARTS
from curation.evaluation.services import delete_evaluation
from curation.query.columnar.compaction import refresh_cache
from curation.query.services import count_assets, find_page, matching_ids
from curation.sets.services import create_set
from curation.trash.assets import move_assets
from scenebox.errors import QueryError
from scenebox.geometry import encode_mask
from tests.evaluation.reading import follow_to_grid, read, read_part, words
from tests.support.callers import signed_in, user
from tests.support.outcomes import CLASSES, add_random_scenes, add_scenes, evaluate, random_scene
from tests.support.queries import add_records, only_cache, only_sql

NUMBER = re.compile(r"(?<![\w@.-])\d[\d,]*(?:\.\d+)?(?!\w)")
NO_FIGURES = "dt, th, svg, time, label, output, button, summary, dialog, pre, code, .note, .metrics dd.quiet"
"""Names, axes, controls and explanations may have numbers that measure nothing."""
CONSTANTS = ("from 0 to 1", "includes 0", "as if it were 1:", "17 keypoints", "sigma of 0.067", "the 100 most")


class Walker:
    """Follows each figure of some pages, and remembers what they were about."""

    def __init__(self, project):
        self.project, self.client = project, signed_in(user(project, "viewer"))
        self.seen, self.subjects = set(), set()

    def walk_evaluation(self, evaluation, **choices):
        self.walk(read(self.client, f"evaluations/{evaluation.pk}/", **choices).main)
        for part in PARTS:
            self.walk(read_part(self.client, evaluation, part, **choices))

    def walk_comparison(self, evaluation, baseline, **choices):
        page = read(self.client, "compare/", "comparison", evaluation=evaluation.pk, baseline=baseline.pk, **choices)
        for preview in page.select(".preview"):
            preview.decompose()
        self.walk(page)

    def walk(self, page):
        for element in page.select(NO_FIGURES):
            element.extract()
        for text in page.find_all(string=NUMBER):
            link = text.find_parent("a")
            if link is None:
                # A count of 0 has nothing to open.
                rest = re.sub("|".join([*CONSTANTS, "^0$"]), "", text)
                assert not NUMBER.search(rest), f"This has no link: {words(text.parent)}"
            elif not re.search(r"evaluations/\d+/(\?|$)|/runs/|^\?$", link["href"]):  # Those are names.
                self.check(link, NUMBER.search(words(link.data or link))[0].replace(",", ""))

    def check(self, link, shown):
        address = urlsplit(link["href"])
        parameters = dict(parse_qsl(address.query))
        if (link["href"], shown) in self.seen or parameters.get("show") == "pixels":
            return
        self.seen.add((link["href"], shown))
        self.subjects.add(parameters.get("figure", parameters.get("show", "assets")))
        if "." not in shown:
            assert count_assets(self.project, *follow_to_grid(self.client, link)) == int(shown), link
        else:
            evaluation = self.project.evaluations.get(pk=re.search(r"evaluations/(\d+)", address.path)[1])
            self.check_metric(evaluation, parameters, follow_to_grid(self.client, link)[0], shown)

    def check_metric(self, evaluation, parameters, query, shown):
        ids, sides = frozen.select_ids(evaluation, parameters.get("q", "")), [evaluation]
        label, metric = parameters.get("label"), parameters.get("figure")
        if "baseline" in parameters:
            sides.append(self.project.evaluations.get(pk=parameters["baseline"]))
            ids = np.intersect1d(ids, frozen.select_ids(sides[1], ""))
        results = list(map(frozen.load_result, sides))
        if parameters["show"] == "difference":
            holders = {asset_id for each in results for asset_id, _ in list_behind(each, metric, ids, label)}
            assert set(matching_ids(self.project, query).tolist()) == holders
            return
        result, objects = results["of_baseline" in parameters], find_objects(self.project, query)
        if metric:
            summary = engine.summarize(result, ids)
            value = (summary["per_class"][label] if label else summary["metrics"])[metric]
            assert objects == list_behind(result, metric, ids, label), query
        else:
            counts = engine.counts(result, ids, float(parameters.get("confidence", "-inf")), label)
            name, others = {"predictions": ("precision", "fp"), "labels": ("recall", "fn")}.get(
                parameters["show"], ("F1", "fp fn")
            )
            value = counts[name]
            assert len(objects) == counts["tp"] + sum(counts[other] for other in others.split())
        assert float(shown) == pytest.approx(value, abs=0.000501), query


def find_objects(project, query):
    found = find_page(project, query, 5_000, unit="object", describe=True).results
    return {(int(each["asset_id"]), each["annotation"]["id"]) for each in found}


def list_behind(result, metric, ids, label):
    """Return the asset and id of each object behind a metric. A label that was found is shown as its hit."""
    table = engine.outcomes(result)
    chosen = engine.find_metric_objects(result, metric, ids) & result.select_objects(ids, label)
    names = np.where((table["outcome"] == "tp") & ~table["is_prediction"], table["other_id"], table["annotation_id"])
    return set(zip(table["asset_id"][chosen].tolist(), names[chosen].tolist(), strict=True))


def add_scenes_of_all_sizes(project, count):
    """Add random scenes, and one with a class of its own that is a false alarm on the first."""
    rng = random.Random(0)
    records = [random_scene(rng) for _ in range(count)]
    for record in records:
        scale = rng.choice([1, 2, 4])
        for annotation in record["annotations"]:
            annotation["bbox"] = [scale * value for value in annotation["bbox"]]
    kite = {"label": "kite", "bbox": [500, 500, 9, 9]}
    guesses = [kite | {"source": "new"}, kite | {"source": "new", "label": "unicorn", "confidence": 0.5}]
    first = {"metadata": {"speed": 0}, "annotations": guesses, "label_sources": ["ground_truth", "old"]}
    rare = {"metadata": {"speed": 5}, "annotations": [kite, {"label": "kite"}], "label_sources": ["new"]}
    return add_scenes(project, [first, *records, rare, {"annotations": [kite], "label_sources": ["old"]}])


def list_labels(ids):
    return [
        (asset["id"], each)
        for asset in describe_assets(ids)
        for each in asset["annotations"]
        if each["source"] == "ground_truth" and "iscrowd" not in each["attributes"]
    ]


@pytest.mark.slow
def test_every_figure_of_an_evaluation_opens_its_objects_even_after_the_assets_have_changed(project):
    add_scenes_of_all_sizes(project, 24)
    evaluation, walker = evaluate(project, "new"), Walker(project)
    review.accept(evaluation, review.list_errors(evaluation)[0]["key"], None)
    car = {"label": "car", "bbox": [0, 0, 20, 20]}
    add_records(project, [(number, {"metadata": {"speed": 9}, "annotations": [car]}) for number in range(1, 24, 6)])
    walker.walk(read(walker.client, "").select_one("#evaluations"))
    assert walker.subjects == {"AP", "assets"}
    walker.walk_evaluation(evaluation, by="weather")
    walker.walk_evaluation(evaluation, q="speed < 4", confidence=0.5, label=CLASSES[2], by="speed")
    counts = {"labels", "predictions", "tp", "fp", "fn", "cell", *engine.ERRORS, "open", "accepted"}
    assert walker.subjects >= {*evaluation.metrics, *counts, "unknown_classes", "unusable_labels", "no_confidence"}
    walker.walk(
        read(walker.client, f"evaluations/{evaluation.pk}/label-errors/", after=review.list_keys(evaluation)[-1]).main
    )


@pytest.mark.slow
def test_every_figure_of_a_comparison_opens_its_objects(project):
    ids = add_scenes_of_all_sizes(project, 16)
    old, walker = evaluate(project, "old"), Walker(project)
    (moved_on, moved), (lost_on, lost), *_ = list_labels(ids)
    update_annotation(find_asset(project, moved_on), moved["id"], {"bbox": [1, 6, 30, 30]}, [])
    delete_annotation(find_asset(project, lost_on), lost["id"])
    new = evaluate(project, "new")
    walker.walk_comparison(new, old)
    assert walker.subjects >= {*new.metrics, *analysis.COMPARED_OBJECTS, "assets", "only_here", "only_baseline"}
    walker.walk_comparison(new, old, q="speed < 4")


def add_shapes(project, task):
    """Add scenes that suit a task, in which the model "old" makes every kind of mistake."""
    rng = random.Random(1)

    def shape(place, label, shift=0, **more):
        left = 30 * place + shift
        pixels = np.zeros((24, 128), bool)
        pixels[2:22, left : left + 20] = True
        geometry = {
            "keypoints": {"bbox": [left, 2, 20, 20], "keypoints": [[left, 2, 2], [left + 20, 22, 2]]},
            "classification": {},
        }
        return {"label": label, **geometry.get(task, {"mask": encode_mask(pixels)}), **more}

    records = []
    for number in range(14):
        labels = rng.sample(CLASSES, 1 if task == "classification" else 2)
        annotations = [shape(place, label) for place, label in enumerate(labels)]
        for place, label in enumerate([*labels, "car"]):
            guess = label if rng.random() < 0.6 else rng.choice([*CLASSES, "unicorn"])
            confidence = rng.randrange(1, 10) / 10
            annotations.append(shape(place, guess, rng.choice([0, 0, 9]), confidence=confidence, source="old"))
        records.append({"metadata": {"speed": number % 4}, "annotations": annotations})
    other_skeleton = shape(0, "car", source="old") | ({"keypoints": [[1, 2, 2]]} if task == "keypoints" else {})
    records.append({"metadata": {"speed": 1}, "annotations": [shape(0, "car"), other_skeleton]})
    return add_scenes(project, [*records, {"annotations": [shape(0, "car")]}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "notes"),
    [
        pytest.param("instances", {"no_confidence"}, marks=pytest.mark.long),
        ("keypoints", {"default_sigmas", "other_skeleton"}),
        ("semantic", {"unlabelled_pixels"}),
        ("classification", {"top5_accuracy"}),
    ],
)
def test_the_other_tasks_figures_open_their_objects_too(project, task, notes):
    add_shapes(project, task)
    evaluation, walker = evaluate(project, "old", task=task), Walker(project)
    walker.walk_evaluation(evaluation, q="speed > 0", confidence=0.3)
    assert walker.subjects >= {"assets", "labels", "tp", "fp", "fn", "unknown_classes", evaluation.headline, *notes}
    page = read(walker.client, f"evaluations/{evaluation.pk}/")
    assert words(page.select_one("#notes .chip")).startswith("unicorn ")
    meanings = page.select("#summary .metrics dd.quiet")
    assert len(meanings) == len(evaluation.metrics)
    assert all(map(words, meanings))
    assert len(read(walker.client, f"evaluations/{evaluation.pk}/label-errors/").select(".side")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("task", ["instances", "keypoints", "semantic"])
def test_a_label_whose_shape_has_changed_inside_its_box_is_an_edited_one(project, task):
    def shape(left, width):
        points = [[left, 0], [left + 20, 0], [left + width, 20], [left, 20]]
        key = {"keypoints": [[*point, 2] for point in points]} if task == "keypoints" else {"polygons": [points]}
        return {"bbox": [left, 0, 20, 20], **key}

    labels = [{"label": name, "area": 400} | shape(30 * n, 20) for n, name in enumerate(["car", "car", "bear"])]
    ids = add_scenes(project, [{"annotations": labels, "label_sources": ["old"]}])
    before = evaluate(project, "old", task=task)
    assert analysis.compare(before, before)["changed_labels"] == 0
    (asset_id, first), (_, second), _ = list_labels(ids)
    update_annotation(find_asset(project, asset_id), second["id"], shape(30, 10), [])
    comparison = analysis.compare(evaluate(project, "old", "after", task=task), before)
    assert comparison["changed_labels"] == 1
    assert find_objects(project, comparison["edited_labels"]) == {
        (ids[0], (first if task == "semantic" else second)["id"])
    }


def test_a_weak_slice_and_the_page_of_a_run_open_their_objects(project):
    car = {"label": "car", "bbox": [0, 0, 20, 20]}
    day = {"metadata": {"light": "day"}, "annotations": [car, car | {"source": "old", "confidence": 0.9}]}
    night = {"metadata": {"light": "night"}, "annotations": [car], "label_sources": ["old"]}
    add_scenes(project, [day] * 30 + [night] * 10)
    claim_label_source(project, "old", PREDICTIONS, "first")
    evaluation, walker = evaluate(project, "old"), Walker(project)
    walker.walk(read_part(walker.client, evaluation, "weak-slices"))
    assert len(walker.seen) == 3
    walker = Walker(project)
    walker.walk(read(walker.client, f"/projects/local/runs/{project.runs.get().pk}/").main)
    assert walker.subjects == {"AP", "assets"}
    page = read_part(walker.client, evaluation, "weak-slices")
    page.select_one('a[href*="figure=AP"]').unwrap()
    with pytest.raises(AssertionError, match="This has no link"):
        walker.walk(page)


def test_both_engines_know_the_objects_of_a_figure_and_those_that_differ(project):
    ids = add_random_scenes(project, 20)
    old, new = evaluate(project, "old"), evaluate(project, "new")
    comparison = analysis.compare(new, old)
    move_assets(project, ids[:1], trashed=True)
    refresh_cache(project.pk)
    ap75 = 'object(in_evaluation("new") and counts_for("AP75"))'
    for query in (ap75, comparison["new_false_alarms"], comparison["gone_false_alarms"]):
        answers = []
        for engine_only in (only_cache, only_sql):
            with engine_only():
                by_asset = find_page(project, query, 50, "-evaluation.errors").ids
                answers.append((by_asset, find_page(project, query, 500, "-object.confidence", unit="object").ids))
        assert answers[0] == answers[1] and answers[0][1]
    assert find_objects(project, ap75) == list_behind(frozen.load_result(new), "AP75", ids[1:], None)

    mistakes = {
        'object(counts_for("AP"))': "tests an evaluation's objects",
        ap75.replace("AP75", "mIoU"): "no figure 'mIoU'. It has: AP, AP50",
        ap75.replace('"AP75"', '"AP", "val"'): "hidden set",
        ap75.replace('"AP75"', '"AP", "_picked-0"'): "kept for 30 days",
        ap75.replace("counts_for", "differs_from"): "no evaluation 'AP75'",
        " or ".join([ap75] * 9): "at most 8 times",
    }
    for query, message in mistakes.items():
        with pytest.raises(QueryError, match=message):
            count_assets(project, query)
    live = create_set(project, None, "alarms", comparison["new_false_alarms"], live=True)
    assert find_dependants(old)["sets"] == [live]
    delete_evaluation(old)
    with pytest.raises(QueryError, match="called 'old' has been deleted"):
        count_assets(project, 'in_set("alarms")')
