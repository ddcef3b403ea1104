"""Answers queries by scanning PostgreSQL. It serves whenever a project's column cache is missing or too far behind."""

from fractions import Fraction

import numpy as np

from curation.core.sql import fetch_ids
from curation.query.engine import (
    MAX_DISCRETE_VALUES,
    POSITION_BITS,
    Axis,
    Cursor,
    DriveRows,
    FieldStats,
    Grouping,
    SortOrder,
    TopValues,
    Unit,
)
from curation.query.keys import OBJECT_KEY_SQL, Members
from curation.query.language import tree
from curation.query.language.fields import OUTCOME_COUNT, OUTCOME_COUNTS, Catalogue, FieldRef
from curation.query.language.parser import literal
from curation.query.language.resolver import get_object_condition, get_outcomes, get_visible_condition
from curation.query.language.tree import Value
from curation.query.language.values import NUMBERS, SCALARS, Kind, from_key, to_key
from curation.query.sql.compiler import (
    OUTCOME_ANNOTATIONS,
    VALUE_INSTANT,
    VALUE_TEXT,
    compile_condition,
    compile_tree,
    locate_field,
    select_annotations,
    select_outcome_rows,
)
from curation.query.sql.frames import compile_grouping, select_drive_rows
from curation.query.sql.statements import Sql, join_conditions, sql
from scenebox import jsontext

_OBJECTS = sql(
    """
    assets_asset AS asset CROSS JOIN LATERAL (
        SELECT asset_id, annotation, row_number() OVER (ORDER BY source, number) - 1 AS position
        FROM assets_labels, jsonb_array_elements(annotations) WITH ORDINALITY AS each (annotation, number)
        WHERE asset_id = asset.id
    ) AS object
    """
)
_OUTCOME_OBJECTS = """
    assets_asset AS asset JOIN ({}) AS labels ON labels.asset_id = asset.id CROSS JOIN LATERAL (
        SELECT annotation, number - 1 AS position
        FROM jsonb_array_elements(labels.annotations) WITH ORDINALITY AS each (annotation, number)
    ) AS object
"""
_OBJECT_ID = Sql(f"(asset.id << {POSITION_BITS} | position)")
_KIND_CONDITIONS = {
    Kind.BOOLEAN: Sql("jsonb_typeof(value) = 'boolean'"),
    Kind.NUMBER: Sql("jsonb_typeof(value) = 'number'"),
    Kind.DATE: sql("{} IS NOT NULL", VALUE_INSTANT),
    Kind.TEXT: sql("(jsonb_typeof(value) = 'string' AND {} IS NULL)", VALUE_INSTANT),
}
_NUMBER = Sql("CASE WHEN jsonb_typeof(value) = 'number' THEN value::numeric END")
_SECONDS = sql("extract(epoch FROM {})", VALUE_INSTANT)
# These three columns order values as `to_key` does: booleans, numbers, dates and then text.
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
_KIND_BEFORE_ALL, _KIND_AFTER_ALL = 0, 5
_SAMPLE_ROWS = 2_000


class SqlResultSet:
    """Implements `ResultSet` with one or two SQL statements for each call."""

    def __init__(self, catalogue: Catalogue, node: tree.Node, unit: Unit, grouping: Grouping | None = None) -> None:
        self._counts_objects = unit == "object"
        self._where = compile_tree(catalogue, node)
        if grouping:
            self._where = compile_grouping(catalogue.project.pk, self._where, grouping)
        self._outcomes = get_outcomes(node)
        visible = get_visible_condition(catalogue, node)
        self._is_visible = compile_condition(catalogue, visible, in_object=True)
        self._is_picked = compile_condition(catalogue, get_object_condition(node, visible), in_object=True)
        if self._counts_objects:
            self._tables = self._select_objects()
            self._id = _OBJECT_ID
            self._where = sql("{} AND {}", self._where, self._is_picked)
        else:
            self._tables = Sql("assets_asset AS asset")
            self._id = Sql("asset.id")

    def count(self) -> int:
        [(count,)] = sql("SELECT count(*) FROM {} WHERE {}", self._tables, self._where).fetch()
        return count

    def get_ids(self) -> np.ndarray:
        statement = sql("SELECT {} FROM {} WHERE {}", self._id, self._tables, self._where)
        return fetch_ids(statement.text, statement.params)

    def get_object_ids(self) -> np.ndarray:
        objects = self._select_objects()
        statement = sql("SELECT {} FROM {} WHERE {} AND {}", _OBJECT_ID, objects, self._where, self._is_picked)
        return fetch_ids(statement.text, statement.params)

    def get_members(self) -> Members:
        if not self._counts_objects:
            return Members.of_assets(self.get_ids())
        parts = sql(
            "SELECT string_agg(int8send({}) || int8send({}), '') FROM {} WHERE {} GROUP BY asset.id >> 16",
            self._id,
            Sql(OBJECT_KEY_SQL),
            self._tables,
            self._where,
        ).fetch()
        ids, keys = np.frombuffer(b"".join(part for (part,) in parts), ">i8").astype(np.int64).reshape(-1, 2).T
        return Members(keys, ids >> POSITION_BITS).take(np.argsort(ids))

    def get_drive_rows(self, with_times: bool = False, needs_step: bool = True) -> DriveRows:
        return select_drive_rows(self._where, with_times, needs_step)

    def get_page(self, order: SortOrder, start: Cursor | int, limit: int) -> list[int]:
        cursor, offset = (start, 0) if isinstance(start, Cursor) else (None, start)
        is_backward = cursor is not None and cursor.backward
        # A page before the cursor is read in the opposite order, and then reversed.
        reads_descending = order.descending != is_backward
        key_names = ["kind", "number", "text", "tie"] if order.field else ["tie"]
        ordering = ", ".join(f"{name} DESC" if reads_descending else name for name in key_names)
        is_past_cursor = _compare_with_cursor(order, cursor, key_names, reads_descending) if cursor else Sql("TRUE")
        sort_key = self._select_sort_value(order) if order.field else _select_sort_key(None)
        tables = sql("{} LEFT JOIN LATERAL ({}) AS first ON TRUE", self._tables, sort_key)
        rows = sql(
            "SELECT id FROM {} WHERE {} ORDER BY {} LIMIT {} OFFSET {}",
            _select_keyed_rows(order, self._id, tables, self._where),
            is_past_cursor,
            Sql(ordering),
            limit,
            offset,
        ).fetch()
        ids = [id_ for (id_,) in rows]
        return ids[::-1] if is_backward else ids

    def get_sort_value(self, order: SortOrder, id_: int) -> Value | None:
        if order.field is None:
            return None
        rows = sql(
            "SELECT value::text FROM {}, LATERAL ({}) AS first "
            "WHERE asset.id = {} AND asset.deleted_at IS NULL AND {} = {}",
            self._tables,
            self._select_sort_value(order),
            id_ >> POSITION_BITS if self._counts_objects else id_,
            self._id,
            id_,
        ).fetch()
        return _parse_value(rows[0][0]) if rows else None

    def get_stats(self, field: FieldRef) -> FieldStats:
        # `OFFSET 0` makes PostgreSQL compute the measure once, and not again for each of its uses.
        [(present, low, high, has_fractions)] = sql(
            """
            SELECT count({} id), min(measure), max(measure), bool_or(measure <> trunc(measure))
            FROM (SELECT {} AS id, {} AS measure FROM {}, {} WHERE {} AND value <> 'null' OFFSET 0) AS measured
            """,
            self._distinct_if_needed(field),
            self._id,
            _compile_measure(field),
            self._tables,
            self._unnest(field),
            self._where,
        ).fetch()
        if low is None:
            return FieldStats(present, extent=None, is_continuous=False)
        is_continuous = (has_fractions and field.histogram_kinds == NUMBERS) or self._has_many_values(field)
        return FieldStats(present, (Fraction(low), Fraction(high)), is_continuous)

    def get_top_values(self, field: FieldRef, kinds: tuple[Kind, ...], limit: int, containing: str = "") -> TopValues:
        is_wanted = _compile_kind_condition(kinds)
        if containing:
            contains = 'jsonb_typeof(value) = \'string\' AND strpos(lower({} COLLATE "C"), lower({} COLLATE "C")) > 0'
            is_wanted = sql("{} AND {}", is_wanted, sql(contains, VALUE_TEXT, containing))
        rows = sql(
            """
            SELECT value::text, matches, count(*) OVER (), {} FROM (
                SELECT value, count(*) AS matches FROM {}, LATERAL (SELECT {} value FROM {}) AS own
                WHERE {} GROUP BY value OFFSET 0
            ) AS counted
            WHERE {} ORDER BY matches DESC, kind, number, text LIMIT {}
            """,
            _SORT_KEY,
            self._tables,
            self._distinct_if_needed(field),
            self._unnest(field),
            self._where,
            is_wanted,
            limit,
        ).fetch()
        counts = [(_parse_value(text), count) for text, count, *_ in rows]
        return TopValues(counts, distinct=rows[0][2] if rows else 0)

    def bin_counts(self, axis: Axis) -> list[int]:
        counts = self._count_by_buckets(axis)
        return [counts.get((bucket,), 0) for bucket in range(len(axis))]

    def cross_counts(self, rows: Axis, columns: Axis) -> list[list[int]]:
        counts = self._count_by_buckets(rows, columns)
        return [[counts.get((row, column), 0) for column in range(len(columns))] for row in range(len(rows))]

    def _select_objects(self) -> Sql:
        return sql(_OUTCOME_OBJECTS, select_outcome_rows(self._outcomes)) if self._outcomes else _OBJECTS

    def _count_by_buckets(self, *axes: Axis) -> dict[tuple[int, ...], int]:
        """Return the number of matches for each combination of buckets that has any."""
        tables = self._tables
        for number, axis in enumerate(axes):
            tables = sql(
                "{}, LATERAL (SELECT {} {} FROM {}) AS {}",
                tables,
                self._distinct_if_needed(axis.field),
                _compile_bucket(axis),
                self._unnest(axis.field),
                Sql(f"axis_{number} (bucket_{number})"),
            )
        columns = Sql(", ".join(f"bucket_{number}" for number in range(len(axes))))
        rows = sql("SELECT count(*), {} FROM {} WHERE {} GROUP BY {}", columns, tables, self._where, columns).fetch()
        return {tuple(buckets): count for count, *buckets in rows}

    def _has_many_values(self, field: FieldRef) -> bool:
        """Return whether there are too many values to list. A sample usually shows it, which spares a full scan."""
        is_measured = _compile_kind_condition(field.histogram_kinds)
        rows = sql("{}, {} WHERE {} AND {}", self._tables, self._unnest(field), self._where, is_measured)
        statement = "SELECT count(*) FROM (SELECT DISTINCT value FROM (SELECT value FROM {} LIMIT {}) AS a) AS b"
        for limit in (_SAMPLE_ROWS, None):
            [(distinct,)] = sql(statement, rows, limit).fetch()
            if distinct > MAX_DISCRETE_VALUES:
                return True
        return False

    def _distinct_if_needed(self, field: FieldRef) -> Sql:
        """Return the keyword DISTINCT if one match may have several values of the field."""
        may_repeat = field.list_depth or (field.is_object_field and not self._counts_objects)
        return Sql("DISTINCT" if may_repeat else "")

    def _unnest(self, field: FieldRef, only_picked: bool = False) -> Sql:
        """Return an item for a FROM clause that has a row for each `value` of the current match.

        An asset has the values of its visible objects or, with `only_picked`, of those that the query picks.
        """
        if field.scope == OUTCOME_COUNT:
            assert self._outcomes
            return sql(
                """LATERAL (
                    SELECT to_jsonb((
                        SELECT count(*) FROM {} WHERE annotation ->> 'outcome' = ANY({}::text[]) AND {}
                    )) AS value FROM ({}) AS labels WHERE labels.asset_id = asset.id OFFSET 0
                ) AS counted""",
                OUTCOME_ANNOTATIONS,
                list(OUTCOME_COUNTS[field.path]),
                self._is_visible,
                select_outcome_rows(self._outcomes),
            )
        values = locate_field(field).unnest()
        if self._counts_objects or not field.is_object_field:
            return values
        statement = "LATERAL (SELECT value FROM {}, {} WHERE labels.asset_id = asset.id AND {}) AS found"
        return sql(
            statement, select_annotations(self._outcomes), values, self._is_picked if only_picked else self._is_visible
        )

    def _select_sort_value(self, order: SortOrder) -> Sql:
        """Return a subquery for the current match's value that comes first in this order, and for its sort key."""
        assert order.field
        return sql(
            "SELECT value, {} FROM {} WHERE {} ORDER BY {} LIMIT 1",
            _SORT_KEY,
            self._unnest(order.field, only_picked=True),
            _compile_kind_condition(SCALARS),
            Sql("kind DESC, number DESC, text DESC" if order.descending else "kind, number, text"),
        )


def _select_sort_key(value: Value | None) -> Sql:
    json_text = None if value is None else literal(value)
    return sql("SELECT {} FROM (SELECT {}::jsonb AS value) AS given", _SORT_KEY, json_text)


def _select_keyed_rows(order: SortOrder, id_: Sql, tables: Sql, where: Sql) -> Sql:
    """Return a subquery for each row's id and full sort key.

    `tie` is negated in a descending order, so that equal values still keep the order of their ids.
    """
    return sql(
        """(
            SELECT {} AS id, {} AS tie, coalesce(kind, {}) AS kind, coalesce(number, 0) AS number,
                coalesce(text, '') AS text
            FROM {} WHERE {}
        ) AS keyed""",
        id_,
        sql("-{}", id_) if order.descending else id_,
        _KIND_BEFORE_ALL if order.descending else _KIND_AFTER_ALL,  # Rows without a value come last either way.
        tables,
        where,
    )


def _compare_with_cursor(order: SortOrder, cursor: Cursor, key_names: list[str], reads_descending: bool) -> Sql:
    """Return the condition for the rows that are read after the cursor's own."""
    key = Sql(", ".join(key_names))
    table = sql("({}) AS first", _select_sort_key(cursor.value))
    cursor_row = _select_keyed_rows(order, sql("{}::bigint", cursor.id), table, Sql("TRUE"))
    return sql("({}) {} (SELECT {} FROM {})", key, Sql("<" if reads_descending else ">"), key, cursor_row)


def _compile_kind_condition(kinds: tuple[Kind, ...]) -> Sql:
    if kinds == SCALARS:
        return Sql("jsonb_typeof(value) IN ('boolean', 'number', 'string')")
    return join_conditions("OR", [condition for kind, condition in _KIND_CONDITIONS.items() if kind in kinds])


def _compile_measure(field: FieldRef) -> Sql:
    """Return `value` as the number that a histogram of the field measures. It is NULL for values of other kinds."""
    if field.histogram_kinds == NUMBERS:
        return _NUMBER
    return _SECONDS if field.histogram_kinds else Sql("NULL::numeric")


def _compile_bucket(axis: Axis) -> Sql:
    """Return the index of the bucket that `value` falls into. It is NULL if there is no such bucket."""
    if not axis.is_binned:
        return sql("array_position({}::jsonb[], value) - 1", list(map(literal, axis.values)))
    if axis.field.histogram_kinds == NUMBERS:
        return sql("width_bucket({}, {}::numeric[])", _NUMBER, list(map(literal, axis.values)))
    return sql("width_bucket({}, {}::timestamptz[])", VALUE_INSTANT, list(axis.values))


def _parse_value(json_text: str) -> Value:
    """Parse a value and pass it through its key, so that both engines spell a number in the same way."""
    return from_key(to_key(jsontext.loads(json_text)))
