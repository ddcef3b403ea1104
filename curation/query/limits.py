"""The limits on running a query, which hold for the cache as for SQL."""

import time

from django.conf import settings

from scenebox.errors import QueryError


class Deadline:
    def __init__(self) -> None:
        self._due = time.monotonic() + settings.SCENEBOX_QUERY_SECONDS

    def check(self) -> None:
        if time.monotonic() > self._due:
            raise too_slow()


def too_slow() -> QueryError:
    return QueryError(f"The query ran for more than {settings.SCENEBOX_QUERY_SECONDS:g} seconds, which is the limit.")


def too_complex() -> QueryError:
    return QueryError("A pattern after matches is too complex.")
