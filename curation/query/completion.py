"""Suggests what could be typed at a position in a query: fields, their most common values, functions and names."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from django.db.models import Case, When

from curation.accounts.models import Project
from curation.assets.catalogue import describe_fields
from curation.assets.fields import MATRIX_PATHS
from curation.assets.models import Field
from curation.formats.values import storable_text
from curation.query.columnar.versions import open_version
from curation.query.engine import ResultSet
from curation.query.language.corrections import find_open_object
from curation.query.language.fields import ATTRIBUTE, CUBOID_FIELDS, METADATA, Catalogue, get_object_fields
from curation.query.language.filters import SHOW_PREDICTIONS, get_evaluation_name
from curation.query.language.parser import LOOSE_TOKEN, literal, parse_field
from curation.query.language.resolver import search_evaluation_names, search_set_references
from curation.query.language.tree import Value
from curation.query.language.type_warnings import are_comparable
from curation.query.language.values import SCALARS, Kind
from curation.query.services import run_query
from curation.query.versions import get_catalogue
from scenebox.errors import QueryError

Suggestion = dict[str, Any]
_SIGNS = ("=", "==", "!=", "<", "<=", ">", ">=")
_OPERATORS = (*_SIGNS, "contains", "matches")
_ASSET_FUNCTIONS = ("object(", "objects(", "frame(", "exists(", "distance(", "in_set(", "labelled(", "in_evaluation(")
_OBJECT_FUNCTIONS = ("exists(", "in_evaluation(")
_MAX_FIELDS_SCREENED = 200
_MIN_CHARACTERS_FOR_CUBOIDS = 2
"""Most projects have no cuboids, so their fields come last, and only once their names are begun."""


def complete_query(
    project: Project, query: str, position: int | None = None, limit: int = 20, version: str = ""
) -> dict[str, Any]:
    """Return suggestions, each with a `text` that is meant to replace the query from `start` to `end`."""
    text = storable_text(query[:position])
    matches = list(LOOSE_TOKEN.finditer(text))
    ends_in_word = bool(matches) and matches[-1]["word"] and matches[-1].end() == len(text)
    start = matches.pop().start() if ends_in_word else len(text)
    suggestions = _suggest(project, [match[0] for match in matches], text[start:], limit, version)[:limit]
    return {"start": start, "end": len(text), "suggestions": suggestions}


def _suggest(project: Project, preceding_tokens: list[str], word: str, limit: int, version: str) -> list[Suggestion]:
    typed = word.strip("\"'`")
    tokens = [token.lower() for token in preceding_tokens]
    if tokens[-2:] in (["labelled", "("], ["labeled", "("]):
        return _suggest_label_sources(project, typed, limit, version)
    if tokens[-2:] == ["in_set", "("]:
        return [_describe_value(name, count=None) for name in search_set_references(project, typed, limit)]
    if tokens[-2:] in (["in_evaluation", "("], ["differs_from", "("]):
        return [_describe_value(name, count=None) for name in search_evaluation_names(project, typed, limit)]
    start = find_open_object(tokens)
    in_object = start is not None
    evaluation = _find_evaluation_clause(preceding_tokens[start:]) if in_object else ""
    built_in = get_object_fields(of_outcomes=bool(evaluation)) if in_object else {}
    if tokens[-2:] == ["distance", "("] or (tokens[-4:-2] == ["distance", "("] and tokens[-1] == ","):
        return _suggest_coordinates(project, tokens, built_in, typed, version)
    field_index = _find_compared_field(tokens)
    if field_index is not None:
        query = evaluation or (SHOW_PREDICTIONS if {"source", "show_predictions"} & set(tokens) else "")
        name = preceding_tokens[field_index]
        suggestions = _suggest_values(project, query, name, in_object, typed, limit, version)
        if tokens[-1] in _SIGNS and typed and word[0] not in "\"'":
            suggestions += _suggest_other_fields(project, name, built_in, typed, version)
        return suggestions
    if not tokens or tokens[-1] in ("(", "and", "or", "not"):
        suggestions = _suggest_fields(project, built_in, typed, limit, version)
        if tokens[-2:] == ["exists", "("]:
            return suggestions
        suggestions = [each for each in suggestions if each["text"] not in MATRIX_PATHS]
        return suggestions + (_suggest_functions(project, in_object, typed, limit, version) if typed else [])
    return []


def _suggest_functions(project: Project, in_object: bool, typed: str, limit: int, version: str) -> list[Suggestion]:
    """Suggest the functions that start with what was typed. For `object.la`, suggest `object(label`."""
    if typed.startswith("object.") and not in_object:
        fields = _suggest_fields(project, get_object_fields(False), typed.removeprefix("object."), limit, version)
        return [field | {"text": f"object({field['text']}"} for field in fields]
    functions = _OBJECT_FUNCTIONS if in_object else (*_ASSET_FUNCTIONS, SHOW_PREDICTIONS)
    return [{"kind": "function", "text": text, "count": None} for text in functions if text.startswith(typed.lower())]


def _suggest_coordinates(
    project: Project, tokens: list[str], built_in: dict[str, str], typed: str, version: str
) -> list[Suggestion]:
    """Suggest the field of the latitude after `distance(`, and that of the longitude after that field."""
    if tokens[-1] == "(":
        parts = [typed or "lat"]
    elif tokens[-2][0] not in "+-.0123456789":
        parts = [typed] if typed else ["lon", "lng"]
    else:
        return []
    found = [each for part in parts for each in _suggest_fields(project, built_in, part, _MAX_FIELDS_SCREENED, version)]
    return [field for field in found if are_comparable(field["types"], ["float"])]


def _suggest_other_fields(
    project: Project, name: str, built_in: dict[str, str], typed: str, version: str
) -> list[Suggestion]:
    """Suggest the fields that the named one can be compared with, if one of their keys starts with what was typed."""
    try:
        path = replace(parse_field(name), of_outcomes="outcome" in built_in)
    except QueryError:
        return []
    types = get_catalogue(project, version).field(path, in_object=bool(built_in)).types
    return [
        field
        for field in _suggest_fields(project, built_in, typed, _MAX_FIELDS_SCREENED, version)
        if field["text"] != name
        and f".{typed.lower()}" in f".{field['text'].replace('`', '').lower()}"
        and are_comparable(types, field["types"])
    ]


def _find_evaluation_clause(tokens: list[str]) -> str:
    """Return the first whole `in_evaluation(…)` among the tokens, or else an empty text."""
    clauses = ("".join(tokens[at : at + 4]) for at, token in enumerate(tokens) if token.lower() == "in_evaluation")
    return next((clause for clause in clauses if get_evaluation_name(clause) is not None), "")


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


def _suggest_fields(
    project: Project, built_in: dict[str, str], typed: str, limit: int, version: str
) -> list[Suggestion]:
    """Suggest the fields that start with what was typed, followed by those that only contain it.

    `built_in` has the fields of objects, and is empty outside `object(…)`.
    """

    def describe(names: Iterable[str]) -> list[Suggestion]:
        return [{"kind": "field", "text": name, "types": [built_in[name]], "count": None} for name in names]

    suggestions = describe(name for name in built_in if name.startswith(typed.lower()) and name not in CUBOID_FIELDS)
    for field in _find_fields(project, ATTRIBUTE if built_in else METADATA, typed, limit, version):
        path = field["path"]
        text = f"attributes.{path}" if path in built_in else path
        suggestions.append({"kind": "field", "text": text, "types": list(field["types"]), "count": field["count"]})
    if built_in and len(typed) >= _MIN_CHARACTERS_FOR_CUBOIDS:
        suggestions += describe(name for name in CUBOID_FIELDS if f".{typed.lower()}" in f".{name}")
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
        field = catalogue.field(replace(path, of_outcomes=bool(catalogue.outcomes)), in_object)
        counts = matches.get_top_values(field, SCALARS, limit, containing=typed).counts if field.is_known else []
        if "boolean" in field.types and typed:  # Booleans are not text, so `containing` has left them out.
            booleans = matches.get_top_values(field, (Kind.BOOLEAN,), limit).counts
            counts += [(value, count) for value, count in booleans if literal(value).startswith(typed.lower())]
        return [_describe_value(value, count) for value, count in counts[:limit]]

    try:
        return run_query(project, query, "asset", read, version=version)
    except QueryError:
        if get_evaluation_name(query) is None:
            raise
        return []  # The evaluation's name is misspelt, which running the query will say.


def _suggest_label_sources(project: Project, typed: str, limit: int, version: str) -> list[Suggestion]:
    if version:
        counts = open_version(project, version).get_label_sources()
        return [_describe_value(name, count) for name, count in counts.items() if typed.lower() in name.lower()][:limit]
    sources = project.fields.filter(scope=Field.Scope.LABEL_SOURCE, count__gt=0, path__icontains=typed)
    return [_describe_value(source.path, source.count) for source in sources.order_by("-count")[:limit]]


def _describe_value(value: Value, count: int | None) -> Suggestion:
    return {"kind": "value", "text": literal(value), "count": count}
