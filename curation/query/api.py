"""The query API. Its calls only read, and are POSTs because a query can be longer than a URL may be."""

from typing import Any

from django.http import FileResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.query import serializers
from curation.query.completion import complete_query
from curation.query.facets import get_breakdown, get_facets, get_histogram
from curation.query.services import Page, count_assets, find_page
from curation.query.tables.writing import write_table
from scenebox.constants import ARROW_CONTENT_TYPE

# A serializer cannot describe a response whose keys the caller chooses. `BreakdownSerializer` registers `Facet`.
_FACETS_BY_FIELD = {"type": "object", "additionalProperties": {"$ref": "#/components/schemas/Facet"}}


class _QueryView(ApiView):
    access = {"post": Access.READ}


class Count(_QueryView):
    @extend_schema(request=serializers.CountRequestSerializer, responses=serializers.CountSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Count the assets, or the objects, that match."""
        return Response({"count": count_assets(self.project, **self.body(serializers.CountRequestSerializer))})


class Search(_QueryView):
    @extend_schema(request=serializers.SearchSerializer, responses=serializers.SearchPageSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return a page of the assets that match."""
        return _build_page_response(find_page(self.project, **self.body(serializers.SearchSerializer), describe=True))


class SearchObjects(_QueryView):
    @extend_schema(request=serializers.ObjectSearchSerializer, responses=serializers.ObjectPageSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return a page of the annotations that the query's `object(…)` picks, on the assets that match."""
        options = self.body(serializers.ObjectSearchSerializer)
        return _build_page_response(find_page(self.project, **options, unit="object", describe=True))


class Table(_QueryView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """Serve a caller that accepts only Arrow. An error is JSON all the same."""
        return super().perform_content_negotiation(request, force=True)

    @extend_schema(
        request=serializers.TableRequestSerializer, responses={(200, ARROW_CONTENT_TYPE): OpenApiTypes.BINARY}
    )
    def post(self, request: Request, project: str) -> FileResponse:
        """Return all matches as an Arrow file, with `asset.id` and a typed column for each field."""
        file = write_table(self.project, **self.body(serializers.TableRequestSerializer))
        response = FileResponse(file, content_type=ARROW_CONTENT_TYPE)
        # The hints about a query without matches find the query here, as they do in any other response.
        vars(response).update(renderer_context=self.get_renderer_context())
        return response


class Facets(_QueryView):
    @extend_schema(request=serializers.FacetRequestSerializer, responses={200: _FACETS_BY_FIELD})
    def post(self, request: Request, project: str) -> Response:
        """Return each field's `values` or `bins` with their counts, and how many matches are `missing` the field."""
        return Response(get_facets(self.project, **self.body(serializers.FacetRequestSerializer)))


class Histogram(_QueryView):
    @extend_schema(request=serializers.HistogramRequestSerializer, responses=serializers.HistogramSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return the `bins` of a field's numbers or dates, and how many matches are `missing` the field."""
        return Response(get_histogram(self.project, **self.body(serializers.HistogramRequestSerializer)))


class Breakdown(_QueryView):
    @extend_schema(request=serializers.BreakdownRequestSerializer, responses=serializers.BreakdownSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return the facets of two fields as `rows` and `columns`, and `counts[row][column]` of the matches in both."""
        return Response(get_breakdown(self.project, **self.body(serializers.BreakdownRequestSerializer)))


class Complete(_QueryView):
    @extend_schema(request=serializers.CompletionRequestSerializer, responses=serializers.CompletionSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Suggest fields or values, each with a `text` that replaces the query from `start` to `end`."""
        return Response(complete_query(self.project, **self.body(serializers.CompletionRequestSerializer)))


def _build_page_response(page: Page) -> Response:
    return Response(
        {
            "results": page.results,
            "next_cursor": page.next_cursor,
            "previous_cursor": page.previous_cursor,
            "count": page.count,
        }
    )


urlpatterns = [
    path("count/", Count.as_view()),
    path("search/", Search.as_view()),
    path("search-objects/", SearchObjects.as_view()),
    path("table/", Table.as_view()),
    path("facets/", Facets.as_view()),
    path("histogram/", Histogram.as_view()),
    path("breakdown/", Breakdown.as_view()),
    path("complete/", Complete.as_view()),
]
