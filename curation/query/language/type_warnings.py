"""Warns about a comparison that none of a field's values can meet, because they all have another type.

Each request collects the warnings of all the queries that it resolves, so no call has to pass them on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from curation.core.dates import is_date
from curation.query.language.fields import FieldRef
from curation.query.language.parser import literal
from curation.query.language.tree import Comparison, Value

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
    warnings = _collected.get()
    held = sorted({_WORDS[name] for name in field.types if name in _WORDS})
    if warnings is None or len(warnings) >= _MAX_WARNINGS or not held or not comparison.values:
        return
    if comparison.operator in ("contains", "matches"):
        wanted = {"text", "dates"}
    else:
        wanted = set(map(_describe_type, comparison.values))
    if wanted.isdisjoint(held):
        name, value = (text[:_MAX_QUOTED_CHARACTERS] for text in (field.path, literal(comparison.values[0])))
        hint = _HINTS[held[0]]
        if held == ["text"] and wanted == {"dates"}:
            hint = "Import the field again with date_order or column_types, so that it holds dates."
        warning = f"The field {name} holds only {' and '.join(held)}, so no value can be compared with {value}. {hint}"
        if warning not in warnings:
            warnings.append(warning)


def _describe_type(value: Value) -> str:
    if isinstance(value, str):
        return "dates" if is_date(value) else "text"
    return "true or false" if isinstance(value, bool) else "numbers"
