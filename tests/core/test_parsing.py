"""Values that people type into a page."""

import pytest

from curation.core.parsing import parse_value


@pytest.mark.parametrize(
    ("text", "kind", "types", "value"),
    [
        (" 12 ", "auto", set(), 12),
        ("−1.5e3", "number", set(), -1500.0),
        ("007", "auto", set(), "007"),
        ("TRUE", "auto", set(), True),
        ("NaN", "auto", set(), "NaN"),
        ("12", "auto", {"string", "null"}, "12"),
        ('["a", 1]', "auto", {"string", "list"}, ["a", 1]),
        ("[1]", "auto", {"string"}, "[1]"),
        (" a\r\nb", "text", {"integer"}, " a\nb"),
        ("123456789012345678901234567890", "auto", {"integer"}, 123456789012345678901234567890),
    ],
)
def test_typed_values_take_the_type_that_is_meant(text, kind, types, value):
    assert repr(parse_value(text, kind, types)) == repr(value)
