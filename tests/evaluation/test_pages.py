"""The Models page, an evaluation's page, the comparison and the queue, as the server renders them."""

import numpy as np
import pytest
from bs4 import BeautifulSoup

from curation.core.pages import REFUSAL_HEADER
from curation.evaluation import analysis
from curation.query.services import matching_ids
from curation.sets.services import create_set
from curation.trash.assets import move_assets
from scenebox.geometry import encode_mask
from tests.evaluation.reading import HTMX, MODELS, follow_to_grid, read, read_part, words
from tests.support.callers import signed_in, user
from tests.support.outcomes import add_random_scenes, add_scenes, evaluate, run_jobs
from tests.support.queries import add_records

CAR = {"label": "car", "bbox": [0, 0, 20, 20]}


@pytest.fixture
def curator(project):
    return signed_in(user(project, "curator"))


def test_a_cell_of_pixels_opens_the_images_that_have_them(project, curator):
    def region(label, columns, **more):
        return {"label": label, "mask": encode_mask(np.tile(np.arange(10) < columns, (10, 1))), **more}

    guesses = [region(label, 4, source="old") for label in ("road", "sky", "road")]
    labels = [region("road", 4), region("road", 4), region("sky", 6)]
    ids = add_scenes(project, [{"annotations": list(pair)} for pair in zip(labels, guesses, strict=True)])
    matrix = read_part(curator, evaluate(project, "old", task="semantic"), "confusion")
    cell = matrix.select_one('a[aria-label^="40 pixels: labelled road, predicted as sky"]')
    query, unit = follow_to_grid(curator, cell)
    assert (matching_ids(project, query).tolist(), unit) == ([ids[1]], "asset")


def test_the_page_shows_the_slices_metrics_and_says_what_the_grid_has_lost(project, curator):
    hit = CAR | {"source": "old", "confidence": 80}
    scenes = [
        {"metadata": {"n": n}, "annotations": [CAR, hit][: 1 + n % 2], "label_sources": ["old"]} for n in range(4)
    ]
    ids = add_scenes(project, scenes)
    path = f"evaluations/{evaluate(project, 'old').pk}/"
    assert words(read(curator, path, q="n = 1").select_one(".metrics dd")) == "1.000 0.505 on all"
    assert read(curator, path).select_one("#confidence")["max"] == "80.0"
    assert "No evaluated asset matches" in words(read(curator, path, q="n = 7"))
    assert read(curator, path, q="n = ").select_one("#query-error")["data-position"]
    assert not read(curator, path).select("#notes")
    move_assets(project, ids[:1], trashed=True)
    assert "Deleted since: 1 asset" in words(read(curator, path).select_one("#notes"))


def test_the_table_by_field_starts_with_one_that_tells_the_assets_apart(project, curator):
    scenes = [{"metadata": {"area": "val", "light": light}, "annotations": [CAR]} for light in ("day", "night") * 3]
    add_scenes(project, [scene | {"label_sources": ["old"]} for scene in scenes])
    add_records(project, [(number, {"metadata": {"area": "train"}}) for number in range(10, 20)])
    assert read_part(curator, evaluate(project, "old"), "field").select_one("[selected]")["value"] == "light"


def test_of_many_classes_the_matrix_and_the_table_lead_with_those_that_matter(project, curator):
    names = [f"class {number:02}" for number in range(40)]
    pairs = [(name, name) for name in names] + [("class 38", "class 31")] * 3 + [("class 20", "class 05")]
    scenes = [{"annotations": [{"label": label}, {"label": guess, "source": "old"}]} for label, guess in pairs]
    add_scenes(project, scenes)
    evaluation = evaluate(project, "old", task="classification")

    def list_rows(part, **choices):
        return [words(heading) for heading in read_part(curator, evaluation, part, **choices).select("tbody th")]

    assert list_rows("confusion")[:4] == ["class 38", "class 31", "class 20", "class 05"]
    assert len(list_rows("confusion")) == 15
    assert list_rows("confusion", label="class 05") == ["class 05", "class 20"]
    assert list_rows("confusion", whole_matrix=1) == names
    assert list_rows("classes", order="-fp")[:2] == ["class 31", "class 05"]
    assert list_rows("classes", order="recall", find="S 3")[0] == "class 38"
    assert (len(list_rows("classes")), list_rows("classes", order="class", all_classes=1)) == (12, names)


def test_a_comparison_takes_the_older_evaluation_as_its_baseline(project, curator):
    add_random_scenes(project, 30)
    old, new = evaluate(project, "old"), evaluate(project, "new")
    whole = read(curator, "compare/", "comparison", chosen=[new.pk, old.pk])
    figures = [next(cell.stripped_strings) for cell in whole.select_one(".differences tbody tr").select("th, td")[:4]]
    before, after = old.metrics["AP"], new.metrics["AP"]
    assert figures == ["AP", f"{before:.3f}", f"{after:.3f}", f"{after - before:+.3f}".replace("-", "−")]
    same = read(curator, "compare/", "comparison", evaluation=new.pk, baseline=new.pk)
    assert words(same.select_one("#conclusion")).startswith("They score the same")
    assert curator.get(MODELS + "compare/", {"chosen": new.pk}).status_code == 400


def test_a_kept_comparison_is_not_taken_for_that_of_other_evaluations_with_the_same_ids(project):
    add_random_scenes(project, 10)
    old, new = evaluate(project, "old"), evaluate(project, "new")
    gain = analysis.compare(new, old)["metrics"]["AP"]["difference"]
    old.pk, new.pk = new.pk, old.pk
    assert analysis.compare(old, new)["metrics"]["AP"]["difference"] == -gain != 0


def test_a_weak_slice_leads_to_unlabelled_assets_even_without_embeddings(project, curator):
    found = CAR | {"source": "old", "confidence": 0.9}
    day = {"metadata": {"light": "day"}, "annotations": [CAR, found]}
    night = {"metadata": {"light": "night"}, "annotations": [CAR], "label_sources": ["old"]}
    add_scenes(project, [day] * 30 + [night] * 10)
    [weak] = read_part(curator, evaluate(project, "old"), "weak-slices").select("li")
    assert words(weak.select_one(".grows")) == "light: night 10 assets with AP 0.000, against 0.752 on all"
    address = weak.select_one("a.button")["href"]
    assert "needs embeddings" in words(read(curator, address))
    wanted, _ = add_records(project, [(50, {"metadata": {"light": "night"}}), (51, {"metadata": {"light": "day"}})])
    assert [tile["data-id"] for tile in read(curator, address).select(".tile")] == [str(wanted)]


def test_the_form_offers_a_class_mapping_and_comes_back_filled_in_after_a_failure(project, curator):
    assert "needs a model's predictions" in words(read(curator, "evaluate-dialog/", "dialog"))
    assert "No evaluations yet" in words(read(curator, ""))
    guesses = [CAR | {"label": name, "source": "old", "confidence": 0.9} for name in ("Cars", "kite", "sofa")]
    add_scenes(project, [{"annotations": [CAR, *guesses]}, {"annotations": [CAR]}])

    def read_mapping(dialog):
        return [
            [field.get("value") for field in row.select("input:not([type=checkbox]), [checked]")]
            for row in dialog.select("tbody tr")
        ]

    def submit(route="evaluate/", **fields):
        form = {"set_id": "val", "predictions": "old", "predicted": ["Cars", "kite", "sofa"], "mapped": ["car", "", ""]}
        return curator.post(MODELS + route, form | {"dropped": "sofa", "name": "mine"} | fields, headers=HTMX)

    dialog = read(curator, "evaluate-dialog/", "dialog")
    assert "cover 1 of the 2 assets" in words(dialog)
    assert read_mapping(dialog) == [["Cars", "car"], ["kite", ""], ["sofa", ""]]
    typed = BeautifulSoup(submit("class-mapping/", mapped=["", "car", ""]).text, "html.parser")
    assert ["kite", "car"] in read_mapping(typed)
    assert "against itself" in submit(ground_truth="old").text
    assert "Sigmas: A valid number" in submit(task="keypoints", sigmas="0.1, wide").text

    waiting = submit(task="keypoints")["HX-Redirect"]
    assert "Queued" in words(read(curator, "").select_one("#evaluating"))
    run_jobs()
    failure = read(curator, waiting)
    assert words(failure.select_one("[role=alert]")) in words(read(curator, "").select_one("#evaluating"))
    dialog = read(curator, failure.select_one("button.primary")["hx-get"], "dialog")
    assert [option["value"] for option in dialog.select("[selected]")] == ["old", "ground_truth", "val", "keypoints"]
    assert read_mapping(dialog) == [["Cars", "car"], ["sofa", "", "sofa"], ["kite", ""]]

    waiting = submit()["HX-Redirect"]
    polled = read(curator, "").select_one("#evaluating")["hx-get"]
    assert not read(curator, polled, "evaluating").select("#evaluations")
    run_jobs()
    assert words(read(curator, polled, "evaluating").select_one("#evaluations .grows a")) == "mine"
    evaluation = project.evaluations.get(name="mine")
    assert curator.get(waiting)["Location"] == f"{MODELS}evaluations/{evaluation.pk}/"
    assert (evaluation.class_map, evaluation.metrics["AP50"]) == ({"Cars": "car", "sofa": None}, pytest.approx(1))
    assert not read(curator, "").select("#evaluating")

    create_set(project, None, "Misses", 'object(in_evaluation("mine") and outcome = "fn")', live=True)
    assert "The live set Misses" in words(read(curator, f"evaluations/{evaluation.pk}/delete-dialog/", "dialog"))
    curator.post(f"{MODELS}evaluations/{evaluation.pk}/delete/")
    assert curator.get(waiting, follow=True).status_code == 404


def test_the_queue_goes_on_after_each_decision_and_ends_with_what_was_skipped(project, curator):
    bear = CAR | {"label": "bear"}
    right = [{"annotations": [label, label | {"source": "old", "confidence": 0.9}]} for label in [CAR, bear] * 5]
    flipped = [{"annotations": [bear, CAR | {"source": "old", "confidence": share}]} for share in (0.9, 0.8, 0.7)]
    ids = add_scenes(project, flipped + right)
    queue = f"evaluations/{evaluate(project, 'old').pk}/label-errors/"

    def decide(page, verdict):
        fields = {field["name"]: field["value"] for field in page.select("#verdict input")}
        return curator.post(page.select_one("#verdict")["hx-post"], fields | {"verdict": verdict}, headers=HTMX)

    first = read(curator, queue)
    assert words(first.select_one("#case h2")) == "Wrong class: change “bear” to “car”?"
    assert [words(chip) for chip in first.select(".sides .chip")] == ["bear", "car"]
    assert not read(signed_in(user(project, "viewer")), queue).select("[name=verdict]")
    second = read(curator, decide(first, "accept")["HX-Redirect"])
    assert "2 of 3" in words(second.select_one("#case"))
    assert matching_ids(project, 'object(label = "car")').tolist()[:2] == [ids[0], ids[3]]
    third = read(curator, MODELS + queue + second.select_one("#skip")["href"])
    end = read(curator, decide(third, "dismiss")["HX-Redirect"])
    assert [words(figure) for figure in end.select(".figures div")] == ["Accepted1", "Dismissed1", "Skipped1"]

    add_records(project, [(1, {"annotations": [bear | {"bbox": [1, 1, 20, 20]}]})])
    refused = decide(second, "accept")
    assert (refused[REFUSAL_HEADER], "since the evaluation" in refused.text) == ("conflict", True)
    assert "3 of 3" in words(read(curator, decide(third, "reopen")["HX-Redirect"]).select_one("#case"))
    assert "No likely label errors of this kind" in words(read(curator, queue, kind="missing"))
