"""The SQL path against a plain Python reading of the language's rules."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from curation.assets.services import describe_assets
from curation.indexing.records import add_unprobed
from curation.query import tree
from curation.query.facets import facets
from curation.query.parser import parse_query
from curation.query.search import count_assets, find_page
from curation.sets.services import change_query, create_set
from scenebox import InvalidInput, QueryError
from tests.support import oracle


@pytest.fixture
def add(project, tmp_path):
    def add_assets(*records):
        records = [{"uri": f"{tmp_path}/source/{number}.jpg", **record} for number, record in enumerate(records)]
        return list(map(int, add_unprobed(project, records)["ids"]))

    return add_assets


def matches(project, query, sort=None, page_size=1_000):
    ids, cursor = [], None
    while True:
        page = find_page(project, query, page_size, sort, cursor)
        ids += page.ids
        if not (cursor := page.next_cursor):
            return ids


def test_random_queries_agree_with_plain_python(project, add):
    assets = describe_assets(add(*oracle.random_records(seed=0, count=80)))

    @settings(max_examples=500, suppress_health_check=list(HealthCheck))
    @given(oracle.queries)
    def check(query):
        text, holds = query
        assert matches(project, text) == [int(asset["id"]) for asset in assets if holds(asset)]

    check()


def test_conditions_inside_object_hold_on_one_annotation(project, add):
    bear, dog = {"label": "bear", "pose": "standing"}, {"label": "dog", "pose": "sitting"}
    mixed, sitting = add({"annotations": [bear, dog]}, {"annotations": [bear | {"pose": "sitting"}]})
    assert matches(project, 'object(label = "bear" and pose = "sitting")') == [sitting]
    assert matches(project, 'object(label = "bear") and object(attributes.pose = "sitting")') == [mixed, sitting]


@pytest.mark.parametrize(
    "query",
    [
        "`Odd name` CONTAINS 'x' AnD NOT exists(never)",
        "`a.b` == 1 and a.b = 2 and `tick``s` = true",
        "object = 1 and matches = 2 and notes = 3 and `not` = 4 and größe = 5",
        r"""quote = "it's \"%s\" {0}" and quote = 'it\'s "%s" {0}' and path = "C:\data" and face = "\ud83d\ude00" """,
        '`\'); DROP TABLE assets_asset; --` = "$1 ? (@)"',
        "notes not in (1, 2,) and notes in [3.0]",
    ],
)
def test_odd_names_and_text_are_only_ever_data(project, add, query):
    metadata = {"Odd name": "axb", "a.b": 1, "a": {"b": 2}, "tick`s": True, "object": 1, "matches": 2, "notes": 3}
    metadata |= {"not": 4, "größe": 5, "quote": 'it\'s "%s" {0}', "path": "C:\\data", "face": "😀"}
    metadata["'); DROP TABLE assets_asset; --"] = "$1 ? (@)"
    wanted, _ = add({"metadata": metadata}, {})
    assert matches(project, query) == [wanted]


@pytest.mark.parametrize(
    ("query", "position", "words"),
    [
        ('wether = "rain"', 0, "Did you mean weather"),
        ('speed > 1 and lens = "wide"', 14, "Did you mean camera.lens"),
        ('label = "car"', 0, r"object\(label …\)"),
        ('object(pos = "up")', 7, "Did you mean pose"),
        ("weather = rain", 10, "go in quotes"),
        ("weather = “rain”", 10, "Curly quotes"),
        ('weather = "rain', 10, "never closed"),
        ("weather = null", 10, "not exists"),
        ("weather > 2024-06-01", 14, "date goes in quotes"),
        ("(speed > 1", 10, r"Expected '\)'"),
        ("speed > 1 and", 13, "a field name"),
        ("speed > 1 speed < 2", 10, "'and', 'or'"),
        ("speed", 5, "an operator"),
        ("speed > 1e999", 8, "too large"),
        ('object(in_set("x"))', 7, "whole asset"),
        ("not (speed = 1 and " * 40 + "speed = 1" + ")" * 40, 0, "nested more than 64"),
        (" or ".join(["speed = 1"] * 3_000), 0, "2,000 conditions"),
        (" " * 100_001, 100_000, "longer than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_query_is_explained_at_its_place(project, add, query, position, words):
    metadata = {"weather": "rain", "speed": 1, "camera": {"lens": "wide"}}
    add({"metadata": metadata, "annotations": [{"label": "car", "pose": "up"}]})
    with pytest.raises(QueryError, match=words) as raised:
        count_assets(project, query)
    assert raised.value.position == position


_PIECES = [*"()[]\"'`\\.,=<>!-1e \0\ud800", "a", "not ", " and ", " in ", "object(", "objects(", "true", "\\u00"]


@settings(max_examples=2_000)
@given(st.text() | st.lists(st.sampled_from(_PIECES)).map("".join))
def test_any_text_gives_a_tree_or_a_query_error(text):
    try:
        assert isinstance(parse_query(text), tree.Node)
    except QueryError as error:
        assert 0 <= error.position <= len(text)
        str(error).encode()


def test_sorting_orders_types_and_puts_missing_values_last(project, add):
    values = [False, True, -1, 2.5, 10, "2024-06-01T03:00+05:00", "2024-06-01", "Z", "a", "é"]
    *ids, null, absent = add(*({"metadata": {"v": v}} for v in values[::-1]), {"metadata": {"v": None}}, {})
    assert matches(project, "", "v", page_size=3) == [*ids[::-1], null, absent]
    assert matches(project, "", "-v", page_size=3) == [*ids, null, absent]
    with pytest.raises(InvalidInput, match="another sort order"):
        find_page(project, "", 3, "v", find_page(project, "", 3).next_cursor)


def test_facets_count_assets(project, add):
    cars = [{"label": "car"}] * 3
    add(
        {"metadata": {"tags": ["a", "a", "b"], "Odd name": 1, "x": 1.0}, "annotations": cars},
        {"metadata": {"tags": ["a"], "Odd name": "1", "x": 3.5}, "annotations": [*cars, {"label": "bus"}]},
        {"metadata": {"tags": [], "Odd name": True, "x": "fast"}},
        {"metadata": {"x": float("nan")}},
    )
    found = facets(project, ["tags", "Odd name", "object.label", "x"], "", 10)

    def counts(values):
        return [(entry["value"], entry["count"]) for entry in values]

    assert (counts(found["tags"]["values"]), found["tags"]["missing"]) == ([("a", 2), ("b", 1)], 2)
    assert counts(found["Odd name"]["values"]) == [(True, 1), (1, 1), ("1", 1)]
    assert counts(found["object.label"]["values"]) == [("car", 2), ("bus", 1)]
    assert (sum(entry["count"] for entry in found["x"]["bins"]), found["x"]["missing"]) == (2, 1)
    assert counts(found["x"]["other_values"]) == [("fast", 1)]
    assert facets(project, ["tags"], "x = 1", 1)["tags"] == {
        "values": [{"value": "a", "count": 1}],
        "distinct": 2,
        "missing": 0,
    }


def test_a_bin_holds_what_its_edges_select(project, add):
    add(*({"metadata": {"x": n * n / 10, "n": n, "t": f"2024-06-{n % 28 + 1:02}T{n % 24:02}:00Z"}} for n in range(90)))
    for name, facet in facets(project, ["x", "n", "t"], "", 10).items():
        assert sum(entry["count"] for entry in facet["bins"]) == 90
        for entry in facet["bins"]:
            assert (
                count_assets(project, f"{name} >= {entry['start']!r} and {name} < {entry['end']!r}") == entry["count"]
            )


def test_live_sets_cannot_form_a_cycle(project):
    first = create_set(project, None, "first", "", live=True)
    create_set(project, None, "second", 'in_set("first")', live=True)
    with pytest.raises(QueryError, match="first → second → first"):
        change_query(first, 'in_set("second")')
