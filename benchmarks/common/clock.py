"""Lets time pass for a database, by moving every time in it into the past."""

from typing import Any

# Jobs and projects come last, since their times decide when retention starts.
_COLUMNS = """
    SELECT table_name, array_agg(column_name::text) FROM information_schema.columns
    WHERE table_schema = 'public' AND data_type = 'timestamp with time zone'
    GROUP BY table_name ORDER BY table_name = 'accounts_project', table_name = 'jobs_job'
"""


def move_clock(cursor: Any, days: int) -> None:
    cursor.execute(_COLUMNS)
    for table, columns in cursor.fetchall():
        changes = ", ".join(f'"{column}" = "{column}" - make_interval(days => {days})' for column in columns)
        cursor.execute(f'UPDATE "{table}" SET {changes}')
