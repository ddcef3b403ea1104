"""The cache, the SQL path and plain Python agree, on random data after random edits."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from curation.assets.services import describe_assets, find_asset, update_metadata
from curation.query.columnar import engine
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.state import get_fresh_state
from curation.query.engine import POSITION_BITS
from curation.query.facets import get_breakdown, get_facets, get_histogram
from curation.query.services import count_assets, find_page, matching_ids
from curation.sets.members import add_members, remove_members
from curation.sets.services import create_set
from tests.support import oracle
from tests.support.oracle_answers import check_facet, in_order, is_in
from tests.support.queries import add_records, matches, only_cache, only_sql

_MEASURED = [*oracle.FIELDS, "rare", "object.a", "object.nested.b", "object.confidence", "object.area"]
fields = st.sampled_from([*_MEASURED, "asset.name", "nested", "object.label"])
sorts = st.none() | fields | fields.map("-{}".format)
queries = st.just(("", lambda asset: True)) | oracle.queries
units = st.sampled_from(["asset", "object"])


def examples(count):
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


def on_both_paths(ask):
    with only_cache():
        cached = ask()
    with only_sql():
        assert repr(ask()) == repr(cached)  # As text, since Python takes True for 1.
    return cached


def edit(project, rng):
    count = rng.choice([1, 3, 12])
    records = oracle.random_records(rng.random(), count)
    ids = add_records(project, zip(rng.sample(range(110), count), records, strict=True))
    update_metadata(find_asset(project, str(ids[0])), {"rare": rng.choice(oracle.SCALARS)}, rng.sample("ab", 1))


def all_assets(project):
    return describe_assets(sorted(project.assets.values_list("pk", flat=True)))


@pytest.fixture
def assets(project, monkeypatch):
    """They lie in a merged segment, a later one, and overlays. Each hides rows of those before it."""
    monkeypatch.setattr(engine, "_MIN_ROWS_PER_THREAD", 5)
    monkeypatch.setattr("curation.query.columnar.matches._MIN_SHARE_FOR_SUBTRACTING", 0.6)
    monkeypatch.setattr("curation.query.columnar.matches._CHUNK_ROWS", 16)
    monkeypatch.setattr("curation.query.columnar.compaction._MIN_CHANGES_WHILE_BUSY", 0)
    rng = random.Random(0)
    add_records(project, enumerate(oracle.random_records(0, 80)))
    for step in range(9):
        refresh_cache(project.pk, is_quiet=step < 5) if step < 6 else get_fresh_state(project.pk)
        edit(project, rng)
    assert len({layer.segment.file for layer in get_fresh_state(project.pk).layers}) > 2
    return all_assets(project)


def matched(assets, query, unit):
    """The query to ask, and what it matches. Objects get a plain condition, to be picked by."""
    text, holds = query
    found = [asset | {"id": int(asset["id"])} for asset in assets if holds(asset)]
    if unit == "asset":
        return text, found
    objects = [
        asset | {"id": asset["id"] << POSITION_BITS | position, "annotations": [annotation]}
        for asset in found
        for position, annotation in enumerate(asset["annotations"])
        if annotation["label"] == "z"
    ]
    return text, objects


def as_query(project, text, unit, numbers=iter(range(10**6))):  # noqa: B008
    """In a static set, a query's own `object(…)` picks no objects."""
    if unit == "asset":
        return text
    return f'in_set("{create_set(project, None, f"s{next(numbers)}", text)}") and object(label = "z")'


def test_filters(project, assets):
    @examples(500)
    @given(oracle.queries)
    def check(query):
        text, found = matched(assets, query, "asset")
        assert on_both_paths(lambda: matching_ids(project, text).tolist()) == [asset["id"] for asset in found]

    check()


def test_pages_in_any_order_from_any_place(project, assets):
    @examples(100)
    @given(queries, sorts, units, st.integers(7, 40), st.integers(0, 60))
    def check(query, sort, unit, size, offset):
        text, found = matched(assets, query, unit)
        text, ids = as_query(project, text, unit), [item["id"] for item in in_order(found, sort)]

        def page(**start):
            return on_both_paths(lambda: find_page(project, text, size, sort, unit=unit, count=True, **start))

        assert on_both_paths(lambda: matches(project, text, sort, size, unit)) == ids
        deep = page(offset=offset)
        assert (deep.ids, deep.count) == (ids[offset : offset + size], len(ids))
        if deep.ids and offset:
            assert page(cursor=deep.previous_cursor).ids == ids[max(0, offset - size) : offset]
        if deep.ids and unit == "asset":
            assert page(after=str(ids[offset])).ids == ids[offset + 1 :][:size]
            assert page(before=str(ids[offset])).ids == ids[:offset][-size:]

    check()


def test_facets_histograms_and_breakdowns(project, assets):
    @examples(100)
    @given(queries, fields, st.sampled_from(_MEASURED), units, st.sampled_from([1, 4, 50]))
    def check(query, field, other, unit, limit):
        text, found = matched(assets, query, unit)
        text = as_query(project, text, unit)
        check_facet(on_both_paths(lambda: get_facets(project, [field], text, limit, unit))[field], found, field, limit)
        check_facet(on_both_paths(lambda: get_histogram(project, other, text, limit, unit)), found, other, 20)
        on_both_paths(lambda: get_facets(project, [field], text, limit, unit, containing="R"))
        table = on_both_paths(lambda: get_breakdown(project, field, other, text, limit, unit))
        rows, columns = (table[side].get("bins", table[side].get("values")) for side in ("rows", "columns"))
        in_rows = [[item for item in found if is_in(item, field, row)] for row in rows]
        assert table["counts"] == [[sum(is_in(i, other, column) for i in row) for column in columns] for row in in_rows]

    check()


def test_every_edit_shows_in_the_next_read(project, assets):
    rng, chosen = random.Random(1), create_set(project, None, "chosen")
    members = set()

    @examples(80)
    @given(oracle.queries, st.sampled_from(["edit", "edit", "join", "leave", "store", "merge"]))
    def check(query, step):
        edit(project, rng)
        now = all_assets(project)
        text, found = matched(now, query, "asset")
        ids = {asset["id"] for asset in found}
        if step in ("join", "leave"):
            with only_cache():
                changed = (add_members if step == "join" else remove_members)(chosen, text)
            assert changed == len(ids - members if step == "join" else ids & members)
            (members.update if step == "join" else members.difference_update)(ids)
        elif step != "edit":
            refresh_cache(project.pk, is_quiet=step == "merge")
        assert on_both_paths(lambda: matches(project, text)) == sorted(ids)
        assert on_both_paths(lambda: matches(project, 'in_set("chosen")')) == sorted(members)
        check_facet(on_both_paths(lambda: get_facets(project, ["rare"], "", 50))["rare"], now, "rare", 50)
        on_both_paths(lambda: count_assets(project, 'labelled("model") and not labelled("ground_truth")'))

    check()
