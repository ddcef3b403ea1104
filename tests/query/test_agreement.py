"""The columnar engine, the SQL engine and plain Python agree on random data after random edits."""

import functools
import itertools
import json
import random

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from curation.assets.label_sources import LABELS, PREDICTIONS, claim_label_source, set_kind
from curation.assets.services import describe_assets, find_asset, update_metadata
from curation.drives.services import list_sequences
from curation.query.columnar import engine
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.state import get_fresh_state
from curation.query.engine import POSITION_BITS, Grouping
from curation.query.facets import get_breakdown, get_facets, get_histogram
from curation.query.services import count_assets, find_page, matching_ids
from curation.sets.members import add_members, remove_members
from curation.sets.services import create_set
from curation.trash.assets import move_assets
from tests.support import oracle
from tests.support.queries import add_records, list_matches, only_cache, only_sql, place_in_drives, read_table

_NUMERIC_FIELDS = [*oracle.FIELDS, "rare", "object.a", "object.nested.b", "object.confidence", "object.area"]
_NUMERIC_FIELDS += ["object.cuboid.volume", "object.cuboid.distance", "asset.timestamp"]
fields = st.sampled_from([*_NUMERIC_FIELDS, "asset.name", "nested", "object.label"])
sorts = st.none() | fields | fields.map("-{}".format)
queries = st.just(oracle.EVERYTHING) | oracle.queries
units = st.sampled_from(["asset", "object"])
_set_numbers = itertools.count()


@pytest.fixture(params=[pytest.param(0.3, id="quick"), pytest.param(2, id="thorough", marks=pytest.mark.long)])
def examples(request):
    """Return a function that makes Hypothesis's settings, with the number of examples scaled to the tier."""
    return lambda count: settings(max_examples=int(count * request.param), suppress_health_check=list(HealthCheck))


def on_both_engines(ask):
    """Return what `ask` returns, after asserting that it is the same on both engines."""
    with only_cache():
        cached = ask()
    with only_sql():
        assert repr(ask()) == repr(cached)  # Texts are compared, since Python takes True for 1.
    return cached


def edit_randomly(project, rng):
    count = rng.choice([1, 3, 12])
    records = oracle.random_records(rng.random(), count)
    ids = add_records(project, zip(rng.sample(range(110), count), records, strict=True))
    place_in_drives(project, {id_: oracle.random_place(rng) for id_ in ids[::2]})
    update_metadata(find_asset(project, str(ids[0])), {"rare": rng.choice(oracle.SCALARS)}, rng.sample("ab", 1))


def read_all_assets(project):
    return oracle.with_frames(describe_assets(sorted(project.assets.values_list("pk", flat=True))))


@pytest.fixture
def assets(project, monkeypatch):
    """Return assets that lie in a merged segment, a later one, and overlays. Each hides rows of the earlier ones."""
    monkeypatch.setattr(engine, "_MIN_ROWS_PER_THREAD", 5)
    monkeypatch.setattr("curation.query.columnar.matches._MIN_SHARE_FOR_SUBTRACTING", 0.6)
    monkeypatch.setattr("curation.query.columnar.matches._CHUNK_ROWS", 16)
    monkeypatch.setattr("curation.query.columnar.compaction._MIN_CHANGES_WHILE_BUSY", 0)
    rng = random.Random(0)
    claim_label_source(project, oracle.HIDDEN_SOURCE, PREDICTIONS)
    ids = add_records(project, enumerate(oracle.random_records(0, 80)))
    place_in_drives(project, {id_: oracle.random_place(rng) for id_ in ids})
    for step in range(9):
        if step < 6:
            refresh_cache(project.pk, is_quiet=step < 5)
        else:
            get_fresh_state(project.pk)
        edit_randomly(project, rng)
    assert len({layer.segment.file for layer in get_fresh_state(project.pk).layers}) > 2
    return read_all_assets(project)


def find_expected(assets, query, unit):
    """Return the assets that the oracle says match, or else their objects with the label "z"."""
    found = [asset | {"id": int(asset["id"])} for asset in assets if query.test(asset)]
    if unit == "asset":
        return [oracle.without_hidden(asset, query) for asset in found]
    return [
        asset | {"id": (asset["id"] << POSITION_BITS) | position, "annotations": [annotation]}
        for asset in found
        for position, annotation in enumerate(asset["annotations"])
        if annotation["label"] == "z" and annotation["source"] != oracle.HIDDEN_SOURCE
    ]


def build_query(project, query, unit):
    """Return the text of a query that matches what `find_expected` returns."""
    if unit == "asset":
        return query.text
    # The assets go through a static set, so that the query's own `object(…)` picks no objects.
    asset_set = create_set(project, None, f"s{next(_set_numbers)}", query.text)
    return f'in_set("{asset_set}") and object(label = "z")'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "count"),
    [(oracle.queries, 500), (oracle.two_field_queries, 300), (oracle.frame_queries, 120)],
    ids=["any", "two fields", "frames"],
)
def test_queries_match_the_same_assets(project, assets, examples, strategy, count):
    @examples(count)
    @given(strategy)
    def check(query):
        expected = [asset["id"] for asset in find_expected(assets, query, "asset")]
        assert on_both_engines(lambda: matching_ids(project, query.text).tolist()) == expected

    check()


@pytest.mark.slow
def test_pages_in_any_order_from_any_position(project, assets, examples):
    @examples(100)
    @given(queries, sorts, units, st.integers(7, 40), st.integers(0, 60))
    def check(query, sort, unit, size, offset):
        text = build_query(project, query, unit)
        found = find_expected(assets, query, unit)
        if unit == "asset":
            found = [oracle.only_picked(asset, query) for asset in found]
        ids = [item["id"] for item in oracle.sort_items(found, sort)]

        def page(**start):
            return on_both_engines(lambda: find_page(project, text, size, sort, unit=unit, count=True, **start))

        assert on_both_engines(lambda: list_matches(project, text, sort, size, unit)) == ids
        deep = page(offset=offset)
        assert (deep.ids, deep.count) == (ids[offset : offset + size], len(ids))
        if deep.ids and offset:
            assert page(cursor=deep.previous_cursor).ids == ids[max(0, offset - size) : offset]
        if deep.ids and unit == "asset":
            assert page(after=str(ids[offset])).ids == ids[offset + 1 :][:size]
            assert page(before=str(ids[offset])).ids == ids[:offset][-size:]

    check()


def test_tables(project, assets, examples, monkeypatch):
    monkeypatch.setattr("curation.query.tables.writing._MAX_ROWS_PER_BATCH", 17)
    names = [*_NUMERIC_FIELDS, "asset.name", "asset.step", "nested", "object.label"]

    @examples(40)
    @given(queries, units)
    def check(query, unit):
        text = build_query(project, query, unit)
        found = find_expected(assets, query, unit)
        with only_cache():
            table = read_table(project, text, names, unit)
        with only_sql():
            assert read_table(project, text, names, unit).equals(table)
        assert table["asset.id"].to_pylist() == [item["metadata"]["asset"]["id"] for item in found]
        assert table["asset.step"].to_pylist() == [item["metadata"]["asset"].get("step") for item in found]
        for name in ("a", "rare"):
            values = table[name].to_pylist()
            if table[name].type == pa.json_():
                values = [value and json.loads(value) for value in values]
            if not pa.types.is_temporal(table[name].type):
                assert values == [item["metadata"].get(name) for item in found]

    check()


@pytest.mark.slow
def test_facets_histograms_and_breakdowns(project, assets, examples):
    @examples(100)
    @given(queries, fields, st.sampled_from(_NUMERIC_FIELDS), units, st.sampled_from([1, 4, 50]))
    def check(query, field, other, unit, limit):
        text = build_query(project, query, unit)
        found = find_expected(assets, query, unit)
        oracle.check_facet(
            on_both_engines(lambda: get_facets(project, [field], text, limit, unit))[field], found, field, limit
        )
        oracle.check_facet(on_both_engines(lambda: get_histogram(project, other, text, limit, unit)), found, other, 20)
        on_both_engines(lambda: get_facets(project, [field], text, limit, unit, containing="R"))
        table = on_both_engines(lambda: get_breakdown(project, field, other, text, limit, unit))
        rows, columns = (table[side].get("bins", table[side].get("values")) for side in ("rows", "columns"))
        in_rows = [[item for item in found if oracle.is_in_bucket(item, field, row)] for row in rows]
        expected = [
            [sum(oracle.is_in_bucket(item, other, column) for item in row) for column in columns] for row in in_rows
        ]
        assert table["counts"] == expected

    check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "sources"),
    [
        ("", ["ground_truth", "model"]),
        ("object()", ["ground_truth", "model"]),
        ("show_predictions()", ["ground_truth", "model", "z"]),
        ("object() and show_predictions()", ["ground_truth", "model", "z"]),
        ('object(source != "model")', ["ground_truth", "z"]),
    ],
)
def test_predictions_are_objects_only_when_asked_for(project, assets, query, sources):
    found = [
        asset | {"annotations": [annotation]}
        for asset in assets
        for annotation in asset["annotations"]
        if annotation["source"] in sources
    ]
    for field in ("object.source", "object.a", "object.confidence", "nested.b"):
        facets = on_both_engines(functools.partial(get_facets, project, [field], query, 50, "object"))
        oracle.check_facet(facets[field], found, field, 50)


def test_a_new_kind_shows_in_the_next_read(project, assets):
    for kind in (LABELS, PREDICTIONS):
        set_kind(project, oracle.HIDDEN_SOURCE, kind)
        shown = assets if kind == LABELS else [oracle.without_hidden(asset, oracle.EVERYTHING) for asset in assets]
        expected = sum(len(asset["annotations"]) for asset in shown)
        assert on_both_engines(lambda: count_assets(project, "", "object")) == expected
        refresh_cache(project.pk, is_quiet=True)


@pytest.mark.slow
def test_every_edit_shows_in_the_next_read(project, assets, examples):
    rng, chosen = random.Random(1), create_set(project, None, "chosen")
    members = set()

    @examples(80)
    @given(oracle.queries, st.sampled_from(["edit", "edit", "join", "leave", "store", "merge"]))
    def check(query, step):
        edit_randomly(project, rng)
        now = read_all_assets(project)
        text = query.text
        ids = {asset["id"] for asset in find_expected(now, query, "asset")}
        if step == "join":
            with only_cache():
                assert add_members(chosen, text) == len(ids - members)
            members.update(ids)
        elif step == "leave":
            with only_cache():
                assert remove_members(chosen, text) == len(ids & members)
            members.difference_update(ids)
        elif step != "edit":
            refresh_cache(project.pk, is_quiet=step == "merge")
        assert on_both_engines(lambda: list_matches(project, text)) == sorted(ids)
        assert on_both_engines(lambda: list_matches(project, 'in_set("chosen")')) == sorted(members)
        oracle.check_facet(on_both_engines(lambda: get_facets(project, ["rare"], "", 50))["rare"], now, "rare", 50)
        on_both_engines(lambda: count_assets(project, 'labelled("model") and not labelled("ground_truth")'))

    check()


@pytest.mark.slow
def test_one_asset_for_each_frame_or_sequence_and_the_list_of_sequences(project, assets, examples):
    @examples(60)
    @given(queries, st.sampled_from(["frame", "sequence"]), st.sampled_from(["", *oracle.SENSORS]), sorts)
    def check(query, per, sensor, sort):
        tiles = oracle.choose_tiles(assets, query, per, sensor)
        if sort:
            by_id = sorted(tiles, key=lambda tile: int(tile["id"]))
            tiles = oracle.sort_items(
                [oracle.only_picked(oracle.without_hidden(each, query), query) for each in by_id], sort
            )
        ids, grouping = [int(tile["id"]) for tile in tiles], Grouping(per, sensor)

        def page(**start):
            return on_both_engines(lambda: find_page(project, query.text, 9, sort, grouping=grouping, **start).ids)

        assert on_both_engines(lambda: list_matches(project, query.text, sort, 17, grouping=grouping)) == ids
        assert page(offset=2) == ids[2:11]
        if ids:
            assert page(before=str(ids[-1])) == ids[:-1][-9:]
        expected = oracle.describe_sequences(list(filter(query.test, assets)))
        assert on_both_engines(lambda: list_sequences(project, query.text)) == expected

    check()


@pytest.mark.slow
def test_frames_follow_the_trash_and_sets(project, assets, examples):
    rng, ids = random.Random(2), [int(asset["id"]) for asset in assets]

    @examples(40)
    @given(oracle.queries, st.booleans())
    def check(query, live):
        move_assets(project, rng.sample(ids, 20), trashed=True)
        move_assets(project, rng.sample(ids, 40), trashed=False)
        if rng.random() < 0.3:
            refresh_cache(project.pk, is_quiet=rng.random() < 0.5)
        asset_set = create_set(project, None, f"s{next(_set_numbers)}", query.text, live=live)
        expected = [asset["id"] for asset in find_expected(read_all_assets(project), oracle.in_frame(query), "asset")]
        assert on_both_engines(lambda: matching_ids(project, f'frame(in_set("{asset_set}"))').tolist()) == expected

    check()
