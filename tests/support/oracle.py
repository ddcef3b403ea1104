"""An independent model of docs/queries.md in plain Python, which both query engines are compared with.

It makes random assets and random queries, and says what those queries match, how they sort and what they count.
"""

import fnmatch
import itertools
import json
import math
import operator
import random
import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from hypothesis import strategies as st

SCALARS = [
    *(0, 1, 1.0, -2, 2.5, 30, 9007199254740993, 9007199254740992, True, False),
    *("", "1", "rain", "Rain", "é", "z", "a/b.c", "a\nb", "[x]", "2024", "2024-02-30"),
    *("2024-06-01", "2024-06-01T00:00:00Z", "2024-06-01T02:00+02:00", "2024-05-31 23:59:59.5", "2024-02-29"),
]
GLOBS = ["*", "?", "r*", "*ain", "[rR]ain", "[!r]*", "a/*.c", "a?b", "[[]x]", "[x", "2024-0[1-5]*", "[z-a]", "[]x]*"]
_CENTRES = [(0, 0), (1, 1), (30, -2), (-90, 5), (2.5, 180), (-1.0, 181), (1e-300, 360)]
_KILOMETRES = [0, 120, 400.5, 3_500, 10_000, 19_900, 30_000]
FIELDS = ["a", "b", "nested.a", "nested.b"]
DRIVE_FIELDS = ["asset.sequence", "asset.sensor", "asset.step", "asset.timestamp"]
SENSORS = ["rain", "z", "é"]
_CUBOID_FIELDS = [f"cuboid.{name}" for name in ("length", "width", "height", "volume", "distance")]
_OBJECT_FIELDS = [*FIELDS, "label", "type", "source", "confidence", "width", "height", "area", *_CUBOID_FIELDS]
OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
HIDDEN_SOURCE = "z"
"""This source is of the kind "predictions". Its name is among the scalars, so that conditions often pick it."""
_BOOLEAN, _NUMBER, _DATE, _TEXT = range(4)


class Condition(NamedTuple):
    """The text of a query, and a function that says whether an asset, or inside `object(…)` an annotation, meets it."""

    text: str
    test: Callable[[dict], bool]
    picks: tuple["Condition", ...] = ()
    """These are the conditions of the query's `object(…)` that no `not` negates."""
    negated_picks: tuple["Condition", ...] = ()


EVERYTHING = Condition("", lambda item: True)


def random_records(seed, count):
    """Return records whose metadata and attributes mix every type of value, in lists and nested objects too."""
    rng = random.Random(seed)

    def make_value(depth=0):
        if depth < 2 and rng.random() < 0.25:
            return [make_value(depth + 1) for _ in range(rng.randrange(3))]
        return rng.choice([*SCALARS, None, {"other": 1}])

    def make_object():
        return {key: make_value() for key in "ab" if rng.random() < 0.8}

    def make_document():
        return make_object() | {"nested": rng.choice([make_object(), [make_object(), make_object()], make_value()])}

    def make_annotation():
        annotation = {
            "label": rng.choice(["rain", "z"]),
            "source": rng.choice(["ground_truth", "model", HIDDEN_SOURCE]),
            "confidence": rng.choice([None, 0, 1, 2.5]),
            "attributes": make_document(),
        }
        centre = rng.choice([[0, 0, 0], [18, -24, 0], [0, 1.5, 2], [0.1, 0.2, 0.3]])
        cuboid = {"center": centre, "size": rng.choices([0.1, 1, 2.5, 30], k=3), "rotation": [0, 0, 1]}
        box = [0, 0, rng.choice([1, 2.5, 30]), rng.choice([1, 12])]
        return annotation | rng.choice([{}, {"bbox": box}, {"bbox": box}, {"cuboid": cuboid}])

    return [
        {
            "metadata": make_document(),
            "annotations": rng.choice([None, [make_annotation() for _ in range(rng.randrange(4))]]),
        }
        for _ in range(count)
    ]


def random_place(rng):
    """Return the fields of a place in a drive, where None is no value. The two dates are one instant but two names."""
    return {
        "sequence": rng.choice([None, "rain", "rain", "z", "2024-06-01", "2024-06-01T00:00:00Z"]),
        "sensor": rng.choice([None, *SENSORS]),
        "step": rng.choice([None, 0, 1, 30, 9007199254740992, 9007199254740993]),
        "timestamp": rng.choice([None, 30, 9007199254740993, -(2**60) - 1, 1532402927612460001 + rng.randrange(99)]),
    }


class _AssetInFrame(dict):
    frame: list


def get_place(asset):
    own = asset["metadata"]["asset"]
    return own.get("sequence"), own.get("step")


def with_frames(assets):
    """Return copies of the assets that know the others of their frames, as `frame(…)` needs."""
    copies = list(map(_AssetInFrame, assets))
    for asset in copies:
        asset.frame = [
            other for other in copies if get_place(other) == get_place(asset) and None not in get_place(asset)
        ]
    return copies


def choose_tiles(assets, query, per, sensor):
    """Return the assets that stand for the matches in each frame or sequence, in the order of their places."""

    def is_other_sensor(asset):
        return asset["metadata"]["asset"].get("sensor") != sensor

    matches = list(filter(query.test, assets))
    places, groups = set(map(get_place, matches)), {}
    for asset in assets:
        sequence, step = get_place(asset)
        is_grouped = sequence is not None and (per == "sequence" or step is not None)
        if asset in matches or (is_grouped and (sequence, step) in places and not is_other_sensor(asset)):
            key = (sequence, step if per == "frame" else None) if is_grouped else asset["id"]
            groups.setdefault(key, []).append((step is None, is_other_sensor(asset), step, int(asset["id"]), asset))
    tiles = sorted((min(group)[-1] for group in groups.values()), key=lambda tile: int(tile["id"]))
    in_frames = sorted((tile for tile in tiles if tile.frame), key=get_place)
    return in_frames + [tile for tile in tiles if not tile.frame]


def describe_sequences(assets):
    described = []
    for name in sorted({get_place(asset)[0] for asset in assets} - {None}):
        own = [asset["metadata"]["asset"] for asset in assets if get_place(asset)[0] == name]
        steps, times = ({each[key] for each in own if key in each} for key in ("step", "timestamp"))
        sensors = sorted({each.get("sensor", "") for each in own})
        described.append(
            {"name": name, "sensors": sensors, "frames": len(steps), "assets": len(own)}
            | {"first_step": min(steps, default=None), "last_step": max(steps, default=None)}
            | {"first_time": min(times, default=None), "last_time": max(times, default=None)}
        )
    return described


def values_at(value, keys):
    """Return the values under a path of keys. Lists are unwrapped at every level, and null is no value."""
    if isinstance(value, list):
        return [found for item in value for found in values_at(item, keys)]
    if not keys:
        return [] if value is None else [value]
    return values_at(value.get(keys[0]), keys[1:]) if isinstance(value, dict) else []


def _get_metadata_values(asset, field):
    return values_at(asset["metadata"], field.split("."))


def _get_annotation_values(annotation, field):
    if field in FIELDS:
        return values_at(annotation["attributes"], field.split("."))
    if field in ("width", "height", "area") and "bbox" in annotation:
        _, _, width, height = annotation["bbox"]
        return [{"width": width, "height": height, "area": width * height}[field]]
    if field in _CUBOID_FIELDS and "cuboid" in annotation:
        size, (x, y, z) = annotation["cuboid"]["size"], annotation["cuboid"]["center"]
        return [[*size, math.prod(size), math.sqrt(x * x + y * y + z * z)][_CUBOID_FIELDS.index(field)]]
    return values_at(annotation, [field])


def parse_date(value):
    """Return the instant that a value spells, or None if it is no date."""
    if not isinstance(value, str) or not re.match(r"\d{4}-\d\d-\d\d", value):
        return None
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _get_json_type(value):
    return float if type(value) is int else type(value)


def _compare(symbol, value, literal):
    if literal_date := parse_date(literal):
        date = parse_date(value)
        return date is not None and OPERATORS[symbol](date, literal_date)
    return _get_json_type(value) is _get_json_type(literal) and OPERATORS[symbol](value, literal)


def _compare_values(symbol, value, other):
    """Compare the values of two fields. Unlike a text in a query, a field's text never meets a date."""
    is_comparable = not isinstance(other, dict) and bool(parse_date(value)) == bool(parse_date(other))
    return is_comparable and _compare(symbol, value, other)


def _get_only_number(values, low, high):
    numbers = {value for value in values if _get_json_type(value) is float}
    return numbers.pop() if len(numbers) == 1 and low <= min(numbers) <= high else None


def measure_metres(first, second):
    """Return the distance of two positions, from the angle between their vectors rather than by the haversine."""

    def to_vector(position):
        latitude, longitude = map(math.radians, position)
        return math.cos(latitude) * math.cos(longitude), math.cos(latitude) * math.sin(longitude), math.sin(latitude)

    a, b = to_vector(first), to_vector(second)
    return round(2 * math.atan2(math.dist(a, b), math.dist(a, [-part for part in b])) * 6_371_008.8, 3)


def _two_field_conditions(field_names, get_values):
    """Return a strategy for comparisons of two of these fields, and for the distance of the position in two."""

    def compare(left, symbol, right):
        def test(item):
            pairs = itertools.product(get_values(item, left), get_values(item, right))
            holds = any(_compare_values(symbol.removeprefix("!"), *pair) for pair in pairs)
            return holds != (symbol == "!=")

        return Condition(f"{left} {symbol} {right}", test)

    def distance(north, east, centre, symbol, kilometres):
        def test(item):
            latitude = _get_only_number(get_values(item, north), -90, 90)
            longitude = _get_only_number(get_values(item, east), -180, 360)
            if latitude is None or longitude is None:
                return False
            return OPERATORS[symbol](measure_metres((latitude, longitude), centre), kilometres * 1_000)

        return Condition(f"distance({north}, {east}, {centre[0]}, {centre[1]}) {symbol} {kilometres} km", test)

    fields, symbols = st.sampled_from(field_names), st.sampled_from(list(OPERATORS))
    return st.one_of(
        st.builds(compare, fields, symbols | st.just("!="), fields),
        st.builds(distance, fields, fields, st.sampled_from(_CENTRES), symbols, st.sampled_from(_KILOMETRES)),
    )


def _field_conditions(field_names, get_values):
    """Return a strategy for every form of condition on one of these fields."""

    def any_value(field, text, test):
        return Condition(text, lambda item: any(map(test, get_values(item, field))))

    def compare(field, symbol, literal):
        return any_value(field, f"{field} {symbol} {json.dumps(literal)}", lambda v: _compare(symbol, v, literal))

    def unequal(field, literal):
        equal = compare(field, "=", literal)
        return Condition(f"{field} != {json.dumps(literal)}", lambda item: not equal.test(item))

    def one_of(field, literals):
        text = f"{field} in ({', '.join(map(json.dumps, literals))})"
        return any_value(field, text, lambda value: any(_compare("=", value, literal) for literal in literals))

    def contains(field, part):
        return any_value(field, f"{field} contains {json.dumps(part)}", lambda v: isinstance(v, str) and part in v)

    def matches(field, glob):
        text = f'{field} matches "{glob}"'
        return any_value(field, text, lambda value: isinstance(value, str) and fnmatch.fnmatchcase(value, glob))

    def exists(field):
        return any_value(field, f"exists({field})", lambda value: True)

    fields = st.sampled_from(field_names)
    literals = st.sampled_from(SCALARS)
    return st.one_of(
        st.builds(compare, fields, st.sampled_from(list(OPERATORS)), literals),
        st.builds(unequal, fields, literals),
        # The columnar engine tests a long list in another way than a short one.
        st.builds(one_of, fields, st.lists(literals, max_size=4) | st.lists(literals, min_size=9, max_size=10)),
        st.builds(contains, fields, st.sampled_from(["", "ai", "R", ".", "-06-"])),
        st.builds(matches, fields, st.sampled_from(GLOBS)),
        st.builds(exists, fields),
        _two_field_conditions(field_names, get_values),
    )


def _combinations(conditions):
    """Return a strategy that also combines these conditions with `not`, `and` and `or`."""

    def negate(condition):
        return Condition(
            f"not {condition.text}", lambda item: not condition.test(item), condition.negated_picks, condition.picks
        )

    def join(word, combine, parts):
        text = f" {word} ".join(part.text for part in parts)
        picks = tuple(pick for part in parts for pick in part.picks)
        negated_picks = tuple(pick for part in parts for pick in part.negated_picks)
        return Condition(f"({text})", lambda item: combine(part.test(item) for part in parts), picks, negated_picks)

    def extend(inner):
        several = st.lists(inner, min_size=2, max_size=3)
        return st.one_of(
            inner.map(negate),
            several.map(lambda parts: join("and", all, parts)),
            several.map(lambda parts: join("or", any, parts)),
        )

    return st.recursive(conditions, extend, max_leaves=4)


def _names_source(condition):
    return "source" in condition.text


def _select_objects(condition, asset):
    """Return the annotations that meet a condition. Predictions take part only if it names `source`."""
    return [
        annotation
        for annotation in asset["annotations"]
        if condition.test(annotation) and (annotation["source"] != HIDDEN_SOURCE or _names_source(condition))
    ]


def without_hidden(asset, query):
    """Return the asset with only the annotations that this query counts."""
    named = list(filter(_names_source, query.picks))
    annotations = [
        annotation
        for annotation in asset["annotations"]
        if annotation["source"] != HIDDEN_SOURCE or any(condition.test(annotation) for condition in named)
    ]
    return asset | {"annotations": annotations}


def only_picked(item, query):
    """Return a result of `without_hidden` with only the annotations that the query picks, and so sorts by."""
    picked = [annotation for condition in query.picks for annotation in _select_objects(condition, item)]
    return item | {"annotations": picked} if query.picks else item


def _any_object(condition):
    return Condition(f"object({condition.text})", lambda asset: bool(_select_objects(condition, asset)), (condition,))


def _count_objects(condition, symbol, number):
    def test(asset):
        return OPERATORS[symbol](len(_select_objects(condition, asset)), number)

    return Condition(f"objects({condition.text}) {symbol} {number}", test, (condition,))


def in_frame(condition):
    return Condition(f"frame({condition.text})", lambda asset: any(map(condition.test, getattr(asset, "frame", ()))))


_object_conditions = _combinations(_field_conditions(_OBJECT_FIELDS, _get_annotation_values)) | st.just(EVERYTHING)
_asset_conditions = st.one_of(
    _field_conditions([*FIELDS, *FIELDS, *DRIVE_FIELDS], _get_metadata_values),
    _object_conditions.map(_any_object),
    st.builds(_count_objects, _object_conditions, st.sampled_from(list(OPERATORS)), st.integers(0, 3)),
)
queries = _combinations(_asset_conditions | _asset_conditions.map(in_frame))
frame_queries = _combinations((queries | st.just(EVERYTHING)).map(in_frame))
two_field_queries = st.one_of(
    _two_field_conditions(FIELDS, _get_metadata_values),
    _two_field_conditions(_OBJECT_FIELDS, _get_annotation_values).map(_any_object),
)


def _get_values(item, field):
    """Return a field's values. An item is an asset or, to stand for an object, an asset with only that annotation."""
    if field.startswith("object."):
        name = field.removeprefix("object.")
        return [value for annotation in item["annotations"] for value in _get_annotation_values(annotation, name)]
    return _get_metadata_values(item, field)


def _to_sort_key(value):
    if isinstance(value, str):
        date = parse_date(value)
        return (_DATE, date, value) if date else (_TEXT, value)
    return (_BOOLEAN if isinstance(value, bool) else _NUMBER), value


def _get_sort_keys(item, field):
    return {_to_sort_key(value) for value in _get_values(item, field) if not isinstance(value, dict)}


def sort_items(items, sort):
    """Sort items, which are in the order of their ids, as a search with this `sort` does."""
    if not sort:
        return items
    field = sort.removeprefix("-")
    descending = sort.startswith("-")
    first = max if descending else min
    with_values = [item for item in items if _get_sort_keys(item, field)]
    with_values.sort(key=lambda item: first(_get_sort_keys(item, field)), reverse=descending)
    return with_values + [item for item in items if not _get_sort_keys(item, field)]


def is_in_bucket(item, field, bucket):
    """Return whether an item counts for one of a facet's values or bins."""
    if "value" in bucket:
        return _to_sort_key(bucket["value"]) in _get_sort_keys(item, field)
    return any(
        _compare(">=", value, bucket["start"]) and _compare("<", value, bucket["end"])
        for value in _get_values(item, field)
    )


def check_facet(facet, items, field, limit):
    """Assert that a facet has exactly the counts of these items."""
    assert facet["missing"] == sum(not _get_values(item, field) for item in items)
    counts = Counter(key for item in items for key in _get_sort_keys(item, field))
    if "bins" in facet:
        for bucket in facet["bins"]:
            assert bucket["count"] == sum(is_in_bucket(item, field, bucket) for item in items)
        for key in [key for key in counts if key[0] == _NUMBER]:
            assert facet["bins"][0]["start"] <= key[1] < facet["bins"][-1]["end"]
            del counts[key]
        listed = facet.get("other_values", []) if facet["bins"] else None
    else:
        assert facet["distinct"] == len(counts)
        listed = facet["values"]
    if listed is not None:
        most_common = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:limit]
        assert [(_to_sort_key(bucket["value"]), bucket["count"]) for bucket in listed] == most_common
