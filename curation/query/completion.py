"""What could be typed at a place in a query: fields from the catalogue, and their commonest values."""

import re
from typing import Any

from django.db.models import Case, When

from curation.accounts.models import Project
from curation.assets.catalogue import describe_fields
from curation.assets.models import Field
from curation.formats.values import storable_text
from curation.query.engine import ResultSet
from curation.query.language.fields import ATTRIBUTE, METADATA, OBJECT_FIELDS, Catalogue
from curation.query.language.parser import literal, parse_field
from curation.query.language.resolver import references_with
from curation.query.language.values import SCALARS
from curation.query.services import run_query
from scenebox.errors import QueryError

Suggestion = dict[str, Any]
# Unlike the grammar's, these tokens may be unfinished.
_TOKEN = re.compile(r"""(?P<word>"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|(?:`[^`]*+`?|[\w.+-])++)|[=!<>]+|\S""", re.S)
_OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "contains", "matches")


def complete_query(project: Project, query: str, position: int | None = None, limit: int = 20) -> dict[str, Any]:
    """Each suggestion's `text` is meant to replace the query from `start` to `end`."""
    text = storable_text(query[:position])
    tokens = list(_TOKEN.finditer(text))
    start = tokens.pop().start() if tokens and tokens[-1]["word"] and tokens[-1].end() == len(text) else len(text)
    before, typed = [token[0] for token in tokens], text[start:].strip("\"'`")
    lowered = [token.lower() for token in before]
    if lowered[-2:] in (["labelled", "("], ["labeled", "("]):
        suggestions = _label_sources(project, typed, limit)
    elif lowered[-2:] == ["in_set", "("]:
        names = references_with(project, typed, limit)
        suggestions = [{"kind": "value", "text": literal(name), "count": None} for name in names]
    elif (place := _place_of_compared_field(lowered)) is not None:
        suggestions = _values(project, before[place], _is_in_object(lowered), typed, limit)
    elif not lowered or lowered[-1] in ("(", "and", "or", "not"):
        suggestions = _fields(project, _is_in_object(lowered), typed, limit)
    else:
        suggestions = []
    return {"start": start, "end": len(text), "suggestions": suggestions}


def _is_in_object(tokens: list[str]) -> bool:
    open_brackets = []
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            open_brackets.append(previous in ("object", "objects"))
        elif token == ")" and open_brackets:
            open_brackets.pop()
    return any(open_brackets)


def _place_of_compared_field(tokens: list[str]) -> int | None:
    end = len(tokens)
    if end > 1 and tokens[-1] in _OPERATORS:
        return end - 2
    while end > 2 and tokens[end - 1] == ",":
        end -= 2
    if end > 2 and tokens[end - 2] == "in" and tokens[end - 1] in ("(", "["):
        return end - 3 - (end > 3 and tokens[end - 3] == "not")
    return None


def _fields(project: Project, in_object: bool, typed: str, limit: int) -> list[Suggestion]:
    """Those that start with what was typed, before those that only hold it."""
    entries = project.fields.filter(scope=ATTRIBUTE if in_object else METADATA, path__icontains=typed)
    ranked = entries.order_by(Case(When(path__istartswith=typed, then=0), default=1), "-count", "path")
    built_in = [
        {"text": name, "types": [type_name], "count": None}
        for name, type_name in OBJECT_FIELDS.items()
        if in_object and name.startswith(typed.lower())
    ]
    known = [
        {
            "text": ("attributes." if in_object and field["path"] in OBJECT_FIELDS else "") + field["path"],
            "types": list(field["types"]),
            "count": field["count"],
        }
        for field in describe_fields(project, list(ranked.filter(type=Field.ANY_TYPE, count__gt=0)[:limit]))
    ]
    return [{"kind": "field"} | suggestion for suggestion in (built_in + known)[:limit]]


def _values(project: Project, name: str, in_object: bool, typed: str, limit: int) -> list[Suggestion]:
    def ask(selection: ResultSet, catalogue: Catalogue) -> list[Suggestion]:
        field = catalogue.field(path, in_object)
        counts = selection.commonest(field, SCALARS, limit, typed).counts if field.is_known else []
        if "boolean" in field.types and typed:
            booleans = selection.commonest(field, SCALARS[:1], limit, "").counts
            counts += [(value, count) for value, count in booleans if literal(value).startswith(typed.lower())]
        return [{"kind": "value", "text": literal(value), "count": count} for value, count in counts[:limit]]

    try:
        path = parse_field(name)
    except QueryError:
        return []
    return run_query(project, "", "asset", ask)


def _label_sources(project: Project, typed: str, limit: int) -> list[Suggestion]:
    sources = project.fields.filter(scope=Field.Scope.LABEL_SOURCE, count__gt=0, path__icontains=typed)
    return [
        {"kind": "value", "text": literal(source.path), "count": source.count}
        for source in sources.order_by("-count")[:limit]
    ]
