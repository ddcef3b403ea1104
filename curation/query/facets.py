"""How the assets that match a query are spread over the values of a field."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from curation.accounts.models import Project
from curation.assets.models import Field
from curation.query import names
from curation.query.parser import parse_field
from curation.query.sql import ANNOTATIONS, VALUE_INSTANT, Sql, locate, matching, sql, time_limit
from curation.query.tree import Path
from scenebox import jsontext

MOST_DISCRETE_VALUES = 32
"""Whole numbers or dates with more distinct values than this are binned."""
_BINS = 20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = Sql("CASE WHEN jsonb_typeof(value) = 'number' THEN value::numeric END")
_SECONDS = sql("extract(epoch FROM {})", VALUE_INSTANT)


def facets(project: Project, fields: list[str], query: str, limit: int) -> dict[str, dict[str, Any]]:
    condition = matching(project, query)
    with time_limit():
        [(total,)] = sql("SELECT count(*) FROM assets_asset AS asset WHERE {}", condition).fetch()
        return {name: _facet(project, parse_field(name), condition, total, limit) for name in fields}


def _facet(project: Project, path: Path, condition: Sql, total: int, limit: int) -> dict[str, Any]:
    in_object = (
        path.keys[0] == "object"
        and len(path.keys) > 1
        and not names.entries(project, Field.Scope.METADATA, path.keys).exists()
    )
    field = locate(project, Path(path.keys[1:], 0) if in_object else path, in_object)
    tables = sql("{}, {}", ANNOTATIONS, field.values()) if in_object else field.values()
    link = Sql("labels.asset_id = asset.id" if in_object else "TRUE")
    rows = sql("FROM assets_asset AS asset, {} WHERE {} AND {} AND value <> 'null'", tables, link, condition)

    is_numeric = bool(field.types & {"integer", "float"})
    measure = _NUMBER if is_numeric else _SECONDS if "date" in field.types else Sql("NULL::numeric")
    [(present, distinct, low, high, has_fractions)] = sql(
        """
        SELECT count(DISTINCT id), count(DISTINCT measure), min(measure), max(measure), bool_or(scale(measure) > 0)
        FROM (SELECT asset.id, {} AS measure {}) AS measured
        """,
        measure,
        rows,
    ).fetch()
    if distinct <= MOST_DISCRETE_VALUES and not (is_numeric and has_fractions):
        return {**_values(rows, limit), "missing": total - present}
    facet = {"bins": _bins(rows, measure, low, high, is_numeric), "missing": total - present}
    if others := _values(sql("{} AND {} IS NULL", rows, measure), limit)["values"]:
        facet["other_values"] = others
    return facet


def _values(rows: Sql, limit: int) -> dict[str, Any]:
    found = sql(
        """
        SELECT value::text, count(DISTINCT asset.id) AS assets, count(*) OVER () {} AND jsonb_typeof(value) <> 'object'
        GROUP BY value ORDER BY assets DESC, jsonb_typeof(value), {}, (value #>> '{{}}') COLLATE "C" LIMIT {}
        """,
        rows,
        _NUMBER,
        limit,
    ).fetch()
    values = [{"value": jsontext.loads(text), "count": assets} for text, assets, _ in found]
    return {"values": values, "distinct": found[0][2] if found else 0}


def _bins(rows: Sql, measure: Sql, low: Decimal, high: Decimal, is_numeric: bool) -> list[dict[str, Any]]:
    edges = bin_edges(low, high, is_numeric)
    counts = dict(
        sql(
            "SELECT width_bucket({}, {}::numeric[]), count(DISTINCT asset.id) {} GROUP BY 1",
            measure,
            edges,
            rows,
        ).fetch()
    )
    shown = [_number(edge) if is_numeric else _instant(edge) for edge in edges]
    return [{"start": shown[n - 1], "end": shown[n], "count": counts.get(n, 0)} for n in range(1, len(edges))]


def bin_edges(low: Decimal, high: Decimal, is_numeric: bool) -> list[Decimal]:
    """Round edges. A bin holds its start and not its end, so `x >= start and x < end` selects it."""
    rough = (high - low or abs(high) or Decimal(1)) / _BINS
    if is_numeric or rough < 1:
        unit = Decimal(1).scaleb(rough.adjusted())
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    else:
        steps = (1, 5, 15, 60, 300, 900, 3_600, 21_600)
        step = Decimal(next((size for size in steps if size >= rough), math.ceil(rough / 86_400) * 86_400))
    return [step * number for number in range(math.floor(low / step), math.floor(high / step) + 2)]


def _number(edge: Decimal) -> int | float:
    return int(edge) if edge == edge.to_integral_value() else float(edge)


def _instant(seconds: Decimal) -> str:
    earliest, latest = datetime.min.replace(tzinfo=UTC) - _EPOCH, datetime.max.replace(tzinfo=UTC) - _EPOCH
    since_epoch = min(max(timedelta(microseconds=int(seconds * 10**6)), earliest), latest)
    return (_EPOCH + since_epoch).isoformat().replace("+00:00", "Z")
