from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db import DataError, OperationalError, transaction
from psycopg.errors import QueryCanceled

from curation.core.sql import execute, fetch_all
from curation.query.engine import too_complex, too_slow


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


def join_conditions(word: str, parts: Iterable[Sql], empty: str) -> Sql:
    parts = list(parts)
    return sql("(" + f" {word} ".join(["{}"] * len(parts)) + ")", *parts) if parts else Sql(empty)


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
