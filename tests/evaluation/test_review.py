"""What an evaluation found is looked at in the grid, fixed through the history, and leads to more data to label."""

import re
from collections import Counter
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from curation.assets.changes import AssetChange
from curation.assets.services import describe_assets
from curation.assets.writes import write_assets
from curation.evaluation import queries, review
from scenebox.errors import Conflict, InvalidInput, NotFound, SceneBoxWarning
from scenebox.geometry import encode_mask
from tests.support import outcomes
from tests.support.callers import signed_in, user
from tests.support.images import write_image
from tests.support.pages import button, expect_count, facet, from_menu, open_tile, shown_ids, visit

SIZE = (200, 100)
KINDS = ("wrong_class", "missing", "spurious", "badly_placed")


def add_scenes(sec, folder):
    """Add scenes with a cat and a dog that a model gets right. The first four have one label error each."""
    sec.add_source(folder)
    truth = [{"label": "cat", "bbox": [10, 10, 40, 40]}, {"label": "dog", "bbox": [70, 10, 40, 40]}]
    cat, dog = truth
    flawed = [
        [cat | {"label": "dog"}, dog],
        [dog],
        [cat, dog, {"label": "cat", "bbox": [140, 50, 40, 40]}],
        [cat | {"bbox": [28, 10, 40, 40], "area": 1600}, dog],
    ]
    records = [
        {"uri": write_image(folder / f"{number}.jpg", number, SIZE), "metadata": {"n": number}, "annotations": labels}
        for number, labels in enumerate(flawed + [truth] * 16)
    ]
    ids = sec.add_assets(records)
    sec.add_predictions("model", {asset_id: [each | {"confidence": 0.97} for each in truth] for asset_id in ids})
    sec.create_set("val", ids=ids)
    return ids


def read_labels(sec):
    found = sec.search_objects("n < 4")
    return [(each["asset_id"], each["annotation"]) for each in found]


def by_kind(evaluation, state="open"):
    return {error["kind"]: error for error in evaluation.label_errors(state=state)}


@pytest.mark.slow
def test_accepting_fixes_the_labels_once_and_an_undo_brings_the_error_back(sec, tmp_path):
    add_scenes(sec, tmp_path)
    evaluation, before = sec.evaluate("val", "model"), read_labels(sec)
    missed = sec.create_set("missed-cats", query=evaluation.query(outcome="fn", label="cat"))
    errors = by_kind(evaluation)
    assert sorted(errors) == sorted(KINDS)
    assert errors["wrong_class"]["annotation"]["label"] == "dog"

    assert evaluation.label_errors(query="n = 2") == evaluation.label_errors(kind="spurious") == [errors["spurious"]]

    changes = len(list(sec.history()))
    accepted = [evaluation.accept(errors[kind]) for kind in KINDS]
    assert [evaluation.accept(error["key"]) for error in accepted] == accepted
    assert len(list(sec.history())) == changes + 4
    assert evaluation.label_errors() == [] and len(evaluation.label_errors(state="accepted")) == 4
    assert sec.evaluate("val", "model").metrics["AP"] == pytest.approx(1)
    assert sec.count("object(exists(attributes.area))") == 0
    assert sec.count(evaluation.query(outcome="fn", label="cat")) == sec.count(f'in_set("{missed}")') == 2
    with pytest.raises(Conflict, match=f"undo change {accepted[0]['change_id']}"):
        evaluation.dismiss(accepted[0])

    for error in accepted:
        sec.undo(error["change_id"])
    assert read_labels(sec) == before
    assert by_kind(evaluation) == errors
    sec.undo(next(sec.history())["id"])
    assert list(by_kind(evaluation, "accepted")) == ["badly_placed"]
    assert evaluation.accept(errors["missing"])["change_id"] > accepted[-1]["change_id"]


@pytest.mark.slow
def test_nothing_that_was_edited_since_is_overwritten(sec, tmp_path):
    ids = add_scenes(sec, tmp_path)
    evaluation = sec.evaluate("val", "model")
    errors = by_kind(evaluation)
    assert evaluation.dismiss(errors["spurious"])["state"] == "dismissed"
    assert "spurious" not in by_kind(evaluation)
    assert evaluation.reopen(errors["spurious"])["state"] == "open"

    sec.rename_labels({"cat": "feline"})
    with pytest.raises(Conflict, match="“cat” has been renamed"):
        evaluation.accept(errors["wrong_class"])
    sec.rename_labels({"feline": "cat"})
    assert by_kind(evaluation) == errors

    sec.update_annotation(ids[0], errors["wrong_class"]["annotation_id"], label="fox")
    sec.add_annotation(ids[1], {"label": "cat", "bbox": [11, 11, 40, 40]})
    sec.delete_assets(ids=[ids[2]])
    sec.delete_annotation(ids[3], errors["badly_placed"]["annotation_id"])
    edited = read_labels(sec)
    for kind, reason in zip(KINDS, ("changed", "put there", "asset has been deleted", "label has been"), strict=True):
        with pytest.raises(Conflict, match=reason):
            evaluation.accept(errors[kind])
    assert read_labels(sec) == edited
    assert evaluation.label_errors() == [] and len(evaluation.label_errors(state="outdated")) == 4
    for key in ("nonsense", f"{ids[5]}-missing-abc"):
        with pytest.raises(NotFound, match="no label error"):
            evaluation.accept(key)
    with pytest.raises(InvalidInput):
        evaluation.accept({"asset_id": ids[0]})


@pytest.mark.slow
def test_no_suggestion_keeps_a_name_that_two_classes_have_swapped(sec, tmp_path):
    add_scenes(sec, tmp_path)
    version, swap = sec.commit_set("val"), {"cat": "dog", "dog": "cat"}
    evaluation = sec.evaluate("val", "model")
    errors = by_kind(evaluation)
    sec.rename_labels(swap, query="n > 10")
    assert by_kind(evaluation) == errors
    sec.undo(next(sec.history())["id"])

    sec.rename_labels(swap)
    for each in (evaluation, sec.evaluate(version, "model")):
        with pytest.raises(Conflict, match="“cat” has been renamed"):
            each.accept(errors["missing"])
    sec.undo(next(sec.history())["id"])
    assert by_kind(evaluation) == errors
    for _ in range(2):
        sec.rename_labels(swap)
    assert evaluation.accept(errors["missing"])["state"] == "accepted"


@pytest.mark.slow
def test_a_dismissal_holds_in_the_next_evaluation_while_the_suggestion_is_the_same(sec, tmp_path):
    ids = add_scenes(sec, tmp_path)
    first = sec.evaluate("val", "model")
    errors = by_kind(first)
    for kind in ("missing", "spurious", "badly_placed"):
        first.dismiss(errors[kind])
    sec.update_annotation(ids[3], errors["badly_placed"]["annotation_id"], bbox=[30, 10, 40, 40])
    second = sec.evaluate(sec.commit_set("val"), "model")
    assert sorted(by_kind(second, "dismissed")) == ["missing", "spurious"]
    second.reopen(errors["missing"])
    assert list(by_kind(sec.evaluate("val", "model"), "dismissed")) == ["spurious"]
    assert len(by_kind(first, "dismissed")) == 3


def outline(kind, left, width):
    if kind == "polygons":
        return {"polygons": [[[left, 2], [left + width, 2], [left, 22]]]}
    pixels = np.zeros((30, 80), bool)
    pixels[2:22, left : left + width] = True
    return {"mask": encode_mask(pixels)}


def accept_only_error(project, label, prediction, **options):
    """Return the evaluation, its one error as the queue offered it, and the label after that was accepted."""
    annotations = [label | {"label": "cat", "area": 7}, prediction | {"label": "cat", "source": "old", "confidence": 1}]
    ids = outcomes.add_scenes(project, [{"annotations": annotations}])
    evaluation = outcomes.evaluate(project, "old", **options)
    [error] = review.list_errors(evaluation)
    review.accept(evaluation, error["key"], None)
    [fixed] = (each for each in describe_assets(ids)[0]["annotations"] if each["id"] == error["annotation_id"])
    return evaluation, error, fixed


@pytest.mark.parametrize("kind", ["polygons", "mask"])
def test_a_better_box_takes_the_labels_outline_along(project, kind):
    _, error, fixed = accept_only_error(project, outline(kind, 10, 20), {"bbox": [20, 2, 40, 20]})
    assert fixed[kind] == error["suggestion"][kind] == outline(kind, 20, 40)[kind]
    assert (fixed["bbox"], fixed["attributes"]) == ([20, 2, 40, 20], {})


def test_a_better_box_leaves_an_outline_that_lies_there_already(project):
    label = outline("polygons", 21, 38) | {"bbox": [10, 2, 20, 20]}
    _, _, fixed = accept_only_error(project, label, {"bbox": [20, 2, 40, 20]})
    assert (fixed["polygons"], fixed["bbox"], fixed["attributes"]) == (label["polygons"], [20, 2, 40, 20], {"area": 7})


def test_keypoints_are_drawn_by_outcome_and_better_ones_leave_the_outline_and_its_box(project):
    label = outline("polygons", 10, 20) | {"keypoints": [[12.1, 4, 2], [14, 18, 2]]}
    better = {"keypoints": [[12, 4, 2], [24, 6, 2]]}
    evaluation, error, fixed = accept_only_error(project, label, better, task="keypoints")
    assert error["kind"] == "badly_placed"
    assert (fixed["keypoints"], fixed["polygons"]) == (better["keypoints"], label["polygons"])
    assert (fixed["bbox"], fixed["attributes"]) == ([10, 2, 20, 20], {"area": 7})

    asset = project.assets.get()
    write_assets(project, [AssetChange(asset.uri, properties={"width": 80, "height": 30})])
    page = signed_in(user(project, "viewer")).get("/projects/local/", {"q": queries.objects_query(evaluation)})
    assert sorted(re.findall(r'class="shape keypoints (\w+)', page.context["tiles"][0].shapes)) == ["fn", "fp"]


def test_a_slice_finds_the_unlabelled_assets_that_are_most_like_it(sec, tmp_path):
    ids = add_scenes(sec, tmp_path)
    evaluation = sec.evaluate("val", "model")
    with pytest.raises(NotFound, match="needs embeddings"):
        evaluation.find_similar("n < 4")
    sec.add_embeddings(ids, [[1, number % 2 / 10] if number < 4 else [0, 1] for number in range(len(ids))])
    with pytest.raises(NotFound, match="has looked at every asset"):
        evaluation.find_similar("n < 4")

    far, near, nearest, _ = sec.add_assets([{"uri": write_image(tmp_path / f"new-{n}.jpg", 50 + n)} for n in range(4)])
    with pytest.raises(NotFound, match="None of the unlabelled assets has a vector"):
        evaluation.find_similar("n < 4")
    sec.add_embeddings([far, near, nearest], [[0, 1], [1, 0.5], [1, 0.05]])
    sec.add_embeddings([far, near, nearest, ids[9]], [[1, 0]] * 4, name="another")
    with pytest.warns(SceneBoxWarning, match="1 unlabelled"):
        found = evaluation.find_similar("n < 4", limit=2)
    assert found["ids"] == [nearest, near]
    assert [asset["id"] for asset in sec.search(found["query"])] == [near, nearest]
    with pytest.raises(NotFound, match="None of the slice's assets"):
        evaluation.find_similar("n < 4", embeddings="another")
    with pytest.raises(InvalidInput, match="no assets"):
        evaluation.find_similar("n < 0")


def test_the_grid_and_the_viewer_show_exactly_the_matching_outcomes(page, sec, tmp_path):
    ids = add_scenes(sec, tmp_path)
    evaluation = sec.evaluate("val", "model", name='a "b" & c')
    sec.delete_label_source("model")
    visit(page, sec, "?" + urlencode({"q": evaluation.query()}))
    expect(page.locator("#answer .outcome-legend li")).to_have_text(["✓37 hits", "✕3 false alarms", "○3 misses"])
    dashes = page.locator(".tile .edge").evaluate_all(
        "edges => edges.map(edge => getComputedStyle(edge).strokeDasharray)"
    )
    assert sorted(Counter(dashes).values()) == [3, 3, 37]

    facet(page, "object.outcome").get_by_label("tp").click()
    expect_count(page, 4)
    button(page, "Most misses").click()
    expect(button(page, "Most misses")).to_have_attribute("aria-pressed", "true")
    assert shown_ids(page) == [ids[0], ids[2], ids[3], ids[1]]
    open_tile(page)
    expect(page.locator("#shapes .shape")).to_have_count(2)
    page.locator(".objects > button", has_text="false alarm").click()
    expect(page.locator("#annotation")).to_contain_text("false alarm: labelled dog")
    page.keyboard.press("Escape")

    button(page, "Crops").click()
    expect(page.locator(".tile")).to_have_count(6)
    for address in page.locator(".tile img").evaluate_all("images => images.map(image => image.src)"):
        assert "/crop?" in address and page.request.get(address).ok
    from_menu(page, "Select all matching")
    button(page, "Send for labeling").click()
    page.get_by_label("Name of the set").fill("errors")
    button(page, "Save and go on").click()
    expect(page.locator("#dialog-title")).to_have_text("Send 4 images for labeling")
    assert sec.count('in_set("errors")') == 4
