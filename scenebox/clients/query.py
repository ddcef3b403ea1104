"""The client's calls that read: counts, searches, facets and the field catalogue."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from scenebox.clients.results import Asset, Breakdown, Completion, Facet, Field, FoundObject, Histogram
from scenebox.clients.transport import Transport, as_list
from scenebox.errors import InvalidInput

Unit = Literal["asset", "object"]
_SEARCH_PAGE_SIZE = 2_000


class QueryCalls:
    """The methods of `SceneEngineClient` that answer queries. An empty query matches every asset.

    Their objects leave predictions out, unless a condition names `source` or the call has `predictions=True`. With
    a `version` such as `"train@v2"`, a call answers from that version's frozen labels and metadata, and hides none.
    """

    _transport: Transport

    def count(
        self,
        query: str = "",
        unit: Unit = "asset",
        predictions: bool = False,
        version: str | None = None,
    ) -> int:
        """Return the number of matching assets, or of their objects.


        Args:
            query: A query that picks the assets.
            unit: Whether to count assets, or the annotations that the query's `object(…)` picks.
            predictions: Whether predictions count as objects, even where no condition names a `source`.
            version: A version such as `"train@v2"`, which answers in place of the project.
        """
        return self._transport.call(
            "POST", "count/", {"query": query, "predictions": predictions, "unit": unit, "version": version}
        )["count"]

    def search(
        self,
        query: str = "",
        sort: str | None = None,
        limit: int | None = None,
        offset: int = 0,
        predictions: bool = False,
        version: str | None = None,
    ) -> Iterator[Asset]:
        """Iterate over the matching assets, each as `{"id", "metadata", "annotations"}`.

        Args:
            query: The query. A faulty one raises `QueryError` at once, and not at the first `next()`.
            sort: A field to sort by. A leading `-` sorts in descending order.
            limit: The maximum number of results. By default there is none, and pages are fetched as they are needed.
            offset: The number of results to skip.
            predictions: Whether predictions count as objects, even where no condition names a `source`.
            version: A version to search instead of the project.
        """
        return self._search(
            "search/",
            {"query": query, "predictions": predictions, "sort": sort or None, "version": version},
            limit,
            offset,
        )

    def search_objects(
        self,
        query: str = "",
        sort: str | None = None,
        limit: int | None = None,
        offset: int = 0,
        predictions: bool = False,
        version: str | None = None,
    ) -> Iterator[FoundObject]:
        """Iterate over the annotations that the query's `object(…)` picks.

        Each comes as `{"asset_id", "metadata", "annotation"}`.

        Args:
            query: The query. Without an `object(…)`, all annotations of its matches come.
            sort: A field to sort by. A leading `-` sorts in descending order.
            limit: The maximum number of results.
            offset: The number of results to skip.
            predictions: Whether predictions count as objects, even where no condition names a `source`.
            version: A version such as `"train@v2"`, which answers in place of the project.
        """
        return self._search(
            "search-objects/",
            {"query": query, "predictions": predictions, "sort": sort or None, "version": version},
            limit,
            offset,
        )

    def facets(
        self,
        fields: Iterable[str],
        query: str = "",
        limit: int = 1_000,
        unit: Unit = "asset",
        containing: str = "",
        predictions: bool = False,
        version: str | None = None,
    ) -> dict[str, Facet]:
        """Count the matches by the values of each field.

        Args:
            fields: The paths of the fields.
            query: A query that picks what is counted.
            limit: The number of values to return for each field, starting with the commonest.
            unit: Whether to count assets, or the annotations that the query's `object(…)` picks.
            containing: A text that the returned values must contain.
            predictions: Whether predictions count as objects, even where no condition names a `source`.
            version: A version to count instead of the project.

        Returns:
            For each field, a dict of its `values` or `bins` with their counts, and the count of `missing` values.
        """
        request = {
            "fields": as_list(fields),
            "query": query,
            "predictions": predictions,
            "limit": limit,
            "unit": unit,
            "containing": containing,
        }
        return self._transport.call("POST", "facets/", request | {"version": version})

    def histogram(
        self,
        field: str,
        query: str = "",
        bins: int = 20,
        unit: Unit = "asset",
        predictions: bool = False,
        version: str | None = None,
    ) -> Histogram:
        """Return the `bins` of a field's numbers or dates among the matches, and the count of `missing` values.

        The edges are round numbers, so there may be fewer bins than were asked for.

        Args:
            field: The field as a query spells it, such as `"weather"` or `"camera.lens"`.
            query: A query that picks the assets.
            bins: The most bins to make.
            unit: Whether to count assets, or the annotations that the query's `object(…)` picks.
            predictions: Whether predictions count as objects, even where no condition names a `source`.
            version: A version such as `"train@v2"`, which answers in place of the project.
        """
        return self._transport.call(
            "POST",
            "histogram/",
            {
                "field": field,
                "query": query,
                "predictions": predictions,
                "bins": bins,
                "unit": unit,
                "version": version,
            },
        )

    def breakdown(
        self,
        rows: str,
        columns: str,
        query: str = "",
        limit: int = 20,
        unit: Unit = "asset",
        predictions: bool = False,
        version: str | None = None,
    ) -> Breakdown:
        """Count the matches by two fields at once, with up to `limit` values of each.

        Args:
            rows: The first field.
            columns: The second field.
            query: A query that picks the assets.
            limit: The most values of each field.
            unit: Whether to count assets, or the annotations that the query's `object(…)` picks.
            predictions: Whether predictions count as objects, even where no condition names a `source`.
            version: A version such as `"train@v2"`, which answers in place of the project.

        Returns:
            The facets of the two fields as `rows` and `columns`, and the matches in both as `counts[row][column]`.
        """
        request = {
            "rows": rows,
            "columns": columns,
            "query": query,
            "predictions": predictions,
            "limit": limit,
            "unit": unit,
            "version": version,
        }
        return self._transport.call("POST", "breakdown/", request)

    def fields(self) -> list[Field]:
        """Return `{"scope", "path", "count", "types"}` for each field that has a value somewhere in the project."""
        return sorted(self._transport.pages("fields/"), key=lambda field: (field["scope"], field["path"]))

    def complete(self, query: str, position: int | None = None, limit: int = 20) -> Completion:
        """Suggest fields, values or sets for a query that is being typed.

        Args:
            query: The text so far.
            position: The index of the cursor in the text. It defaults to the end.
            limit: The maximum number of suggestions.

        Returns:
            A dict of `suggestions`, each with a `text` that replaces the query from `start` to `end`.
        """
        return self._transport.call("POST", "complete/", {"query": query, "position": position, "limit": limit})

    def _search(self, path: str, request: dict[str, Any], limit: int | None, offset: int) -> Iterator[Any]:
        """Fetch the first page now, so that a faulty query raises at the call, and the others on demand."""
        if limit is not None and limit < 0:
            raise InvalidInput(f"limit cannot be negative, and is {limit}.")

        def fetch_page(remaining: float, start: dict[str, Any]) -> dict[str, Any]:
            page_size = max(1, min(remaining, _SEARCH_PAGE_SIZE))
            return self._transport.call("POST", path, request | start | {"limit": page_size})

        def iterate_results(page: dict[str, Any], remaining: float) -> Iterator[dict[str, Any]]:
            while remaining:
                yield from page["results"]
                remaining -= len(page["results"])
                if not remaining or not page["next_cursor"]:
                    return
                page = fetch_page(remaining, {"cursor": page["next_cursor"]})

        max_results = math.inf if limit is None else limit
        return iterate_results(fetch_page(max_results, {"offset": offset}), max_results)
