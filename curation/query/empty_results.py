"""Notes the queries of a request that matched nothing, so that hints are looked for only then."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[set[str] | None] = ContextVar("empty_queries", default=None)


@contextmanager
def collect_empty_queries() -> Iterator[set[str]]:
    """Give the block a set that receives the text of each query that it runs without a match."""
    queries: set[str] = set()
    token = _collected.set(queries)
    try:
        yield queries
    finally:
        _collected.reset(token)


def note_match_count(query: str, count: int) -> None:
    if not count and (queries := _collected.get()) is not None:
        queries.add(query)
