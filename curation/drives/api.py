"""The API for the sequences and frames of drives."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.drives import services
from curation.drives.serializers import DriveFrameSerializer, SequenceListSerializer
from curation.query.serializers import ReadSerializer


class Sequences(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=ReadSerializer, responses=SequenceListSerializer)
    def post(self, request: Request, project: str) -> Response:
        """List the sequences that the matching assets belong to, by name."""
        return Response({"sequences": services.list_sequences(self.project, **self.body(ReadSerializer))})


class AssetFrame(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=DriveFrameSerializer)
    def get(self, request: Request, project: str, asset_id: str) -> Response:
        """Return the assets that share this one's sequence and step, by their sensors."""
        return Response({"assets": services.get_frame(self.project, asset_id)})


urlpatterns = [
    path("sequences/", Sequences.as_view()),
    path("assets/<str:asset_id>/frame/", AssetFrame.as_view()),
]
