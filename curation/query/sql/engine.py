"""Answers by scanning PostgreSQL, while there is no cache."""

from fractions import Fraction

import numpy as np

from curation.core.sql import fetch_ids
from curation.query.engine import (
    MAX_DISCRETE_VALUES,
    POSITION_BITS,
    Axis,
    Cursor,
    FieldStats,
    SortOrder,
    TopValues,
    Unit,
)
from curation.query.language import tree
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.parser import literal
from curation.query.language.resolver import object_condition
from curation.query.language.tree import Value
from curation.query.language.values import NUMBERS, SCALARS, Kind, from_key, to_key
from curation.query.sql.compiler import (
    ANNOTATIONS,
    VALUE_INSTANT,
    VALUE_TEXT,
    compile_condition,
    compile_tree,
    locate_field,
)
from curation.query.sql.statements import Sql, join_conditions, sql
from scenebox import jsontext

_OBJECTS = sql(
    """
    assets_asset AS asset CROSS JOIN LATERAL (
        SELECT annotation, row_number() OVER (ORDER BY source, number) - 1 AS position
        FROM assets_labels, jsonb_array_elements(annotations) WITH ORDINALITY AS each (annotation, number)
        WHERE asset_id = asset.id
    ) AS object
    """
)
_IS_OF_KIND = {
    Kind.BOOLEAN: Sql("jsonb_typeof(value) = 'boolean'"),
    Kind.NUMBER: Sql("jsonb_typeof(value) = 'number'"),
    Kind.DATE: sql("{} IS NOT NULL", VALUE_INSTANT),
    Kind.TEXT: sql("(jsonb_typeof(value) = 'string' AND {} IS NULL)", VALUE_INSTANT),
}
_NUMBER = Sql("CASE WHEN jsonb_typeof(value) = 'number' THEN value::numeric END")
_SECONDS = sql("extract(epoch FROM {})", VALUE_INSTANT)
_SORT_KEY = sql(
    """
    CASE jsonb_typeof(value) WHEN 'boolean' THEN 1 WHEN 'number' THEN 2 WHEN 'string' THEN 4 - ({} IS NOT NULL)::int END
        AS kind,
    CASE jsonb_typeof(value) WHEN 'boolean' THEN value::boolean::int WHEN 'number' THEN value::numeric
        ELSE coalesce({}, 0) END AS number,
    CASE WHEN jsonb_typeof(value) = 'string' THEN {} ELSE '' END COLLATE "C" AS text
    """,
    VALUE_INSTANT,
    _SECONDS,
    VALUE_TEXT,
)


class SqlResultSet:
    def __init__(self, catalogue: Catalogue, node: tree.Node, unit: Unit) -> None:
        self._of_objects = unit == "object"
        self._tables, self._id = Sql("assets_asset AS asset"), Sql("asset.id")
        self._where = compile_tree(catalogue, node)
        if self._of_objects:
            self._tables, self._id = _OBJECTS, Sql(f"(asset.id << {POSITION_BITS} | position)")
            self._where = sql("{} AND {}", self._where, compile_condition(catalogue, object_condition(node), True))

    def count(self) -> int:
        return sql("SELECT count(*) FROM {} WHERE {}", self._tables, self._where).fetch()[0][0]

    def ids(self) -> np.ndarray:
        statement = sql("SELECT {} FROM {} WHERE {}", self._id, self._tables, self._where)
        return fetch_ids(statement.text, statement.params)

    def page(self, order: SortOrder, start: Cursor | int, limit: int) -> list[int]:
        place, offset = (start, 0) if isinstance(start, Cursor) else (None, start)
        backward = bool(place and place.backward)
        falls = order.descending != backward
        names = ["kind", "number", "text", "tie"] if order.field else ["tie"]
        columns = Sql(", ".join(names))
        beyond = Sql("TRUE")
        if place:
            given = _key_of(place.value)
            of_place = _keyed(order, sql("{}::bigint", place.id), sql("({}) AS first", given), Sql("TRUE"))
            beyond = sql("({}) {} (SELECT {} FROM {})", columns, Sql("<" if falls else ">"), columns, of_place)
        value = self._first_value(order) if order.field else _key_of(None)
        tables = sql("{} LEFT JOIN LATERAL ({}) AS first ON TRUE", self._tables, value)
        found = sql(
            "SELECT id FROM {} WHERE {} ORDER BY {} LIMIT {} OFFSET {}",
            _keyed(order, self._id, tables, self._where),
            beyond,
            Sql(", ".join(name + " DESC" * falls for name in names)),
            limit,
            offset,
        ).fetch()
        return [id_ for (id_,) in (found[::-1] if backward else found)]

    def sort_value(self, order: SortOrder, id_: int) -> Value | None:
        if order.field is None:
            return None
        found = sql(
            "SELECT value::text FROM {}, LATERAL ({}) AS first WHERE asset.id = {} AND {} = {}",
            self._tables,
            self._first_value(order),
            id_ >> POSITION_BITS if self._of_objects else id_,
            self._id,
            id_,
        ).fetch()
        return _parsed(found[0][0]) if found else None

    def spread(self, field: FieldRef) -> FieldStats:
        # With `OFFSET 0` the measure is worked out once, and not for each of its uses.
        [(present, low, high, has_fractions)] = sql(
            """
            SELECT count({} id), min(measure), max(measure), bool_or(measure <> trunc(measure))
            FROM (SELECT {} AS id, {} AS measure FROM {}, {} WHERE {} AND value <> 'null' OFFSET 0) AS measured
            """,
            self._once(field),
            self._id,
            _measure(field),
            self._tables,
            self._values(field),
            self._where,
        ).fetch()
        if low is None:
            return FieldStats(present, None, False)
        is_continuous = (has_fractions and field.histogram_kinds == NUMBERS) or self._has_many_values(field)
        return FieldStats(present, (Fraction(low), Fraction(high)), is_continuous)

    def commonest(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str) -> TopValues:
        wanted = _is_of(kinds)
        if containing:
            holds = 'jsonb_typeof(value) = \'string\' AND strpos(lower({} COLLATE "C"), lower({} COLLATE "C")) > 0'
            wanted = sql("{} AND {}", wanted, sql(holds, VALUE_TEXT, containing))
        found = sql(
            """
            SELECT value::text, matches, count(*) OVER (), {} FROM (
                SELECT value, count(*) AS matches FROM {}, LATERAL (SELECT {} value FROM {}) AS own
                WHERE {} GROUP BY value OFFSET 0
            ) AS counted
            WHERE {} ORDER BY matches DESC, kind, number, text LIMIT {}
            """,
            _SORT_KEY,
            self._tables,
            self._once(field),
            self._values(field),
            self._where,
            wanted,
            limit,
        ).fetch()
        return TopValues([(_parsed(text), count) for text, count, *_ in found], found[0][2] if found else 0)

    def bin_counts(self, axis: Axis) -> list[int]:
        counts = self._bucket_counts(axis)
        return [counts.get((bucket,), 0) for bucket in range(len(axis))]

    def cross_counts(self, rows: Axis, columns: Axis) -> list[list[int]]:
        counts = self._bucket_counts(rows, columns)
        return [[counts.get((row, column), 0) for column in range(len(columns))] for row in range(len(rows))]

    def _bucket_counts(self, *axes: Axis) -> dict[tuple[int, ...], int]:
        buckets = [
            sql(
                f"LATERAL (SELECT {{}} {{}} FROM {{}}) AS axis_{n} (bucket_{n})",
                self._once(axis.field),
                _bucket(axis),
                self._values(axis.field),
            )
            for n, axis in enumerate(axes)
        ]
        names = Sql(", ".join(f"bucket_{n}" for n in range(len(axes))))
        statement = "SELECT count(*), {} FROM {}" + ", {}" * len(axes) + " WHERE {} GROUP BY {}"
        found = sql(statement, names, self._tables, *buckets, self._where, names).fetch()
        return {tuple(cell): count for count, *cell in found}

    def _has_many_values(self, field: FieldRef) -> bool:
        """If it has, the first rows usually show it."""
        rows = sql(
            "{}, {} WHERE {} AND {}", self._tables, self._values(field), self._where, _is_of(field.histogram_kinds)
        )
        statement = "SELECT count(*) FROM (SELECT DISTINCT value FROM (SELECT value FROM {} LIMIT {}) AS a) AS b"
        return any(sql(statement, rows, limit).fetch()[0][0] > MAX_DISCRETE_VALUES for limit in (2_000, None))

    def _once(self, field: FieldRef) -> Sql:
        """DISTINCT, where one match may have several values."""
        return Sql("DISTINCT" if field.list_depth or (field.is_object_field and not self._of_objects) else "")

    def _values(self, field: FieldRef) -> Sql:
        values = locate_field(field).values()
        if self._of_objects or not field.is_object_field:
            return values
        return sql("LATERAL (SELECT value FROM {}, {} WHERE labels.asset_id = asset.id) AS found", ANNOTATIONS, values)

    def _first_value(self, order: SortOrder) -> Sql:
        assert order.field
        return sql(
            "SELECT value, {} FROM {} WHERE {} ORDER BY {} LIMIT 1",
            _SORT_KEY,
            self._values(order.field),
            _is_of(SCALARS),
            Sql("kind DESC, number DESC, text DESC" if order.descending else "kind, number, text"),
        )


def _key_of(value: Value | None) -> Sql:
    return sql(
        "SELECT {} FROM (SELECT {}::jsonb AS value) AS given", _SORT_KEY, None if value is None else literal(value)
    )


def _keyed(order: SortOrder, id_: Sql, tables: Sql, where: Sql) -> Sql:
    """Each row's sort key. `tie` runs against a descending order, so that equal values keep the order of their ids."""
    return sql(
        """(
            SELECT {} AS id, {} AS tie, coalesce(kind, {}) AS kind, coalesce(number, 0) AS number,
                coalesce(text, '') AS text
            FROM {} WHERE {}
        ) AS keyed""",
        id_,
        sql("-{}", id_) if order.descending else id_,
        0 if order.descending else 5,
        tables,
        where,
    )


def _is_of(kinds: tuple[Kind, ...]) -> Sql:
    if kinds == SCALARS:
        return Sql("jsonb_typeof(value) IN ('boolean', 'number', 'string')")
    return join_conditions("OR", [test for kind, test in _IS_OF_KIND.items() if kind in kinds], "FALSE")


def _measure(field: FieldRef) -> Sql:
    kinds = field.histogram_kinds
    return _NUMBER if kinds == NUMBERS else _SECONDS if kinds else Sql("NULL::numeric")


def _bucket(axis: Axis) -> Sql:
    if not axis.is_binned:
        return sql("array_position({}::jsonb[], value) - 1", list(map(literal, axis.marks)))
    if axis.field.histogram_kinds == NUMBERS:
        return sql("width_bucket({}, {}::numeric[])", _NUMBER, list(map(literal, axis.marks)))
    return sql("width_bucket({}, {}::timestamptz[])", VALUE_INSTANT, list(axis.marks))


def _parsed(text: str) -> Value:
    return from_key(to_key(jsontext.loads(text)))
