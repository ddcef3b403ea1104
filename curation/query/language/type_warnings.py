"""Warns about a comparison that none of a field's values can meet, because they all have another type.

Each request collects the warnings of all the queries that it resolves, so no call has to pass them on.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from curation.core.dates import is_date
from curation.query.language.fields import FieldRef
from curation.query.language.parser import DISTANCE_EXAMPLE_WITH_FIELDS, literal
from curation.query.language.tree import Comparison, Distance, Value

_MAX_WARNINGS = 2
_MAX_QUOTED_CHARACTERS = 40
"""These two limits keep the warnings small enough for a header."""
_WORDS = {
    "boolean": "true or false",
    "integer": "numbers",
    "float": "numbers",
    "date": "dates",
    "string": "text",
    "object": "objects",
}
_HINTS = {
    "numbers": "Write a number, without quotes.",
    "true or false": "Write true or false, without quotes.",
    "dates": 'Write a whole date, such as "2024-06-01".',
    "objects": "Name one of their fields, after a dot.",
    "text": "Put text in quotes, or give the field a type: with {name:int} in path_pattern, or with column_types.",
}
_collected: ContextVar[list[str] | None] = ContextVar("query_warnings", default=None)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Give the block a list that receives the warnings of the queries that it resolves."""
    warnings: list[str] = []
    token = _collected.set(warnings)
    try:
        yield warnings
    finally:
        _collected.reset(token)


def warn_about_types(comparison: Comparison, field: FieldRef) -> None:
    held = _describe_types(field)
    if _collected.get() is None or not held or not comparison.values:
        return
    if comparison.operator in ("contains", "matches"):
        wanted = {"text", "dates"}
    else:
        wanted = set(map(_describe_type, comparison.values))
    if wanted.isdisjoint(held):
        value = literal(comparison.values[0])[:_MAX_QUOTED_CHARACTERS]
        hint = _HINTS[held[0]]
        if held == ["text"] and wanted == {"dates"}:
            hint = "Import the field again with date_order or column_types, so that it holds dates."
        _warn(f"The field {_describe_field(field)}, so no value can be compared with {value}. {hint}")


def warn_about_field_types(left: FieldRef, right: FieldRef) -> None:
    if _describe_types(left) and _describe_types(right) and not are_comparable(left.types, right.types):
        _warn(f"The field {_describe_field(left)} and {_describe_field(right)}, so they cannot be compared.")


def warn_about_position(distance: Distance, field: FieldRef) -> None:
    """Warn if one of the two fields of a distance cannot give a position."""
    held = _describe_types(field)
    if not held and not distance.names_fields:
        _warn(f"No asset's file has a GPS position. To use other fields, write {DISTANCE_EXAMPLE_WITH_FIELDS}.")
    elif held and "numbers" not in held:
        _warn(f"The field {_describe_field(field)}, but a position needs numbers of degrees.")
    elif field.list_depth:
        _warn(f"The field {field.path[:_MAX_QUOTED_CHARACTERS]} has held lists. Several numbers give no position.")


def are_comparable(types: Iterable[str], other_types: Iterable[str]) -> bool:
    """Return whether fields with these types of the catalogue can have values that compare with each other."""
    return bool(set(map(_WORDS.get, types)).intersection(map(_WORDS.get, other_types)) - {None, "objects"})


def _warn(warning: str) -> None:
    warnings = _collected.get()
    if warnings is not None and len(warnings) < _MAX_WARNINGS and warning not in warnings:
        warnings.append(warning)


def _describe_types(field: FieldRef) -> list[str]:
    return sorted({_WORDS[name] for name in field.types if name in _WORDS})


def _describe_field(field: FieldRef) -> str:
    return f"{field.path[:_MAX_QUOTED_CHARACTERS]} holds only {' and '.join(_describe_types(field))}"


def _describe_type(value: Value) -> str:
    if isinstance(value, str):
        return "dates" if is_date(value) else "text"
    return "true or false" if isinstance(value, bool) else "numbers"
