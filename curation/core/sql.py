"""Helpers for raw SQL, for the bulk statements that the ORM would make several times slower."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from django.db import connection

from scenebox import jsontext

IDS_PER_STATEMENT = 200_000
_MAY_HOLD_LARGE_FLOAT = re.compile(r"e\+?[0-9]+[,\]}]")
_STRING_OR_LARGE_FLOAT = re.compile(r'"(?:[^"\\]|\\.)*"|(\d(?:\.\d+)?e\+?\d+)')


def jsonb_text(value: dict[str, Any] | list[Any]) -> str:
    """Return JSON text for a JSONB column.

    JSONB would hand 1e+23 back as an integer, so such floats are written out with a decimal point.
    """
    text = jsontext.dumps(value).decode()
    if not _MAY_HOLD_LARGE_FLOAT.search(text):
        return text
    return _STRING_OR_LARGE_FLOAT.sub(lambda match: f"{Decimal(match[1]):f}.0" if match[1] else match[0], text)


def fetch_all(statement: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchall()


def execute(statement: str, params: Sequence[Any] = ()) -> int:
    """Run a statement, and return the number of rows that it affected."""
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.rowcount


def advisory_lock(name: str) -> None:
    """Wait for the lock with this name, and hold it until the current transaction ends."""
    execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def fetch_ids(statement: str, params: Sequence[Any] = ()) -> np.ndarray:
    """Return the ids that a statement selects, in ascending order.

    PostgreSQL sends them as packed arrays, which is faster than a row each.
    """
    packed = f"SELECT string_agg(int8send(id), '') FROM ({statement}) AS found (id) GROUP BY id >> 22"
    ids = np.frombuffer(b"".join(part for (part,) in fetch_all(packed, params)), ">i8").astype(np.int64)
    ids.sort()
    return ids


def stream_rows(statement: str, params: Sequence[Any], types: Sequence[str]) -> Generator[tuple[Any, ...], None, None]:
    """Yield a statement's rows while PostgreSQL makes the next. No other statement can run until this is closed."""
    with (
        connection.wrap_database_errors,
        connection.cursor() as cursor,
        # This is the driver's own cursor, because with DEBUG on Django's `copy` takes no parameters.
        cursor.cursor.copy(f"COPY ({statement}) TO STDOUT (FORMAT BINARY)", params) as copy,
    ):
        copy.set_types(types)
        yield from copy.rows()


def copy_rows(table_and_columns: str, rows: Iterable[Sequence[Any]]) -> None:
    """Insert rows with COPY. PostgreSQL stores the first rows of a generator while it makes the later ones."""
    with (
        connection.wrap_database_errors,
        connection.cursor() as cursor,
        cursor.copy(f"COPY {table_and_columns} FROM STDIN") as copy,
    ):
        for row in rows:
            copy.write_row(row)


def id_array(ids: Iterable[int]) -> str:
    """Return a value for `%s::bigint[]`. Parsing one literal is much faster than adapting each element."""
    return "{" + ",".join(map(str, ids)) + "}"


def id_arrays(ids: Sequence[int] | np.ndarray) -> Iterator[str]:
    """Yield `id_array` values that together hold the ids, each small enough for one statement."""
    for start in range(0, len(ids), IDS_PER_STATEMENT):
        yield id_array(np.asarray(ids[start : start + IDS_PER_STATEMENT]).tolist())
