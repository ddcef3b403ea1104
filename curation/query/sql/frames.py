"""The SQL for conditions on the frames of drives.

Each is one pass over the project's drives, whose result is a multirange of ids that PostgreSQL searches by bisection.
`IN` or `EXISTS` would leave the choice to the planner, which repeats the pass for each asset if it expects many rows.
"""

import numpy as np

from curation.query.engine import NO_TIME, DriveRows, Grouping
from curation.query.sql.statements import Sql, sql

# The first two are the expressions of the index `assets_by_frame`.
SEQUENCE_JSON = Sql("(asset.metadata #> '{asset,sequence}')")
STEP_JSON = Sql("(asset.metadata #> '{asset,step}')")
_SEQUENCE_TEXT = Sql("(asset.metadata #>> '{asset,sequence}')")
_SENSOR_TEXT = Sql("(asset.metadata #>> '{asset,sensor}')")
_TIMESTAMP_JSON = Sql("(asset.metadata #> '{asset,timestamp}')")
_IS_IN_SEQUENCE = sql("{} IS NOT NULL", SEQUENCE_JSON)
_IS_IN_FRAME = sql("({} AND {} IS NOT NULL)", _IS_IN_SEQUENCE, STEP_JSON)


def compile_frame(project_id: int, condition: Sql) -> Sql:
    """Return the condition that some asset of the same frame meets `condition`."""
    return _is_among(sql("SELECT id FROM {} WHERE holds", _select_frames(project_id, condition, _IS_IN_FRAME)))


def compile_grouping(project_id: int, matches: Sql, grouping: Grouping) -> Sql:
    """Return the condition for the assets that stand for the matches. It leaves out the trash and other projects."""
    group = Sql("sequence, step" if grouping.per == "frame" else "sequence")
    is_grouped = _IS_IN_FRAME if grouping.per == "frame" else _IS_IN_SEQUENCE
    chosen = sql(
        """
        SELECT DISTINCT ON ({}) id FROM {}, LATERAL (SELECT (sensor = {}) IS TRUE) AS own (is_sensor)
        WHERE holds AND (matches OR is_sensor) ORDER BY {}, step IS NULL, is_sensor DESC, step, id
        """,
        group,
        _select_frames(project_id, matches, is_grouped),
        grouping.sensor,
        group,
    )
    is_chosen = sql("CASE WHEN {} THEN {} ELSE {} END", is_grouped, _is_among(chosen), matches)
    return sql("asset.project_id = {} AND {}", project_id, is_chosen)


def select_drive_rows(matches: Sql, with_times: bool, needs_step: bool) -> DriveRows:
    """Implement `ResultSet.get_drive_rows`. The rows come packed, which is faster than a row each."""
    parts = sql(
        """
        SELECT sequence, sensor, string_agg(int8send(id) || int8send(step) || int8send(time), '') FROM (
            SELECT asset.id, {} AS sequence, coalesce({}, '') AS sensor, {} AS step, {} AS time
            FROM assets_asset AS asset WHERE {} AND {} OFFSET 0
        ) AS found WHERE step > {} OR NOT {} GROUP BY sequence, sensor, id >> 22
        """,
        _SEQUENCE_TEXT,
        _SENSOR_TEXT,
        _to_bigint(STEP_JSON),
        _to_bigint(_TIMESTAMP_JSON if with_times else Sql("NULL")),
        _IS_IN_SEQUENCE,
        matches,
        NO_TIME,
        needs_step,
    ).fetch()
    ids, steps, times = np.frombuffer(b"".join(part[2] for part in parts), ">i8").astype(np.int64).reshape(-1, 3).T
    order, lengths = np.argsort(ids), np.array([len(part[2]) // 24 for part in parts], np.int64)
    (sequences, sequence_codes), (sensors, sensor_codes) = (
        np.unique(np.array([part[column] for part in parts], object), return_inverse=True) for column in (0, 1)
    )
    columns = ids[order], steps[order], sequence_codes.repeat(lengths)[order], sensor_codes.repeat(lengths)[order]
    return DriveRows(*columns, sequences.tolist(), sensors.tolist(), times[order] if with_times else None)


def _to_bigint(value: Sql) -> Sql:
    return sql(
        "(CASE WHEN abs({}::numeric) <= {} THEN {}::bigint ELSE {} END)::bigint", value, 2**63 - 1, value, NO_TIME
    )


def _select_frames(project_id: int, condition: Sql, among: Sql) -> Sql:
    """Return a subquery of the assets `among`, which says whether each `matches` and its frame `holds` a match."""
    # `OFFSET 0` keeps the metadata out of the sort.
    return sql(
        """(
            SELECT *, bool_or(matches) OVER (PARTITION BY sequence, step) AS holds FROM (
                SELECT asset.id, {} COLLATE "C" AS sequence, {}::numeric AS step, {} AS sensor, {} AS matches
                FROM assets_asset AS asset WHERE asset.project_id = {} AND asset.deleted_at IS NULL AND {} OFFSET 0
            ) AS tested
        ) AS framed""",
        _SEQUENCE_TEXT,
        STEP_JSON,
        _SENSOR_TEXT,
        condition,
        project_id,
        among,
    )


def _is_among(select_ids: Sql) -> Sql:
    return sql("((SELECT range_agg(int8range(id, id + 1)) FROM ({}) AS found) @> asset.id IS TRUE)", select_ids)
