"""The API for sources, the field catalogue, and single assets."""

from django.db.models import Q
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets import services
from curation.assets.catalogue import describe_fields
from curation.assets.models import Field
from curation.assets.serializers import (
    AssetSerializer,
    FieldSerializer,
    MetadataChangeSerializer,
    NewSourceSerializer,
    ProblemsSerializer,
    SourceSerializer,
    UrlRequestSerializer,
    UrlsSerializer,
)
from curation.assets.signed_urls import UrlSigner
from curation.assets.sources import register_source
from curation.core.api import ApiView


class Sources(ApiView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}
    audit_actions = {"post": "Register a source, or replace its endpoint and keys"}

    @extend_schema(responses=SourceSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the folders and bucket prefixes that the project may read."""
        return self.paginate(self.project.sources.all(), SourceSerializer)

    @extend_schema(request=NewSourceSerializer, responses={201: SourceSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Register a source, or replace its endpoint and keys. This needs an administrator."""
        body = self.body(NewSourceSerializer)
        source = register_source(self.project, body.pop("uri"), self.caller.user, body)
        return Response(SourceSerializer(source).data, status=201)


class Fields(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=FieldSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the field catalogue, which has an entry for each path or label source that is in use."""
        totals = self.project.fields.filter(Q(type=Field.ANY_TYPE) | Q(scope=Field.Scope.LABEL_SOURCE), count__gt=0)
        return self.paginate_with(totals, lambda page: describe_fields(self.project, page))


class AssetDetail(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=AssetSerializer)
    def get(self, request: Request, project: str, asset_id: str) -> Response:
        """Return one asset, with the annotations of every label source."""
        return Response(services.describe_assets(services.check_asset_ids(self.project, [asset_id]))[0])


class AssetMetadata(ApiView):
    access = {"patch": Access.WRITE}
    audit_actions = {"patch": "Merge `values` into the metadata and drop the keys in `remove`"}

    @extend_schema(request=MetadataChangeSerializer, responses=ProblemsSerializer)
    def patch(self, request: Request, project: str, asset_id: str) -> Response:
        """Merge `values` into the metadata and drop the keys in `remove`."""
        asset = services.find_asset(self.project, asset_id)
        notes = services.update_metadata(asset, **self.body(MetadataChangeSerializer))
        return Response({"problems": [{"path": asset.uri, "reason": note} for note in notes]})


class AssetUrls(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=UrlRequestSerializer, responses=UrlsSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return expiring URLs of the originals, by asset id."""
        ids = services.check_asset_ids(self.project, self.body(UrlRequestSerializer)["ids"])
        assets = self.project.assets.select_related("source").in_bulk(ids)
        signer = UrlSigner(request.build_absolute_uri("/"))
        return Response({"urls": {str(id_): signer.original(assets[id_]) for id_ in ids}})


urlpatterns = [
    path("sources/", Sources.as_view()),
    path("fields/", Fields.as_view()),
    path("asset-urls/", AssetUrls.as_view()),
    path("assets/<str:asset_id>/", AssetDetail.as_view()),
    path("assets/<str:asset_id>/metadata/", AssetMetadata.as_view()),
]
