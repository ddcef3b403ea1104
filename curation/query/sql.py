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
from curation.core.dates import DATE_PATTERN, is_date
from curation.core.sql import execute, fetch_all
from curation.query import names, tree
from curation.query.globs import glob_to_regex
from curation.query.limits import too_complex, too_slow
from curation.query.names import Catalogue, FieldRef
from curation.query.resolve import resolve_query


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

    def values(self) -> Sql:
        return sql("jsonb_path_query({}, {}::jsonpath) AS value", self.document, self.json_path)

    def any_value(self, json_condition: str) -> Sql:
        return sql("(({}) @? {}::jsonpath IS TRUE)", self.document, f"{self.json_path} ? ({json_condition})")

    def any_value_where(self, condition: Sql) -> Sql:
        return sql("EXISTS (SELECT FROM {} WHERE {})", self.values(), condition)


def matching(project: Project, query: str, within_set: str | None = None) -> Sql:
    """The condition for the project's assets that match. `within_set` names the live set that holds the query."""
    catalogue = Catalogue(project)
    return matching_tree(catalogue, resolve_query(catalogue, query, within_set))


def matching_tree(catalogue: Catalogue, node: tree.Node) -> Sql:
    return sql("asset.project_id = {} AND {}", catalogue.project.pk, condition(catalogue, node, False))


def locate(field: FieldRef) -> Located:
    if field.scope == names.BUILT_IN:
        return Located(Sql(_OBJECT_DOCUMENTS[field.keys[0]]), "lax $")
    unwrap = "[*]" * field.list_depth
    return Located(
        Sql("annotation -> 'attributes'" if field.is_of_objects else "asset.metadata"),
        "lax $" + "".join(f".{literal(key)}{unwrap}" for key in field.keys),
    )


@contextmanager
def time_limit() -> Iterator[None]:
    try:
        with transaction.atomic():
            # Compiling a statement of many conditions to machine code takes far longer than running it.
            execute(
                "SET LOCAL jit = off; SET LOCAL statement_timeout = %s", [int(settings.SCENEBOX_QUERY_SECONDS * 1000)]
            )
            yield
    except OperationalError as error:
        if isinstance(error.__cause__, QueryCanceled):
            raise too_slow() from None
        raise
    except DataError as error:
        if "regular expression" in str(error):
            raise too_complex() from None
        raise


def condition(catalogue: Catalogue, node: tree.Node, in_object: bool) -> Sql:
    """Of a resolved tree. It is never NULL, so that NOT is the complement."""
    match node:
        case tree.And(operands):
            return joined("AND", [condition(catalogue, operand, in_object) for operand in operands], "TRUE")
        case tree.Or(operands):
            return joined("OR", [condition(catalogue, operand, in_object) for operand in operands], "FALSE")
        case tree.Not(operand):
            return sql("(NOT {})", condition(catalogue, operand, in_object))
        case tree.Exists(path):
            return locate(catalogue.field(path, in_object)).any_value('@.type() != "null"')
        case tree.Comparison(path):
            return _comparison(locate(catalogue.field(path, in_object)), node)
        case tree.ObjectCount():
            return _object_count(condition(catalogue, node.condition, True), node)
        case tree.Labelled(source):
            return sql("EXISTS (SELECT FROM assets_labels WHERE asset_id = asset.id AND source = {})", source)
        case tree.Listed(table, column, owner_id):
            return sql(f"EXISTS (SELECT FROM {table} WHERE {column} = {{}} AND asset_id = asset.id)", owner_id)
        case tree.InSet():
            raise ValueError("The tree has not been resolved.")
    assert_never(node)


def _object_count(on_annotation: Sql, node: tree.ObjectCount) -> Sql:
    rows = sql("FROM {} WHERE labels.asset_id = asset.id AND {}", ANNOTATIONS, on_annotation)
    if (node.operator, node.count) == (">=", 1):
        return sql("EXISTS (SELECT {})", rows)
    return sql("((SELECT count(*) {}) {} {})", rows, Sql(node.operator), node.count)


def _comparison(field: Located, node: tree.Comparison) -> Sql:
    if node.operator == "in":
        dates = [value for value in node.values if isinstance(value, str) and is_date(value)]
        others = [literal(value) for value in node.values if not (isinstance(value, str) and is_date(value))]
        tests = [sql("value = ANY({}::jsonb[])", others)] if others else []
        tests += [sql("{} = ANY({}::timestamptz[])", VALUE_INSTANT, dates)] if dates else []
        return field.any_value_where(joined("OR", tests, "FALSE"))
    [value] = node.values
    if node.operator == "contains":
        return field.any_value_where(sql("jsonb_typeof(value) = 'string' AND strpos({}, {}) > 0", VALUE_TEXT, value))
    if node.operator == "matches":
        return field.any_value(f'@ like_regex {literal(glob_to_regex(str(value)))} flag "s"')
    if isinstance(value, str) and is_date(value):
        return field.any_value_where(sql("{} {} {}::timestamptz", VALUE_INSTANT, Sql(node.operator), value))
    return field.any_value(f"@ {'==' if node.operator == '=' else node.operator} {literal(value)}")


def literal(value: tree.Value) -> str:
    return json.dumps(value, ensure_ascii=False)
