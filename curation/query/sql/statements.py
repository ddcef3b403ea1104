"""Composes parameterised SQL from fragments, and runs it under the time limit of a query."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from django.conf import settings
from django.db import DataError, OperationalError, transaction
from psycopg.errors import QueryCanceled

from curation.core.sql import execute, fetch_all, fetch_ids
from curation.query.engine import complex_pattern_error, timeout_error


@dataclass(frozen=True)
class Sql:
    """A fragment of SQL. `text` must come from the source code, and whatever a user wrote must go in `params`."""

    text: str
    params: tuple[Any, ...] = ()

    def fetch(self) -> list[tuple[Any, ...]]:
        return fetch_all(self.text, self.params)

    def run(self) -> int:
        """Execute the statement, and return the number of rows that it affected."""
        return execute(self.text, self.params)


def sql(template: str, *arguments: Any) -> Sql:
    """Fill each `{}` with an argument. An `Sql` is inserted, and any other value becomes a parameter."""
    parts = [argument if isinstance(argument, Sql) else Sql("%s", (argument,)) for argument in arguments]
    return Sql(template.format(*(part.text for part in parts)), sum((part.params for part in parts), ()))


def join_conditions(operator: Literal["AND", "OR"], conditions: Sequence[Sql]) -> Sql:
    """Join conditions in parentheses. Without any, AND gives TRUE and OR gives FALSE."""
    if not conditions:
        return Sql("TRUE" if operator == "AND" else "FALSE")
    template = f" {operator} ".join("{}" for _ in conditions)
    return sql(f"({template})", *conditions)


@contextmanager
def time_limit() -> Iterator[None]:
    """Run the block in a transaction in which a slow statement or too complex a pattern raises `QueryError`."""
    try:
        with transaction.atomic():
            # Compiling a statement of many conditions to machine code takes far longer than running it.
            execute(
                "SET LOCAL jit = off; SET LOCAL statement_timeout = %s", [int(settings.SCENEBOX_QUERY_SECONDS * 1000)]
            )
            yield
    except OperationalError as error:
        if isinstance(error.__cause__, QueryCanceled):
            raise timeout_error() from None
        raise
    except DataError as error:
        if "regular expression" in str(error):
            raise complex_pattern_error() from None
        raise


def fetch_matching_ids(statement: Sql) -> np.ndarray:
    """Return the ascending ids that a user's query selects in a job. Only this statement gets the limit of queries."""
    [(outer_limit,)] = fetch_all("SHOW statement_timeout")
    with time_limit():
        ids = fetch_ids(statement.text, statement.params)
        execute("SET LOCAL statement_timeout = %s", [outer_limit])
    return ids
