"""Random assets, and random queries that each come with a plain Python function for what they mean."""

import fnmatch
import json
import operator
import random
import re
from datetime import UTC, datetime

from hypothesis import strategies as st

SCALARS = [
    *(0, 1, 1.0, -2, 2.5, 30, 9007199254740993, 9007199254740992, True, False),
    *("", "1", "rain", "Rain", "é", "z", "a/b.c", "a\nb", "[x]", "2024", "2024-02-30"),
    *("2024-06-01", "2024-06-01T00:00:00Z", "2024-06-01T02:00+02:00", "2024-05-31 23:59:59.5", "2024-02-29"),
]
GLOBS = ["*", "?", "r*", "*ain", "[rR]ain", "[!r]*", "a/*.c", "a?b", "[[]x]", "[x", "2024-0[1-5]*", "[z-a]", "[]x]*"]
FIELDS = ["a", "b", "nested.a", "nested.b"]
OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def random_records(seed, count):
    chance = random.Random(seed)

    def value(depth=0):
        if depth < 2 and chance.random() < 0.25:
            return [value(depth + 1) for _ in range(chance.randrange(3))]
        return chance.choice([*SCALARS, None, {"other": 1}])

    def pair():
        return {key: value() for key in "ab" if chance.random() < 0.8}

    def document():
        return pair() | {"nested": chance.choice([pair(), [pair(), pair()], value()])}

    def annotation():
        given = {"label": chance.choice(["rain", "z"]), "source": chance.choice(["ground_truth", "model"])}
        given |= {"confidence": chance.choice([None, 0, 1, 2.5]), "attributes": document()}
        return given | chance.choice([{}, {"bbox": [0, 0, chance.choice([1, 2.5, 30]), chance.choice([1, 12])]}])

    return [
        {
            "metadata": document(),
            "annotations": chance.choice([None, [annotation() for _ in range(chance.randrange(4))]]),
        }
        for _ in range(count)
    ]


def values_at(value, keys):
    if isinstance(value, list):
        return [found for item in value for found in values_at(item, keys)]
    if not keys:
        return [] if value is None else [value]
    return values_at(value.get(keys[0]), keys[1:]) if isinstance(value, dict) else []


def instant(value):
    try:
        moment = datetime.fromisoformat(value) if re.match(r"\d{4}-\d\d-\d\d", value) else None
    except (ValueError, TypeError):
        return None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC)


def kind(value):
    return float if type(value) is int else type(value)


def compares(symbol, value, literal):
    if instant(literal):
        return bool(instant(value)) and OPERATORS[symbol](instant(value), instant(literal))
    return kind(value) is kind(literal) and OPERATORS[symbol](value, literal)


def metadata_values(asset, field):
    return values_at(asset["metadata"], field.split("."))


def annotation_values(annotation, field):
    if field in FIELDS:
        return values_at(annotation["attributes"], field.split("."))
    if field in ("width", "height", "area") and "bbox" in annotation:
        _, _, width, height = annotation["bbox"]
        return [{"width": width, "height": height, "area": width * height}[field]]
    return values_at(annotation, [field])


def _conditions(fields, values_of):
    def some(template, test):
        return st.sampled_from(fields).map(
            lambda field: (template.replace("FIELD", field), lambda item: any(map(test, values_of(item, field))))
        )

    def comparison(symbol, literal):
        return some(f"FIELD {symbol} {json.dumps(literal)}", lambda value: compares(symbol, value, literal))

    def unequal(literal):
        return comparison("=", literal).map(lambda q: (q[0].replace(" = ", " != ", 1), lambda item: not q[1](item)))

    def one_of(literals):
        return some(f"FIELD in ({json.dumps(literals)[1:-1]})", lambda v: any(compares("=", v, x) for x in literals))

    def contains(text):
        return some(f"FIELD contains {json.dumps(text)}", lambda value: isinstance(value, str) and text in value)

    def matches(glob):
        return some(
            f'FIELD matches "{glob}"', lambda value: isinstance(value, str) and fnmatch.fnmatchcase(value, glob)
        )

    literals = st.sampled_from(SCALARS)
    return st.one_of(
        st.tuples(st.sampled_from(list(OPERATORS)), literals).flatmap(lambda pair: comparison(*pair)),
        literals.flatmap(unequal),
        st.lists(literals, max_size=4).flatmap(one_of),
        st.sampled_from(["", "ai", "R", ".", "-06-"]).flatmap(contains),
        st.sampled_from(GLOBS).flatmap(matches),
        some("exists(FIELD)", lambda value: True),
    )


def _logic(conditions):
    def joined(word, combine, parts):
        return f"({f' {word} '.join(text for text, _ in parts)})", lambda item: combine(test(item) for _, test in parts)

    def extend(inner):
        several = st.lists(inner, min_size=2, max_size=3)
        return st.one_of(
            inner.map(lambda query: (f"not {query[0]}", lambda item: not query[1](item))),
            several.map(lambda parts: joined("and", all, parts)),
            several.map(lambda parts: joined("or", any, parts)),
        )

    return st.recursive(conditions, extend, max_leaves=4)


def _counted(condition, symbol, number):
    text, test = condition
    return f"objects({text}) {symbol} {number}", lambda a: OPERATORS[symbol](sum(map(test, a["annotations"])), number)


_OBJECT_FIELDS = [*FIELDS, "label", "type", "source", "confidence", "width", "height", "area"]
_on_objects = _logic(_conditions(_OBJECT_FIELDS, annotation_values)) | st.just(("", lambda annotation: True))
queries = _logic(
    st.one_of(
        _conditions(FIELDS, metadata_values),
        _on_objects.map(lambda inner: (f"object({inner[0]})", lambda asset: any(map(inner[1], asset["annotations"])))),
        st.builds(_counted, _on_objects, st.sampled_from(list(OPERATORS)), st.integers(0, 3)),
    )
)
