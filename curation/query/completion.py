"""Suggests what could be typed at a position in a query: fields, their most common values, sets and label sources."""

import itertools
import re
from typing import Any

from django.db.models import Case, When

from curation.accounts.models import Project
from curation.assets.catalogue import describe_fields
from curation.assets.models import Field
from curation.formats.values import storable_text
from curation.query.columnar.versions import open_version
from curation.query.engine import ResultSet
from curation.query.language.fields import ATTRIBUTE, METADATA, OBJECT_FIELDS, Catalogue
from curation.query.language.filters import SHOW_PREDICTIONS
from curation.query.language.parser import literal, parse_field
from curation.query.language.resolver import search_set_references
from curation.query.language.tree import Value
from curation.query.language.values import SCALARS, Kind
from curation.query.services import run_query
from scenebox.errors import QueryError

Suggestion = dict[str, Any]
# Unlike the grammar's, these tokens may be unfinished.
_TOKEN = re.compile(r"""(?P<word>"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|(?:`[^`]*+`?|[\w.+-])++)|[=!<>]+|\S""", re.S)
_OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "contains", "matches")


def complete_query(
    project: Project, query: str, position: int | None = None, limit: int = 20, version: str = ""
) -> dict[str, Any]:
    """Return suggestions, each with a `text` that is meant to replace the query from `start` to `end`."""
    text = storable_text(query[:position])
    matches = list(_TOKEN.finditer(text))
    ends_in_word = bool(matches) and matches[-1]["word"] and matches[-1].end() == len(text)
    start = matches.pop().start() if ends_in_word else len(text)
    typed = text[start:].strip("\"'`")
    suggestions = _suggest(project, [match[0] for match in matches], typed, limit, version)
    return {"start": start, "end": len(text), "suggestions": suggestions}


def _suggest(project: Project, preceding_tokens: list[str], typed: str, limit: int, version: str) -> list[Suggestion]:
    tokens = [token.lower() for token in preceding_tokens]
    if tokens[-2:] in (["labelled", "("], ["labeled", "("]):
        return _suggest_label_sources(project, typed, limit, version)
    if tokens[-2:] == ["in_set", "("]:
        return [_describe_value(name, count=None) for name in search_set_references(project, typed, limit)]
    field_index = _find_compared_field(tokens)
    if field_index is not None:
        query = SHOW_PREDICTIONS if {"source", "show_predictions"} & set(tokens) else ""
        return _suggest_values(
            project, query, preceding_tokens[field_index], _is_in_object(tokens), typed, limit, version
        )
    if not tokens or tokens[-1] in ("(", "and", "or", "not"):
        return _suggest_fields(project, _is_in_object(tokens), typed, limit, version)
    return []


def _is_in_object(tokens: list[str]) -> bool:
    """Return whether the tokens end inside an `object(` or `objects(` that is still open."""
    opened_by_object = []
    for previous, token in itertools.pairwise(["", *tokens]):
        if token == "(":
            opened_by_object.append(previous in ("object", "objects"))
        elif token == ")" and opened_by_object:
            opened_by_object.pop()
    return any(opened_by_object)


def _find_compared_field(tokens: list[str]) -> int | None:
    """Return the index of the field's name if the tokens end where a value of that field is expected."""
    end = len(tokens)
    if end > 1 and tokens[-1] in _OPERATORS:
        return end - 2
    while end > 2 and tokens[end - 1] == ",":  # This skips the values that a list already has.
        end -= 2
    if end > 2 and tokens[end - 2] == "in" and tokens[end - 1] in ("(", "["):
        is_negated = end > 3 and tokens[end - 3] == "not"
        return end - 4 if is_negated else end - 3
    return None


def _suggest_fields(project: Project, in_object: bool, typed: str, limit: int, version: str) -> list[Suggestion]:
    """Suggest the fields that start with what was typed, followed by those that only contain it."""
    suggestions: list[Suggestion] = [
        {"kind": "field", "text": name, "types": [type_name], "count": None}
        for name, type_name in OBJECT_FIELDS.items()
        if in_object and name.startswith(typed.lower())
    ]
    for field in _find_fields(project, ATTRIBUTE if in_object else METADATA, typed, limit, version):
        path = field["path"]
        text = f"attributes.{path}" if in_object and path in OBJECT_FIELDS else path
        suggestions.append({"kind": "field", "text": text, "types": list(field["types"]), "count": field["count"]})
    return suggestions[:limit]


def _find_fields(project: Project, scope: str, typed: str, limit: int, version: str) -> list[dict[str, Any]]:
    if version:
        fields = open_version(project, version).describe_fields([scope], typed)
        return sorted(fields, key=lambda field: not field["path"].lower().startswith(typed.lower()))[:limit]
    entries = project.fields.filter(scope=scope, path__icontains=typed, type=Field.ANY_TYPE, count__gt=0)
    best_first = entries.order_by(Case(When(path__istartswith=typed, then=0), default=1), "-count", "path")
    return describe_fields(project, list(best_first[:limit]))


def _suggest_values(
    project: Project, query: str, name: str, in_object: bool, typed: str, limit: int, version: str
) -> list[Suggestion]:
    try:
        path = parse_field(name)
    except QueryError:
        return []

    def read(matches: ResultSet, catalogue: Catalogue) -> list[Suggestion]:
        field = catalogue.field(path, in_object)
        counts = matches.get_top_values(field, SCALARS, limit, containing=typed).counts if field.is_known else []
        if "boolean" in field.types and typed:  # Booleans are not text, so `containing` has left them out.
            booleans = matches.get_top_values(field, (Kind.BOOLEAN,), limit).counts
            counts += [(value, count) for value, count in booleans if literal(value).startswith(typed.lower())]
        return [_describe_value(value, count) for value, count in counts[:limit]]

    return run_query(project, query, "asset", read, version=version)


def _suggest_label_sources(project: Project, typed: str, limit: int, version: str) -> list[Suggestion]:
    if version:
        counts = open_version(project, version).get_label_sources()
        return [_describe_value(name, count) for name, count in counts.items() if typed.lower() in name.lower()][:limit]
    sources = project.fields.filter(scope=Field.Scope.LABEL_SOURCE, count__gt=0, path__icontains=typed)
    return [_describe_value(source.path, source.count) for source in sources.order_by("-count")[:limit]]


def _describe_value(value: Value, count: int | None) -> Suggestion:
    return {"kind": "value", "text": literal(value), "count": count}
