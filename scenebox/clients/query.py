"""The client's calls that read: counts, searches, facets and the field catalogue."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from scenebox.clients.transport import Transport, as_list
from scenebox.errors import InvalidInput

Unit = Literal["asset", "object"]
_SEARCH_PAGE = 2_000


class QueryCalls:
    """With `unit="object"`, a call counts the annotations that the query's `object(…)` picks, and not assets."""

    _transport: Transport

    def count(self, query: str = "", unit: Unit = "asset") -> int:
        return self._transport.call("POST", "count/", {"query": query, "unit": unit})["count"]

    def search(
        self, query: str = "", sort: str | None = None, limit: int | None = None, offset: int = 0
    ) -> Iterator[dict[str, Any]]:
        """Yields `{"id", "metadata", "annotations"}`. A faulty query raises here, not on the first `next()`."""
        return self._results("search/", {"query": query, "sort": sort or None}, limit, offset)

    def search_objects(
        self, query: str = "", sort: str | None = None, limit: int | None = None, offset: int = 0
    ) -> Iterator[dict[str, Any]]:
        """Yields `{"asset_id", "metadata", "annotation"}` for each annotation that the query's `object(…)` picks."""
        return self._results("search-objects/", {"query": query, "sort": sort or None}, limit, offset)

    def facets(
        self, fields: Iterable[str], query: str = "", limit: int = 1_000, unit: Unit = "asset", containing: str = ""
    ) -> dict[str, dict[str, Any]]:
        """For each field, the `limit` commonest `values`, or `bins`, and `missing`."""
        request = {"fields": as_list(fields), "query": query, "limit": limit, "unit": unit, "containing": containing}
        return self._transport.call("POST", "facets/", request)

    def histogram(self, field: str, query: str = "", bins: int = 20, unit: Unit = "asset") -> dict[str, Any]:
        """`bins` of a field's numbers or dates, and `missing`. Edges are round, so there may be fewer."""
        return self._transport.call("POST", "histogram/", {"field": field, "query": query, "bins": bins, "unit": unit})

    def breakdown(
        self, rows: str, columns: str, query: str = "", limit: int = 20, unit: Unit = "asset"
    ) -> dict[str, Any]:
        """The facets of two fields as `rows` and `columns`, and `counts[row][column]` of what is in both."""
        request = {"rows": rows, "columns": columns, "query": query, "limit": limit, "unit": unit}
        return self._transport.call("POST", "breakdown/", request)

    def fields(self) -> list[dict[str, Any]]:
        """The field catalogue: `{"scope", "path", "count", "types"}` for each field that has a value somewhere."""
        return sorted(self._transport.pages("fields/"), key=lambda field: (field["scope"], field["path"]))

    def complete(self, query: str, position: int | None = None, limit: int = 20) -> dict[str, Any]:
        """`suggestions` of fields or values, each with a `text` to replace the query from `start` to `end`."""
        return self._transport.call("POST", "complete/", {"query": query, "position": position, "limit": limit})

    def _results(self, path: str, request: dict[str, Any], limit: int | None, offset: int) -> Iterator[dict[str, Any]]:
        if limit is not None and limit < 0:
            raise InvalidInput(f"limit cannot be negative, and is {limit}.")

        def page(wanted: float, **start: Any) -> dict[str, Any]:
            return self._transport.call("POST", path, request | start | {"limit": max(1, min(wanted, _SEARCH_PAGE))})

        def results(answer: dict[str, Any], wanted: float) -> Iterator[dict[str, Any]]:
            while wanted:
                yield from answer["results"]
                wanted -= len(answer["results"])
                if not wanted or not answer["next_cursor"]:
                    return
                answer = page(wanted, cursor=answer["next_cursor"])

        most = float("inf") if limit is None else limit
        return results(page(most, offset=offset), most)
