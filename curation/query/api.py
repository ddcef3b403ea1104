"""These calls only read. They are POSTs because a query can be longer than a URL may be."""

from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.accounts.rest import ApiView, QueryField
from curation.assets.api import AssetSerializer
from curation.assets.services import describe_assets
from curation.query.facets import facets
from curation.query.search import count_assets, find_page


class QuerySerializer(serializers.Serializer):
    query = QueryField(default="")


class CountSerializer(serializers.Serializer):
    count = serializers.IntegerField()


class SearchSerializer(QuerySerializer):
    sort = serializers.CharField(default=None, allow_null=True, help_text="A field; with '-' before it, descending.")
    limit = serializers.IntegerField(default=100, min_value=1, max_value=5_000)
    cursor = serializers.CharField(default=None, allow_null=True, help_text="`next_cursor` of the page before.")


class SearchPageSerializer(serializers.Serializer):
    results = AssetSerializer(many=True)
    next_cursor = serializers.CharField(allow_null=True)


class FacetRequestSerializer(QuerySerializer):
    limit = serializers.IntegerField(default=1_000, min_value=1, max_value=100_000, help_text="Values per field.")

    def get_fields(self) -> dict[str, serializers.Field]:
        # A serializer's own attribute is called `fields`, so this one cannot be declared in the class.
        names = serializers.ListField(child=serializers.CharField(trim_whitespace=False), max_length=100)
        return super().get_fields() | {"fields": names}


class Count(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=QuerySerializer, responses=CountSerializer)
    def post(self, request: Request, project: str) -> Response:
        """The number of assets that match."""
        return Response({"count": count_assets(self.project, **self.body(QuerySerializer))})


class Search(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=SearchSerializer, responses=SearchPageSerializer)
    def post(self, request: Request, project: str) -> Response:
        """A page of the assets that match."""
        page = find_page(self.project, **self.body(SearchSerializer))
        return Response({"results": describe_assets(page.ids), "next_cursor": page.next_cursor})


class Facets(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=FacetRequestSerializer, responses=OpenApiTypes.OBJECT)
    def post(self, request: Request, project: str) -> Response:
        """For each field, its `values` or `bins` with counts of assets, and how many have it `missing`."""
        return Response(facets(self.project, **self.body(FacetRequestSerializer)))


urlpatterns = [
    path("count/", Count.as_view()),
    path("search/", Search.as_view()),
    path("facets/", Facets.as_view()),
]
