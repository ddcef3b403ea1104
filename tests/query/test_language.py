"""The language's rules by example, on both engines."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.query.columnar.compaction import refresh_cache
from curation.query.completion import complete_query
from curation.query.facets import get_breakdown, get_facets, get_histogram
from curation.query.language import tree
from curation.query.language.parser import parse_query
from curation.query.services import count_assets, find_page
from curation.sets.services import change_query, create_set
from scenebox import InvalidInput, QueryError
from tests.support.queries import add_records, list_matches, only_cache, only_sql


@pytest.fixture(params=["sql", "cache"])
def add(request, project):
    """Return a function that adds assets. A test that uses it runs once on each engine."""

    def add_assets(*records):
        ids = add_records(project, enumerate(records))
        if request.param == "cache":
            refresh_cache(project.pk)
        return ids

    with only_cache() if request.param == "cache" else only_sql():
        yield add_assets


def test_conditions_inside_object_hold_on_one_annotation(project, add):
    bear, dog = {"label": "bear", "pose": "standing"}, {"label": "dog", "pose": "sitting"}
    mixed, sitting = add({"annotations": [bear, dog]}, {"annotations": [bear | {"pose": "sitting"}]})
    assert list_matches(project, 'object(label = "bear" and pose = "sitting")') == [sitting]
    assert list_matches(project, 'object(label = "bear") and object(attributes.pose = "sitting")') == [mixed, sitting]


@pytest.mark.parametrize(
    "query",
    [
        "`Odd name` CONTAINS 'x' AnD NOT exists(never)",
        "`a.b` == 1 and a.b = 2 and `tick``s` = true",
        "object = 1 and matches = 2 and notes = 3 and `not` = 4 and größe = 5",
        r"""quote = "it's \"%s\" {0}" and quote = 'it\'s "%s" {0}' and path = "C:\data" and face = "\ud83d\ude00" """,
        '`\'); DROP TABLE assets_asset; --` = "$1 ? (@)"',
        "notes not in (1, 2,) and notes in [3.0]",
        "true = 1 and `tick``s` = TRUE and distance = 2 and km > m and notes > `true` and notes > true_too",
    ],
)
def test_odd_names_and_text_are_only_ever_data(project, add, query):
    metadata = {"Odd name": "axb", "a.b": 1, "a": {"b": 2}, "tick`s": True, "object": 1, "matches": 2, "notes": 3}
    metadata |= {"not": 4, "größe": 5, "quote": 'it\'s "%s" {0}', "path": "C:\\data", "face": "😀"}
    metadata |= {"true": 1, "true_too": 2, "distance": 2, "km": 2, "m": 1}
    metadata["'); DROP TABLE assets_asset; --"] = "$1 ? (@)"
    wanted, _ = add({"metadata": metadata}, {})
    assert list_matches(project, query) == [wanted]


@pytest.mark.parametrize(
    ("query", "position", "words"),
    [
        ('wether = "rain"', 0, "Did you mean weather"),
        ('speed > 1 and lens = "wide"', 14, "Did you mean camera.lens"),
        ('label = "car"', 0, r"object\(label …\)"),
        ('object.label = "car"', 0, "stand inside object"),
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
        ("weather = light rain", 10, "go in quotes"),
        ("weather = and speed > 1", 10, "Expected a value"),
        ("speed > sped", 8, "Did you mean speed"),
        ("object(width > speed)", 15, "no annotation"),
        ("distance(48.8) < 5", 13, "a latitude and a longitude"),
        ("distance(120, 48) < 5", 9, "latitude, which comes first"),
        ("distance(1, 2) < 5 miles", 19, "m, km"),
        ("distance(lat, speed, 1, 2) < 5", 9, "had a field lat"),
        ("object(distance(1, 2) < 5)", 7, "whole asset"),
        ("not (speed = 1 and " * 40 + "speed = 1" + ")" * 40, 0, "nested more than 64"),
        (" or ".join(["speed = 1"] * 3_000), 0, "2,000 conditions"),
        (" " * 100_001, 100_000, "longer than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_query_is_explained_at_its_position(project, add, query, position, words):
    metadata = {"weather": "rain", "speed": 1, "camera": {"lens": "wide"}}
    add({"metadata": metadata, "annotations": [{"label": "car", "pose": "up"}]})
    with pytest.raises(QueryError, match=words) as raised:
        count_assets(project, query)
    assert raised.value.position == position


_FRAGMENTS = [*"()[]\"'`\\.,=<>!-1e \0\ud800", "a", "not ", " and ", " in ", "object(", "objects(", "true", "\\u00"]
_FRAGMENTS += ["distance(", "1, 2) < ", "km"]


@pytest.mark.slow
@pytest.mark.parametrize("examples", [600, pytest.param(5_000, marks=pytest.mark.long)])
def test_any_text_gives_a_tree_or_a_query_error(examples):
    @settings(max_examples=examples)
    @given(st.text() | st.lists(st.sampled_from(_FRAGMENTS)).map("".join))
    def check(text):
        try:
            assert isinstance(parse_query(text), tree.Node)
        except QueryError as error:
            assert 0 <= error.position <= len(text)
            str(error).encode()  # A message with half a surrogate pair could not be sent.

    check()


def test_two_fields_compare_by_their_types(project, add):
    pairs = [(1, 1.0), ("2024-06-01", "2024-06-01T02:00+02:00"), (2**53 + 1, 2**53), (10**30, 0.5), ([1, 7], [3, 5])]
    pairs += [("Z", "a"), (1, True), ("1", 1), ("2024-06-01", "x"), (None, None), ({"k": 1}, {"k": 1})]
    ids = add(*({"metadata": {"a": a, "b": b}} for a, b in pairs))
    expected = {"=": ids[:2], "!=": ids[2:], ">": ids[2:5], "<": ids[4:6], ">=": ids[:5]}
    assert {sign: list_matches(project, f"a {sign} b") for sign in expected} == expected


def test_distance_is_measured_over_the_globe(project, add):
    places = [(48.8584, 2.2945), (48.8606, 2.3376), (51.5007, -0.1246), (0, 179.999), (0, -179.999), (0, 180.001)]
    places += [(91, 0), ("48.8584", "2.2945"), ([48.8584, 0], [2.2945, 0]), (1e-300, 0)]
    ids = add(*({"metadata": {"gps": {"lat": lat, "lon": lon}}} for lat, lon in places), {})
    tower = "distance(gps.lat, gps.lon, 48.8584, 2.2945)"
    assert list_matches(project, f"{tower} <= 0") == ids[:1]
    assert list_matches(project, f"{tower} > 3100 m and {tower} < 3.2km") == ids[1:2]  # The Louvre.
    assert list_matches(project, f"{tower} > 340 KM and {tower} < 341000") == ids[2:3]  # Big Ben.
    assert list_matches(project, "distance(gps.lat, gps.lon, 0, -180) < 112") == ids[3:6]
    assert list_matches(project, "not distance(gps.lat, gps.lon, 0, 0) < 1e308 km") == [*ids[6:9], ids[10]]


def test_distance_takes_the_position_in_a_photo_by_default(sec, shared_data):
    sec.index(shared_data / "camera-gps")
    found = sec.search("distance(48.8584, 2.2945) < 1 km")
    assert [asset["metadata"]["asset"]["name"] for asset in found] == ["FujiFilm FinePixS2Pro.jpg"]
    assert sec.count("distance(48.8584, 2.2945) > 5000 km") == 2


def test_sorting_orders_types_and_puts_missing_values_last(project, add):
    values = [False, True, -1, 2.5, 10, "2024-06-01T03:00+05:00", "2024-06-01", "Z", "a", "é"]
    *ids, null, absent = add(*({"metadata": {"v": v}} for v in values[::-1]), {"metadata": {"v": None}}, {})
    assert list_matches(project, "", "v", page_size=3) == [*ids[::-1], null, absent]
    assert list_matches(project, "", "-v", page_size=3) == [*ids, null, absent]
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
    found = get_facets(project, ["tags", "Odd name", "object.label", "x"], "", 10)

    def counts(values):
        return [(entry["value"], entry["count"]) for entry in values]

    assert (counts(found["tags"]["values"]), found["tags"]["missing"]) == ([("a", 2), ("b", 1)], 2)
    assert counts(found["Odd name"]["values"]) == [(True, 1), (1, 1), ("1", 1)]
    assert counts(found["object.label"]["values"]) == [("car", 2), ("bus", 1)]
    assert (sum(entry["count"] for entry in found["x"]["bins"]), found["x"]["missing"]) == (2, 1)
    assert counts(found["x"]["other_values"]) == [("fast", 1)]
    assert get_facets(project, ["tags"], "x = 1", 1)["tags"] == {
        "values": [{"value": "a", "count": 1}],
        "distinct": 2,
        "missing": 0,
    }


def test_a_bin_holds_what_its_edges_select(project, add):
    add(*({"metadata": {"x": n * n / 10, "n": n, "t": f"2024-06-{n % 28 + 1:02}T{n % 24:02}:00Z"}} for n in range(90)))
    for name, facet in get_facets(project, ["x", "n", "t"], "", 10).items():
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


def test_objects_are_counted_and_paged_one_by_one(project, add):
    def car(height):
        return {"label": "car", "bbox": [0, 0, 1, height]}

    rainy, _ = add(
        {"metadata": {"weather": "rain"}, "annotations": [car(9), {"label": "bus"}, car(3)]},
        {"metadata": {"weather": "sun"}, "annotations": [car(5)]},
    )
    cars = 'object(label = "car")'
    assert [count_assets(project, query, "object") for query in ("", cars, f'{cars} and weather = "sun"')] == [4, 3, 1]
    assert get_facets(project, ["weather"], cars, 10, "object")["weather"]["values"] == [
        {"value": "rain", "count": 2},
        {"value": "sun", "count": 1},
    ]
    page = find_page(project, cars, 2, "-object.height", unit="object", describe=True)
    assert [found["annotation"]["bbox"][3] for found in page.results] == [9, 5]
    assert (page.results[0]["asset_id"], page.results[0]["metadata"]["weather"]) == (str(rainy), "rain")
    table = get_breakdown(project, "weather", "object.label", "", 10, "object")
    assert table["counts"] == [[2, 1], [1, 0]]
    with pytest.raises(QueryError, match=r"Did you mean object\.label"):
        get_facets(project, ["label"], "", 10)


def test_integers_of_any_size_stay_exact(project, add):
    numbers = [-(10**30) - 1, -(10**30), -(2**53) - 1, 0.5, 2**53, 2**53 + 1, 2**64 + 1, 10**30, 10**30 + 1, 1e300]
    ids = add(*({"metadata": {"n": n, "whole": n if isinstance(n, int) else None}} for n in numbers))
    assert list_matches(project, "", "-n", page_size=3) == ids[::-1]
    for index, number in enumerate(numbers):
        assert list_matches(project, f"n = {number}") == [ids[index]]
        assert list_matches(project, f"n > {number}") == ids[index + 1 :]
    whole = [entry["value"] for entry in get_facets(project, ["whole"], "", 20)["whole"]["values"]]
    assert whole == [number for number in numbers if isinstance(number, int)]
    assert sum(entry["count"] for entry in get_histogram(project, "n", "")["bins"]) == len(numbers)


def test_a_histogram_needs_numbers_or_dates(project, add):
    add(*({"metadata": {"n": n, "word": "x", "day": f"2024-06-0{n}"}} for n in (1, 2, 2)), {})
    assert get_histogram(project, "n", "", 1) == {
        "bins": [{"start": 1, "end": 2, "count": 1}, {"start": 2, "end": 3, "count": 2}],
        "missing": 1,
    }
    assert get_histogram(project, "day", "", 1)["bins"][1] == {
        "start": "2024-06-02T00:00:00Z",
        "end": "2024-06-03T00:00:00Z",
        "count": 2,
    }
    assert get_histogram(project, "n", "n > 5") == {"bins": [], "missing": 0}
    with pytest.raises(InvalidInput, match="neither numbers nor dates"):
        get_histogram(project, "word", "")


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [
        ("wea", ["weather", "underwear"]),
        ("ok = true and not `Odd", ["`Odd name`"]),
        ("weather = ", ['"rain"', '"Drizzle"']),
        ('weather in ("rain", "dr', ['"Drizzle"']),
        ("ok = t", ["true"]),
        ("object(p", ["pose"]),
        ("object(label = 'c", ['"car"']),
        ("labelled(", ['"ground_truth"']),
        ("nothing = ", []),
        ("underwear > l", ["gps.lat", "gps.lon"]),
        ("underwear > odd", ["`Odd name`"]),
        ('underwear > "l', []),
        ("object(width > h", ["height"]),
        ("dist", ["distance("]),
        ("distance(", ["gps.lat"]),
        ("distance(gps.lat, ", ["gps.lon"]),
        ("distance(48.8, ", []),
        ("object.po", ["object(pose"]),
        ("fra", ["frame("]),
        ("frame(weather = ", ['"rain"', '"Drizzle"']),
        ("frame(object(vol", ["cuboid.volume"]),
        ("frame(object(pose = 1) and wea", ["weather", "underwear"]),
    ],
)
def test_completion_offers_what_the_project_has(project, add, typed, suggested):
    add(
        {"metadata": {"weather": "rain", "ok": True}, "annotations": [{"label": "car", "pose": "up"}]},
        {"metadata": {"weather": "rain", "Odd name": 1, "underwear": 2}},
        {"metadata": {"weather": "Drizzle", "gps": {"lat": 1.5, "lon": 2.5}}},
    )
    assert [suggestion["text"] for suggestion in complete_query(project, typed)["suggestions"]] == suggested


def test_a_query_is_stopped_at_the_time_limit(project, add, settings):
    add(*({"metadata": {"text": f"{n} " * 200}} for n in range(500)))
    settings.SCENEBOX_QUERY_SECONDS = 0.05
    with pytest.raises(QueryError, match=r"more than 0\.05 seconds"):
        count_assets(project, " or ".join(f'text matches "*1*x{n}"' for n in range(1_500)))
