"""The sidebar's edits of a query's text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.query.language.fields import ATTRIBUTE, BUILT_IN, METADATA, FieldRef
from curation.query.language.filters import Filter, QueryText, all_of

A, ODD = FieldRef(METADATA, ("a",)), FieldRef(METADATA, ("and", "odd `one`"))
LABEL, POSE, SHADOWED = FieldRef(BUILT_IN, ("label",)), FieldRef(ATTRIBUTE, ("pose",)), FieldRef(ATTRIBUTE, ("label",))
WIDTH = ("cuboid", "width")
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6)
values = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
filters = st.builds(
    Filter,
    st.lists(values, max_size=3).map(tuple),
    st.lists(st.tuples(st.sampled_from(["<", "<=", ">", ">="]), values), max_size=2).map(tuple),
    st.booleans(),
)


@pytest.mark.parametrize(
    ("before", "field", "new", "after"),
    [
        ("  ", A, Filter(("x",)), 'a = "x"'),
        ("b='x and y'  AND a==1 and\nc<2", A, Filter((1, True)), "b='x and y' and a in (1, true) and c<2"),
        ("a = 1 or b = 2", A, Filter((3,)), "(a = 1 or b = 2) and a = 3"),
        ("a = 1 or a = 2", A, Filter((2,)), "a = 2"),
        ("a > 1 and b = 2 and a <= 5", A, Filter.between(2, 3), "a >= 2 and a < 3 and b = 2"),
        ("a != 1 and a = 2 and a = 3", A, Filter(), "a != 1 and a = 3"),
        ("and = 1 and or = 2", A, Filter(missing=True), "and = 1 and or = 2 and not exists(a)"),
        ("Object( label = 'x' ) and b = 1", POSE, Filter((1,)), "object(label = 'x' and pose = 1) and b = 1"),
        ("object(x = 1 or y = 2)", POSE, Filter((1,)), "object((x = 1 or y = 2) and pose = 1)"),
        ("object(x = 1) and object(attributes.pose = 1)", POSE, Filter(), "object(x = 1)"),
        ("not object(pose = 1) and objects() > 1", POSE, Filter(), "not object(pose = 1) and objects() > 1"),
        ("object(label = 1)", SHADOWED, Filter((2,)), "object(label = 1 and attributes.label = 2)"),
        ("frame(a = 1 and object(pose = 1))", A, Filter((2,)), "frame(a = 1 and object(pose = 1)) and a = 2"),
        ("frame(object(pose = 1))", POSE, Filter((2,)), "frame(object(pose = 1)) and object(pose = 2)"),
        ("object(cuboid.width > 1)", FieldRef(BUILT_IN, WIDTH), Filter((2,)), "object(cuboid.width = 2)"),
        ("object(cuboid.width > 1)", FieldRef(ATTRIBUTE, WIDTH), Filter(), "object(cuboid.width > 1)"),
        ("", FieldRef(ATTRIBUTE, WIDTH), Filter((2,)), "object(attributes.cuboid.width = 2)"),
        ("not object() and b = 1", LABEL, Filter(("x",)), 'object(label = "x") and b = 1'),
        ("object() and b = 1", LABEL, Filter(), "object() and b = 1"),
    ],
)
def test_only_the_fields_own_filter_is_rewritten(before, field, new, after):
    assert QueryText(before).with_filter(field, new) == after


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from([A, ODD, LABEL, POSE, SHADOWED]), filters), max_size=5))
def test_whatever_is_written_is_read_back_and_can_be_taken_out_again(edits):
    text = rest = "(x = 1 or y = ') and (') and not object(pose = 2)"
    for field, new in edits:
        text = QueryText(text).with_filter(field, new)
    for field, new in dict(edits).items():
        assert repr(QueryText(text).filter_on(field)) == repr(new)
        text = QueryText(text).with_filter(field, Filter())
    assert text == rest


def test_true_is_not_taken_for_one():
    assert repr(Filter((1, 2)).toggled(True).toggled(2.0).values) == "(1, True)"


def test_joined_queries_keep_their_meaning():
    assert all_of("a = 1 or b = 2", " ", "c = 3 and d = 4") == "(a = 1 or b = 2) and c = 3 and d = 4"
