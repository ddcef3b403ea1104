"""An evaluation's objects answer queries alike on both engines, agree with its figures, and touch nothing else."""

import html
import itertools
import re
import shutil
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

from curation.assets.catalogue import class_list
from curation.assets.changes import AssetChange
from curation.assets.revisions import current_revision
from curation.assets.services import describe_assets, find_asset, update_metadata
from curation.assets.writes import write_assets
from curation.browse.sidebar import FilterEdit, build_panels, edit_query
from curation.dashboards.models import Dashboard
from curation.evaluation import engine, queries
from curation.evaluation.frozen import load_result, select_ids
from curation.evaluation.outcome_models import Outcomes
from curation.evaluation.outcomes import find_dependants
from curation.evaluation.services import delete_evaluation
from curation.query.columnar import outcomes as cached_outcomes
from curation.query.columnar.compaction import refresh_cache
from curation.query.completion import complete_query
from curation.query.engine import POSITION_BITS
from curation.query.facets import get_breakdown, get_facets
from curation.query.language.filters import all_of
from curation.query.services import count_assets, find_page, matching_ids
from curation.sets.services import create_set
from curation.trash.assets import move_assets
from curation.trash.purge import purge_rows
from scenebox.errors import InvalidInput, QueryError
from tests.support.callers import signed_in, user
from tests.support.outcomes import CLASSES, add_random_scenes, add_scenes, evaluate
from tests.support.queries import add_records, list_matches, only_cache, only_sql

NEW = 'in_evaluation("new")'
MISSES = f'object({NEW} and outcome = "fn")'


def on_both_engines(ask):
    with only_cache():
        cached = ask()
    with only_sql():
        assert repr(ask()) == repr(cached)
    return cached


def find_objects(project, query):
    return find_page(project, query, 5_000, unit="object", describe=True).results


def read_stored(evaluation):
    return dict(Outcomes.objects.filter(evaluation=evaluation).values_list("asset_id", "annotations"))


@pytest.fixture
def ids(project):
    return add_random_scenes(project, 40)


@pytest.fixture
def new(project, ids, monkeypatch):
    """Return an evaluation whose objects lie in three parts of the cache."""
    monkeypatch.setattr(cached_outcomes, "_ASSETS_PER_FETCH", 15)
    monkeypatch.setattr(cached_outcomes, "_ASSETS_PER_PART", 15)
    evaluation = evaluate(project, "new")
    refresh_cache(project.pk)
    return evaluation


@pytest.mark.slow
def test_both_engines_and_plain_python_agree_after_edits(project, ids, new):
    old, stored = read_stored(evaluate(project, "old")), read_stored(new)
    outside = add_records(project, [(100, {"metadata": {"speed": 5}, "annotations": [{"label": "car"}]})])
    for asset_id in ids[::7]:
        update_metadata(find_asset(project, str(asset_id)), {"speed": 5})
    move_assets(project, ids[3:5], trashed=True)
    assets = {int(asset["id"]): asset for asset in describe_assets(sorted({*ids, *outside} - {*ids[3:5]}))}

    def is_miss(_, each):
        return each["outcome"] == "fn"

    def is_fixed(asset_id, each):
        missed = {other["id"] for other in old[asset_id] if other["outcome"] == "fn"}
        return each["outcome"] == "tp" and each["truth_id"] in missed

    def has_car(asset):
        return any((each["label"], each["source"]) == ("car", "ground_truth") for each in asset["annotations"])

    # Each case has the test for objects, and the test for an asset with its picked objects.
    cases = {
        NEW: (lambda *_: True, lambda asset, _: int(asset["id"]) in stored),
        MISSES: (is_miss, lambda _, picked: picked),
        f"{MISSES} or speed = 5": (is_miss, lambda asset, picked: picked or asset["metadata"]["speed"] == 5),
        f'object(label = "car") and {MISSES}': (is_miss, lambda asset, picked: picked and has_car(asset)),
        f'objects(outcome = "fn" and ({NEW})) < 2': (is_miss, lambda _, picked: len(picked) < 2),
        f"object({NEW} and iou > 0.9 and not exists(error))": (
            lambda _, each: each.get("iou", 0) > 0.9 and "error" not in each,
            lambda _, picked: picked,
        ),
        f"object({NEW} and label != other_label and iou > confidence)": (
            lambda _, each: each["label"] != each.get("other_label") and each.get("iou", 0) > (each["confidence"] or 1),
            lambda _, picked: picked,
        ),
        f"{MISSES} and distance(speed, speed, 0, 0) < 400 km": (
            is_miss,
            lambda asset, picked: picked and asset["metadata"]["speed"] <= 2,
        ),
        f'object({NEW} and attributes.iou = 7 and pose = "a")': (
            lambda _, each: each["attributes"].get("pose") == "a",
            lambda _, picked: picked,
        ),
        f'object({NEW} and outcome = "tp" and same_object(in_evaluation("old") and outcome = "fn"))': (
            is_fixed,
            lambda _, picked: picked,
        ),
    }
    fields = ["object.outcome", "object.confidence", "object.pose", "weather"]
    sorts = itertools.cycle(["-object.confidence", "weather", "object.iou", "-evaluation.errors", "evaluation.hits"])
    for query, (is_picked, matches) in cases.items():
        picked = {
            asset_id: [at for at, each in enumerate(stored.get(asset_id, [])) if is_picked(asset_id, each)]
            for asset_id in assets
        }
        expected = [asset_id for asset_id, asset in assets.items() if matches(asset, picked[asset_id])]
        objects = [asset_id << POSITION_BITS | at for asset_id in expected for at in picked[asset_id]]
        assert 0 < len(expected) < len(assets) and objects, query

        def ask(unit, sort, query=query):
            return (
                list_matches(project, query, unit=unit),
                list_matches(project, query, sort, page_size=23, unit=unit),
                get_facets(project, fields, query, 10, unit),
                get_breakdown(project, "object.outcome", "weather", query, 10, unit),
            )

        for unit, wanted in (("asset", expected), ("object", objects)):
            sort = next(sorts)
            assert on_both_engines(lambda unit=unit, sort=sort: ask(unit, sort))[0] == wanted, query
        by_misses = sorted(expected, key=lambda id_: -sum(is_miss(id_, stored[id_][at]) for at in picked[id_]))
        by_misses.sort(key=lambda id_: id_ not in stored)
        assert on_both_engines(lambda query=query: list_matches(project, query, "-evaluation.misses")) == by_misses

    # A negated evaluation only chooses assets, whose objects are then today's labels.
    others = on_both_engines(lambda: find_objects(project, f"not {NEW}"))
    assert [(found["asset_id"], "outcome" in found["annotation"]) for found in others] == [(str(outside[0]), False)]


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.5])
def test_every_figure_opens_exactly_its_objects(project, new, confidence):
    old = evaluate(project, "old")
    members = select_ids(new, "speed > 0")
    update_metadata(find_asset(project, str(members[0])), {"speed": 0})
    within, result = queries.slice_query(new, "speed > 0", members), load_result(new)
    assert within.startswith("in_set(")

    def count(query):
        return count_assets(project, query, "object")

    for label in (None, *CLASSES):
        figures = engine.counts(result, members, confidence, label)
        for outcome in ("tp", "fp", "fn"):
            assert count(queries.objects_query(new, outcome, label, None, confidence, within)) == figures[outcome] > 0
        labels = queries.objects_query(new, ("tp", "fn"), label, None, confidence, within)
        assert count(labels) == figures["tp"] + figures["fn"]
        for error, figure in engine.error_types(result, members, confidence, label).items():
            assert count(queries.objects_query(new, None, label, error, confidence, within)) == figure
            assert figure or label
    cells = engine.confusion(result, members, confidence)["cells"]
    cells = {(cell["actual"], cell["predicted"]): cell["count"] for cell in cells}
    for cell in set(itertools.product([*CLASSES, None], repeat=2)) - {(None, None)}:
        assert count(queries.confusion_query(new, *cell, confidence, within)) == cells.get(cell, 0)
    comparison = engine.compare(result, load_result(old), members, confidence)
    assert count(queries.fixed_query(old, new, within, confidence)) == len(comparison["fixed"]) > 0
    assert count(queries.broken_query(old, new, within, confidence)) == len(comparison["broke"]) > 0


def test_the_documented_queries_run(project, new):
    old = evaluate(project, "old")
    page = (Path(__file__).parents[2] / "docs" / "queries.md").read_text()
    missed, crowded, fixed = re.findall(r"^\| `(objects?\(in_evaluation.*?)` \|", page, re.M)
    assert (missed, fixed) == (queries.objects_query(old, "fn", "bear"), queries.fixed_query(old, new))
    assert 0 < count_assets(project, crowded) < count_assets(project, queries.objects_query(old, "fp"))


def test_a_slice_keeps_its_own_words_while_they_are_true(project, ids, new):
    rainy = select_ids(new, 'weather = "rain" or speed = 1')
    move_assets(project, [int(rainy[0])], trashed=True)
    assert queries.slice_query(new, 'weather = "rain" or speed = 1', rainy) == 'weather = "rain" or speed = 1'
    within = queries.slice_query(new, MISSES, select_ids(new, MISSES))
    found = find_objects(project, queries.objects_query(new, "fp", within=within))
    assert {each["annotation"]["outcome"] for each in found} == {"fp"}


def test_outcomes_change_nothing_and_nothing_changes_them(project, ids):
    def observe():
        return (
            describe_assets(ids),
            current_revision(project),
            project.changes.count(),
            list(project.fields.order_by("pk").values()),
            class_list(project),
            count_assets(project, "show_predictions()", "object"),
            complete_query(project, "object(o"),
        )

    before = observe()
    evaluate(project, "new")
    assert observe() == before
    refresh_cache(project.pk)
    misses = find_objects(project, MISSES)
    labels = {each["id"]: each for asset in before[0] for each in asset["annotations"]}
    assert misses and all(labels[found["annotation"]["id"]].items() <= found["annotation"].items() for found in misses)

    write_assets(project, [AssetChange(asset.uri, drop=["ground_truth", "new"]) for asset in project.assets.all()])
    assert on_both_engines(lambda: find_objects(project, MISSES)) == misses


def test_outcomes_follow_the_trash_and_a_purge(project, new, settings):
    counts = Counter(int(found["asset_id"]) for found in find_objects(project, MISSES))
    [(asset_id, own)], total = counts.most_common(1), counts.total()
    for trashed, expected in ((True, total - own), (False, total), (True, total - own)):
        move_assets(project, [asset_id], trashed)
        assert on_both_engines(lambda: count_assets(project, MISSES, "object")) == expected
    folders = settings.SCENEBOX_CACHE_DIR / "outcomes"
    cached_outcomes.clean_outcome_cache()
    assert list(folders.iterdir())

    purge_rows(project, [asset_id])
    cached_outcomes.clean_outcome_cache()
    assert asset_id not in read_stored(new) and not list(folders.iterdir())
    assert on_both_engines(lambda: count_assets(project, MISSES, "object")) == total - own
    assert asset_id in select_ids(new, NEW)


def test_a_cache_that_is_unwritable_slow_or_damaged_leaves_the_answer_to_sql(project, new, settings, monkeypatch):
    shutil.rmtree(settings.SCENEBOX_CACHE_DIR / "outcomes", ignore_errors=True)
    monkeypatch.setattr("curation.query.columnar.building._BUILD_SECONDS", -1)
    expected = engine.counts(load_result(new))["fn"]
    (settings.SCENEBOX_CACHE_DIR / "outcomes").touch()  # No folder can be made there.
    assert count_assets(project, MISSES, "object") == expected
    (settings.SCENEBOX_CACHE_DIR / "outcomes").unlink()
    for built in (1, 2, 3):
        assert count_assets(project, MISSES, "object") == expected
        files = sorted(settings.SCENEBOX_CACHE_DIR.glob("outcomes/*/*"))
        assert len(files) == built
    content = files[0].read_bytes()
    files[0].unlink()
    files[0].write_bytes(content.replace(b"ignored", b"IGNORED").replace(b"fnfp", b"fpfn"))
    assert [count_assets(project, MISSES, "object") for _ in range(3)] == [expected] * 3
    assert files[0].read_bytes() == content


def test_saved_queries_do_not_pass_to_another_evaluation_of_the_same_name(project, new):
    live = create_set(project, None, "new", f'{MISSES} and weather != "in_evaluation(\\"new\\")"', live=True)
    dashboard = Dashboard.objects.create(project=project, name="misses", set_id="new", query=NEW)
    assert np.array_equal(matching_ids(project, 'in_set("new")'), matching_ids(project, MISSES))
    assert "outcome" not in find_objects(project, 'in_set("new")')[0]["annotation"]
    assert find_dependants(new) == {"sets": [live], "dashboards": [dashboard]}

    delete_evaluation(new)
    assert not Outcomes.objects.exists()
    evaluate(project, "old", name="new")
    with pytest.raises(QueryError, match="evaluation that was called 'new' has been deleted"):
        count_assets(project, 'in_set("new")')
    live.refresh_from_db()
    dashboard.refresh_from_db()
    assert live.query.count("(deleted)") == 1
    assert (dashboard.set_id, dashboard.query) == ("new", 'in_evaluation("(deleted) new")')


def test_a_dashboard_of_an_evaluations_assets_opens_the_labels_that_it_counts(project, new):
    client = signed_in(user(project, "viewer"))
    page = client.get("/projects/local/dashboards/chart/", {"kind": "classes", "q": MISSES}).text
    marks = re.findall(r'href="[^"?]+\?q=([^"]+)" aria-label="[^"]*: (\d+) object', page)
    assert len(marks) == len(CLASSES)
    for text, count in marks:
        query = unquote(html.unescape(text))
        objects = on_both_engines(lambda query=query: find_objects(project, query))
        assert len(objects) == int(count) and not any("outcome" in found["annotation"] for found in objects)
    assert not client.get("/projects/local/", {"q": query}).context["view"].evaluation


def test_mistakes_are_explained_and_names_are_completed(project, new):
    mistakes = {
        'in_evaluation("neww")': "no evaluation 'neww'.*Did you mean new",
        'object(outcome = "fn")': "An evaluation's objects have it",
        f'object({NEW} or label = "car")': "joined to the rest by and",
        f'object({NEW} and outcom = "fn")': "Did you mean outcome",
        f"object(asset({NEW}))": "about a whole asset",
        f"object(same_object({NEW}))": "compares two evaluations",
        f'object({NEW} and same_object(label = "car"))': "compares two evaluations",
    }
    for query, message in mistakes.items():
        with pytest.raises(QueryError, match=message):
            count_assets(project, query)
    for arguments in ({"outcome": "miss"}, {"outcome": []}, {"error": "fn"}, {"confidence": float("nan")}):
        with pytest.raises(InvalidInput):
            queries.objects_query(new, **arguments)

    def complete(text):
        return [suggestion["text"] for suggestion in complete_query(project, text)["suggestions"]]

    assert complete('in_evaluation("n') == ['"new"']
    assert complete(f"object({NEW} and io") == ["iou", "attributes.iou"]
    assert sorted(complete(f'object({NEW} and outcome = "f')) == ['"fn"', '"fp"']
    assert complete('object(in_evaluation("none") and outcome = "f') == []


@pytest.mark.parametrize("query", [NEW, f'object(label = "car") and {MISSES}'])
def test_a_sidebar_value_opens_exactly_what_it_counts(project, new, query):
    panels = build_panels(project, query, ("object.outcome", "object.label", "object.attributes.iou", "weather"))
    for panel in panels:
        assert panel.rows
        for row in panel.rows if not panel.chosen else ():
            edit = FilterEdit("toggle", panel.name, row["literal"], "", "")
            narrowed = edit_query(project, query, edit)
            assert count_assets(project, narrowed, panel.unit) == row["count"]
            assert edit_query(project, narrowed, edit) == query
    without = edit_query(project, query, FilterEdit("exclude", "object.outcome", '"fp"', "", ""))
    assert without == all_of(query, f'not object({NEW} and outcome = "fp")')


def test_classes_and_regions_are_objects_too(project):
    def square(label, x, source="ground_truth"):
        return {"label": label, "polygons": [[[x, 0], [x + 9, 0], [x + 9, 9], [x, 9]]], "source": source}

    guesses = [{"label": name, "confidence": score, "source": "old"} for name, score in (("dog", 0.8), ("cat", 0.2))]
    shapes = [square("road", 0), square("road", 20), square("road", 0, "new"), square("road", 20, "new")]
    [asset_id, _] = add_scenes(
        project, [{"annotations": [{"label": "cat"}, *guesses, *shapes]}, {"annotations": [{"label": "dog"}]}]
    )
    write_assets(project, [AssetChange(find_asset(project, str(asset_id)).uri, properties={"width": 40, "height": 10})])

    def find(evaluation):
        return [found["annotation"] for found in find_objects(project, queries.objects_query(evaluation))]

    wrong = find(evaluate(project, "old", task="classification"))
    assert [(each["outcome"], each["label"], each["other_label"]) for each in wrong] == [
        ("fn", "cat", "dog"),
        ("fp", "dog", "cat"),
    ]
    [road] = find(evaluate(project, "new", task="semantic"))
    assert (road["outcome"], road["bbox"], len(road["parts"])) == ("tp", [0, 0, 29, 9], 1)
    page = signed_in(user(project, "viewer")).get("/projects/local/", {"q": NEW})
    assert page.context["tiles"][0].shapes.count('class="area"') == 2
