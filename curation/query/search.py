"""Counts and pages of the assets that match a query."""

from dataclasses import dataclass
from typing import Any

from django.core import signing

from curation.accounts.models import Project
from curation.query.parser import parse_field
from curation.query.sql import VALUE_INSTANT, VALUE_TEXT, Sql, locate, matching, sql, time_limit
from scenebox.errors import InvalidInput

# Values of mixed types sort as booleans, numbers, dates, text. Assets without a value come last either way.
_SORT_KEY = sql(
    """
    CASE jsonb_typeof(value) WHEN 'boolean' THEN 1 WHEN 'number' THEN 2 ELSE 4 - ({} IS NOT NULL)::int END AS kind,
    CASE jsonb_typeof(value) WHEN 'boolean' THEN value::boolean::int WHEN 'number' THEN value::numeric
        ELSE coalesce(extract(epoch FROM {}), 0) END AS number,
    CASE WHEN jsonb_typeof(value) = 'string' AND {} IS NULL THEN {} ELSE '' END COLLATE "C" AS text
    """,
    *[VALUE_INSTANT] * 3,
    VALUE_TEXT,
)


@dataclass(frozen=True)
class Page:
    ids: list[int]
    next_cursor: str | None


def count_assets(project: Project, query: str) -> int:
    statement = sql("SELECT count(*) FROM assets_asset AS asset WHERE {}", matching(project, query))
    with time_limit():
        return statement.fetch()[0][0]


def find_page(project: Project, query: str, limit: int, sort: str | None = None, cursor: str | None = None) -> Page:
    """A cursor holds the last row's sort key, so edits between pages neither repeat nor skip other assets."""
    signer = signing.Signer(salt=f"scenebox.cursor.{sort or ''}")
    try:
        after = signer.unsign_object(cursor) if cursor else None
    except signing.BadSignature:
        raise InvalidInput("The cursor is damaged, or belongs to another sort order.") from None
    condition = matching(project, query)
    statement = _sorted(project, condition, sort, after) if sort else _in_id_order(condition, after)
    with time_limit():
        rows = sql("{} LIMIT {}", statement, limit + 1).fetch()
    next_cursor = signer.sign_object(rows[limit - 1]) if len(rows) > limit else None
    return Page([row[-1] for row in rows[:limit]], next_cursor)


def _in_id_order(condition: Sql, after: list[Any] | None) -> Sql:
    last_id = after[0] if after else 0
    return sql("SELECT id FROM assets_asset AS asset WHERE {} AND id > {} ORDER BY id", condition, last_id)


def _sorted(project: Project, condition: Sql, sort: str, after: list[Any] | None) -> Sql:
    descending = sort.startswith("-")
    field = locate(project, parse_field(sort[descending:]))
    direction = "DESC" if descending else "ASC"
    order = f"kind {direction}, number {direction}, text {direction}"
    beyond = f"(kind, number, text, tie) {'<' if descending else '>'} ({{}}, {{}}::numeric, {{}}, {{}})"
    return sql(
        f"""
        SELECT kind, number::text AS exact_number, text, tie, id FROM (
            SELECT coalesce(kind, {{}}) AS kind, coalesce(number, 0) AS number, coalesce(text, '') AS text,
                asset.id * {{}} AS tie, asset.id
            FROM assets_asset AS asset LEFT JOIN LATERAL (
                SELECT {{}} FROM {{}} WHERE jsonb_typeof(value) IN ('boolean', 'number', 'string')
                ORDER BY {order} LIMIT 1
            ) AS first_value ON TRUE
            WHERE {{}}
        ) AS keyed WHERE {{}} ORDER BY {order}, tie {direction}
        """,
        0 if descending else 5,
        -1 if descending else 1,  # Equal values keep the order of their ids, in both directions.
        _SORT_KEY,
        field.values(),
        condition,
        sql(beyond, *after[:4]) if after else Sql("TRUE"),
    )
