"""Translates a query's tree to a parameterised SQL condition on `assets_asset AS asset`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, assert_never

from django.conf import settings
from django.db import DataError, OperationalError, transaction
from psycopg.errors import QueryCanceled

from curation.accounts.models import Project
from curation.assets.fields import DATE_PATTERN, is_date, spell_path
from curation.assets.models import Field
from curation.assets.sql import execute, fetch_all
from curation.query import names, tree
from curation.query.globs import glob_to_regex
from curation.query.membership import Listed, resolve_set
from curation.query.parser import parse_query, query_error
from scenebox.errors import NotFound, QueryError

MAX_CONDITIONS = 2_000
MAX_SET_DEPTH = 8


@dataclass(frozen=True)
class Sql:
    """Only text written in this package may be `text`. Whatever a user wrote travels in `params`."""

    text: str
    params: tuple[Any, ...] = ()

    def fetch(self) -> list[tuple[Any, ...]]:
        return fetch_all(self.text, self.params)

    def run(self) -> int:
        return execute(self.text, self.params)


def sql(template: str, *arguments: Any) -> Sql:
    """Fills each `{}`: with the text of an `Sql`, or with a placeholder for any other value."""
    parts = [argument if isinstance(argument, Sql) else Sql("%s", (argument,)) for argument in arguments]
    return Sql(template.format(*(part.text for part in parts)), sum((part.params for part in parts), ()))


def joined(word: str, parts: Iterable[Sql], empty: str) -> Sql:
    parts = list(parts)
    return sql("(" + f" {word} ".join(["{}"] * len(parts)) + ")", *parts) if parts else Sql(empty)


ANNOTATIONS = Sql("assets_labels AS labels, jsonb_array_elements(labels.annotations) AS each (annotation)")
_WIDTH, _HEIGHT = "annotation -> 'bbox' -> 2", "annotation -> 'bbox' -> 3"
_OBJECT_DOCUMENTS = {name: f"annotation -> '{name}'" for name in names.OBJECT_FIELDS} | {
    "width": _WIDTH,
    "height": _HEIGHT,
    "area": f"to_jsonb(({_WIDTH})::float8 * ({_HEIGHT})::float8)",
}
VALUE_TEXT = Sql("(value #>> '{}')")
VALUE_INSTANT = sql("CASE WHEN {} ~ {} THEN {}::timestamptz END", VALUE_TEXT, DATE_PATTERN, VALUE_TEXT)


@dataclass(frozen=True)
class Located:
    """Where the values of a field are: a JSONB expression, and a JSON path that unwraps every list."""

    document: Sql
    json_path: str
    types: frozenset[str] = frozenset()

    def values(self) -> Sql:
        return sql("jsonb_path_query({}, {}::jsonpath) AS value", self.document, self.json_path)

    def any_value(self, json_condition: str) -> Sql:
        return sql("(({}) @? {}::jsonpath IS TRUE)", self.document, f"{self.json_path} ? ({json_condition})")

    def any_value_where(self, condition: Sql) -> Sql:
        return sql("EXISTS (SELECT FROM {} WHERE {})", self.values(), condition)


def matching(project: Project, query: str, within_set: str | None = None) -> Sql:
    """The condition for the project's assets that match. `within_set` names the live set that holds the query."""
    condition = _Compiler(project, [within_set] if within_set else []).condition(parse_query(query), False)
    return sql("asset.project_id = {} AND {}", project.pk, condition)


def locate(project: Project, path: tree.Path, in_object: bool = False, must_be_known: bool = True) -> Located:
    keys = names.attribute_keys(path) if in_object else path.keys
    if keys is None:
        types = {"float"} if path.keys[0] not in ("label", "type", "source") else {"string"}
        return Located(Sql(_OBJECT_DOCUMENTS[path.keys[0]]), "lax $", frozenset(types))
    scope = Field.Scope.ATTRIBUTE if in_object else Field.Scope.METADATA
    known = list(names.entries(project, scope, keys))
    if must_be_known and not known and (in_object or spell_path(keys) not in names.OWN_PATHS):
        raise names.unknown_field(project, scope, path)
    unwrap = "[*]" * max((field.list_depth for field in known), default=0)
    return Located(
        Sql("annotation -> 'attributes'" if in_object else "asset.metadata"),
        "lax $" + "".join(f".{_literal(key)}{unwrap}" for key in keys),
        frozenset(field.type for field in known if field.count),
    )


@contextmanager
def time_limit() -> Iterator[None]:
    seconds = settings.SCENEBOX_QUERY_SECONDS
    try:
        with transaction.atomic():
            # Compiling a statement of many conditions to machine code takes far longer than running it.
            execute("SET LOCAL jit = off; SET LOCAL statement_timeout = %s", [int(seconds * 1000)])
            yield
    except OperationalError as error:
        if isinstance(error.__cause__, QueryCanceled):
            raise QueryError(f"The query ran for more than {seconds:g} seconds, which is the limit.") from None
        raise
    except DataError as error:
        if "regular expression" in str(error):
            raise QueryError("A pattern after matches is too complex.") from None
        raise


class _Compiler:
    def __init__(self, project: Project, open_sets: list[str]) -> None:
        self._project = project
        self._open_sets = open_sets
        self._conditions = 0

    def condition(self, node: tree.Node, in_object: bool) -> Sql:
        """Never NULL, so that NOT is the complement."""
        self._conditions += 1
        if self._conditions > MAX_CONDITIONS:
            raise query_error(f"The query has more than {MAX_CONDITIONS:,} conditions; try in (…)", 0)
        if in_object and isinstance(node, tree.ObjectCount | tree.InSet | tree.Labelled):
            raise query_error("This is about a whole asset, so it cannot stand inside object(…)", node.position)
        match node:
            case tree.And(operands):
                return joined("AND", (self.condition(operand, in_object) for operand in operands), "TRUE")
            case tree.Or(operands):
                return joined("OR", (self.condition(operand, in_object) for operand in operands), "FALSE")
            case tree.Not(operand):
                return sql("(NOT {})", self.condition(operand, in_object))
            case tree.Exists(path):
                return locate(self._project, path, in_object, must_be_known=False).any_value('@.type() != "null"')
            case tree.Comparison():
                return _comparison(locate(self._project, node.path, in_object), node)
            case tree.ObjectCount():
                return self._object_count(node)
            case tree.Labelled(source):
                return sql("EXISTS (SELECT FROM assets_labels WHERE asset_id = asset.id AND source = {})", source)
            case tree.InSet():
                return self._in_set(node)
        assert_never(node)

    def _object_count(self, node: tree.ObjectCount) -> Sql:
        rows = sql(
            "FROM {} WHERE labels.asset_id = asset.id AND {}",
            ANNOTATIONS,
            self.condition(node.condition, True),
        )
        if (node.operator, node.count) == (">=", 1):
            return sql("EXISTS (SELECT {})", rows)
        return sql("((SELECT count(*) {}) {} {})", rows, Sql(node.operator), node.count)

    def _in_set(self, node: tree.InSet) -> Sql:
        try:
            members = resolve_set(self._project, node.reference)
        except NotFound as error:
            message = str(error).partition(" Did you mean")[0].rstrip(".")
            raise query_error(message, node.position, error.details.get("suggestions")) from None
        if isinstance(members, Listed):
            rows = f"SELECT FROM {members.table} WHERE {members.owner_column} = {{}} AND asset_id = asset.id"
            return sql(f"EXISTS ({rows})", members.owner_id)
        chain = " → ".join([*self._open_sets, members.name])
        if members.name in self._open_sets:
            raise query_error(f"A live set cannot depend on itself: {chain}", node.position)
        if len(self._open_sets) >= MAX_SET_DEPTH:
            raise query_error(f"Live sets are nested more than {MAX_SET_DEPTH} deep: {chain}", node.position)
        self._open_sets.append(members.name)
        try:
            return self.condition(parse_query(members.query), False)
        except QueryError as error:
            # The position inside another set's query would mark the wrong place in this one.
            raise QueryError(f"In the live set {members.name}: {error}", {"position": node.position}) from None
        finally:
            self._open_sets.pop()


def _comparison(field: Located, node: tree.Comparison) -> Sql:
    if node.operator == "in":
        dates = [value for value in node.values if isinstance(value, str) and is_date(value)]
        others = [_literal(value) for value in node.values if not (isinstance(value, str) and is_date(value))]
        tests = [sql("value = ANY({}::jsonb[])", others)] if others else []
        tests += [sql("{} = ANY({}::timestamptz[])", VALUE_INSTANT, dates)] if dates else []
        return field.any_value_where(joined("OR", tests, "FALSE"))
    [value] = node.values
    if node.operator == "contains":
        return field.any_value_where(sql("jsonb_typeof(value) = 'string' AND strpos({}, {}) > 0", VALUE_TEXT, value))
    if node.operator == "matches":
        return field.any_value(f'@ like_regex {_literal(glob_to_regex(str(value)))} flag "s"')
    if isinstance(value, str) and is_date(value):
        return field.any_value_where(sql("{} {} {}::timestamptz", VALUE_INSTANT, Sql(node.operator), value))
    return field.any_value(f"@ {'==' if node.operator == '=' else node.operator} {_literal(value)}")


def _literal(value: tree.Value) -> str:
    return json.dumps(value, ensure_ascii=False)
