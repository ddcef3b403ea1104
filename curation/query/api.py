"""These calls only read. They are POSTs because a query can be longer than a URL may be."""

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


class _Reading(ApiView):
    access = {"post": Access.READ}


class Count(_Reading):
    @extend_schema(request=serializers.CountRequestSerializer, responses=serializers.CountSerializer)
    def post(self, request: Request, project: str) -> Response:
        """The number of assets, or objects, that match."""
        return Response({"count": count_assets(self.project, **self.body(serializers.CountRequestSerializer))})


class Search(_Reading):
    @extend_schema(request=serializers.SearchSerializer, responses=serializers.SearchPageSerializer)
    def post(self, request: Request, project: str) -> Response:
        """A page of the assets that match."""
        return _paged(find_page(self.project, **self.body(serializers.SearchSerializer), describe=True))


class SearchObjects(_Reading):
    @extend_schema(request=serializers.ObjectSearchSerializer, responses=serializers.ObjectPageSerializer)
    def post(self, request: Request, project: str) -> Response:
        """A page of the annotations that the query's `object(…)` picks, on the assets that match."""
        options = self.body(serializers.ObjectSearchSerializer)
        return _paged(find_page(self.project, **options, unit="object", describe=True))


class Facets(_Reading):
    @extend_schema(request=serializers.FacetRequestSerializer, responses=OpenApiTypes.OBJECT)
    def post(self, request: Request, project: str) -> Response:
        """For each field, its `values` or `bins` with counts, and how many matches have it `missing`."""
        return Response(get_facets(self.project, **self.body(serializers.FacetRequestSerializer)))


class Histogram(_Reading):
    @extend_schema(request=serializers.HistogramRequestSerializer, responses=OpenApiTypes.OBJECT)
    def post(self, request: Request, project: str) -> Response:
        """`bins` of a field's numbers or dates, and how many matches have it `missing`."""
        return Response(get_histogram(self.project, **self.body(serializers.HistogramRequestSerializer)))


class Breakdown(_Reading):
    @extend_schema(request=serializers.BreakdownRequestSerializer, responses=OpenApiTypes.OBJECT)
    def post(self, request: Request, project: str) -> Response:
        """The facets of two fields as `rows` and `columns`, and `counts[row][column]` of the matches in both."""
        return Response(get_breakdown(self.project, **self.body(serializers.BreakdownRequestSerializer)))


class Complete(_Reading):
    @extend_schema(request=serializers.CompletionRequestSerializer, responses=OpenApiTypes.OBJECT)
    def post(self, request: Request, project: str) -> Response:
        """`suggestions` of fields or values, each with a `text` to replace the query from `start` to `end`."""
        return Response(complete_query(self.project, **self.body(serializers.CompletionRequestSerializer)))


def _paged(page: Page) -> Response:
    return Response({name: getattr(page, name) for name in ("results", "next_cursor", "previous_cursor", "count")})


urlpatterns = [
    path("count/", Count.as_view()),
    path("search/", Search.as_view()),
    path("search-objects/", SearchObjects.as_view()),
    path("facets/", Facets.as_view()),
    path("histogram/", Histogram.as_view()),
    path("breakdown/", Breakdown.as_view()),
    path("complete/", Complete.as_view()),
]
